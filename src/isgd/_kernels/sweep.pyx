"""One read of X for the loss and its gradient, and on request the curvature profile.

The profile is the diagonal of the Hessian, and each row's squared norm in a given
metric. Rows' margins and curvatures are kept for the pass that follows.
"""

from libc.math cimport INFINITY, fabs

from .arrays cimport doubles
from .centred cimport (
    Entries,
    Selection,
    add_outer,
    add_products,
    entries_in,
    gather,
    selection_of,
)
from .elementary cimport clamp
from .lanes cimport Lanes, lanes_every, load, prefetch, splat, store, total
from .losses cimport HINGE, Loss, Ramp, expand_many, loss_of, ramp_of
from .rows cimport (
    Batch,
    DenseRow,
    Row,
    SparseRow,
    batch_of,
    column,
    dot,
    offset_at,
    read_row,
    weight_at,
)
from .softmax cimport Softmax, padded, softmax, softmax_value


cdef enum:
    BLOCK = 128
    # A block is read twice, so it should stay in the first-level cache.
    BLOCK_VALUES = 2048

cdef struct Job:
    Batch batch
    Loss loss
    Py_ssize_t n_classes  # 1 for a scalar loss
    double per_weight
    const double* coef  # the intercept comes last
    Selection columns
    const double* inverse_metric  # NULL: no profile
    double* gradient
    double* diagonal
    double* margins
    double* curvatures
    double* norms
    Entries entries
    double* class_room
    double loss_sum
    double curvature_sum


cdef inline void add_entries(
    const Row* row, const Job* job, double* gradient, double pull, double curvature,
    double* norm,
) noexcept nogil:
    """Add one row. No `norm`, no profile."""
    cdef Py_ssize_t k, j
    cdef const double* centre = job.columns.centre
    cdef double z, squares = 0
    for k in range(row.size):
        j = column(row, k)
        z = row.values[k] - centre[j] if centre else row.values[k]
        gradient[j] -= pull * z
        if norm:
            job.diagonal[j] += curvature * (z * z)
            squares += job.inverse_metric[j] * (z * z)
    if norm:
        norm[0] += squares


cdef inline void add_four_rows(
    const DenseRow* row, const Job* job, double* gradient, const double* pull,
    const double* curvature, double* norm, Py_ssize_t ahead,
) noexcept nogil:
    """`add_entries` for `row` and the next three, in whole lanes of columns."""
    cdef Py_ssize_t j = 0, p = row.size
    cdef const double* centre = job.columns.centre
    cdef const double* inverse_metric = job.inverse_metric
    cdef double* diagonal = job.diagonal
    cdef Lanes a, b, c, d, middle, scale
    cdef Lanes qa = splat(pull[0]), qb = splat(pull[1])
    cdef Lanes qc = splat(pull[2]), qd = splat(pull[3])
    cdef Lanes na = splat(0), nb = na, nc = na, nd = na
    cdef DenseRow x = row[0]
    while j + 4 <= p:
        if ahead:
            # Keep memory busy with the next block while this one is summed.
            prefetch(x.values + ahead + 4 * j)
            prefetch(x.values + ahead + 4 * j + 8)
        middle = load(centre + j) if centre else splat(0)
        a, b = load(x.values + j) - middle, load(x.values + p + j) - middle
        c, d = load(x.values + 2 * p + j) - middle, load(x.values + 3 * p + j) - middle
        store(gradient + j, load(gradient + j) - qa * a - qb * b - qc * c - qd * d)
        if norm:
            a, b, c, d = a * a, b * b, c * c, d * d
            scale = load(inverse_metric + j)
            na, nb = na + scale * a, nb + scale * b
            nc, nd = nc + scale * c, nd + scale * d
            store(
                diagonal + j,
                load(diagonal + j) + splat(curvature[0]) * a + splat(curvature[1]) * b
                + splat(curvature[2]) * c + splat(curvature[3]) * d,
            )
        j += 4
    if norm:
        norm[0], norm[1], norm[2], norm[3] = total(na), total(nb), total(nc), total(nd)


cdef inline void add_last_columns(
    const DenseRow* first, const Job* job, Py_ssize_t size, double* gradient,
    const double* pull, const double* curvature, double* norm,
) noexcept nogil:
    """The columns past the last whole lane, with `size` rows four to a lane."""
    cdef Py_ssize_t i, j, p = first.size
    cdef Lanes z, middle, pulled, curved
    for j in range(p & ~3, p):
        middle = splat(job.columns.centre[j] if job.columns.centre else 0.0)
        pulled = curved = splat(0)
        i = 0
        while i < size:
            z = lanes_every(first.values + i * p + j, p) - middle
            pulled += load(pull + i) * z
            if norm:
                z *= z
                curved += load(curvature + i) * z
                store(norm + i, load(norm + i) + splat(job.inverse_metric[j]) * z)
            i += 4
        gradient[j] -= total(pulled)
        if norm:
            job.diagonal[j] += total(curved)


