"""One read of X for the loss and its gradient, and on request the curvature profile.

The profile is the diagonal of the Hessian, and each row's x'P x for a preconditioner
P. Rows' margins and curvatures are kept for the pass that follows.
"""

from ..common.arrays cimport doubles
from ..common.lanes cimport Lanes, lanes_every, load, prefetch, splat, store, total
from ..common.losses cimport Loss, loss_of
from ..common.rows cimport (
    Batch,
    DenseRow,
    Row,
    batch_of,
    column,
    dot,
    offset_at,
    read_row,
    weight_at,
)

include "weighted.pxi"


cdef enum:
    BLOCK = 128
    # A block is read twice, so it should stay in the first-level cache.
    BLOCK_VALUES = 2048

cdef struct Job:
    Batch batch
    Loss loss
    double per_weight
    const double* coef  # last comes the intercept, at x = 0
    const double* centre  # NULL: all 0
    const double* preconditioner  # NULL: no profile
    double* gradient
    double* diagonal
    double* margins
    double* curvatures
    double* norms
    double loss_sum
    double curvature_sum


cdef inline Lanes four_products(
    const DenseRow* row, const double* coef, Py_ssize_t ahead
) noexcept nogil:
    """x . coef for `row` and the next three."""
    cdef Py_ssize_t j = 0, p = row.size
    cdef DenseRow x = row[0]
    cdef Lanes w, a = splat(0), b = a, c = a, d = a, products = a
    cdef double[4] sums
    if p >= 4:
        while j + 4 <= p:
            prefetch(x.values + ahead + 2 * j)
            w = load(coef + j)
            a, b = a + w * load(x.values + j), b + w * load(x.values + p + j)
            c += w * load(x.values + 2 * p + j)
            d += w * load(x.values + 3 * p + j)
            j += 4
        sums[0], sums[1], sums[2], sums[3] = total(a), total(b), total(c), total(d)
        products = lanes_every(<double*>sums, 1)
    for j in range(j, p):
        products += splat(coef[j]) * lanes_every(x.values + j, p)
    return products


