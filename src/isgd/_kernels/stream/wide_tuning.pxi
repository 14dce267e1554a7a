# What sets the lengths of a wide model's steps: its damping and memory, its centres,
# and the guards against outliers in its scales and precisions.

from libc.math cimport fabs, sqrt

from ..common.elementary cimport clamp, exp
from ..common.lanes cimport Lanes, splat, total
from ..common.losses cimport has_log_link
from .coefficients cimport Moment, Prior, Scalar, coefs_of, moment_of, prior_of
from .panel cimport Panel, Quad, Sums
from .scales cimport (
    auto_ridge,
    recentre,
    rows_remembered,
    squared_scales,
    unit_precision,
)
from .scores cimport is_quadratic
from .state cimport Model, Totals
from .vectors cimport LANES, absolute, if_above, if_nonzero, larger


cdef enum:
    SATURATION = 4  # a term in the margin that leaves a row next to no curvature


cdef void retune(const Model* model) noexcept nogil:
    """Set the step sizes from the rows so far.

    A column starts with precision `damping` times its squared scale. It then keeps
    all of a row's curvature until it has `memory` times that scale, and a falling
    share after, so that its precision grows as the root of its information.
    """
    cdef Totals* totals = model.totals
    cdef double width = 1 + totals.entries / totals.rows
    cdef double unit = unit_precision(model)
    cdef double memory_rate = 0.1
    if has_log_link(model.rule.loss) and totals.label_mean > 0:
        memory_rate = 0.5  # skewed scores need shorter steps
    elif model.rule.l1:
        # At first, what passes the lasso has far to go. Later, the noise of long steps
        # would hold small coefficients at 0.
        memory_rate = min(0.03 + 0.003 * totals.rows / (1 + totals.columns_seen), 0.5)
    # AdaGrad on log_boost: many weak columns need more damping than a few strong.
    cdef double noise = sqrt(totals.squared_slope * (1 + 100 / totals.rows))
    if noise > 0:
        totals.log_boost = clamp(totals.log_boost - 0.3 * totals.slope / noise, 0, 4)
    totals.slope = 0
    cdef double boost = exp(totals.log_boost / 2), ridge = auto_ridge(model)
    cdef double damping = 0.15 * sqrt(width) * unit * boost * boost
    totals.damping_lag += (damping - totals.damping) * totals.averaged
    totals.auto_ridge_lag += (ridge - totals.auto_ridge) * totals.averaged
    totals.damping, totals.auto_ridge = damping, ridge
    totals.memory = memory_rate * width * unit * boost
    # Row t is averaged with weight t^power. While new columns keep coming, old
    # iterates lack them, so the power is high.
    totals.averaging_power = min(16.0, 0.7 + 20 * totals.columns_seen / totals.rows)
    totals.next_review = totals.rows + 1 + min(rows_remembered(model) / 8, 255.0)


cdef inline void add_slope(Totals* totals, double slope) noexcept nogil:
    # Clipped at 10 standard deviations, so that one outlier cannot rule the sum.
    cdef double limit = 10 * sqrt(totals.squared_slope / totals.rows)
    if fabs(slope) < 1e140:
        slope = clamp(slope, -limit, limit) if limit > 0 else slope
        totals.slope += slope
        totals.squared_slope += slope * slope


cdef void discount(
    const Model* model, const Panel* panel, double weight
) noexcept nogil:
    """Recount as typical the centred values that saturate the margin by themselves.

    They have no curvature, and a skewed column's variance would shorten its steps.
    """
    cdef size_t q
    cdef Quad* quad
    cdef Lanes x, w, variance, excess, summand
    cdef Lanes zero = splat(0), most = splat(SATURATION)
    for q in range(panel.n_held // LANES):
        quad = panel.quads + q
        x = quad.x - quad.scales.centre
        w = panel.cells[q].sums.dual * (panel.cells[q].step * quad.scales.present)
        variance = (quad.scales.squares - quad.counted) / splat(model.totals.weight)
        excess = if_nonzero(quad.scales.centre, quad.counted - weight * variance)
        excess = if_above(absolute(w * x), most, larger(excess, zero), zero)
        # In a nearly constant column, a large term may be mere noise.
        excess = if_above(w * w * variance, splat(0.05), excess, zero)
        excess = if_nonzero(quad.x, excess)
        summand = if_above(weight * x * x, quad.counted, zero, weight * x)
        quad.scales.squares -= excess
        quad.scales.total -= if_nonzero(excess, summand)


cdef void review_columns(const Model* model, const Panel* panel) noexcept nogil:
    """Move the centres in the panel, which changes no prediction. Also drop precision
    that only outliers can have left: 30 times what the scale accounts for."""
    cdef Moment now = moment_of(model, False), mean = moment_of(model, True)
    cdef size_t q, k, n_outputs = model.n_outputs
    cdef double averaged = model.totals.averaged, rise, mean_rise
    cdef Quad* quad
    cdef Sums* sums
    cdef Scalar* own
    cdef Prior prior, mean_prior
    cdef Lanes shift, w, mean_w, limit, excess, mean_excess, zero = splat(0)
    for q in range(panel.size // LANES):
        quad, shift = panel.quads + q, zero
        prior = prior_of(&quad.scales, quad.factor, &now, True)
        mean_prior = prior_of(&quad.scales, quad.factor, &mean, True)
        if model.rule.has_intercept:
            shift = recentre(&quad.scales, model.totals.weight, quad.x)
        for k in range(n_outputs):
            sums = &panel.cells[q * n_outputs + k].sums
            own = <Scalar*>model.intercepts + k
            w = coefs_of(sums, &prior, 0, True)
            mean_w = coefs_of(sums, &mean_prior, mean.per_averaged, True)
            rise = total(shift * w) * own.precision
            mean_rise = total(shift * mean_w) * (
                own.precision - own.precision_lag * mean.per_averaged
            )
            own.dual += rise
            own.dual_lag += (rise - mean_rise) * averaged
            if is_quadratic(model.rule.loss):
                continue
            limit = squared_scales(&quad.scales, model.totals, False)
            limit *= 30 * own.precision
            excess = if_nonzero(quad.x, larger(sums.precision - limit, zero))
            mean_excess = sums.precision - sums.precision_lag * mean.per_averaged
            mean_excess = if_nonzero(excess, larger(mean_excess - limit, zero))
            sums.precision -= excess
            sums.precision_lag -= (excess - mean_excess) * averaged
            sums.dual -= excess * w
            sums.dual_lag -= (excess * w - mean_excess * mean_w) * averaged