cdef inline void add_block(
    const Row* kind, const Job* job, Py_ssize_t start, Py_ssize_t size,
    double* gradient, const double* pull, const double* curvature, double* norm,
    Py_ssize_t ahead,
) noexcept nogil:
    cdef Row row
    cdef Py_ssize_t i = 0, p = job.batch.X.n_columns
    cdef double pull_sum = 0
    if Row in DenseRow:
        while p >= 4 and i + 4 <= size:
            read_row(&row, &job.batch.X, start + i)
            add_four_rows(
                &row, job, gradient, pull + i, curvature + i,
                norm + i if norm else NULL, ahead,
            )
            i += 4
        i = size & ~3
        read_row(&row, &job.batch.X, start)
        add_last_columns(&row, job, i, gradient, pull, curvature, norm)
    while p and i < size:
        if pull[i] or curvature[i]:
            read_row(&row, &job.batch.X, start + i)
            add_entries(
                &row, job, gradient, pull[i], curvature[i],
                norm + i if norm else NULL,
            )
        i += 1
    for i in range(size):
        pull_sum += pull[i]
    gradient[p] -= pull_sum


cdef inline void soften_curvature(
    Loss loss, Py_ssize_t size, const double* y, const double* u, double* curvature
) noexcept nogil:
    """Let a ramp's curvature fade outside its quadratic zone instead of ending.

    A column with no row inside the zone then still gets a step of the right size.
    """
    cdef Py_ssize_t i
    cdef Ramp ramp
    cdef double free, fade
    for i in range(size):
        ramp = ramp_of(loss, y[i])
        free = (ramp.target - u[i]) * loss.steepness
        fade = fabs(free - clamp(free, ramp.lower, ramp.upper))
        fade = 1 / (1 + 16 * fade / (ramp.upper - ramp.lower))
        curvature[i] = loss.steepness * fade * fade


cdef inline void expand_classes(
    const Job* job, Py_ssize_t start, Py_ssize_t size, double* value, double* pull,
    double* curvature,
) noexcept nogil:
    """`expand_many` for softmax, with a line of BLOCK pulls for each class."""
    cdef Py_ssize_t i, c, n_classes = job.n_classes
    cdef double* pulls = job.class_room + n_classes
    cdef Softmax at
    for i in range(size):
        at = softmax(
            n_classes, <Py_ssize_t>job.batch.y[start + i],
            job.margins + (start + i) * n_classes, job.class_room, pulls,
        )
        value[i], curvature[i] = softmax_value(at), at.curvature
        for c in range(n_classes):
            pull[c * BLOCK + i] = pulls[c]


