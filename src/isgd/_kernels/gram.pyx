"""Chosen rows and columns of X, centred and scaled, on their way to a Gram matrix."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from .arrays cimport doubles, integers
from .centred cimport Entries, Selection, entries_in, gather, pick_from, selection_of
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


cdef inline void place(
    Entries entries, double factor, const Job* job, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t k, other
    cdef double x
    cdef double* line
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


cdef Py_ssize_t run(const Row* kind, Job* shared_job) noexcept nogil:
    cdef Job job = shared_job[0]
    cdef Row row
    cdef Entries entries = job.entries
    cdef Py_ssize_t step
    cdef double factor
    for step in range(job.size):
        if step + 2 * ROWS_AHEAD < job.size:
            prefetch_extent(kind, &job.batch.X, job.visits[step + 2 * ROWS_AHEAD])
            prefetch_row(kind, &job.batch, job.visits[step + ROWS_AHEAD])
        read_row(&row, &job.batch.X, job.visits[step])
        factor = job.factors[step]
        if Row in DenseRow:
            pick_from(&row, job.columns, 0, factor, job.out + step * job.width)
        else:
            gather(&row, job.columns, &entries)
            place(entries, factor, &job, step)
    return 0


include "dispatch.pxi"


def collect(batch, centre, index, visits, factors, scratch, out, bint outer):
    """Write each visit's factor * (x, 1) to a row of `out`.

    With `outer`, for sparse rows only, add their products to `out` so that out + out'
    is their Gram matrix. That is quicker when they are mostly zero.
    """
    cdef Batch rows = batch_of(batch)
    cdef Py_ssize_t size = len(visits), width = out.shape[1], p = rows.X.n_columns
    if outer and not rows.X.columns:
        raise ValueError("Only sparse rows add up their products.")
    cdef Job job = Job(
        rows, selection_of(centre, index, width - 1, &rows.X), integers(visits, size),
        doubles(factors, size), size, doubles(out, width * (width if outer else size)),
        width, outer, entries_in(scratch, p),
    )
    with nogil:
        dispatch(rows.X.storage, &job)
