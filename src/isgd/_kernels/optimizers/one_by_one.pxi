# The loop that takes one row at a time, and serves every rule and storage.

from libc.math cimport isfinite
from libc.stdint cimport int64_t

from ..common.fetching cimport fetch_of, fetch_rest
from ..common.losses cimport expand, expand_many, loss_values
from ..common.rows cimport (
    CACHED_COLUMNS,
    Batch,
    Dense64,
    DenseRow,
    Matrix,
    Row,
    dot,
    offset_at,
    prefetch_columns,
    prefetch_extent,
    prefetch_labels,
    prefetch_row,
    read_row,
    weight_at,
)


cdef enum:
    # Rates and losses are computed for a run of rows, where they vectorise.
    RUN_ROWS = 64
    BYTES_AHEAD = 12288
    MOST_ROWS_AHEAD = 16
    LONG_SPARSE_ROW = 32


cdef void tally(
    Model* model, Py_ssize_t size, const double* y, const double* margin,
    const double* row_weight,
) noexcept nogil:
    cdef double[RUN_ROWS] value
    cdef Dense64 values = Dense64(&value[0], size)
    loss_values(model.loss, size, y, margin, value)
    model.now.loss_sum += dot(&values, row_weight)
    model.now.loss_rows += size


cdef double score_of(const Model* model, double y, double margin) noexcept nogil:
    return expand(model.loss, y, margin).score


cdef inline Py_ssize_t rows_ahead(const Row* kind, const Matrix* X) noexcept nogil:
    """Far enough to hide the latency of memory, and near enough to stay cached."""
    cdef unsigned int size
    cdef Row first, last
    if Row in DenseRow:
        size = min(X.n_columns * sizeof(kind.values[0]), BYTES_AHEAD + 1)
        return min(<unsigned int>BYTES_AHEAD // size + 1, MOST_ROWS_AHEAD)
    else:
        read_row(&first, X, 0)
        read_row(&last, X, X.n_rows - 1)
        return 4 if last.values - first.values > LONG_SPARSE_ROW * X.n_rows else 8


cdef inline void prefetch_coming(
    const Row* kind, Model* model, const Batch* batch, const int64_t* rows,
    Py_ssize_t n_listed, Py_ssize_t ahead,
) noexcept nogil:
    cdef Row row
    if 2 * ahead < n_listed:
        prefetch_extent(kind, &batch.X, rows[2 * ahead])
    if Row in DenseRow:
        fetch_rest(model.fetch)
        if ahead < n_listed:
            read_row(&row, &batch.X, rows[ahead])
            model.fetch = fetch_of(row.values, row.size * sizeof(row.values[0]))
            prefetch_labels(batch, rows[ahead])
    elif ahead < n_listed:
        prefetch_row(kind, batch, rows[ahead])
    model.n_coming = 0
    if Row not in DenseRow and 2 < n_listed and model.n_columns > CACHED_COLUMNS:
        read_row(&row, &batch.X, rows[2])
        if model.now.renorms:
            prefetch_columns(&row, model.stamp, 1)
        if model.gradient:
            prefetch_planes(&row, model.weight, model.n_columns, model.n_planes)
        else:
            model.coming, model.n_coming = row.columns, row.size


cdef inline Py_ssize_t learn_rows(
    const Row* kind, Model* model, const Batch* batch, const int64_t* rows,
    Py_ssize_t size, Py_ssize_t n_listed,
) noexcept nogil:
    """Learn a run of the listed rows. Returns one that is not finite, or -1."""
    cdef Row row
    cdef double[RUN_ROWS] rates, labels, margins, row_weights
    cdef Py_ssize_t k, i, ahead = rows_ahead(kind, &batch.X)
    cdef double y, row_weight, rest, product, norm, xi, c = 1
    coming_rates(model, size, rates)
    for k in range(size):
        i = rows[k]
        read_row(&row, &batch.X, i)
        y, row_weight = batch.y[i], weight_at(batch, i)
        if owes_only_l1(model):
            product, norm = product_net_of_l1(&row, model)
        else:
            settle_for(&row, model)
            product, norm = product_and_norm(&row, model)
        # Where it stalls, the long serial chain below goes on meanwhile.
        prefetch_coming(kind, model, batch, rows + k, n_listed - k, ahead)
        rest = model.now.intercept + offset_at(batch, i)
        labels[k], margins[k], row_weights[k] = y, product + rest, row_weight
        if not isfinite(margins[k] + (norm if model.rule.implicit else 0.0)):
            return i
        if model.rule.implicit:
            c = shrinkage(rates[k], model.rule.l2)
            xi = solve_implicit(
                model, y, c * product + rest, rates[k] * row_weight,
                c * norm + model.rule.fit_intercept,
            )
            if not isfinite(xi):
                return i
            shrink(&row, model, rates[k], xi, c)
        else:
            xi = row_weight * score_of(model, y, margins[k])
            coast(&row, model, rates[k], xi)
        move(&row, model, xi, c if model.rule.implicit else rates[k])
        finish_update(model)
    tally(model, size, labels, margins, row_weights)
    return -1


cdef void scores_of(
    const Model* model, Py_ssize_t size, const double* y, const double* margin,
    double* score,
) noexcept nogil:
    cdef double[RUN_ROWS] curvature
    expand_many(model.loss, size, y, margin, NULL, score, curvature)


cdef inline Py_ssize_t learn_batches(
    const Row* kind, Model* model, const Batch* batch, const int64_t* rows,
    Py_ssize_t size, Py_ssize_t n_listed,
) noexcept nogil:
    """`learn_rows` for mini-batches. A batch's rows all meet the same weights, so their
    scores are taken together, as long as the rows stay in the cache.
    """
    cdef Row row
    cdef double[RUN_ROWS] labels, margins, row_weights, scores
    cdef Py_ssize_t k, i, start = 0, ahead = rows_ahead(kind, &batch.X)
    cdef bint is_full
    for k in range(size):
        i = rows[k]
        read_row(&row, &batch.X, i)
        join_batch(&row, model)
        labels[k], row_weights[k] = batch.y[i], weight_at(batch, i)
        margins[k] = product_and_norm(&row, model)[0] + (
            model.now.intercept + offset_at(batch, i)
        )
        if not isfinite(margins[k]):
            return i
        prefetch_coming(kind, model, batch, rows + k, n_listed - k, ahead)
        is_full = model.now.batch_rows >= model.rule.batch_size
        if not (is_full or k + 1 == min(start + ahead, size)):
            continue
        scores_of(model, k + 1 - start, labels + start, margins + start, scores + start)
        for i in range(start, k + 1):
            read_row(&row, &batch.X, rows[i])
            add_to_batch(&row, model, row_weights[i] * scores[i])
        start = k + 1
        if is_full:
            close_batch(model)
    tally(model, size, labels, margins, row_weights)
    return -1