cdef inline void sweep_blocks(
    const Row* kind, Job* shared_job, Py_ssize_t n_classes
) noexcept nogil:
    """`coef` and `gradient` have a line for each class."""
    cdef Job job = shared_job[0]
    cdef Row row
    cdef double[BLOCK] value, curvature, norm, weight
    cdef double* pull = job.class_room + 2 * n_classes
    cdef Py_ssize_t start = 0, size, i, c, p = job.batch.X.n_columns, block = BLOCK
    cdef double loss_sum, curvature_sum
    cdef double* margins
    cdef const double* y
    if Row in DenseRow:
        block = min(max(BLOCK_VALUES // (p + 1), 8), BLOCK) & ~3
    while start < job.batch.X.n_rows:
        size = min(block, job.batch.X.n_rows - start)
        margins, y = job.margins + start * n_classes, job.batch.y + start
        for i in range(size):
            weight[i] = weight_at(&job.batch, start + i) * job.per_weight
            for c in range(n_classes):
                margins[i * n_classes + c] = job.coef[c * (p + 1) + p] + offset_at(
                    &job.batch, (start + i) * n_classes + c
                )
        for i in range(size if p else 0):
            if weight[i]:
                read_row(&row, &job.batch.X, start + i)
                for c in range(n_classes):
                    margins[i * n_classes + c] += dot(&row, job.coef + c * (p + 1))
        if n_classes > 1:
            expand_classes(&job, start, size, value, pull, curvature)
        else:
            expand_many(job.loss, size, y, margins, value, pull, curvature)
            if job.loss.upper < INFINITY or job.loss.family == HINGE:
                soften_curvature(job.loss, size, y, margins, curvature)
        # A row of weight 0 may have overflowed, so it is masked and not multiplied.
        for i in range(size):
            curvature[i] = curvature[i] if weight[i] else 0.0
            job.curvatures[start + i] = curvature[i]
            value[i] = weight[i] * value[i] if weight[i] else 0.0
            curvature[i] *= weight[i]
            norm[i] = 0
        for c in range(n_classes):
            for i in range(size):
                pull[c * BLOCK + i] = (
                    weight[i] * pull[c * BLOCK + i] if weight[i] else 0.0
                )
        loss_sum = curvature_sum = 0
        for i in range(size):
            loss_sum += value[i]
            curvature_sum += curvature[i]
        shared_job.loss_sum += loss_sum
        shared_job.curvature_sum += curvature_sum
        if job.inverse_metric:
            add_block(
                kind, &job, start, size, job.gradient, pull, curvature, norm, block * p
            )
            for i in range(size):
                job.norms[start + i] = norm[i] + job.inverse_metric[p]
        for c in range(job.inverse_metric != NULL, n_classes):
            add_block(
                kind, &job, start, size, job.gradient + c * (p + 1), pull + c * BLOCK,
                curvature, NULL, 0 if c else block * p,
            )
        start += size


cdef void sweep_sparse_classes(const SparseRow* kind, Job* job) noexcept nogil:
    """`coef` and `gradient` have a padded line for each column."""
    cdef SparseRow row
    cdef Entries entries = job.entries
    cdef Py_ssize_t i, k, p = job.batch.X.n_columns
    cdef Py_ssize_t n_classes = job.n_classes, width = padded(n_classes)
    cdef double* margins = job.class_room
    cdef double* shares = margins + width
    cdef double* pulls = shares + width
    cdef double weight, square, norm
    cdef Softmax at
    for i in range(job.batch.X.n_rows):
        weight = weight_at(&job.batch, i) * job.per_weight
        job.curvatures[i] = 0
        if weight == 0:
            continue
        read_row(&row, &job.batch.X, i)
        gather(&row, job.columns, &entries)
        for k in range(n_classes):
            margins[k] = offset_at(&job.batch, i * n_classes + k)
        add_products(entries, job.coef, width, width, margins)
        at = softmax(n_classes, <Py_ssize_t>job.batch.y[i], margins, shares, pulls)
        for k in range(n_classes):
            job.margins[i * n_classes + k] = margins[k]
            pulls[k] *= -weight
        add_outer(entries, pulls, job.gradient, width, width)
        job.curvatures[i] = at.curvature
        job.loss_sum += weight * softmax_value(at)
        job.curvature_sum += weight * at.curvature
        if job.inverse_metric:
            norm = job.inverse_metric[p]
            for k in range(entries.size - 1):
                square = entries.values[k] * entries.values[k]
                job.diagonal[entries.slots[k]] += weight * at.curvature * square
                norm += job.inverse_metric[entries.slots[k]] * square
            job.norms[i] = norm


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    if job.n_classes == 1:
        sweep_blocks(kind, job, 1)
    elif Row in DenseRow:
        sweep_blocks(kind, job, job.n_classes)
    else:
        sweep_sparse_classes(kind, job)
    return 0


include "dispatch.pxi"


def accumulate(batch, frame, coef, inverse_metric, gradient, diagonal, kept, scratch):
    """Add the rows to `gradient` and `diagonal`; return their loss and curvature.

    Softmax on sparse rows takes its intercept at the centre, and all else at x = 0.
    """
    cdef Job job
    job.batch = batch_of(batch)
    job.loss = loss_of(frame.code)
    job.n_classes = frame.n_outputs
    job.per_weight = frame.per_weight
    cdef Py_ssize_t n = job.batch.X.n_rows, p = job.batch.X.n_columns
    cdef Py_ssize_t width = job.n_classes
    if width > 1 and job.batch.X.columns:
        width = padded(width)
    job.columns = selection_of(frame.centre, None, p, &job.batch.X)
    job.coef = doubles(coef, (p + 1) * width)
    job.gradient = doubles(gradient, (p + 1) * width)
    job.inverse_metric = doubles(inverse_metric, p + 1)
    job.diagonal = doubles(diagonal, p)
    job.margins = doubles(kept.margins, n * job.n_classes)
    job.curvatures = doubles(kept.curvatures, n)
    job.norms = doubles(kept.norms, n)
    job.entries = entries_in(scratch, p)
    class_room = bytearray((BLOCK + 3) * width * sizeof(double))
    job.class_room = <double*><char*>class_room
    job.loss_sum = job.curvature_sum = 0
    with nogil:
        dispatch(job.batch.X.storage, &job)
    return job.loss_sum, job.curvature_sum
