"""One pass over a stream. docs/streams.md has the equations; start with state.pxd.

A model of all rows is narrow at first, and wide once it has too many columns. When the
order of the rows proves to matter, a tracker wakes and runs beside it.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

import numpy as np

from ..common.arrays cimport doubles, integers
from ..common.losses cimport loss_of
from ..common.rows cimport (
    LONG_CSR64,
    Batch,
    DenseRow,
    LongCsr64,
    Matrix,
    Row,
    batch_of,
    column,
    prefetch_row,
    read_row,
    weight_at,
)
from . cimport coefficients as wide
from .calls cimport DRIFT_BEGAN, LEARNED, OUT_OF_MEMORY, Outcome, RowCalls
from .coefficients cimport Moment, Scalar, moment_of, sums_in
from .drift cimport Watch, order_matters
from .moves cimport is_quadratic, rate_of
from .narrow cimport (
    Hessian,
    Narrow,
    catch_up,
    curved_scale,
    learn_narrow,
    load_narrow,
    note_slot,
)
from .panel cimport Cell, Panel, Quad, close_panel, give_back, load_row, open_panel
from .scales cimport auto_ridge, is_robust
from .state cimport Example, Model, Reading, Rule, Totals, line_of
from .symmetric cimport SLOTS
from .tracker cimport (
    LEARNERS,
    Blend,
    Each,
    Entry,
    Recent,
    Tracker,
    blended,
    coefs_in,
    recent_of,
    share_out,
    start_column,
    track,
)
from .vectors cimport LANES
from .wide cimport LASSO, PLAIN, RIDGE, Partial, learn_wide, retune, review_columns


cdef enum:
    # Entries between two looks at Ctrl-C.
    STINT = 4_000_000
    # `recent_loss_` covers from one to two windows of rows.
    WINDOW = 1000

cdef struct Job:
    Model model
    Narrow narrow
    Panel panel
    Tracker tracker
    Watch* watch
    Example example
    Partial* partials
    LongCsr64 nonzeros  # of the current row, for the tracker
    Batch batch
    const double* offsets  # (rows, outputs), or NULL
    const double* no_offsets
    double* margins  # (rows, outputs)
    Py_ssize_t next_row
    size_t needed  # slots
    bint is_plain  # one output, of the Form PLAIN


include "reading.pxi"
include "changes.pxi"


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


cdef double track_example(Job* job, double loss) noexcept nogil:
    return track(&job.model, &job.tracker, &job.nonzeros, &job.example, loss)


cdef inline bint finish_example(Job* job, double loss) noexcept nogil:
    """Returns whether the stint must end, as the state needs a change."""
    cdef Totals* totals = job.model.totals
    cdef Py_ssize_t k
    if job.tracker.table:
        loss = track_example(job, loss)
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


# Constant arguments let the compiler drop what a model does not use.

cdef double narrow_row(Job* job) noexcept nogil:
    return learn_narrow(&job.model, &job.narrow, &job.example)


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


cdef void reopen(Job* job, bint dense, bint reviewing) noexcept nogil:
    if reviewing:
        review_columns(&job.model, &job.panel)
    if not dense:
        close_panel(&job.panel, &job.model)
        open_panel(&job.panel, &job.model, dense)


cdef inline double wide_row(Job* job, const Row* row, Py_ssize_t i) noexcept nogil:
    cdef Row coming
    cdef Panel* panel = &job.panel
    cdef size_t n_outputs = job.model.n_outputs
    cdef bint reviewing, dense = Row in DenseRow
    cdef double loss
    read_row(&coming, &job.batch.X, min(i + 1, job.batch.X.n_rows - 1))
    if job.is_plain:
        load_row(panel, &job.model, row, &coming, 1)
        loss = plain_row(job, &reviewing)
    else:
        load_row(panel, &job.model, row, &coming, n_outputs)
        loss = other_row(job, &reviewing)
    if reviewing:
        reopen(job, dense, True)
    elif n_outputs == 1:
        give_back(panel, panel.n_held, 1)
    else:
        give_back(panel, panel.n_held, n_outputs)
    return loss


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    """Learn rows until they end, a stint is over, or the job needs `prepare`."""
    cdef Row row
    cdef Py_ssize_t i = job.next_row, n_rows = job.batch.X.n_rows, work = 0
    cdef bint narrow = is_narrow(job), dense = Row in DenseRow, is_open = False
    cdef double loss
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
                close_panel(&job.panel, &job.model)
                is_open = False
            gather(job, &row)
            learners_margins(job, &job.nonzeros, job.example.offsets)
        if not (narrow or is_open):
            open_panel(&job.panel, &job.model, dense)
            is_open = True
        loss = narrow_row(job) if narrow else wide_row(job, &row, i)
        work += (row.size + 16) * job.model.n_outputs
        i += 1
        if finish_example(job, loss):
            break
    if is_open:
        close_panel(&job.panel, &job.model)
    if is_narrow(job):
        catch_up(&job.narrow)
    return i


include "../common/dispatch.pxi"


cdef inline void* take(char** room, size_t size) noexcept:
    room[0] += (size + 63) // 64 * 64
    return room[0] - (size + 63) // 64 * 64


cdef class Learner:
    """A rule and a state, bound once."""

    cdef Job job
    cdef RowCalls calls
    cdef object rule, state, arrays, scratch, slots
    cdef double* one_margins

    def __init__(self, rule, state):
        cdef Job* job = &self.job
        cdef Py_ssize_t n_columns = len(state.table), n_outputs = len(state.intercepts)
        cdef Py_ssize_t slot
        self.rule, self.state, self.arrays = rule, state, list(vars(state).values())
        job.model = Model(
            Rule(
                loss_of(rule.loss), rule.l1, rule.l2,
                1.0 if rule.half_life is None else 2 ** (1 / rule.half_life),
                doubles(rule.factors, n_columns), rule.fit_intercept, rule.auto_alpha,
                rule.scaled, rule.half_life is None, rule.inference,
            ),
            <Totals*>record(state.totals, sizeof(Totals)),
            doubles(state.table, 4 * (1 + n_outputs) * n_columns),
            doubles(state.intercepts, 4 * n_outputs),
            integers(state.centred, n_columns),
            n_columns,
            n_outputs,
        )
        job.is_plain = n_outputs == 1 and rule.fit_intercept
        job.is_plain &= not rule.l1 and rule.factors is None
        job.watch = <Watch*>record(state.watch, sizeof(Watch))
        job.tracker.blend = <Blend*>record(state.blend, sizeof(Blend))
        if state.recent is not None:
            job.tracker.table = self.recent_table()
        if state.hessian is not None:
            job.narrow.sums = <Hessian*>record(state.hessian, sizeof(Hessian))
            job.narrow.members = integers(state.members, SLOTS)
            self.slots = np.zeros(n_columns // 8 + 1)
            job.narrow.slots = <uint8_t*>doubles(self.slots, 0)
            for slot in range(1, <Py_ssize_t>job.narrow.sums.size):
                note_slot(&job.narrow, slot)
        self.calls = RowCalls(<void*>self, False, margins_of_row, learn_one_row)
        self.make_room(SLOTS)

    @property
    def capsule(self):
        return PyCapsule_New(&self.calls, "RowCalls", NULL)

    cdef double* recent_table(self) except NULL:
        cdef Model* model = &self.job.model
        cdef size_t line = sizeof(Recent) + model.n_outputs * sizeof(Each)
        return doubles(self.state.recent, (model.n_columns + 1) * line // 8)

    cdef make_room(self, size_t slots):
        cdef Job* job = &self.job
        cdef size_t outputs = job.model.n_outputs, quads = slots // LANES + 1
        slots = quads * LANES
        cdef size_t size = 64 * 17 + quads * (sizeof(Quad) + outputs * sizeof(Cell))
        size += slots * (32 + sizeof(Entry))
        size += outputs * (sizeof(Partial) + sizeof(Reading) + 2 * sizeof(Each) + 88)
        scratch = np.zeros(size // 8 + 16)
        cdef char* room = <char*>((<size_t>doubles(scratch, 0) + 63) // 64 * 64)
        self.scratch, job.panel.capacity = scratch, slots
        job.panel.quads = <Quad*>take(&room, quads * sizeof(Quad))
        job.panel.cells = <Cell*>take(&room, quads * outputs * sizeof(Cell))
        job.panel.lines = <double**>take(&room, slots * 8)
        job.panel.coming = <double**>take(&room, slots * 8)
        job.panel.blank = <double*>take(&room, (1 + outputs) * 32)
        job.nonzeros.columns = <int64_t*>take(&room, slots * 8)
        job.nonzeros.values = <double*>take(&room, slots * 8)
        job.partials = <Partial*>take(&room, outputs * sizeof(Partial))
        job.example.readings = <Reading*>take(&room, outputs * sizeof(Reading))
        job.example.scores = <double*>take(&room, outputs * 16)
        job.no_offsets = <double*>take(&room, outputs * 8)
        self.one_margins = <double*>take(&room, outputs * 8)
        job.tracker.entries = <Entry*>take(&room, slots * sizeof(Entry))
        job.tracker.margins = <Each*>take(&room, outputs * sizeof(Each))
        job.tracker.moves = <Each*>take(&room, outputs * sizeof(Each))
        job.tracker.blended = <double*>take(&room, outputs * 8)
        job.tracker.scores = <double*>take(&room, outputs * 16)

    cdef prepare(self):
        """Do what `run` stopped for."""
        cdef Job* job = &self.job
        if job.needed > job.panel.capacity:
            self.make_room(job.needed + job.needed // 2)
        if job.tracker.blend.awake and not job.tracker.table:
            self.state.wake()
            job.tracker.table = self.recent_table()
            wake_tracker(job)
        if job.model.totals.growth > LARGEST_GROWTH:
            renormalise(job)

    def learn(self, batch, margins):
        """Learn a validated batch, and fill `margins`."""
        cdef Job* job = &self.job
        job.batch = batch_of(batch)
        cdef Py_ssize_t size = job.batch.X.n_rows * job.model.n_outputs
        if job.batch.X.n_columns != job.model.n_columns:
            raise ValueError(f"Expected rows of {job.model.n_columns} columns.")
        job.offsets, job.margins = doubles(batch.offset, size), doubles(margins, size)
        job.next_row, self.calls.busy = 0, True
        try:
            while job.next_row < job.batch.X.n_rows:
                self.prepare()
                with nogil:
                    job.next_row = dispatch(job.batch.X.storage, job)
                PyErr_CheckSignals()
        finally:
            self.calls.busy = False

    def coefficients(self, columns, out):
        """The reported coefficients of these columns (None: all), an output a row."""
        cdef Job* job = &self.job
        cdef Py_ssize_t size = job.model.n_columns if columns is None else len(columns)
        cdef Py_ssize_t i, j, k
        cdef const int64_t* chosen = integers(columns, size)
        cdef double* coef = doubles(out, size * job.model.n_outputs)
        cdef Moment at = moment_of(&job.model, True)
        for i in range(size):
            j = chosen[i] if chosen else i
            for k in range(job.model.n_outputs):
                coef[k * size + i] = coefficient(job, &at, j, k)

    def intercepts(self, out):
        cdef double* found = doubles(out, self.job.model.n_outputs)
        cdef Moment at = moment_of(&self.job.model, True)
        for k in range(self.job.model.n_outputs):
            found[k] = intercept(&self.job, &at, k)

    def widen(self):
        """Leave the Hessian, if there is one."""
        if is_narrow(&self.job):
            make_wide(&self.job)

    def keep_precisions(self):
        """For a wide model whose precisions were set to all their information."""
        keep_precisions(&self.job.model, NULL, self.job.model.n_columns)

    def adopt(self, coef, intercepts):
        cdef Py_ssize_t size = self.job.model.n_outputs
        adopt(
            &self.job, doubles(coef, size * self.job.model.n_columns),
            doubles(intercepts, size),
        )


cdef void* record(object array, size_t size) except NULL:
    return doubles(array.reshape(1).view(np.float64), size // 8)


cdef void margins_of_row(
    void* learner, const LongCsr64* row, double* margins
) noexcept nogil:
    cdef Job* job = &(<Learner>learner).job
    cdef Moment at = moment_of(&job.model, True)
    cdef Py_ssize_t i, k
    for k in range(job.model.n_outputs):
        margins[k] = intercept(job, &at, k)
        for i in range(row.size):
            margins[k] += row.values[i] * coefficient(job, &at, row.columns[i], k)


cdef Outcome learn_one_row(
    void* learner, const LongCsr64* row, double y, double weight, const double* offsets
) noexcept nogil:
    cdef Job* job = &(<Learner>learner).job
    cdef int64_t[2] starts = [0, row.size]
    cdef double had_followed = job.model.totals.has_followed
    job.batch = Batch(
        Matrix(LONG_CSR64, row.values, row.columns, &starts[0], 1, job.model.n_columns),
        &y, &weight, NULL,
    )
    job.offsets, job.next_row = offsets, 0
    while job.next_row == 0:
        if is_due(job) or job.needed > job.panel.capacity:
            with gil:
                try:
                    (<Learner>learner).prepare()
                except MemoryError:
                    return OUT_OF_MEMORY
        job.margins = (<Learner>learner).one_margins
        job.next_row = dispatch(LONG_CSR64, job)
    return DRIFT_BEGAN if job.model.totals.has_followed > had_followed else LEARNED


def layouts():
    """The fields of the structs that Python holds, each as zeros of its shape."""
    cdef Totals totals
    cdef Watch watch
    cdef Blend blend
    memset(&totals, 0, sizeof(totals))
    memset(&watch, 0, sizeof(watch))
    memset(&blend, 0, sizeof(blend))
    return {"totals": totals, "watch": watch, "blend": blend}
