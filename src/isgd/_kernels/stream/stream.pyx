"""One pass of implicit steps, with a diagonal preconditioner learned on the way.

Start with state.pxd, then step.pxd.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t
from libc.string cimport memset

import numpy as np

from ..common.arrays cimport doubles, integers
from ..common.elementary cimport sign
from ..common.losses cimport loss_of
from ..common.rows cimport (
    LONG_CSR64,
    Batch,
    DenseRow,
    LongCsr64,
    Matrix,
    Row,
    batch_of,
    prefetch_row,
    read_row,
    weight_at,
)
from .calls cimport LEARNED, OUT_OF_MEMORY, Outcome, RowCalls
from .loss cimport BLOCK, block_losses
from .panel cimport (
    LANES,
    Panel,
    Quad,
    close_panel,
    factor_of,
    give_back,
    load_row,
    open_panel,
    quads_of,
)
from .review cimport recentre, retune
from .state cimport (
    LASSO,
    PLAIN,
    RIDGE,
    SCALED_LASSO,
    Column,
    Coordinate,
    Intercept,
    Moment,
    Penalty,
    Totals,
    averaged_coef,
    averaged_intercept,
    coordinate,
    form_of,
)
from .step cimport Job, learn_row, moment, relative_weight
from .sweeps cimport Reading


cdef enum:
    # Entries between two looks at Ctrl-C.
    STINT = 4_000_000


# Constant arguments let the compiler drop what a model does not use. It optimises the
# commonest model better in a function of its own.

cdef bint learn_plain_row(Job* job, Py_ssize_t i) noexcept nogil:
    return learn_row(job, i, 1, PLAIN)


cdef bint learn_other_row(Job* job, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t n_outputs = job.panel.n_outputs
    if job.form == SCALED_LASSO:
        return learn_row(job, i, n_outputs, SCALED_LASSO)
    if job.form == LASSO:
        return learn_row(job, i, n_outputs, LASSO)
    if job.form == RIDGE:
        return learn_row(job, i, n_outputs, RIDGE)
    return learn_row(job, i, n_outputs, PLAIN)


cdef void move_centres(Job* job) noexcept nogil:
    cdef Moment now = moment(job, False), averaged = moment(job, True)
    cdef Py_ssize_t k
    for k in range(job.panel.n_outputs):
        recentre(
            quads_of(&job.panel, k), job.panel.size, job.intercepts + k, &job.totals,
            &now, &averaged, job.form,
        )


cdef void add_losses(Job* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef double values[BLOCK]
    cdef Py_ssize_t i, size, n_outputs = job.panel.n_outputs
    while start < stop:
        size = min(BLOCK, stop - start)
        block_losses(
            job.loss, size, n_outputs, job.batch.y + start,
            job.margins + start * n_outputs, job.class_room, values,
        )
        for i in range(size):
            if weight_at(&job.batch, start + i) > 0:
                job.totals.loss += relative_weight(job, start + i) * values[i]
                job.totals.scored += relative_weight(job, start + i)
        start += size


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    """Learn rows until they end, a stint is over or the panel is too small."""
    cdef Row row, coming
    cdef Panel* panel = &job.panel
    cdef Py_ssize_t i = job.next_row, n_rows = job.batch.X.n_rows, work = 0
    cdef bint dense = Row in DenseRow, reviewing
    open_panel(panel, dense)
    while i < n_rows and work < STINT:
        if weight_at(&job.batch, i) > 0:
            read_row(&row, &job.batch.X, i)
            job.needed = panel.n_held + (0 if dense else row.size)
            if job.needed > panel.capacity:
                break
            read_row(&coming, &job.batch.X, min(i + 1, n_rows - 1))
            prefetch_row(kind, &job.batch, min(i + 3, n_rows - 1))
            load_row(panel, &row, &coming)
            work += (panel.size + 16) * panel.n_outputs
            if job.form == PLAIN and panel.n_outputs == 1:
                reviewing = learn_plain_row(job, i)
            else:
                reviewing = learn_other_row(job, i)
            if reviewing:
                move_centres(job)
            if reviewing and not dense:
                close_panel(panel)
                open_panel(panel, dense)
            elif not dense:
                give_back(panel, panel.n_held)
        i += 1
    close_panel(panel)
    add_losses(job, job.next_row, i)
    return i


include "../common/dispatch.pxi"


cdef Job job_of(object rule, object state) except *:
    cdef Job job
    cdef Py_ssize_t n_columns, n_outputs
    n_columns, n_outputs, _ = state.table.shape
    job.loss = loss_of(rule.loss)
    job.penalty = Penalty(rule.l1, rule.l2, rule.scaled, rule.fading)
    job.has_intercept = rule.fit_intercept
    job.totals = (<Totals*>doubles(state.scalars, 0))[0]
    job.intercepts = <Intercept*>doubles(state.intercepts, 4 * n_outputs)
    job.panel.table = <Column*>doubles(state.table, 8 * n_columns * n_outputs)
    job.panel.factors = doubles(rule.factors, n_columns)
    job.panel.centred = integers(state.centred, n_columns)
    job.panel.n_centred = integers(state.count, 1)[0]
    job.panel.n_columns = n_columns
    job.panel.n_outputs = n_outputs
    job.form = form_of(job.penalty, job.has_intercept and not job.panel.factors)
    return job


cdef object make_room(Job* job, Py_ssize_t slots):
    """Point the job at new scratch, which the caller keeps alive."""
    cdef Py_ssize_t n_outputs = job.panel.n_outputs, n_quads = slots // LANES + 1
    cdef size_t size = (
        n_outputs * (n_quads * sizeof(Quad) + sizeof(Column) + sizeof(Reading))
        + 2 * n_outputs * sizeof(double)
        + n_quads * LANES * sizeof(Column*)
    )
    scratch = np.empty(size // sizeof(double) + 8)
    job.panel.capacity = n_quads * LANES
    job.panel.quads = <Quad*>((<size_t>doubles(scratch, 0) + 63) // 64 * 64)
    job.panel.blank = <Column*>(job.panel.quads + n_outputs * n_quads)
    job.readings = <Reading*>(job.panel.blank + n_outputs)
    job.class_room = <double*>(job.readings + n_outputs)
    job.panel.lines = <Column**>(job.class_room + 2 * n_outputs)
    memset(job.panel.blank, 0, n_outputs * sizeof(Column))
    return scratch


cdef class Learner:
    """A rule and a state, bound once."""

    cdef Job job
    cdef RowCalls calls
    cdef Totals* totals
    cdef int64_t* n_centred
    cdef object rule, state, scratch, margins

    def __init__(self, rule, state):
        self.rule, self.state, self.job = rule, state, job_of(rule, state)
        self.totals = <Totals*>doubles(state.scalars, 0)
        self.n_centred = integers(state.count, 1)
        self.scratch = make_room(&self.job, 64)
        self.margins = np.zeros(self.job.panel.n_outputs)
        self.job.margins = doubles(self.margins, 0)
        self.calls = RowCalls(<void*>self, False, margins_of_row, learn_one_row)

    @property
    def capsule(self):
        return PyCapsule_New(&self.calls, "RowCalls", NULL)

    def learn(self, batch, margins):
        self.calls.busy = True
        try:
            learn(self.rule, self.state, batch, margins)
        finally:
            self.calls.busy = False


cdef Job* current_job(void* learner) noexcept nogil:
    cdef Job* job = &(<Learner>learner).job
    job.totals = (<Learner>learner).totals[0]
    job.panel.n_centred = (<Learner>learner).n_centred[0]
    return job


cdef void margins_of_row(
    void* learner, const LongCsr64* row, double* margins
) noexcept nogil:
    cdef Job* job = current_job(learner)
    cdef Py_ssize_t i, j, k, n_outputs = job.panel.n_outputs
    cdef Moment at = moment(job, True)
    cdef Column column
    for k in range(n_outputs):
        margins[k] = job.totals.origin + averaged_intercept(job.intercepts + k, &at)
        for i in range(row.size + job.panel.n_centred):
            j = row.columns[i] if i < row.size else job.panel.centred[i - row.size]
            column = job.panel.table[j * n_outputs + k]
            margins[k] += averaged_coef(
                column, factor_of(&job.panel, j), &at, job.form
            ) * (row.values[i] if i < row.size else -column.centre)


cdef Outcome learn_one_row(
    void* learner, const LongCsr64* row, double y, double weight, const double* offsets
) noexcept nogil:
    cdef Job* job = current_job(learner)
    cdef int64_t[2] starts = [0, row.size]
    cdef Py_ssize_t width = job.panel.n_columns
    cdef Py_ssize_t needed = job.panel.n_centred + row.size + LANES
    if needed > job.panel.capacity:
        with gil:
            try:
                (<Learner>learner).scratch = make_room(job, 2 * needed)
            except MemoryError:
                return OUT_OF_MEMORY
    job.batch = Batch(
        Matrix(LONG_CSR64, row.values, row.columns, &starts[0], 1, width),
        &y, &weight, NULL,
    )
    job.offsets, job.next_row = offsets, 0
    dispatch(LONG_CSR64, job)
    (<Learner>learner).totals[0] = job.totals
    (<Learner>learner).n_centred[0] = job.panel.n_centred
    return LEARNED


cdef learn(rule, state, batch, margins):
    """Learn a validated batch, and fill `margins`."""
    cdef Job job = job_of(rule, state)
    job.batch = batch_of(batch)
    cdef Py_ssize_t n_rows = job.batch.X.n_rows, n_columns = job.panel.n_columns
    if job.batch.X.n_columns != n_columns:
        raise ValueError(f"Expected rows of {n_columns} columns.")
    job.offsets = doubles(batch.offset, n_rows * job.panel.n_outputs)
    job.margins = doubles(margins, n_rows * job.panel.n_outputs)
    job.next_row = 0
    job.needed = 0
    while job.next_row < n_rows:
        _scratch = make_room(
            &job,
            2 * max(job.needed, job.panel.n_centred + 64)
            if job.batch.X.columns else n_columns,
        )
        with nogil:
            job.next_row = dispatch(job.batch.X.storage, &job)
        (<Totals*>doubles(state.scalars, 0))[0] = job.totals
        state.count[0] = job.panel.n_centred
        PyErr_CheckSignals()


def coefficients(rule, state, columns, out):
    """The reported coefficients of these columns (None: all), an output a row."""
    cdef Job job = job_of(rule, state)
    cdef Py_ssize_t i, j, k, n_outputs = job.panel.n_outputs
    cdef Py_ssize_t size = job.panel.n_columns if columns is None else len(columns)
    cdef const int64_t* chosen = integers(columns, size)
    cdef double* coef = doubles(out, size * n_outputs)
    cdef Moment at = moment(&job, True)
    with nogil:
        for i in range(size):
            j = chosen[i] if chosen else i
            for k in range(n_outputs):
                coef[k * size + i] = averaged_coef(
                    job.panel.table[j * n_outputs + k], factor_of(&job.panel, j), &at,
                    job.form,
                )


def intercepts(rule, state, out):
    """The reported intercepts, for uncentred columns."""
    cdef Job job = job_of(rule, state)
    cdef Py_ssize_t i, j, k, n_outputs = job.panel.n_outputs
    cdef double* found = doubles(out, n_outputs)
    cdef Moment at = moment(&job, True)
    cdef Column column
    for k in range(n_outputs):
        found[k] = job.totals.origin + averaged_intercept(job.intercepts + k, &at)
        for i in range(job.panel.n_centred):
            j = job.panel.centred[i]
            column = job.panel.table[j * n_outputs + k]
            found[k] -= column.centre * averaged_coef(
                column, factor_of(&job.panel, j), &at, job.form
            )


def adopt(rule, state, coef, intercept):
    """Set the duals so that the iterate and its average are both this model."""
    cdef Job job = job_of(rule, state)
    cdef Py_ssize_t j, k, n_columns = job.panel.n_columns
    cdef Py_ssize_t n_outputs = job.panel.n_outputs
    cdef const double* wanted = doubles(coef, n_outputs * n_columns)
    cdef const double* levels = doubles(intercept, n_outputs)
    cdef Moment at = moment(&job, False)
    cdef Column* column
    cdef Coordinate found
    cdef double w, level
    for k in range(n_outputs):
        level = levels[k] - job.totals.origin
        for j in range(n_columns):
            column, w = job.panel.table + j * n_outputs + k, wanted[k * n_columns + j]
            level += w * column.centre
            if column.present == 0:
                continue
            found = coordinate(
                column[0], factor_of(&job.panel, j), &at, job.form
            )
            column.dual_lag = column.precision_lag = column.dual = 0
            if found.step > 0:
                column.dual = w / found.step + sign(w) * found.threshold
        job.intercepts[k].dual = level * job.intercepts[k].precision
        job.intercepts[k].dual_lag = job.intercepts[k].precision_lag = 0
    job.totals.exposure_lag = job.totals.damping_lag = 0
    (<Totals*>doubles(state.scalars, 0))[0] = job.totals


def retune_totals(rule, state):
    cdef Job job = job_of(rule, state)
    retune(&job.totals, job.loss, job.penalty)
    (<Totals*>doubles(state.scalars, 0))[0] = job.totals


def empty_totals():
    cdef Totals totals
    memset(&totals, 0, sizeof(totals))
    return totals