cdef inline void take_products(
    const Row* kind, const Job* job, Py_ssize_t start, Py_ssize_t size,
    const double* weight, double* products, Py_ssize_t ahead,
) noexcept nogil:
    """Those of rows without weight may be left as they were."""
    cdef Row row
    cdef Py_ssize_t i = 0, p = job.batch.X.n_columns
    if Row in DenseRow:
        while i + 4 <= size:
            read_row(&row, &job.batch.X, start + i)
            if weight[i] or weight[i + 1] or weight[i + 2] or weight[i + 3]:
                store(products + i, four_products(&row, job.coef, ahead - i * p // 2))
            i += 4
    for i in range(i, size):
        if weight[i]:
            read_row(&row, &job.batch.X, start + i)
            products[i] = dot(&row, job.coef)


cdef inline void add_entries(
    const Row* row, const Job* job, double* gradient, double score, double curvature,
    double* norm,
) noexcept nogil:
    """Add one row. No `norm`, no profile."""
    cdef Py_ssize_t k, j
    cdef const double* centre = job.centre
    cdef double z, squares = 0
    for k in range(row.size):
        j = column(row, k)
        z = row.values[k] - centre[j] if centre else row.values[k]
        gradient[j] -= score * z
        if norm:
            job.diagonal[j] += curvature * (z * z)
            squares += job.preconditioner[j] * (z * z)
    if norm:
        norm[0] += squares


cdef inline void add_four_rows(
    const DenseRow* row, const Job* job, double* gradient, const double* score,
    const double* curvature, double* norm, Py_ssize_t ahead,
) noexcept nogil:
    """`add_entries` for `row` and the next three, in whole lanes of columns."""
    cdef Py_ssize_t j = 0, p = row.size
    cdef const double* centre = job.centre
    cdef const double* preconditioner = job.preconditioner
    cdef double* diagonal = job.diagonal
    cdef Lanes a, b, c, d, middle, scale
    cdef Lanes qa = splat(score[0]), qb = splat(score[1])
    cdef Lanes qc = splat(score[2]), qd = splat(score[3])
    cdef Lanes na = splat(0), nb = na, nc = na, nd = na
    cdef DenseRow x = row[0]
    while j + 4 <= p:
        prefetch(x.values + ahead + 2 * j)
        middle = load(centre + j) if centre else splat(0)
        a, b = load(x.values + j) - middle, load(x.values + p + j) - middle
        c, d = load(x.values + 2 * p + j) - middle, load(x.values + 3 * p + j) - middle
        store(gradient + j, load(gradient + j) - qa * a - qb * b - qc * c - qd * d)
        if norm:
            scale = load(preconditioner + j)
            na, nb = na + scale * a * a, nb + scale * b * b
            nc, nd = nc + scale * c * c, nd + scale * d * d
            # The curvature comes first: it is 0 where a square may overflow.
            a, b = splat(curvature[0]) * a * a, splat(curvature[1]) * b * b
            c, d = splat(curvature[2]) * c * c, splat(curvature[3]) * d * d
            store(diagonal + j, load(diagonal + j) + a + b + c + d)
        j += 4
    if norm:
        norm[0], norm[1], norm[2], norm[3] = total(na), total(nb), total(nc), total(nd)


cdef inline void add_last_columns(
    const DenseRow* first, const Job* job, Py_ssize_t size, double* gradient,
    const double* score, const double* curvature, double* norm,
) noexcept nogil:
    """The columns past the last whole lane, with `size` rows four to a lane."""
    cdef Py_ssize_t i, j, p = first.size
    cdef Lanes z, middle, scored, curved
    for j in range(p & ~3, p):
        middle = splat(job.centre[j] if job.centre else 0.0)
        scored = curved = splat(0)
        i = 0
        while i < size:
            z = lanes_every(first.values + i * p + j, p) - middle
            scored += load(score + i) * z
            if norm:
                curved += load(curvature + i) * z * z
                store(norm + i, load(norm + i) + splat(job.preconditioner[j]) * z * z)
            i += 4
        gradient[j] -= total(scored)
        if norm:
            job.diagonal[j] += total(curved)


cdef inline void add_block(
    const Row* kind, const Job* job, Py_ssize_t start, Py_ssize_t size,
    const double* score, const double* curvature, double* norm, Py_ssize_t ahead,
) noexcept nogil:
    cdef Row row
    cdef double* gradient = job.gradient
    cdef Py_ssize_t i = 0, p = job.batch.X.n_columns
    if Row in DenseRow:
        while p >= 4 and i + 4 <= size:
            read_row(&row, &job.batch.X, start + i)
            add_four_rows(
                &row, job, gradient, score + i, curvature + i,
                norm + i if norm else NULL, ahead - i * p // 2,
            )
            i += 4
        i = size & ~3
        read_row(&row, &job.batch.X, start)
        add_last_columns(&row, job, i, gradient, score, curvature, norm)
    while p and i < size:
        if score[i] or curvature[i]:
            read_row(&row, &job.batch.X, start + i)
            add_entries(
                &row, job, gradient, score[i], curvature[i],
                norm + i if norm else NULL,
            )
        i += 1
    gradient[p] -= sum_of(score, size)


cdef Py_ssize_t run(const Row* kind, Job* shared_job) noexcept nogil:
    """Each of a dense block's two readings fetches half of the next block."""
    cdef Job job = shared_job[0]
    cdef double[BLOCK] value, score, curvature, norm, weight
    cdef Py_ssize_t start = 0, size, i, p = job.batch.X.n_columns, block = BLOCK
    cdef double intercept = job.coef[p]
    cdef double* margins
    cdef const double* y
    if Row in DenseRow:
        block = min(max(BLOCK_VALUES // (p + 1), 8), BLOCK) & ~3
    cdef Py_ssize_t second_half = 3 * block * p // 2
    while start < job.batch.X.n_rows:
        size = min(block, job.batch.X.n_rows - start)
        margins, y = job.margins + start, job.batch.y + start
        for i in range(size):
            weight[i] = weight_at(&job.batch, start + i) * job.per_weight
            value[i] = 0
        if p:
            take_products(kind, &job, start, size, weight, value, block * p)
        # A row of weight 0 may overflow, so it is masked and not multiplied.
        for i in range(size):
            margins[i] = intercept + offset_at(&job.batch, start + i)
            margins[i] += value[i] if weight[i] else 0.0
        expand_weighted(
            job.loss, size, y, margins, weight, value, score, curvature,
            job.curvatures + start,
        )
        for i in range(size):
            norm[i] = 0
        shared_job.loss_sum += sum_of(value, size)
        shared_job.curvature_sum += sum_of(curvature, size)
        if job.preconditioner:
            add_block(kind, &job, start, size, score, curvature, norm, second_half)
            for i in range(size):
                norm[i] = norm[i] if weight[i] else 0.0
                job.norms[start + i] = norm[i] + job.preconditioner[p]
        else:
            add_block(kind, &job, start, size, score, curvature, NULL, second_half)
        start += size
    return 0


include "../common/dispatch.pxi"


def accumulate(batch, context, coef, preconditioner, gradient, diagonal, state):
    """Add the rows to `gradient` and `diagonal`; return their loss and curvature."""
    cdef Batch rows = batch_of(batch)
    cdef Py_ssize_t n = rows.X.n_rows, p = rows.X.n_columns
    cdef Job job = Job(
        rows, loss_of(context.code), context.per_weight, doubles(coef, p + 1),
        doubles(context.centre, p), doubles(preconditioner, p + 1),
        doubles(gradient, p + 1), doubles(diagonal, p), doubles(state.margins, n),
        doubles(state.curvatures, n), doubles(state.norms, n), 0, 0,
    )
    with nogil:
        dispatch(rows.X.storage, &job)
    return job.loss_sum, job.curvature_sum
