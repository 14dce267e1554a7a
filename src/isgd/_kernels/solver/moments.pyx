"""Weighted sums for each column's density, mean and variance, in one sweep.

Sums are taken around a value that the column really holds. That keeps the variance
accurate at any level, and makes it exactly 0 for a constant column.
"""

from ..common.arrays cimport doubles
from ..common.fetching cimport Fetch, fetch_lines, fetch_of
from ..common.lanes cimport Unaliased
from ..common.rows cimport (
    CACHE_LINE,
    CACHED_COLUMNS,
    Batch,
    DenseRow,
    Row,
    SparseRow,
    matrix_of,
    prefetch_columns,
    read_row,
    weight_at,
)


cdef enum:
    GROUP = 4  # dense rows that share one read of the table
    VALUES_AHEAD = 1024

cdef struct Job:
    Batch batch
    double per_weight
    double* table
    double total


cdef inline void add_dense(
    const DenseRow* row, int n_rows, const double* weight, Py_ssize_t start,
    Py_ssize_t stop, Unaliased origin, Unaliased present, Unaliased first,
    Unaliased second,
) noexcept nogil:
    """Some columns of `row` and of those that follow it."""
    cdef Py_ssize_t i, j
    cdef double x, z, filled, total, squares
    for j in range(start, stop):
        filled, total, squares = present[j], first[j], second[j]
        for i in range(n_rows):
            x = row.values[i * row.size + j]
            z = x - origin[j]
            filled += weight[i] if x != 0 else 0.0
            total += weight[i] * z
            squares += weight[i] * z * z
        present[j], first[j], second[j] = filled, total, squares


cdef inline void add_dense_rows(
    const DenseRow* kind, Job* job, Py_ssize_t first_row, int n_rows
) noexcept nogil:
    cdef DenseRow row
    cdef Py_ssize_t i, j, start, p = job.batch.X.n_columns
    cdef double[GROUP] weight
    cdef double* table = job.table
    read_row(&row, &job.batch.X, first_row)
    if job.total == 0:
        for j in range(p):
            table[j] = row.values[j]
    for i in range(n_rows):
        weight[i] = weight_at(&job.batch, first_row + i) * job.per_weight
        job.total += weight[i]
    cdef Fetch fetch = fetch_of(
        row.values + max(n_rows * p, VALUES_AHEAD), n_rows * p * sizeof(row.values[0])
    )
    for start in range(0, p, 16):
        fetch_lines(&fetch, GROUP * 16 * sizeof(row.values[0]) // CACHE_LINE)
        add_dense(
            &row, n_rows, weight, start, min(start + 16, p), table, table + p,
            table + 2 * p, table + 3 * p,
        )


cdef inline void add_sparse_row(
    const SparseRow* kind, Job* job, Py_ssize_t i
) noexcept nogil:
    cdef SparseRow row
    cdef Py_ssize_t k
    cdef double z, weight = weight_at(&job.batch, i) * job.per_weight
    cdef double* cell
    if job.batch.X.n_columns > CACHED_COLUMNS:
        read_row(&row, &job.batch.X, min(i + 2, job.batch.X.n_rows - 1))
        prefetch_columns(&row, job.table, 4)
    read_row(&row, &job.batch.X, i)
    for k in range(row.size):
        cell = job.table + 4 * <Py_ssize_t>row.columns[k]
        if row.values[k] != 0:
            cell[0] = row.values[k] if cell[1] == 0 else cell[0]
            z = row.values[k] - cell[0]
            cell[1] += weight
            cell[2] += weight * z
            cell[3] += weight * z * z
    job.total += weight


cdef Py_ssize_t run(const Row* kind, Job* shared_job) noexcept nogil:
    """Rows of weight 0 are summed too, so that a NaN in one shows."""
    cdef Job job = shared_job[0]
    cdef Py_ssize_t i = 0
    while i < job.batch.X.n_rows:
        if Row not in DenseRow:
            add_sparse_row(kind, &job, i)
        elif job.total and i + GROUP <= job.batch.X.n_rows:
            add_dense_rows(kind, &job, i, GROUP)
            i += GROUP - 1
        else:
            add_dense_rows(kind, &job, i, 1)
        i += 1
    shared_job.total = job.total
    return 0


include "../common/dispatch.pxi"


def accumulate(design, weight, double per_weight, table, double total):
    """Add rows to `table`, which has seen the weight `total`; return the new total.

    The fields are origin, weight of the non-zeros, and the first and second sums.
    Dense: shape (4, columns), summed over all entries. Sparse: shape (columns, 4),
    summed over the non-zeros.
    """
    cdef Batch rows = Batch(
        matrix_of(design), NULL, doubles(weight, design.n_rows), NULL
    )
    cdef Job job = Job(rows, per_weight, doubles(table, 4 * rows.X.n_columns), total)
    with nogil:
        dispatch(rows.X.storage, &job)
    return job.total
