"""Sums for the geometric mean of how far chosen columns stray from a centre."""

from libc.math cimport fabs

from .arrays cimport doubles
from .centred cimport Entries, Selection, entries_in, gather, pick_from, selection_of
from .elementary cimport log_positive
from .rows cimport Batch, DenseRow, Row, batch_of, read_row, weight_at


cdef struct Job:
    Batch batch
    Selection columns
    double per_weight
    double* shares
    double* logs
    Entries entries


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    cdef Row row
    cdef Entries entries = job.entries
    cdef Py_ssize_t i, k, slot
    cdef double weight
    for i in range(job.batch.X.n_rows):
        weight = weight_at(&job.batch, i) * job.per_weight
        read_row(&row, &job.batch.X, i)
        if Row in DenseRow:
            pick_from(&row, job.columns, 0, 1, entries.values)
            entries.size = job.columns.size + 1
        else:
            gather(&row, job.columns, &entries)
        for k in range(entries.size - 1):
            if entries.values[k] != 0:
                slot = k if Row in DenseRow else entries.slots[k]
                job.shares[slot] += weight
                job.logs[slot] += weight * log_positive(fabs(entries.values[k]))
    return 0


include "dispatch.pxi"


def accumulate(batch, double per_weight, centre, index, scratch, shares, logs):
    """Add each column's weight of stored values off `centre`, and of their logs."""
    cdef Batch rows = batch_of(batch)
    cdef Py_ssize_t size = len(shares)
    cdef Job job = Job(
        rows, selection_of(centre, index, size, &rows.X), per_weight,
        doubles(shares, size), doubles(logs, size),
        entries_in(scratch, rows.X.n_columns),
    )
    with nogil:
        dispatch(rows.X.storage, &job)
