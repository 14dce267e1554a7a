"""Implicit steps that replace each row's earlier step, for wide rows and a ridge.

At the optimum w = sum(s * q * x) / l2. Keep that form with a remembered pull a for each
row, and let a visit renew it by an implicit step in the ridge's own metric:

    xi = s * (q(u + xi * x'x / l2) - a),     w <- w + xi * x / l2,     a <- a + xi / s

This is stochastic dual coordinate ascent (Shalev-Shwartz and Zhang 2013).
"""

from libc.stdint cimport int64_t

from .arrays cimport doubles, integers
from .lanes cimport Lanes, lanes_every, load, prefetch, splat, total
from .losses cimport Loss, loss_of
from .root cimport implicit_move
from .rows cimport (
    Batch,
    DenseRow,
    Row,
    batch_of,
    column,
    offset_at,
    prefetch_columns,
    prefetch_extent,
    prefetch_row,
    read_row,
    weight_at,
)


cdef enum:
    ROWS_AHEAD = 6

cdef struct Column:
    double weight
    double inverse_l2

cdef struct Memory:
    double pull
    double margin  # where the loss has that pull

cdef struct Job:
    Batch batch
    Loss loss
    double per_weight
    const double* centre
    const int64_t* visits
    Py_ssize_t size
    Column* columns  # the intercept comes last
    Memory* memory
    double energy


cdef inline double visit(
    const Row* row, const Job* job, Py_ssize_t i, double rate
) noexcept nogil:
    cdef Py_ssize_t k, start = 0
    cdef Column* intercept = job.columns + job.batch.X.n_columns
    cdef Column* cell
    cdef double x, u = intercept.weight + offset_at(&job.batch, i)
    # An empty row without an intercept must still get its pull.
    cdef double kappa = intercept.inverse_l2 + 1e-100
    cdef Lanes xs, products = splat(0), squares = products
    if Row in DenseRow:
        while start + 4 <= row.size:
            cell, xs = job.columns + start, load(row.values + start)
            if job.centre:
                xs -= load(job.centre + start)
            products += xs * lanes_every(&cell.weight, 2)
            squares += xs * xs * lanes_every(&cell.inverse_l2, 2)
            start += 4
        u, kappa = u + total(products), kappa + total(squares)
    for k in range(start, row.size):
        cell, x = job.columns + column(row, k), row.values[k]
        if job.centre:
            x -= job.centre[column(row, k)]
        u += x * cell.weight
        kappa += x * x * cell.inverse_l2
    cdef double before = rate * job.memory[i].pull
    cdef double after = implicit_move(
        job.loss, job.batch.y[i], u - before * kappa, rate, kappa, 1e-8
    )
    cdef double xi = after - before
    job.memory[i] = Memory(after / rate, u + xi * kappa)
    if xi != 0:
        intercept.weight += xi * intercept.inverse_l2
        for k in range(row.size):
            cell, x = job.columns + column(row, k), row.values[k]
            if job.centre:
                x -= job.centre[column(row, k)]
            cell.weight += xi * x * cell.inverse_l2
    return xi * xi * kappa


cdef Py_ssize_t run(const Row* kind, Job* shared_job) noexcept nogil:
    cdef Job job = shared_job[0]
    cdef Row row
    cdef Py_ssize_t step, i
    cdef double rate
    for step in range(job.size):
        if step + 2 * ROWS_AHEAD < job.size:
            prefetch_extent(kind, &job.batch.X, job.visits[step + 2 * ROWS_AHEAD])
            prefetch_row(kind, &job.batch, job.visits[step + ROWS_AHEAD])
            prefetch(job.memory + job.visits[step + ROWS_AHEAD])
            read_row(&row, &job.batch.X, job.visits[step + 1])
            prefetch_columns(&row, <const double*>job.columns, 2)
        i = job.visits[step]
        rate = weight_at(&job.batch, i) * job.per_weight
        if rate:
            read_row(&row, &job.batch.X, i)
            job.energy += visit(&row, &job, i, rate)
    shared_job.energy = job.energy
    return 0


include "dispatch.pxi"


def step(batch, frame, visits, columns, memory):
    """Visit rows; return the steps' total squared length in the metric."""
    cdef Batch rows = batch_of(batch)
    cdef Job job = Job(
        rows, loss_of(frame.code), frame.per_weight,
        doubles(frame.centre, rows.X.n_columns),
        integers(visits, len(visits)), len(visits),
        <Column*>doubles(columns, 2 * rows.X.n_columns + 2),
        <Memory*>doubles(memory, 2 * rows.X.n_rows), 0,
    )
    with nogil:
        dispatch(rows.X.storage, &job)
    return job.energy


def add_changes(
    double[:, :, ::1] tables, const double[::1] shares, double[::1] weights,
    Py_ssize_t start, Py_ssize_t stop,
):
    """Add a share of each table's changes to the weights, and give all the result."""
    cdef Py_ssize_t j, k
    cdef double change
    if not 0 <= start <= stop <= min(tables.shape[1], len(shares), len(weights)):
        raise ValueError("The columns lie outside the tables.")
    with nogil:
        for j in range(start, stop):
            change = 0
            for k in range(tables.shape[0]):
                change += tables[k, j, 0] - weights[j]
            weights[j] += shares[j] * change
            for k in range(tables.shape[0]):
                tables[k, j, 0] = weights[j]
