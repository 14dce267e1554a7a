"""One pass over a stream. docs/streams.md has the equations; start with state.pxd.

A model of all rows is narrow at first, and wide once it has too many columns. When the
order of the rows proves to matter, a tracker wakes and runs beside it.

The .pxi files are included, so that their long or rare parts compile once, out of line.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

import numpy as np

from ..common.arrays cimport doubles, integers
from ..common.losses cimport loss_of
from ..common.rows cimport LONG_CSR64, Batch, LongCsr64, Matrix, batch_of
from .calls cimport DRIFT_BEGAN, LEARNED, OUT_OF_MEMORY, Outcome, RowCalls
from .coefficients cimport Moment, moment_of
from .drift cimport Watch
from .hessian cimport Hessian, Narrow, note_slot
from .panel cimport Cell, Panel, Quad
from .state cimport Example, Model, Reading, Rule, Totals
from .symmetric cimport SLOTS
from .vectors cimport LANES

include "moves.pxi"
include "narrow_solve.pxi"
include "narrow_step.pxi"
include "heavy_row.pxi"
include "narrow.pxi"
include "wide_tuning.pxi"
include "wide.pxi"
include "tracker.pxi"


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


include "reported.pxi"
include "changes.pxi"
include "row_loop.pxi"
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
