# One row of a stream, from its margins to the averaging weight of its iterate.

from libc.math cimport log, pow

from ..common.elementary cimport clamp, exp
from ..common.losses cimport (
    Loss,
    has_identity_link,
    has_log_link,
    is_piecewise,
    overdispersion,
)
from ..common.rows cimport Batch, weight_at
from .moves cimport damping_slope, score_ratio, residual_rate, solve
from .panel cimport Panel, Quad, count_quads, quads_of
from .review cimport add_slope, centre_on_row, is_young, retune
from .state cimport (
    LASSO,
    Form,
    Intercept,
    Moment,
    Penalty,
    Totals,
    averaged_intercept,
    moment_of,
)
from .sweeps cimport Reading, advance, freed_margin, observe


cdef struct Job:
    Loss loss
    Penalty penalty
    Form form
    bint has_intercept
    Totals totals
    Intercept* intercepts
    Panel panel
    Reading* readings
    Batch batch
    const double* offsets  # (rows, outputs), or NULL
    double* margins  # (rows, outputs)
    double* class_room  # two values for each output
    Py_ssize_t next_row
    Py_ssize_t needed  # slots


cdef inline Moment moment(const Job* job, bint averaged) noexcept nogil:
    return moment_of(&job.totals, job.penalty, job.has_intercept, averaged)


cdef inline double relative_weight(const Job* job, Py_ssize_t i) noexcept nogil:
    return max(weight_at(&job.batch, i) / job.totals.weight_unit, 1e-100)


cdef inline double clipped(double offset) noexcept nogil:
    """Small enough that moments of y / exp(offset) stay finite."""
    return clamp(offset, -50, 50)


cdef inline void count_row(
    Job* job, double y, double weight, double offset
) noexcept nogil:
    cdef Totals* totals = &job.totals
    cdef double deviation
    totals.rows += 1
    totals.weight += weight
    totals.squared_weight += weight * weight
    if has_log_link(job.loss):
        if offset != 0:
            y *= exp(-clipped(offset))
            weight *= exp((2 - job.loss.power) * clipped(offset))
        deviation = y - totals.label_mean
        totals.label_weight += weight
        totals.label_mean += deviation * (weight / totals.label_weight)
        totals.label_squares += weight * deviation * (y - totals.label_mean)


cdef inline void begin(
    Job* job, double y, double weight, double offset
) noexcept nogil:
    """Start the intercept at the first label that shows the level of y."""
    cdef Py_ssize_t k
    cdef double precision = 0.1 * weight, origin = 0
    if has_identity_link(job.loss):
        origin = y - offset
    elif job.totals.label_mean > 0:
        origin = log(job.totals.label_mean) + (clipped(offset) - offset)
        precision *= pow(y, 2 - job.loss.power) / overdispersion(job.loss, y)
        precision = max(precision, 1e-280)
    elif has_log_link(job.loss) and job.has_intercept:
        # Zeros alone say nothing of the units of y, only that it is rare.
        origin, precision = -log(1 + job.totals.rows) - offset, 0
    job.totals.origin = origin if job.has_intercept else 0.0
    job.totals.next_review = job.totals.damping = job.totals.damping_lag = 0
    for k in range(job.panel.n_outputs):
        job.intercepts[k].precision = precision
        job.intercepts[k].precision_lag = 0


cdef inline void advance_intercept(
    Intercept* intercept, const Reading* reading, const Job* job
) noexcept nogil:
    cdef double step = 1 / intercept.precision, change
    cdef double stiffening = reading.curvature * min(1.0, job.totals.memory * step)
    intercept.precision += stiffening
    intercept.precision_lag += stiffening * job.totals.averaged
    if job.has_intercept:
        change = reading.move + stiffening * ((intercept.dual + reading.move) * step)
        intercept.dual += change
        intercept.dual_lag += change * job.totals.averaged


