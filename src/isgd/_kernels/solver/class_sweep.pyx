"""The sweep of sweep.pyx, for softmax.

`coef` and `gradient` have a line of classes for each column, padded to whole lanes, and
last the intercept's, which is taken at the centre. Blank lines pad them to whole tiles.
"""

from libc.string cimport memset

from isgd.common.aligned import aligned_zeros

from ..common.arrays cimport doubles
from .centred cimport (
    Entries,
    Selection,
    add_outer,
    add_products,
    entries_in,
    gather,
    pick_from,
    selection_of,
)
from ..common.fetching cimport Fetch, fetch_lines, fetch_of
from ..common.lanes cimport Lanes, load, splat, store, total
from ..common.rows cimport (
    Batch,
    DenseRow,
    Row,
    SparseRow,
    batch_of,
    offset_at,
    read_row,
    weight_at,
)
from ..common.softmax cimport Softmax, padded, softmax, softmax_value


cdef enum:
    TILE = 8
    BLOCK = 32  # rows

cdef struct Job:
    Batch batch
    Py_ssize_t n_classes
    Py_ssize_t n_lines
    double per_weight
    const double* coef
    Selection columns
    const double* preconditioner  # NULL: no profile
    double* gradient
    double* diagonal
    double* margins
    double* curvatures
    double* norms
    Entries entries
    double* block  # centred dense rows, with the intercept's 1
    double* class_room
    double loss_sum
    double curvature_sum


cdef double take_slopes(Job* job, Py_ssize_t i, double* line) noexcept nogil:
    """Turn a row's products into its weighted dl/du. Returns its weighted curvature."""
    cdef Py_ssize_t k, n_classes = job.n_classes
    cdef double weight = weight_at(&job.batch, i) * job.per_weight
    cdef double* margins = job.margins + i * n_classes
    for k in range(n_classes):
        margins[k] = line[k] + offset_at(&job.batch, i * n_classes + k)
    job.curvatures[i] = 0
    if weight == 0:
        return 0
    cdef Softmax at = softmax(
        n_classes, <Py_ssize_t>job.batch.y[i], margins, job.class_room, line
    )
    for k in range(n_classes):
        line[k] *= -weight
    job.curvatures[i] = at.curvature
    job.loss_sum += weight * softmax_value(at)
    job.curvature_sum += weight * at.curvature
    return weight * at.curvature


