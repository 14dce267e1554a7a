# How a narrow model learns a row: weigh it, solve afresh if that is due, and step.
# Theta stays at the minimum of the sums in hessian.pxd.

from libc.math cimport INFINITY

from ..common.lanes cimport Lanes, load, splat
from ..common.losses cimport Loss
from .hessian cimport (
    Hessian,
    Narrow,
    centre_row,
    count_quads,
    forget_rows,
    knows_units,
    mass_in_sums,
)
from .scales cimport Count, begin, count_row, count_values
from .scores cimport (
    follow_spread,
    has_bounded_score,
    is_exponential,
    is_logistic,
    is_quadratic,
    loss_and_scores,
)
from .state cimport Example, Model, Totals
from .vectors cimport LANES, if_above, least, smaller


cdef inline double fading(
    const Model* model, const Hessian* sums, double weight
) noexcept nogil:
    """How much more a row of this weight counts than the one before it.

    Early quadratic models are taken at a poor theta, so the weight of row t grows as
    t^power up to about t = span. A logistic stream has too little information to spare
    at first, so there the power rises over `delay` rows. Where large values of a column
    have lost their curvature, theta has come far, and `saturation` is positive.
    """
    cdef double rows = model.totals.rows
    cdef double power = 3 * rows / (rows + sums.delay) + 2 * sums.saturation
    cdef double span = 40 + 5 * sums.size + sums.delay + 20 * sums.saturation
    cdef double mass = mass_in_sums(model, sums) + weight
    return 1 + power * weight * span / (mass * (span + rows))


cdef inline double count_narrow(
    const Model* model, Narrow* narrow, const Example* row
) noexcept nogil:
    """Add the row to the scales. Returns the weight with which it is to be learned."""
    cdef Totals* totals = model.totals
    cdef Hessian* sums = narrow.sums
    cdef size_t q
    cdef Lanes square, counted, kept = splat(1)
    cdef Count count = count_row(model, row)
    sums.rows = totals.rows
    for q in range(count_quads(sums)):
        square = load(narrow.z + q * LANES)
        square *= count.weight * square
        counted = count_values(sums.scales + q, load(narrow.x + q * LANES), count)
        kept = smaller(kept, if_above(square, counted, counted / square, kept))
    if is_quadratic(model.rule.loss):
        return row.weight * totals.growth
    # A quadratic model holds only near its margin, and that of a row with an outlier
    # moves far. So such a row hardly counts.
    return row.weight * totals.growth * least(kept * kept)


cdef inline void follow_residual(
    const Model* model, Hessian* sums, double residual
) noexcept nogil:
    """Nothing shows the units of y until a residual does. Only then can the first row,
    which lies at the centres and the origin, leave its quadratic model."""
    cdef Totals* totals = model.totals
    cdef bint is_first = totals.spread == 0
    follow_spread(&totals.spread, residual, totals.rows)
    if is_first and totals.spread > 0:
        totals.next_review, sums.bandwidth = 0, 1
        if totals.rows > 1 and model.rule.has_intercept:
            sums.bread[0][0] = (model.rule.loss.upper - model.rule.loss.lower) / 2
            sums.bread[0][0] /= half_width(model, sums, 1 / totals.mass)


cdef inline double learn_narrow(
    const Model* model, Narrow* narrow, const Example* row
) noexcept nogil:
    """Learn the row that is loaded. Returns the loss of its prediction."""
    cdef Totals* totals = model.totals
    cdef Hessian* sums = narrow.sums
    cdef Loss loss = model.rule.loss
    cdef size_t q
    cdef double offset = row.offsets[0], kappa
    if totals.rows == 0:
        sums.delay = 100 * is_logistic(loss)
        if model.rule.has_intercept:  # as in `learn_wide`
            for q in range(count_quads(sums)):
                sums.scales[q].centre = load(narrow.x + q * LANES)
            (<double*>&sums.scales.centre)[0] = 0
    cdef double margin = centre_row(narrow, &kappa)
    row.margins[0] = margin + (totals.origin + offset)
    cdef double value = loss_and_scores(loss, row.y, row.margins, row.scores, 1)

    cdef bint is_held = not is_quadratic(loss) and hold_if_heavy(model, narrow, row)
    if not (is_held or is_quadratic(loss)):
        totals.growth *= fading(model, sums, row.weight)
        if sums.held_weight:
            sums.held_weight /= model.rule.growth
            sums.other_mass += row.weight
    cdef double weight = count_narrow(model, narrow, row)
    if not sums.started:
        sums.started = begin(model, row)
    if has_bounded_score(loss):
        if totals.rows > 1 or not model.rule.has_intercept:  # else y is the origin
            follow_residual(model, sums, row.y - row.margins[0])
    if not knows_units(model, sums):
        return value
    # Nothing could tell whether the first two rows had outliers. Unless heavy, they go.
    cdef bint forgets = (
        totals.rows == 3 and mass_in_sums(model, sums) < HEAVY * row.weight
    )
    if forgets and has_bounded_score(loss):
        forget_rows(model, narrow)
    # A kappa beyond 1e90 means that a slot is UNKNOWN.
    if totals.rows >= totals.next_review or kappa > 1e90 or forgets:
        solve_narrow(model, narrow)
        if sums.held_weight:
            step_held(model, narrow, False)
        if forgets and is_exponential(loss):  # one row alone has no optimum
            forget_rows(model, narrow)
        margin = centre_row(narrow, &kappa)
        kappa = INFINITY  # as the row's score is out of date
    if not is_held:
        step_narrow(model, narrow, row, weight, margin, kappa)
    return value
