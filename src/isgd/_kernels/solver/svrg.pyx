"""Variance-reduced implicit steps (SVRG), with a diagonal preconditioner 1 / M.

The pass builds a direction d from the snapshot. With a the row's score there, a step
first lets the row's columns drift along the snapshot's full gradient:

    d <- keep * d - drift
    xi = rate * (q(u_snapshot + x.d + xi * x'x / M) - a),     d <- d + xi * x / M

Near the optimum both parts vanish, so the steps need not shrink. A column drifts only
when a row holds it, by its share of the whole pass: that keeps sparse rows sparse.

The table has a record for each working column, and last for the intercept: `keep`,
1 / M, then d, drift and, under L1, the bounds on d that preserve signs. For softmax
each of the latter is a vector, padded to whole lanes. For dense rows the table is
transposed, and the columns are padded instead.
"""

from libc.math cimport fabs
from libc.stdint cimport int64_t

from isgd.common.aligned import aligned_zeros

from ..common.arrays cimport doubles, integers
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
from .class_step cimport solve_shifted_hessian
from ..common.elementary cimport clamp
from ..common.fetching cimport Fetch, axpy_twice, fetch_lines, fetch_of
from ..common.lanes cimport Lanes, Real, load, prefetch, splat, store, total
from ..common.losses cimport Loss, expand, loss_of
from ..common.root cimport reduced_move
from ..common.rows cimport (
    PREFETCH_BYTES,
    Batch,
    Dense64,
    DenseRow,
    Row,
    SparseRow,
    batch_of,
    prefetch_extent,
    prefetch_row,
    read_row,
)
from ..common.softmax cimport padded, softmax


cdef enum:
    KEEP = 0
    PRECONDITIONER = 1
    D = 2  # the direction
    DRIFT = 3  # this and the bounds are counted in class vectors after D
    LOW = 4
    HIGH = 5
    ROWS_AHEAD = 6

cdef struct Job:
    Batch batch
    Loss loss
    Py_ssize_t n_classes
    Selection columns
    const double* margins  # at the snapshot
    const int64_t* sample
    const double* shares
    Py_ssize_t size
    double time  # a step's rate is time * share
    bint is_reduced  # if not, a = 0: plain implicit steps
    bint bounded
    double* table
    Py_ssize_t stride
    Entries entries
    double* class_room

# `gather_sampled` for one storage. The first argument only carries the type.
ctypedef Py_ssize_t (*Gather)(const void*, const Job*, Py_ssize_t) noexcept nogil


cdef inline double solve(
    const Job* job, Py_ssize_t step, double change, double kappa
) noexcept nogil:
    cdef Py_ssize_t i = job.sample[step]
    cdef double y = job.batch.y[i], u = job.margins[i]
    return reduced_move(
        job.loss, y, u + change, job.time * job.shares[step], kappa,
        expand(job.loss, y, u).score if job.is_reduced else 0.0,
    )


