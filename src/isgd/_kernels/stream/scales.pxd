# The running level and scale of the columns, four at a time, and of the labels.
#
# A column's squared scale is its variance over its share of non-zeros. No outlier rules
# it for long: row t counts as t^2, and an outlier raises it only tenfold. A penalty
# on scaled columns is the exception, as it needs the plain variance.

from libc.math cimport INFINITY, log, pow

from ..common.elementary cimport clamp, exp
from ..common.lanes cimport Lanes, splat
from ..common.losses cimport has_identity_link, has_log_link, overdispersion
from .state cimport Example, Model, Rule, Totals
from .vectors cimport absolute, if_above, if_nonzero, smaller


cdef struct Scales:
    Lanes present  # the weight of the rows where x is not 0
    Lanes total  # of weight * (x - centre)
    Lanes squares  # of weight * (x - centre)^2
    Lanes centre  # 0 for a column that is mostly 0

cdef struct Count:
    double weight
    double history  # the weight of 8 such rows
    double limit  # on a value's square, over the sum of those before


cdef inline bint is_robust(const Rule* rule) noexcept nogil:
    return not rule.scaled or rule.l1 + rule.l2 == 0


cdef inline Scales scales_in(const double* line) noexcept nogil:
    return Scales(splat(line[0]), splat(line[1]), splat(line[2]), splat(line[3]))


cdef inline Lanes count_values(Scales* at, Lanes values, Count count) noexcept nogil:
    """Returns the rise of `squares`."""
    cdef Lanes x = values - at.centre, weighted = count.weight * x
    cdef Lanes square = weighted * x, zero = splat(0)
    # Only a column that has varied can tell an outlier, and at first only roughly.
    cdef Lanes limit = at.squares * if_above(
        at.present, splat(count.history), splat(count.limit), splat(100 * count.limit)
    )
    limit = if_above(at.squares, zero, limit, splat(INFINITY))
    at.present += if_nonzero(values, splat(count.weight))
    at.total += if_above(square, limit, zero, weighted)
    at.squares += smaller(square, limit)
    return smaller(square, limit)


cdef inline Lanes scatter_of(const Scales* at, double per_weight) noexcept nogil:
    """The weighted sum of squares about the mean."""
    return absolute(at.squares - at.total * (at.total * per_weight))


cdef inline Lanes squared_scales(
    const Scales* at, const Totals* totals, bint about_mean
) noexcept nogil:
    cdef double per_weight = 1 / totals.weight if about_mean else 0.0
    return scatter_of(at, per_weight) / (at.present + 1e-300)


cdef inline Lanes recentre(Scales* at, double weight, Lanes values) noexcept nogil:
    """Centre the frequent columns on their means. Returns the centres' shifts.

    A column starts to be centred at a row that has it, so that storage does not matter.
    """
    cdef Lanes enough = weight * (0.2 - if_nonzero(at.centre, splat(0.1)))
    cdef Lanes mean = at.centre + at.total / splat(weight)
    cdef Lanes centre = if_above(enough, at.present, splat(0), mean)
    centre = if_nonzero(absolute(values) + absolute(at.centre), centre)
    cdef Lanes shift = centre - at.centre
    at.squares += shift * (shift * weight - 2 * at.total)
    at.total -= shift * weight
    at.centre = centre
    return shift


cdef inline double clipped(double offset) noexcept nogil:
    """Small enough that moments of y / exp(offset) stay finite."""
    return clamp(offset, -50, 50)


cdef inline Count count_row(const Model* model, const Example* row) noexcept nogil:
    """Returns how the row's values are to be counted."""
    cdef Totals* totals = model.totals
    cdef double y = row.y, offset = row.offsets[0], deviation
    # A heavy row is not an outlier.
    cdef double limit = 10 * max(1.0, row.weight * totals.rows / (totals.mass + 1e-300))
    totals.rows += 1
    totals.mass += row.weight
    totals.growth *= model.rule.growth
    if is_robust(&model.rule):
        totals.emphasis *= 1 + 2 / totals.rows
    cdef double weight = row.weight * totals.growth * totals.emphasis
    limit = limit if is_robust(&model.rule) else INFINITY
    cdef Count count = Count(weight, 8 * weight, limit)
    totals.count += totals.growth * totals.emphasis
    totals.weight += weight
    totals.squared_weight += weight * row.weight
    if has_log_link(model.rule.loss):
        if offset != 0:
            y *= exp(-clipped(offset))
            weight *= exp((2 - model.rule.loss.power) * clipped(offset))
        deviation = y - totals.label_mean
        totals.label_weight += weight
        totals.label_mean += deviation * (weight / totals.label_weight)
        totals.label_squares += weight * deviation * (y - totals.label_mean)
    return count


cdef inline double begin(const Model* model, const Example* row) noexcept nogil:
    """Start the intercept at the first label that shows the level of y.

    Returns its precision, which is 0 while there has been no such label.
    """
    cdef Totals* totals = model.totals
    cdef double y = row.y, offset = row.offsets[0], origin = 0
    cdef double precision = 0.1 * row.weight * totals.growth
    if has_identity_link(model.rule.loss):
        origin = y - offset
    elif totals.label_mean > 0:
        origin = log(totals.label_mean) + (clipped(offset) - offset)
        precision *= pow(y, 2 - model.rule.loss.power)
        precision = max(precision / overdispersion(model.rule.loss, y), 1e-280)
    elif has_log_link(model.rule.loss) and model.rule.has_intercept:
        # Zeros alone say nothing of the units of y, only that it is rare.
        origin, precision = -log(1 + totals.rows) - offset, 0
    totals.origin = origin if model.rule.has_intercept else 0.0
    totals.next_review = totals.damping = totals.damping_lag = 0
    return precision


cdef inline double unit_precision(const Model* model) noexcept nogil:
    """That of a prior worth about one row, though not one that outweighs the rest."""
    cdef const Totals* totals = model.totals
    cdef double unit = totals.growth * min(
        totals.squared_weight / totals.weight, 30 * totals.weight / totals.count
    )
    cdef double mean = totals.label_mean, share = totals.label_weight / totals.weight
    if has_log_link(model.rule.loss) and mean > 0:
        # Var(y) / V(mean), which carries the units of y.
        unit *= pow(mean, 2 - model.rule.loss.power) * (
            totals.label_squares / mean / mean / totals.weight + share / totals.rows
        )
        unit /= overdispersion(model.rule.loss, mean * share)
    return unit


cdef inline double auto_ridge(const Model* model) noexcept nogil:
    """alpha="auto" is 1 / rows, or less if the weights sum to more."""
    cdef const Totals* totals = model.totals
    cdef double share = min(1 / totals.weight_unit, totals.mass / totals.rows)
    return totals.growth * share if model.rule.auto_alpha else 0.0


cdef inline double rows_remembered(const Model* model) noexcept nogil:
    return min(model.totals.rows, 1 / (model.rule.growth - 1))
