"""Chosen rows z = (x - centre, 1) of X, on their way to a Gram matrix."""

from libc.stdint cimport int32_t, int64_t

from isgd.common.aligned import aligned_zeros

from ..common.arrays cimport doubles, indices, integers
from ..common.rows cimport (
    DenseRow,
    Matrix,
    Row,
    matrix_of,
    prefetch_extent,
    prefetch_values,
    read_row,
)
from .centred cimport Entries, Selection, entries_in, gather, pick_from, selection_of


cdef enum:
    ROWS_AHEAD = 4

cdef enum Task:
    WRITE_ROWS
    ADD_PRODUCTS
    ADD_ROWS
    COUNT
    COMPRESS

cdef struct Job:
    Matrix X
    Selection columns
    Task task
    const int64_t* rows
    const double* factors  # NULL: all 1
    Py_ssize_t size
    const double* blank
    double* out
    Py_ssize_t width  # the intercept's column comes last
    Entries entries
    int32_t* starts  # of compressed rows


cdef inline void place(
    Entries entries, double factor, const Job* job, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t k, other
    cdef double x
    cdef double* line
    if job.task == ADD_PRODUCTS:
        for k in range(entries.size):
            line = job.out + entries.slots[k] * job.width
            x = factor * entries.values[k]
            for other in range(k):
                line[entries.slots[other]] += x * entries.values[other]
            line[entries.slots[k]] += 0.5 * x * entries.values[k]
    elif job.task == WRITE_ROWS:
        line = job.out + step * job.width
        for k in range(job.width):
            line[k] = factor * job.blank[k]
        for k in range(entries.size):
            line[entries.slots[k]] = factor * entries.values[k]
    else:
        for k in range(entries.size):
            x = entries.values[k] if job.task == ADD_ROWS else 1.0
            job.out[entries.slots[k]] += factor * x


cdef Py_ssize_t run(const Row* kind, Job* shared_job) noexcept nogil:
    cdef Job job = shared_job[0]
    cdef Row row
    cdef Entries entries = job.entries
    cdef Py_ssize_t step
    cdef double factor
    if Row not in DenseRow:
        if job.task == COMPRESS:
            for step in range(job.size):
                read_row(&row, &job.X, step)
                entries.slots = job.entries.slots + job.starts[step]
                entries.values = job.entries.values + job.starts[step]
                gather(&row, job.columns, &entries)
                job.starts[step + 1] = job.starts[step] + entries.size
            return 0
    for step in range(job.size):
        if step + 2 * ROWS_AHEAD < job.size:
            prefetch_extent(kind, &job.X, job.rows[step + 2 * ROWS_AHEAD])
            prefetch_values(kind, &job.X, job.rows[step + ROWS_AHEAD])
        read_row(&row, &job.X, job.rows[step])
        factor = job.factors[step] if job.factors else 1.0
        if Row in DenseRow:
            pick_from(&row, job.columns, 0, factor, job.out + step * job.width)
        else:
            gather(&row, job.columns, &entries)
            place(entries, factor, &job, step)
    return 0


include "../common/dispatch.pxi"


cdef perform(Task task, design, centre, index, rows, factors, blank, out):
    cdef Matrix X = matrix_of(design)
    cdef Py_ssize_t size = len(rows), width = out.shape[out.ndim - 1]
    cdef Py_ssize_t n_lines = size if task == WRITE_ROWS else 1
    if task != WRITE_ROWS and not X.columns:
        raise ValueError("Only sparse rows are added up.")
    scratch = aligned_zeros(2 * X.n_columns + 8)
    cdef Job job = Job(
        X, selection_of(centre, index, width - 1, &X), task, integers(rows, size),
        doubles(factors, size), size, doubles(blank, width),
        doubles(out, width * (width if task == ADD_PRODUCTS else n_lines)), width,
        entries_in(scratch, X.n_columns), NULL,
    )
    with nogil:
        dispatch(X.storage, &job)


def write(design, centre, index, rows, factors, blank, out):
    """out[k] = factor z. `blank` is z for the entries that a sparse row leaves out."""
    perform(WRITE_ROWS, design, centre, index, rows, factors, blank, out)


def add(design, centre, index, rows, factors, out):
    """To a vector, add sum(factor z); to a matrix, half of sum(factor z z').

    That half is such that out + out' is the whole. Only stored entries are centred.
    """
    cdef Task task = ADD_PRODUCTS if out.ndim == 2 else ADD_ROWS
    perform(task, design, centre, index, rows, factors, None, out)


def count(design, index, rows, out):
    """Add how many of the rows store each entry of z."""
    if design.columns is None:
        out += len(rows)
    else:
        perform(COUNT, design, None, index, rows, None, None, out)


def compress(design, centre, index, width, values, columns, starts):
    """Write z for all sparse rows as CSR. Only stored entries are centred."""
    cdef Matrix X = matrix_of(design)
    cdef Py_ssize_t size = design.n_rows, room = design.n_stored + size
    if not X.columns:
        raise ValueError("Only sparse rows are compressed.")
    cdef Job job = Job(
        X, selection_of(centre, index, width - 1, &X), COMPRESS, NULL, NULL, size,
        NULL, NULL, width, Entries(indices(columns, room), doubles(values, room), 0),
        indices(starts, size + 1),
    )
    job.starts[0] = 0
    with nogil:
        dispatch(X.storage, &job)
