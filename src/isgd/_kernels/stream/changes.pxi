# Rare changes to the whole state. The panel must be closed.

from libc.stdint cimport int64_t
from libc.string cimport memset

from . cimport coefficients as wide
from .coefficients cimport Moment, Scalar, moment_of, sums_in
from .hessian cimport Hessian, curved_scale
from .scales cimport auto_ridge, is_robust
from .scores cimport is_quadratic, rate_of
from .state cimport Model, Totals, line_of
from .symmetric cimport SLOTS
from .vectors cimport LANES


cdef double LARGEST_GROWTH = 1e30


cdef inline bint is_due(const Job* job) noexcept nogil:
    if job.tracker.blend.awake and not job.tracker.table:
        return True
    return job.model.totals.growth > LARGEST_GROWTH


cdef void keep_precisions(
    const Model* model, const int64_t* columns, Py_ssize_t size
) noexcept nogil:
    """Of these columns (NULL: all) and the intercepts, as wide steps would have."""
    cdef Py_ssize_t i, j
    cdef Scalar* own
    retune(model)
    for i in range(size):
        j = columns[i] if columns else i
        if line_of(model, j)[0] > 0:
            wide.keep_precision(model, j)
    for i in range(model.n_outputs):
        own = <Scalar*>model.intercepts + i
        own.precision = wide.kept_of(own.precision, model.totals.memory)


cdef void drop_outliers(
    const Model* model, Hessian* sums, size_t slot, double* scales
) noexcept nogil:
    """Take a slot's scales from the Hessian, if they are far larger than it shows.

    A wide model's coefficient would grow as they fell.
    """
    cdef double squares = scales[0] * curved_scale(sums, slot, model.rule.has_intercept)
    if not scales[2] > 100 * squares:
        return
    cdef double shift = sums.bread[slot][0] / sums.bread[0][0] if scales[3] else 0.0
    sums.theta[0] += shift * sums.theta[slot]
    sums.bread[slot][slot] -= shift * sums.bread[slot][0]
    scales[1], scales[2], scales[3] = 0, squares, scales[3] + shift


cdef void make_wide(Job* job) noexcept nogil:
    """Keep the model, and the diagonal of its Hessian."""
    cdef Model* model = &job.model
    cdef Totals* totals = model.totals
    cdef Hessian* sums = job.narrow.sums
    cdef size_t slot, field, size = <size_t>sums.size
    cdef double rate = rate_of(model.rule.loss, totals.spread)
    cdef double* line
    release(model, &job.narrow)
    sums.size = 0
    if totals.rows == 0:
        return
    for slot in range(1, size):
        line = line_of(model, job.narrow.members[slot])
        for field in range(4):
            line[field] = slot_scales(job, slot)[field * LANES]
        if is_robust(&model.rule) and not is_quadratic(model.rule.loss):
            drop_outliers(model, sums, slot, line)
        sums_in(line, 0).precision = max(rate * sums.bread[slot][slot], 0.0)
        totals.columns_seen += line[0] > 0
        totals.entries += totals.rows * (line[0] / totals.weight)
        if line[3] != 0:
            model.centred[<size_t>totals.n_centred] = job.narrow.members[slot]
            totals.n_centred += 1
    if sums.started:
        (<Scalar*>model.intercepts).precision = rate * sums.bread[0][0] + sums.started
    totals.exposure *= rate
    keep_precisions(model, job.narrow.members + 1, size - 1)
    totals.averaged = 1
    cdef Moment now = moment_of(model, False)
    for slot in range(1, size):
        wide.set_coefficient(model, &now, job.narrow.members[slot], 0, sums.theta[slot])
    wide.set_intercept(model, 0, sums.theta[0])


