# What a stream revises only now and then: its step sizes and its centres.

from libc.math cimport fabs, pow, sqrt

from ..common.elementary cimport clamp, exp
from ..common.losses cimport Loss, has_log_link, overdispersion
from .panel cimport LANES, Panel, Quad, column_in, quads_of
from .state cimport (
    Column,
    Intercept,
    Form,
    Moment,
    Penalty,
    Totals,
    averaged_coef,
    averaged_precision,
    coordinate,
)


cdef inline bint is_young(const Totals* totals) noexcept nogil:
    """Whether there are so few rows a column that the damping still matters."""
    return totals.rows < 500 * totals.columns_seen


cdef inline void add_slope(Totals* totals, double slope) noexcept nogil:
    # Clipped at 10 standard deviations, so that one outlier cannot rule the sum.
    cdef double limit = 10 * sqrt(totals.squared_slope / totals.rows)
    if fabs(slope) < 1e140:
        slope = clamp(slope, -limit, limit) if limit > 0 else slope
        totals.slope += slope
        totals.squared_slope += slope * slope


cdef inline void adapt_boost(Totals* totals) noexcept nogil:
    """AdaGrad on log_boost: many weak columns need more damping than a few strong."""
    cdef double noise = sqrt(totals.squared_slope * (1 + 100 / totals.rows))
    if noise > 0:
        totals.log_boost = clamp(totals.log_boost - 0.3 * totals.slope / noise, 0, 4)
    totals.slope = 0


cdef inline void retune(Totals* totals, Loss loss, Penalty penalty) noexcept nogil:
    """Set the step sizes from the rows so far.

    A column starts with precision `damping` times its squared scale. It then keeps
    all of a row's curvature until it has `memory` times that scale, and a falling
    share after, so that its precision grows as the root of its information.
    """
    cdef double width = 1 + totals.entries / totals.rows
    cdef double unit = totals.squared_weight / totals.weight
    cdef double memory_rate = 0.1
    if penalty.l1:
        # At first, what passes the lasso has far to go. Later, the noise of long steps
        # would hold small coefficients at 0.
        memory_rate = min(0.03 + 0.003 * totals.rows / (1 + totals.columns_seen), 0.5)
    cdef double mean = totals.label_mean
    if has_log_link(loss) and mean > 0:
        # Var(y) / V(mean), which carries the units of y. With skewed noise, a longer
        # memory keeps the steps shorter.
        unit *= pow(mean, 2 - loss.power) * (
            totals.label_squares / mean / mean + totals.label_weight / totals.rows
        ) / totals.weight
        unit /= overdispersion(loss, mean * (totals.label_weight / totals.weight))
        memory_rate = 0.5
    adapt_boost(totals)
    cdef double boost = exp(totals.log_boost / 2)
    cdef double damping = 0.15 * sqrt(width) * unit * boost * boost
    totals.damping_lag += (damping - totals.damping) * totals.averaged
    totals.damping = damping
    totals.memory = memory_rate * width * unit * boost
    # Row t is averaged with weight t^power. While new columns keep coming, old
    # iterates lack them, so the power is high.
    cdef double power = 0.7 + 20 * totals.columns_seen / totals.rows
    totals.averaging_power = min(16.0, power)
    totals.next_review = totals.rows + 1 + min(totals.rows / 8, 255.0)


cdef inline void centre_on_row(Panel* panel) noexcept nogil:
    """Start from the first row itself, so that a constant column is exactly 0."""
    cdef size_t slot
    cdef Py_ssize_t k
    cdef Quad* quad
    for k in range(panel.n_outputs):
        for slot in range(<size_t>panel.size):
            quad = quads_of(panel, k) + slot // LANES
            quad.centre[slot % LANES] = quad.x[slot % LANES]


cdef inline void recentre(
    Quad* quads, size_t size, Intercept* intercept, const Totals* totals,
    const Moment* now, const Moment* averaged, Form form,
) noexcept nogil:
    """Centre the row's frequent columns on their means. No prediction changes."""
    cdef size_t slot, lane
    cdef Quad* quad
    cdef Column column
    cdef double shift, rise = 0, averaged_rise = 0
    for slot in range(size):
        quad, lane = quads + slot // LANES, slot % LANES
        column = column_in(quad, lane)
        if column.centre == 0 and quad.x[lane] == 0:
            continue
        shift = -column.centre
        if column.present >= (0.2 if column.centre == 0 else 0.1) * totals.weight:
            quad.centre[lane] += column.total / totals.weight
            shift += quad.centre[lane]
        else:
            quad.centre[lane] = 0
        quad.squares[lane] += shift * (shift * totals.weight - 2 * column.total)
        quad.total[lane] -= shift * totals.weight
        rise += shift * coordinate(column, quad.factor[lane], now, form).coef
        averaged_rise += shift * averaged_coef(
            column, quad.factor[lane], averaged, form
        )
    rise *= intercept.precision
    averaged_rise *= averaged_precision(intercept, averaged)
    intercept.dual += rise
    intercept.dual_lag += (rise - averaged_rise) * totals.averaged
