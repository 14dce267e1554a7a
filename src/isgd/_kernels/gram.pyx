"""Chosen rows and columns of X, centred and scaled, on their way to a Gram matrix."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from .arrays cimport doubles, integers
from .centred cimport Entries, Selection, entries_in, gather, selection_of
from .rows cimport (
    Batch,
    DenseRow,
    Row,
    batch_of,
    prefetch_extent,
    prefetch_row,
    read_row,
)


cdef enum:
    ROWS_AHEAD = 4

cdef struct Job:
    Batch batch
    Selection columns
    const int64_t* visits
    const double* factors
    Py_ssize_t size
    double* out
    Py_ssize_t width  # the intercept's column comes last
    bint outer
    Entries entries


cdef Py_ssize_t run(const Row* kind, Job* shared_job) noexcept nogil:
    cdef Job job = shared_job[0]
    cdef Row row
    cdef Entries entries = job.entries
    cdef const double* centre = job.columns.centre
    cdef Py_ssize_t step, k, other
    cdef double factor, x
    cdef double* line
    for step in range(job.size):
        if step + 2 * ROWS_AHEAD < job.size:
            prefetch_extent(kind, &job.batch.X, job.visits[step + 2 * ROWS_AHEAD])
            prefetch_row(kind, &job.batch, job.visits[step + ROWS_AHEAD])
        read_row(&row, &job.batch.X, job.visits[step])
        factor = job.factors[step]
        if Row in DenseRow and not job.outer and not job.columns.slot:
            line = job.out + step * job.width
            for k in range(row.size):
                x = row.values[k] - centre[k] if centre else row.values[k]
                line[k] = factor * x
            line[row.size] = factor
            continue
        gather(&row, job.columns, &entries)
        entries.slots[entries.size], entries.values[entries.size] = job.width - 1, 1
        entries.size += 1
        if job.outer:
            for k in range(entries.size):
                line = job.out + entries.slots[k] * job.width
                x = factor * factor * entries.values[k]
                for other in range(k):
                    line[entries.slots[other]] += x * entries.values[other]
                line[entries.slots[k]] += 0.5 * x * entries.values[k]
        else:
            line = job.out + step * job.width
            memset(line, 0, job.width * sizeof(double))
            for k in range(entries.size):
                line[entries.slots[k]] = factor * entries.values[k]
    return 0


include "dispatch.pxi"


def collect(batch, centre, slot, visits, factors, scratch, out, bint outer):
    """Write each visit's factor * (x, 1) to a row of `out`.

    With `outer`, add those rows' products to `out` so that out + out' is their Gram
    matrix, which is quicker when they are mostly zero.
    """
    cdef Batch rows = batch_of(batch)
    cdef Py_ssize_t size = len(visits), width = out.shape[1], p = rows.X.n_columns
    cdef Job job = Job(
        rows, selection_of(centre, slot, p), integers(visits, size),
        doubles(factors, size), size, doubles(out, width * (width if outer else size)),
        width, outer, entries_in(scratch, p),
    )
    with nogil:
        dispatch(rows.X.storage, &job)
