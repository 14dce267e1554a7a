# The loop over rows. Only what reads a row is compiled for each type of row.

from libc.stdint cimport int64_t

from ..common.rows cimport DenseRow, Row, column, prefetch_row, read_row, weight_at
from .drift cimport order_matters
from .hessian cimport catch_up, load_narrow
from .panel cimport close_panel, give_back, load_row, open_panel
from .state cimport Example, Model, Totals
from .vectors cimport LANES


cdef enum:
    # Entries between two looks at Ctrl-C.
    STINT = 4_000_000
    # `recent_loss_` covers from one to two windows of rows.
    WINDOW = 1000


cdef inline void start_example(Job* job, Py_ssize_t i) noexcept nogil:
    cdef Totals* totals = job.model.totals
    cdef Py_ssize_t first = i * job.model.n_outputs
    if totals.rows == 0:
        totals.weight_unit = weight_at(&job.batch, i)
    job.example.y = job.batch.y[i]
    job.example.weight = max(weight_at(&job.batch, i) / totals.weight_unit, 1e-100)
    job.example.offsets = job.offsets + first if job.offsets else job.no_offsets
    job.example.margins = job.margins + first


cdef inline void gather(Job* job, const Row* row) noexcept nogil:
    cdef Py_ssize_t i, size = 0
    for i in range(row.size):
        (<int64_t*>job.nonzeros.columns)[size] = column(row, i)
        (<double*>job.nonzeros.values)[size] = row.values[i]
        size += row.values[i] != 0
    job.nonzeros.size = size


cdef inline bint finish_example(Job* job, double loss) noexcept nogil:
    """Returns whether the stint must end, as the state needs a change."""
    cdef Totals* totals = job.model.totals
    cdef Py_ssize_t k
    if job.tracker.table:
        loss = track(&job.model, &job.tracker, &job.nonzeros, &job.example, loss)
    elif job.model.rule.watches:
        job.tracker.blend.awake = order_matters(
            job.watch, job.example.scores[0], job.example.weight, totals.mass
        )
    if totals.window_rows == WINDOW:
        totals.losses[2], totals.scored[2] = totals.losses[1], totals.scored[1]
        totals.losses[1] = totals.scored[1] = totals.window_rows = 0
    totals.window_rows += 1
    for k in range(2):
        totals.losses[k] += job.example.weight * loss
        totals.scored[k] += job.example.weight
    return is_due(job)


cdef void open_job_panel(Job* job, bint dense) noexcept nogil:
    open_panel(&job.panel, &job.model, dense)


cdef void close_job_panel(Job* job) noexcept nogil:
    close_panel(&job.panel, &job.model)


cdef bint narrow_row(Job* job) noexcept nogil:
    return finish_example(job, learn_narrow(&job.model, &job.narrow, &job.example))


# Constant arguments let the compiler drop what a model does not use.

cdef double plain_row(Job* job, bint* reviewing) noexcept nogil:
    cdef Partial partial
    cdef Example* row = &job.example
    return learn_wide(&job.model, &job.panel, &partial, row, 1, PLAIN, reviewing)


cdef double other_row(Job* job, bint* reviewing) noexcept nogil:
    cdef Model* model = &job.model
    cdef Example* row = &job.example
    cdef Partial partial
    cdef size_t size = model.n_outputs
    if model.rule.l1 and size == 1:
        return learn_wide(model, &job.panel, &partial, row, 1, LASSO, reviewing)
    if model.rule.l1:
        return learn_wide(model, &job.panel, job.partials, row, size, LASSO, reviewing)
    return learn_wide(model, &job.panel, job.partials, row, size, RIDGE, reviewing)


cdef bint learn_panel(Job* job, bint dense) noexcept nogil:
    """Learn the row that is loaded, and give back the columns that it borrowed."""
    cdef Panel* panel = &job.panel
    cdef bint reviewing
    cdef double loss = (
        plain_row(job, &reviewing) if job.is_plain else other_row(job, &reviewing)
    )
    if reviewing:
        review_columns(&job.model, panel)
        if not dense:
            close_job_panel(job)
            open_job_panel(job, dense)
    elif job.model.n_outputs == 1:
        give_back(panel, panel.n_held, 1)
    else:
        give_back(panel, panel.n_held, job.model.n_outputs)
    return finish_example(job, loss)


cdef inline bint wide_row(Job* job, const Row* row, Py_ssize_t i) noexcept nogil:
    cdef Row coming
    read_row(&coming, &job.batch.X, min(i + 1, job.batch.X.n_rows - 1))
    if job.is_plain:
        load_row(&job.panel, &job.model, row, &coming, 1)
    else:
        load_row(&job.panel, &job.model, row, &coming, job.model.n_outputs)
    return learn_panel(job, Row in DenseRow)


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    """Learn rows until they end, a stint is over, or the job needs `prepare`."""
    cdef Row row
    cdef Py_ssize_t i = job.next_row, n_rows = job.batch.X.n_rows, work = 0
    cdef bint narrow = is_narrow(job), dense = Row in DenseRow, is_open = False
    cdef bint must_end
    while i < n_rows and work < STINT:
        if weight_at(&job.batch, i) == 0:
            i += 1
            continue
        read_row(&row, &job.batch.X, i)
        job.needed = row.size + 2 * LANES
        job.needed += 0 if dense else <size_t>job.model.totals.n_centred
        if job.needed > job.panel.capacity:
            break
        if narrow and not load_narrow(&job.narrow, &row, job.model.rule.has_intercept):
            make_wide(job)
            break
        prefetch_row(kind, &job.batch, min(i + 3, n_rows - 1))
        start_example(job, i)
        if job.tracker.table:
            if is_open and job.model.rule.l1:  # which coefficients are 0 is read there
                close_job_panel(job)
                is_open = False
            gather(job, &row)
            learners_margins(job, &job.nonzeros, job.example.offsets)
        if not (narrow or is_open):
            open_job_panel(job, dense)
            is_open = True
        must_end = narrow_row(job) if narrow else wide_row(job, &row, i)
        work += (row.size + 16) * job.model.n_outputs
        i += 1
        if must_end:
            break
    if is_open:
        close_job_panel(job)
    if is_narrow(job):
        catch_up(&job.narrow)
    return i