cdef inline void step_sparse(
    Entries entries, const Job* job, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t k
    cdef double* record
    cdef double x, moved, change = 0, kappa = 0
    for k in range(entries.size):
        record, x = job.table + entries.slots[k] * job.stride, entries.values[k]
        moved = record[KEEP] * record[D] - record[DRIFT]
        record[D] = moved
        change += x * moved
        entries.values[k] = x * record[PRECONDITIONER]
        kappa += x * entries.values[k]
    cdef double xi = solve(job, step, change, kappa)
    for k in range(entries.size):
        record = job.table + entries.slots[k] * job.stride
        moved = record[D] + xi * entries.values[k]
        record[D] = clamp(moved, record[LOW], record[HIGH]) if job.bounded else moved


cdef inline void solve_classes(
    const Job* job, Py_ssize_t step, double* margins, double kappa, double* xi
) noexcept nogil:
    """One Newton step on the implicit equation.

    It is damped to change no margin by more than 4, so it is stable at any rate.
    `margins` come in as changes from the snapshot's.
    """
    cdef Py_ssize_t k, i = job.sample[step], n_classes = job.n_classes
    cdef Py_ssize_t label = <Py_ssize_t>job.batch.y[i], width = padded(n_classes)
    cdef double* shares = job.class_room + 2 * width
    cdef double* snapshot_scores = shares + width
    cdef double rate = job.time * job.shares[step], reach = rate * kappa
    cdef double largest = 0
    for k in range(n_classes):
        margins[k] += job.margins[i * n_classes + k]
    if job.is_reduced:
        softmax(n_classes, label, job.margins + i * n_classes, shares, snapshot_scores)
    softmax(n_classes, label, margins, shares, xi)
    for k in range(n_classes):
        xi[k] -= snapshot_scores[k]
    solve_shifted_hessian(width, reach, shares, xi)
    for k in range(n_classes):
        largest = max(largest, fabs(xi[k]))
    rate /= 1 + 0.25 * reach * largest
    for k in range(n_classes):
        xi[k] *= rate


cdef inline double drift_dense(
    const Real* x, const double* centre, Py_ssize_t start, Py_ssize_t stop,
    const Job* job, double* d, Py_ssize_t plane, double* kappa, Fetch* fetch,
) noexcept nogil:
    """Let one class drift in whole lanes of columns, and return their part of x.d.

    Given `kappa`, also add x'x / M to it and leave x / M in the entries.
    """
    cdef const double* keep = job.table + KEEP * job.stride
    cdef const double* preconditioner = job.table + PRECONDITIONER * job.stride
    cdef double* scaled = job.entries.values
    cdef Lanes z, moved, even = splat(0), odd = even, norm = even, other_norm = even
    cdef Py_ssize_t j
    for j in range(start, stop, 4):
        if j & 15 == 0:
            fetch_lines(fetch, 1)
        z = load(x + j) - load(centre + j) if centre else load(x + j)
        moved = load(keep + j) * load(d + j) - load(d + plane + j)
        store(d + j, moved)
        even, odd = odd, even + z * moved
        if kappa:
            moved = z * load(preconditioner + j)
            store(scaled + j, moved)
            norm, other_norm = other_norm, norm + z * moved
    if kappa:
        kappa[0] += total(norm + other_norm)
    return total(even + odd)


cdef inline void step_dense(
    const DenseRow* row, const Job* job, Py_ssize_t step, Py_ssize_t n_classes,
    Fetch fetch,
) noexcept nogil:
    cdef Py_ssize_t j, c, stride = job.stride, plane = n_classes * stride
    cdef double* x = job.entries.values  # with zeros up to the stride
    cdef double* d = job.table + D * stride
    cdef double* margins = job.class_room
    cdef double* xi = margins + padded(n_classes)
    cdef double change, kappa = 0
    # These first columns are read in place, and the rest from a centred copy.
    cdef Py_ssize_t n_read = 0 if job.columns.index or n_classes > 1 else row.size & ~3
    pick_from(row, job.columns, n_read, 1, x)
    for c in range(1, n_classes):
        margins[c] = drift_dense(
            x, NULL, 0, stride, job, d + c * stride, plane, NULL, &fetch
        )
    change = drift_dense(
        row.values, job.columns.centre, 0, n_read, job, d, plane, &kappa, &fetch
    )
    change += drift_dense(x, NULL, n_read, stride, job, d, plane, &kappa, &fetch)
    if n_classes == 1:
        xi[0] = solve(job, step, change, kappa)
    else:
        margins[0] = change
        solve_classes(job, step, margins, kappa, xi)
    cdef Dense64 direction = Dense64(x, stride)
    for c in range(n_classes):
        axpy_twice(&direction, xi[c], d + c * stride, 0, NULL, &fetch)
    if job.bounded:
        for j in range(plane):
            d[j] = clamp(d[j], d[2 * plane + j], d[3 * plane + j])


cdef inline void step_classes(
    Entries entries, const Job* job, Py_ssize_t step
) noexcept nogil:
    cdef double* table = job.table
    cdef Py_ssize_t k, c, width = padded(job.n_classes), stride = job.stride
    cdef double* margins = job.class_room
    cdef double* xi = margins + width
    cdef double* d
    cdef double kappa = 0, x
    cdef Lanes keep
    for k in range(entries.size):
        d = table + entries.slots[k] * stride + D
        keep, c = splat(d[KEEP - D]), 0
        while c < width:
            store(d + c, keep * load(d + c) - load(d + width + c))
            c += 4
    for c in range(width):
        margins[c] = 0
    add_products(entries, table + D, stride, width, margins)
    for k in range(entries.size):
        x = entries.values[k]
        entries.values[k] = x * table[entries.slots[k] * stride + PRECONDITIONER]
        kappa += x * entries.values[k]
    solve_classes(job, step, margins, kappa, xi)
    add_outer(entries, xi, table + D, stride, width)
    for k in range(entries.size if job.bounded else 0):
        d = table + entries.slots[k] * stride + D
        for c in range(width):
            d[c] = clamp(d[c], d[2 * width + c], d[3 * width + c])


cdef inline Fetch rest_of_coming_row(
    const DenseRow* kind, const Job* job, Py_ssize_t step
) noexcept nogil:
    """What `prefetch_row` leaves out of a wide row."""
    cdef DenseRow row
    read_row(&row, &job.batch.X, job.sample[min(step + 2, job.size - 1)])
    cdef Py_ssize_t size = row.size * sizeof(row.values[0])
    cdef Py_ssize_t fetched = min(size, PREFETCH_BYTES)
    return fetch_of(<const char*>row.values + fetched, size - fetched)


cdef inline void read_sampled(Row* row, const Job* job, Py_ssize_t step) noexcept nogil:
    if step + 2 * ROWS_AHEAD < job.size:
        prefetch_extent(row, &job.batch.X, job.sample[step + 2 * ROWS_AHEAD])
        prefetch_row(row, &job.batch, job.sample[step + ROWS_AHEAD])
        prefetch(job.margins + job.sample[step + ROWS_AHEAD] * job.n_classes)
    read_row(row, &job.batch.X, job.sample[step])


cdef void run_dense(const DenseRow* kind, Job job) noexcept nogil:
    cdef DenseRow row
    cdef Py_ssize_t step, k
    cdef Fetch fetch
    for k in range(job.columns.size, job.stride):
        job.entries.values[k] = 0
    for step in range(job.size):
        read_sampled(&row, &job, step)
        fetch = rest_of_coming_row(kind, &job, step)
        if job.n_classes == 1:
            step_dense(&row, &job, step, 1, fetch)
        else:
            step_dense(&row, &job, step, job.n_classes, fetch)


cdef Py_ssize_t gather_sampled(
    const SparseRow* kind, const Job* job, Py_ssize_t step
) noexcept nogil:
    """Into the job's entries. Returns how many they are."""
    cdef SparseRow row
    cdef Entries entries = job.entries
    read_sampled(&row, job, step)
    gather(&row, job.columns, &entries)
    return entries.size


cdef void run_sparse(Gather gather_row, const Job* shared_job) noexcept nogil:
    """One loop serves all storages. No store can change its own copy of the job."""
    cdef Job job = shared_job[0]
    cdef Py_ssize_t step
    for step in range(job.size):
        job.entries.size = gather_row(NULL, shared_job, step)
        if job.n_classes == 1:
            step_sparse(job.entries, &job, step)
        else:
            step_classes(job.entries, &job, step)


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    if Row in DenseRow:
        run_dense(kind, job[0])
    else:
        run_sparse(<Gather>gather_sampled[Row], job)
    return 0


include "../common/dispatch.pxi"


def new_table(design, Py_ssize_t size, Py_ssize_t n_classes, bint bounded):
    """Zeros for `size` records, and a view of each field: vectors, then matrices."""
    cdef bint is_dense = design.stores_zeros
    width = n_classes if is_dense or n_classes == 1 else padded(n_classes)
    n_vectors = 4 if bounded else 2
    if is_dense:
        table = aligned_zeros(D + n_vectors * width, padded(size + 1))
        records = table.T[:size]
    else:
        table = records = aligned_zeros(size, D + n_vectors * width)
    starts = [D + k * width for k in range(n_vectors)]
    vectors = [records[:, start:start + n_classes] for start in starts]
    return table, [records[:, KEEP], records[:, PRECONDITIONER], *vectors]


def step(batch, context, index, margins, rows, shares, time, plan, table):
    """Take a step on each of `rows`."""
    cdef Job job
    job.batch = batch_of(batch)
    job.loss = loss_of(context.code)
    job.n_classes = context.n_outputs
    job.columns = selection_of(
        context.centre, index, len(plan.gradient) - 1, &job.batch.X
    )
    job.margins = doubles(margins, job.batch.X.n_rows * job.n_classes)
    job.size = len(rows)
    job.sample = integers(rows, job.size)
    job.shares = doubles(shares, job.size)
    job.time = time
    job.is_reduced = plan.is_reduced
    job.bounded = plan.box is not None
    job.table = doubles(table, 0)
    job.stride = table.shape[1]
    scratch = aligned_zeros(2 * job.batch.X.n_columns + 8)
    job.entries = entries_in(scratch, job.batch.X.n_columns)
    class_room = bytearray(4 * padded(job.n_classes) * sizeof(double))
    job.class_room = <double*><char*>class_room
    with nogil:
        dispatch(job.batch.X.storage, &job)
