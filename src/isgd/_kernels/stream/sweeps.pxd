# The passes of one row over one output's quads. Each inner loop is one vector wide.

from libc.math cimport fabs

from ..common.elementary cimport Bits, soft_threshold, sum_of_four
from .panel cimport LANES, Quad, column_in
from .state cimport (
    LASSO,
    Column,
    Coordinate,
    Form,
    Moment,
    averaged_coordinate,
    coordinate,
)


# One output's view of the current row.
cdef struct Reading:
    double reported  # the margin of the averaged model
    double sensitivity  # -d reported / d damping
    double margin  # of the iterate
    double kappa  # sum of x^2 / precision
    double excess  # with a lasso: kappa less a Newton step's
    double entries
    double new_columns
    double move  # the implicit step's xi
    double curvature  # at the new margin, times the row's weight


cdef inline double is_nonzero(double value) noexcept nogil:
    """1 or 0. Given a comparison, the compiler would fork the whole loop on it."""
    cdef Bits bits
    bits.real = fabs(value)
    bits.integer = (0 - ((0 - bits.integer) >> 63)) & 0x3FF0000000000000ULL
    return bits.real


cdef inline Reading observe(
    Quad* quads, Py_ssize_t n_quads, double weight, Moment before, Moment now,
    double memory, Form form, bint young,
) noexcept nogil:
    """Add the row to the column moments, and take its margins.

    The iterate already sees the new scales, so a value far larger than any before it
    shrinks its coefficient instead of blowing up the margin.
    """
    cdef double[LANES] reported, sensitivity, margin, kappa, excess
    cdef double[LANES] entries, new_columns
    cdef Py_ssize_t q, lane
    cdef Quad* quad
    cdef Column column
    cdef Coordinate at
    cdef double x, nonzero, free, shift
    for lane in range(LANES):
        reported[lane] = margin[lane] = kappa[lane] = excess[lane] = 0
        sensitivity[lane] = entries[lane] = new_columns[lane] = 0
    for q in range(n_quads):
        quad = quads + q
        for lane in range(LANES):
            column = column_in(quad, lane)
            x = quad.x[lane] - column.centre
            at = averaged_coordinate(column, quad.factor[lane], &before, form)
            reported[lane] += x * at.coef
            if young:
                sensitivity[lane] += x * at.coef * at.scaled_step
            nonzero = is_nonzero(quad.x[lane])
            new_columns[lane] += nonzero * (1 - is_nonzero(column.present))
            quad.present[lane] = column.present = column.present + weight * nonzero
            quad.total[lane] = column.total = column.total + weight * x
            quad.squares[lane] = column.squares = column.squares + weight * x * x
            at = coordinate(column, quad.factor[lane], &now, form)
            shift = x * at.step
            margin[lane] += x * at.coef if form >= LASSO else shift * column.dual
            free = 1
            if form >= LASSO:
                quad.threshold[lane] = at.threshold
                # Not 0, so that a row of stuck coefficients still has a step.
                free = 1.0 if fabs(column.dual) >= at.threshold else 1e-6
            entries[lane] += free * nonzero
            kappa[lane] += free * shift * x
            quad.step[lane], quad.scaled_step[lane] = at.step, at.scaled_step
            if form >= LASSO:
                excess[lane] += free * shift * x * max(1 - memory * at.scaled_step, 0.0)
    return Reading(
        sum_of_four(reported), sum_of_four(sensitivity), sum_of_four(margin),
        sum_of_four(kappa), sum_of_four(excess), sum_of_four(entries),
        sum_of_four(new_columns), 0, 0,
    )


cdef inline double freed_margin(
    const Quad* quads, Py_ssize_t n_quads, double move
) noexcept nogil:
    """What coefficients now stuck at 0 would add to the margin after this move."""
    cdef double[LANES] freed
    cdef Py_ssize_t q, lane
    cdef const Quad* quad
    cdef double x, threshold, excess
    for lane in range(LANES):
        freed[lane] = 0
    for q in range(n_quads):
        quad = quads + q
        for lane in range(LANES):
            x = quad.x[lane] - quad.centre[lane]
            threshold = quad.threshold[lane]
            excess = soft_threshold(quad.dual[lane] + move * x, threshold)
            excess = excess if fabs(quad.dual[lane]) < threshold else 0.0
            freed[lane] += excess * quad.step[lane] * x
    return sum_of_four(freed)


cdef inline void advance(
    Quad* quads, Py_ssize_t n_quads, double move, double curvature, double memory,
    double averaged, Form form,
) noexcept nogil:
    """Take the step, then add precision around the point that it reached."""
    cdef Py_ssize_t q, lane
    cdef Quad* quad
    cdef double x, free, kept, stiffening, change
    for q in range(n_quads):
        quad = quads + q
        for lane in range(LANES):
            x = quad.x[lane] - quad.centre[lane]
            free = quad.dual[lane] + move * x
            if form >= LASSO:
                free = soft_threshold(free, quad.threshold[lane])
            kept = min(memory * quad.scaled_step[lane], 1.0)
            stiffening = curvature * (kept * x * x)
            change = move * x + stiffening * (free * quad.step[lane])
            quad.dual[lane] += change
            quad.dual_lag[lane] += change * averaged
            quad.precision[lane] += stiffening
            quad.precision_lag[lane] += stiffening * averaged