cdef void adopt(Job* job, const double* coef, const double* intercepts) noexcept nogil:
    """Make this the model of all rows, which must be wide."""
    cdef Model* model = &job.model
    cdef Totals* totals = model.totals
    cdef Py_ssize_t j, k
    cdef double level, w
    totals.auto_ridge = auto_ridge(model) if totals.rows else 0.0
    totals.exposure_lag = totals.damping_lag = totals.auto_ridge_lag = 0
    cdef Moment now = moment_of(model, False)
    for k in range(model.n_outputs):
        level = intercepts[k] - totals.origin
        for j in range(model.n_columns):
            w = coef[k * model.n_columns + j]
            level += w * line_of(model, j)[3]
            wide.set_coefficient(model, &now, j, k, w)
        wide.set_intercept(model, k, level)


cdef void wake_tracker(Job* job) noexcept nogil:
    """Every learner starts from the model of all rows."""
    cdef Model* model = &job.model
    cdef Moment at = moment_of(model, True)
    cdef Py_ssize_t j, k, r
    cdef double[4] scales
    cdef double w
    for j in range(model.n_columns + 1):
        if j < model.n_columns:
            for k in range(4):
                scales[k] = line_of(model, j)[k]
                if is_narrow(job) and job.narrow.slots[j]:
                    scales[k] = slot_scales(job, job.narrow.slots[j])[k * LANES]
            if scales[0] == 0:
                continue
            start_column(
                recent_of(model, &job.tracker, j), scales, model.totals.weight,
                model.totals.rows,
            )
        for k in range(model.n_outputs):
            w = (
                coefficient_of_all(job, &at, j, k) if j < model.n_columns
                else intercept_of_all(job, &at, k)
            )
            for r in range(LEARNERS):
                learners_of(job, j, k)[r] = w
    share_out(job.tracker.blend)


cdef inline void scale(double* values, size_t size, double factor) noexcept nogil:
    cdef size_t i
    for i in range(size):
        values[i] *= factor


cdef void renormalise(Job* job) noexcept nogil:
    """Bring `growth` and `averaged` back to 1. No prediction changes."""
    cdef Model* model = &job.model
    cdef Totals* totals = model.totals
    cdef Hessian* sums = job.narrow.sums
    cdef double factor = 1 / totals.growth, lag = factor / max(totals.averaged, 1.0)
    cdef Py_ssize_t j, k
    cdef Scalar* own
    for j in range(model.n_columns + 1):
        if j < model.n_columns:
            if line_of(model, j)[0] == 0:
                continue
            scale(line_of(model, j), 3, factor)
        for k in range(model.n_outputs):
            own = <Scalar*>model.intercepts + k
            own = sums_in(line_of(model, j), k) if j < model.n_columns else own
            own[0] = Scalar(
                own.dual * factor, own.dual_lag * lag,
                own.precision * factor, own.precision_lag * lag,
            )
        # A column that is long gone is forgotten, before it underflows.
        if j < model.n_columns and line_of(model, j)[0] < 1e-100:
            memset(line_of(model, j), 0, (1 + model.n_outputs) * sizeof(Scalar))
    if is_narrow(job):
        for j in range(SLOTS // LANES):
            scale(<double*>(sums.scales + j), 3 * LANES, factor)
        scale(sums.target, SLOTS, factor)
        scale(sums.present, SLOTS, factor)
        scale(sums.bread[0], sizeof(sums.bread) // 8, factor)
        scale(sums.meat[0], sizeof(sums.meat) // 8, factor * factor)
        scale(sums.cross, SLOTS, factor * factor)
        scale(sums.score_sum, SLOTS, factor)
        sums.shares *= factor
        sums.squared_shares *= factor * factor
        sums.growth *= factor
        totals.next_review = 0
    totals.growth, totals.averaged = 1, min(totals.averaged, 1.0)
    totals.count *= factor
    totals.weight *= factor
    totals.squared_weight *= factor
    totals.label_weight *= factor
    totals.label_squares *= factor
    totals.memory *= factor
    totals.exposure *= factor
    totals.damping *= factor
    totals.auto_ridge *= factor
    totals.exposure_lag *= lag
    totals.damping_lag *= lag
    totals.auto_ridge_lag *= lag
