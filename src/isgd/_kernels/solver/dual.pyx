"""Implicit steps that replace each row's earlier step, for wide rows and a ridge.

At the optimum w = sum(s * q * x) / l2. Keep that form with a stored score a for each
row, and renew it by an implicit step with the preconditioner 1 / l2:

    xi = s * (q(u + xi * x'x / l2) - a),     w <- w + xi * x / l2,     a <- a + xi / s

This is stochastic dual coordinate ascent (Shalev-Shwartz and Zhang 2013).

With momentum, the caller has moved w on by that share of the last pass's change. Each a
is then taken to have moved likewise, until its step makes it feasible again.

For softmax each weight, score, margin and change below is a vector over the classes,
and a column is padded to whole lanes. Only sparse rows are taken then.
"""

from libc.math cimport log
from libc.stdint cimport int64_t

from isgd.common.aligned import aligned_zeros

from ..common.arrays cimport doubles, integers
from .centred cimport Entries, Selection, add_outer, add_products, entries_in, gather
from .class_step cimport solve_shifted_hessian
from ..common.lanes cimport Lanes, lanes_every, load, prefetch, splat, total
from ..common.losses cimport Loss, loss_of
from ..common.root cimport implicit_move_near
from ..common.rows cimport (
    CACHED_COLUMNS,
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
from ..common.softmax cimport padded, softmax


cdef enum:
    ROWS_AHEAD = 6
    MOST_REST = 8

cdef struct Column:
    double weight
    double inverse_l2

cdef struct Memory:
    double score
    double margin  # where the loss has that score

cdef struct Trend:
    double change  # of the score, in its last step
    double rest  # the steps in a row that have not changed it

cdef struct Job:
    Batch batch
    Loss loss
    double per_weight
    const double* centre
    const int64_t* sample
    Py_ssize_t size
    Column* columns  # the intercept comes last
    Memory* memory
    Trend* trends  # NULL: no momentum
    double momentum
    double energy
    Py_ssize_t n_classes
    Entries entries
    double* class_room


cdef inline double centred(
    const Row* row, const double* centre, Py_ssize_t k
) noexcept nogil:
    return row.values[k] - centre[column(row, k)] if centre else row.values[k]


cdef inline (double, double) product_and_norm(
    const Row* row, const Column* columns, const double* centre
) noexcept nogil:
    """x . w and x'x / l2."""
    cdef Py_ssize_t k = 0
    cdef const Column* cell
    cdef double x, product = 0, norm = 0, other_product = 0, other_norm = 0
    cdef Lanes xs, products = splat(0), squares = products
    if Row in DenseRow:
        while k + 4 <= row.size:
            cell, xs = columns + k, load(row.values + k)
            if centre:
                xs -= load(centre + k)
            products += xs * lanes_every(&cell.weight, 2)
            squares += xs * xs * lanes_every(&cell.inverse_l2, 2)
            k += 4
        product, norm = total(products), total(squares)
    # Two sums take turns, so that neither waits for its last term.
    while k + 2 <= row.size:
        cell, x = columns + column(row, k), centred(row, centre, k)
        product, norm = product + x * cell.weight, norm + x * x * cell.inverse_l2
        cell, x = columns + column(row, k + 1), centred(row, centre, k + 1)
        other_product += x * cell.weight
        other_norm += x * x * cell.inverse_l2
        k += 2
    if k < row.size:
        cell, x = columns + column(row, k), centred(row, centre, k)
        product, norm = product + x * cell.weight, norm + x * x * cell.inverse_l2
    return product + other_product, norm + other_norm


cdef double solve(
    const Job* job, Py_ssize_t i, double rate, double u, double kappa
) noexcept nogil:
    """Renew the row's memory and return xi."""
    cdef double last = job.memory[i].score, before = rate * last
    if job.trends:
        before += rate * job.momentum * job.trends[i].change
    # Near the optimum the root is where the margin already is.
    cdef double after = implicit_move_near(
        job.loss, job.batch.y[i], u - before * kappa, u, rate, kappa, 1e-8
    )
    job.memory[i] = Memory(after / rate, u + (after - before) * kappa)
    if job.trends:
        last = job.memory[i].score - last
        job.trends[i] = Trend(last, 0 if last else job.trends[i].rest + 1)
    return after - before


cdef inline void prefetch_coming(
    const Row* kind, const Job* job, Py_ssize_t step
) noexcept nogil:
    cdef Row row
    if step + 2 * ROWS_AHEAD < job.size:
        prefetch_extent(kind, &job.batch.X, job.sample[step + 2 * ROWS_AHEAD])
        prefetch_row(kind, &job.batch, job.sample[step + ROWS_AHEAD])
        prefetch(job.memory + job.sample[step + ROWS_AHEAD])
        if job.trends:
            prefetch(job.trends + job.sample[step + ROWS_AHEAD])
        if job.batch.X.n_columns > CACHED_COLUMNS:
            read_row(&row, &job.batch.X, job.sample[step + 2])
            prefetch_columns(&row, <const double*>job.columns, 2)


cdef inline void solve_classes(
    const Job* job, Py_ssize_t label, const double* free, double reach, double* scores,
    double* margins,
) noexcept nogil:
    """Move a row's memory near the root of margins = free + reach * scores.

    Newton's steps d are damped to the log of their range, so none overshoots far. They
    end once another would increase the dual by a hundredth of the largest increase.
    """
    cdef Py_ssize_t turn, k, n_classes = job.n_classes, width = padded(n_classes + 1)
    cdef double* shares = job.class_room
    cdef double* d = shares + width
    cdef double increase, residual, low, high, most = 0, length = 0
    cdef bint is_near
    for turn in range(30):
        softmax(n_classes, label, margins, shares, scores)
        for k in range(n_classes):
            d[k] = free[k] + reach * scores[k] - margins[k]
        solve_shifted_hessian(width, reach, shares, d)
        increase = low = high = 0
        for k in range(n_classes):
            residual = free[k] + reach * scores[k] - margins[k]
            increase += residual * (residual - d[k])
            low, high = min(low, d[k]), max(high, d[k])
        most = max(most, increase)
        is_near = increase <= 0.01 * most or high - low < 1e-8
        if turn == 29 or (length == 1 and is_near):
            return
        length = (1 + log(high - low)) / (high - low) if high - low > 1 else 1.0
        for k in range(n_classes):
            margins[k] += length * d[k]


cdef double step_classes(Job job, Py_ssize_t i, double rate) noexcept nogil:
    """On the row in the job's entries. Returns xi'xi kappa."""
    cdef Py_ssize_t k, n_classes = job.n_classes, width = padded(n_classes + 1)
    cdef double* table = <double*>job.columns
    cdef double* scores = <double*>job.memory + 2 * i * n_classes
    cdef double* changes = <double*>job.trends + i * (n_classes + 1)
    cdef double* free = job.class_room + 2 * width
    cdef double* xi = free + width
    cdef double* last = xi + width
    cdef Entries entries = job.entries
    cdef double x, kappa = 1e-100, squares = 0
    for k in range(width):
        free[k] = 0
    add_products(entries, table, width, width, free)
    for k in range(entries.size):
        x = entries.values[k]
        entries.values[k] = x * table[entries.slots[k] * width + n_classes]
        kappa += x * entries.values[k]
    for k in range(n_classes):
        last[k] = scores[k]
        xi[k] = -rate * (last[k] + job.momentum * changes[k] if job.trends else last[k])
        free[k] += offset_at(&job.batch, i * n_classes + k) + kappa * xi[k]
    solve_classes(
        &job, <Py_ssize_t>job.batch.y[i], free, rate * kappa, scores, scores + n_classes
    )
    for k in range(n_classes):
        xi[k] += rate * scores[k]
        squares += xi[k] * xi[k]
    for k in range(n_classes if job.trends else 0):
        changes[k] = scores[k] - last[k]
    add_outer(entries, xi, table, width, width)
    return squares * kappa


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    cdef Selection every = Selection(job.centre, NULL, job.batch.X.n_columns)
    cdef Row row
    cdef Py_ssize_t step, i, k
    cdef Column* intercept = job.columns + job.batch.X.n_columns
    cdef Column* cell
    cdef double rate, u, kappa, xi
    for step in range(job.size):
        i, xi = job.sample[step], 0
        rate = weight_at(&job.batch, i) * job.per_weight
        read_row(&row, &job.batch.X, i)
        if Row not in DenseRow:
            if job.n_classes > 1:
                if rate:
                    gather(&row, every, &job.entries)
                    job.energy += step_classes(job[0], i, rate)
                continue
        if rate:
            u, kappa = product_and_norm(&row, job.columns, job.centre)
            u += intercept.weight + offset_at(&job.batch, i)
            # An empty row without an intercept must still get its score.
            kappa += intercept.inverse_l2 + 1e-100
            xi = solve(job, i, rate, u, kappa)
            job.energy += xi * xi * kappa
        # Here it runs in the shadow of the scalar work above.
        prefetch_coming(kind, job, step)
        if xi != 0:
            intercept.weight += xi * intercept.inverse_l2
            for k in range(row.size):
                cell = job.columns + column(&row, k)
                cell.weight += xi * (centred(&row, job.centre, k) * cell.inverse_l2)
    return 0


include "../common/dispatch.pxi"


cdef Py_ssize_t keep_due(
    int64_t* sample, Py_ssize_t size, const Trend* trends, int64_t turn
) noexcept nogil:
    """Shrinking: every second idle step doubles the passes between a row's steps."""
    cdef Py_ssize_t k, n_due = 0
    cdef int64_t i, period
    for k in range(size):
        i = sample[n_due] = sample[k]
        period = 1 << (<int>min(trends[i].rest, <double>MOST_REST) >> 1)
        n_due += (turn + i) & (period - 1) == 0
    return n_due


def table_width(Py_ssize_t n_classes):
    """Of a column: its weights, and then its inverse ridge."""
    return 2 if n_classes == 1 else padded(n_classes + 1)


def step(batch, context, sample, columns, memory, trends, momentum, int64_t turn):
    """Step on the rows of `sample` that are due in pass `turn`; return sum(xi^2 kappa).

    `sample` is overwritten.
    """
    cdef Batch rows = batch_of(batch)
    cdef Py_ssize_t n_classes = context.n_outputs, width = table_width(n_classes)
    cdef Py_ssize_t n_entries = rows.X.n_columns if n_classes > 1 else 0
    if n_classes > 1 and not rows.X.columns:
        raise ValueError("Softmax takes only sparse rows.")
    scratch = aligned_zeros(5 * width + 2 * n_entries + 8)
    cdef Job job = Job(
        rows, loss_of(context.code), context.per_weight,
        doubles(context.centre, rows.X.n_columns),
        integers(sample, len(sample)), len(sample),
        <Column*>doubles(columns, width * (rows.X.n_columns + 1)),
        <Memory*>doubles(memory, 2 * n_classes * rows.X.n_rows),
        <Trend*>doubles(trends, (n_classes + 1) * rows.X.n_rows), momentum, 0,
        n_classes, entries_in(scratch[5 * width:], n_entries), doubles(scratch, 0),
    )
    with nogil:
        if job.trends and n_classes == 1:
            job.size = keep_due(<int64_t*>job.sample, job.size, job.trends, turn)
        dispatch(rows.X.storage, &job)
    return job.energy


def add_changes(tables, shares, weights, Py_ssize_t start, Py_ssize_t stop):
    """Add a share of each table's changes to the weights, and give all the result."""
    cdef Py_ssize_t j, k, n_tables = len(tables), size = tables.shape[1]
    cdef Column* columns = <Column*>doubles(tables, 2 * n_tables * size)
    cdef const double* share = doubles(shares, size)
    cdef double* weight = doubles(weights, size)
    cdef double change
    if not 0 <= start <= stop <= size:
        raise ValueError("The columns lie outside the tables.")
    with nogil:
        for j in range(start, stop):
            change = 0
            for k in range(n_tables):
                change += columns[k * size + j].weight - weight[j]
            weight[j] += share[j] * change
            for k in range(n_tables):
                columns[k * size + j].weight = weight[j]