cdef inline void add_tiles(
    double* out, Py_ssize_t n_out, const double* left, Py_ssize_t down,
    Py_ssize_t across, const double* right, Py_ssize_t n_right, Py_ssize_t width,
    Fetch* fetch,
) noexcept nogil:
    """out += left right, where `down` and `across` are the strides of `left`."""
    cdef Py_ssize_t i, k, lane
    cdef Lanes[TILE] sums
    cdef Lanes factors
    cdef const double* column
    for _ in range(n_out // TILE):
        for lane in range(width // 4):
            for i in range(TILE):
                sums[i] = load(out + i * width + 4 * lane)
            for k in range(n_right):
                if k % 4 == 0:
                    fetch_lines(fetch, 1)
                factors, column = load(right + k * width + 4 * lane), left + k * across
                for i in range(TILE):
                    sums[i] += splat(column[i * down]) * factors
            for i in range(TILE):
                store(out + i * width + 4 * lane, sums[i])
        out += TILE * width
        left += TILE * down


cdef inline double add_squares(
    const double* z, double curvature, const Job* job
) noexcept nogil:
    """Add a centred row to the diagonal, and return its norm."""
    cdef Py_ssize_t j = 0, p = job.columns.size
    cdef Lanes squares, norms = splat(0)
    cdef double norm = job.preconditioner[p]
    while j + 4 <= p:
        squares = load(z + j) * load(z + j)
        store(job.diagonal + j, load(job.diagonal + j) + splat(curvature) * squares)
        norms += load(job.preconditioner + j) * squares
        j += 4
    for j in range(j, p):
        job.diagonal[j] += curvature * (z[j] * z[j])
        norm += job.preconditioner[j] * (z[j] * z[j])
    return norm + total(norms)


cdef inline void sweep_dense(const DenseRow* kind, Job* job) noexcept nogil:
    """Two matrix products for each block of rows."""
    cdef DenseRow row
    cdef Py_ssize_t i, size, start = 0, n_rows = job.batch.X.n_rows
    cdef Py_ssize_t p = job.columns.size, n_lines = job.n_lines
    cdef Py_ssize_t width = padded(job.n_classes)
    cdef double* lines = job.class_room + width
    cdef double* block = job.block
    cdef double curvature
    cdef Fetch fetch
    while start < n_rows:
        size = min(BLOCK, n_rows - start)
        for i in range(size):
            read_row(&row, &job.batch.X, start + i)
            if weight_at(&job.batch, start + i) * job.per_weight:
                pick_from(&row, job.columns, 0, 1, block + i * n_lines)
            else:  # it may be large enough to overflow
                memset(block + i * n_lines, 0, n_lines * sizeof(double))
        fetch = fetch_of(row.values + p, BLOCK * p * sizeof(row.values[0]))
        memset(lines, 0, BLOCK * width * sizeof(double))
        add_tiles(lines, BLOCK, block, n_lines, 1, job.coef, p + 1, width, &fetch)
        for i in range(size):
            curvature = take_slopes(job, start + i, lines + i * width)
            if job.preconditioner:
                job.norms[start + i] = add_squares(block + i * n_lines, curvature, job)
        add_tiles(job.gradient, n_lines, block, 1, n_lines, lines, size, width, &fetch)
        start += size


cdef inline void sweep_sparse(const SparseRow* kind, Job* job) noexcept nogil:
    cdef SparseRow row
    cdef Entries entries = job.entries
    cdef Py_ssize_t i, k, p = job.batch.X.n_columns, width = padded(job.n_classes)
    cdef double* line = job.class_room + width
    cdef double curvature, square, norm
    for i in range(job.batch.X.n_rows):
        entries.size = 0
        if weight_at(&job.batch, i) * job.per_weight:
            read_row(&row, &job.batch.X, i)
            gather(&row, job.columns, &entries)
        for k in range(width):
            line[k] = 0
        add_products(entries, job.coef, width, width, line)
        curvature = take_slopes(job, i, line)
        add_outer(entries, line, job.gradient, width, width)
        if job.preconditioner:
            norm = job.preconditioner[p]
            for k in range(entries.size - 1):
                square = entries.values[k] * entries.values[k]
                job.diagonal[entries.slots[k]] += curvature * square
                norm += job.preconditioner[entries.slots[k]] * square
            job.norms[i] = norm


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    if Row in DenseRow:
        sweep_dense(kind, job)
    else:
        sweep_sparse(kind, job)
    return 0


include "../common/dispatch.pxi"


def padded_tables(Py_ssize_t n_columns, Py_ssize_t n_classes):
    """Zeros for `coef` and for `gradient`."""
    return aligned_zeros(2, n_columns // TILE * TILE + TILE, padded(n_classes))


def accumulate(batch, context, coef, preconditioner, gradient, diagonal, state):
    """Add the rows to `gradient` and `diagonal`; return their loss and curvature."""
    cdef Job job
    job.batch = batch_of(batch)
    job.n_classes = context.n_outputs
    job.per_weight = context.per_weight
    cdef Py_ssize_t n = job.batch.X.n_rows, p = job.batch.X.n_columns
    cdef Py_ssize_t width = padded(job.n_classes)
    job.n_lines = p // TILE * TILE + TILE
    job.columns = selection_of(context.centre, None, p, &job.batch.X)
    job.coef = doubles(coef, job.n_lines * width)
    job.gradient = doubles(gradient, job.n_lines * width)
    job.preconditioner = doubles(preconditioner, p + 1)
    job.diagonal = doubles(diagonal, p)
    job.margins = doubles(state.margins, n * job.n_classes)
    job.curvatures = doubles(state.curvatures, n)
    job.norms = doubles(state.norms, n)
    scratch = aligned_zeros(2 * p + 8)
    job.entries = entries_in(scratch, p)
    cdef Py_ssize_t block_size = 0 if job.batch.X.columns else BLOCK * job.n_lines
    room = aligned_zeros((BLOCK + 1) * width + block_size)
    job.class_room = doubles(room, 0)
    job.block = job.class_room + (BLOCK + 1) * width
    job.loss_sum = job.curvature_sum = 0
    with nogil:
        dispatch(job.batch.X.storage, &job)
    return job.loss_sum, job.curvature_sum
