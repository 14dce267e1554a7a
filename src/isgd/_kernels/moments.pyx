"""Weighted sums for each column's density, mean and variance, in one sweep.

Sums are taken around a value that the column really holds. That keeps the variance
accurate at any level, and makes it exactly 0 for a constant column.
"""

from .arrays cimport doubles
from .rows cimport Batch, DenseRow, Row, batch_of, read_row, weight_at


cdef extern from *:
    ctypedef double* Unaliased "double* __restrict__"

cdef struct Job:
    Batch batch
    double per_weight
    double* table
    double total


cdef inline void add_dense(
    const DenseRow* row, double weight, Unaliased origin, Unaliased present,
    Unaliased first, Unaliased second,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double z
    for j in range(row.size):
        z = row.values[j] - origin[j]
        present[j] += weight if row.values[j] != 0 else 0.0
        first[j] += weight * z
        second[j] += weight * z * z


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    cdef Row row
    cdef Batch batch = job.batch
    cdef Py_ssize_t i, k, p = batch.X.n_columns
    cdef double weight, z, total = job.total
    cdef double* table = job.table
    cdef double* cell
    for i in range(batch.X.n_rows):
        read_row(&row, &batch.X, i)
        # Rows of weight 0 are summed too, so that a NaN in one shows.
        weight = weight_at(&batch, i) * job.per_weight
        if Row in DenseRow:
            if total == 0:
                for k in range(p):
                    table[k] = row.values[k]
            add_dense(&row, weight, table, table + p, table + 2 * p, table + 3 * p)
        else:
            for k in range(row.size):
                cell = table + 4 * <Py_ssize_t>row.columns[k]
                if row.values[k] != 0:
                    if cell[1] == 0:
                        cell[0] = row.values[k]
                    z = row.values[k] - cell[0]
                    cell[1] += weight
                    cell[2] += weight * z
                    cell[3] += weight * z * z
        total += weight
    job.total = total
    return 0


include "dispatch.pxi"


def accumulate(batch, double per_weight, table, double total):
    """Add rows to `table`, which has seen the weight `total`; return the new total.

    The fields are origin, weight of the non-zeros, and the first and second sums.
    Dense: shape (4, columns), summed over all entries. Sparse: shape (columns, 4),
    summed over the non-zeros.
    """
    cdef Batch rows = batch_of(batch)
    cdef Job job = Job(rows, per_weight, doubles(table, 4 * rows.X.n_columns), total)
    with nogil:
        dispatch(rows.X.storage, &job)
    return job.total