cdef inline bint read_margins(
    Job* job, Py_ssize_t i, double weight, Py_ssize_t n_outputs, Form form
) noexcept nogil:
    """Count the row and fill `readings`. Returns whether a review was due."""
    cdef Totals* totals = &job.totals
    cdef const double* offsets = job.offsets + i * n_outputs if job.offsets else NULL
    cdef double* margins = job.margins + i * n_outputs
    cdef double y = job.batch.y[i], reported_origin = totals.origin, offset, step
    cdef bint young = is_young(totals)
    cdef Moment before = moment(job, True)
    count_row(job, y, weight, offsets[0] if offsets else 0.0)
    if job.intercepts.precision == 0:
        begin(job, y, weight, offsets[0] if offsets else 0.0)
    cdef bint reviewing = totals.rows >= totals.next_review
    if reviewing:
        retune(totals, job.loss, job.penalty)

    cdef Moment now = moment(job, False)
    cdef double memory = totals.memory
    cdef Py_ssize_t k, n_quads = count_quads(&job.panel)
    cdef Reading* reading
    cdef Intercept* intercept
    cdef Quad* quads
    for k in range(n_outputs):
        reading, intercept = job.readings + k, job.intercepts + k
        quads = quads_of(&job.panel, k)
        reading[0] = (
            observe(quads, n_quads, weight, before, now, memory, form, True) if young
            else observe(quads, n_quads, weight, before, now, memory, form, False)
        )
        offset = offsets[k] if offsets else 0.0
        margins[k] = reading.reported + averaged_intercept(intercept, &before)
        margins[k] += reported_origin + offset
        step = 1 / intercept.precision if job.has_intercept else 0.0
        reading.margin += intercept.dual * step + (totals.origin + offset)
        reading.kappa += step
        reading.excess += step * max(1 - memory * step, 0.0)
    totals.entries += job.readings.entries
    totals.columns_seen += job.readings.new_columns
    if young:
        step = damping_slope(job.loss, y, margins, job.readings, n_outputs)
        add_slope(totals, weight * before.damping * step)
    return reviewing


cdef inline bint widen(Job* job, Py_ssize_t n_outputs) noexcept nogil:
    """Add to kappa the coefficients that the moves would free from 0, if there are any.

    The moves can then only shrink, so the new kappa errs on the safe side.
    """
    cdef Py_ssize_t k, n_quads = count_quads(&job.panel)
    cdef double freed
    cdef bint widened = False
    for k in range(n_outputs):
        freed = freed_margin(quads_of(&job.panel, k), n_quads, job.readings[k].move)
        if freed != 0:
            job.readings[k].kappa += freed / job.readings[k].move
            widened = True
    return widened


cdef inline double take_step(
    Job* job, double y, double weight, Py_ssize_t n_outputs, Form form
) noexcept nogil:
    """Returns the rate, by which the row's loss was multiplied."""
    cdef Totals* totals = &job.totals
    cdef Reading* readings = job.readings
    cdef Py_ssize_t k
    cdef double rate = 1
    if has_identity_link(job.loss) and is_piecewise(job.loss):
        rate = residual_rate(job.loss, &totals.spread, y - readings.margin, totals.rows)
    solve(job.loss, y, weight, rate, readings, n_outputs)
    if form >= LASSO and widen(job, n_outputs):
        solve(job.loss, y, weight, rate, readings, n_outputs)
    for k in range(n_outputs):
        advance(
            quads_of(&job.panel, k), count_quads(&job.panel), readings[k].move,
            readings[k].curvature, totals.memory, totals.averaged, form,
        )
        advance_intercept(job.intercepts + k, readings + k, job)
    return rate


cdef inline bint learn_row(
    Job* job, Py_ssize_t i, Py_ssize_t n_outputs, Form form
) noexcept nogil:
    """Learn the row that is in the panel. Returns whether to move the centres."""
    cdef Totals* totals = &job.totals
    if totals.rows == 0:
        totals.weight_unit = weight_at(&job.batch, i)
        if job.has_intercept:
            centre_on_row(&job.panel)
    cdef double weight = relative_weight(job, i), exposure = weight, rate = 1
    cdef bint reviewing = read_margins(job, i, weight, n_outputs, form)
    if job.intercepts.precision > 0:
        rate = take_step(job, job.batch.y[i], weight, n_outputs, form)
        exposure *= rate
        if form >= LASSO:
            exposure *= score_ratio(job.loss, job.readings, n_outputs)
    totals.exposure += exposure
    totals.exposure_lag += exposure * totals.averaged
    cdef double share = totals.averaged * ((1 + totals.averaging_power) / totals.rows)
    share = share if totals.rows > 1 else 1.0
    totals.averaged += share
    return reviewing and job.has_intercept
