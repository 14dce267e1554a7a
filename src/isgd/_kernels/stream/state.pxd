# What a stream remembers, and the coefficients that follow from it.
#
# A coefficient is never stored. As in follow-the-regularised-leader it is
#
#     w = soft_threshold(dual, form) / (precision + ridge)
#
# where the penalties grow with the rows seen, so a column that a row skips needs no
# work. The reported model puts the averages of `dual` and `precision` over time in the
# same formula, which keeps exact zeros. Each change of a value adds itself, times the
# averaging weight that came before it, to a `lag`; then average = value - lag / weight.

from libc.math cimport fabs, sqrt

from ..common.elementary cimport soft_threshold


# One cache line. The order of `Field` in stream/state.py.
cdef struct Column:
    double dual
    double dual_lag
    double precision
    double precision_lag
    double present  # the weight of the rows where x is not 0
    double total  # of weight * (x - centre)
    double squares  # of weight * (x - centre)^2
    double centre  # 0 for a column that is mostly 0

cdef struct Intercept:
    double dual
    double dual_lag
    double precision
    double precision_lag

# Row weights are held as multiples of `weight_unit`, the first row's.
cdef struct Totals:
    double rows  # of positive weight
    double weight_unit
    double weight
    double squared_weight
    double loss  # weighted, of each row before it was learned
    double scored  # the weight behind `loss`
    double entries  # non-zeros seen, but for those that the lasso held at 0
    double columns_seen
    # For log links: moments of y / exp(offset), weighted by its information.
    double label_weight
    double label_mean
    double label_squares
    double origin  # where the intercept started
    double spread  # of recent residuals, for Huber and pinball
    double exposure  # to the penalty: the sum of weight * rate
    double exposure_lag
    double averaged  # the sum of the averaging weights
    double next_review
    # Slopes of the progressive loss in log_boost: their sum since the last review,
    # and the sum of all their squares.
    double slope
    double squared_slope
    # Set at each review:
    double log_boost  # damping goes as exp(log_boost), and memory as its root
    double damping  # the prior precision of a column of scale 1
    double damping_lag
    double memory  # d precision = min(1, memory / precision) d information
    double averaging_power

cdef struct Penalty:
    double l1
    double l2
    bint scaled  # on columns divided by their scale
    bint fading  # alpha="auto"

# The terms of the formula that all columns share at one moment. A column's squared
# scale is its variance over its share of non-zeros.
cdef struct Moment:
    double per_weight
    double uncentred  # 1 without an intercept, where a column's level needs damping too
    double per_averaged
    double damping  # times the squared scale
    double scaled_ridge  # times the squared scale and the penalty factor
    double ridge  # times the penalty factor
    double lasso

cdef struct Coordinate:
    double coef
    double step  # 1 / (precision + ridge)
    double scaled_step  # times the squared scale
    double threshold


# How much of the formula a model uses. As a constant, it compiles the rest away.
cdef enum Form:
    PLAIN  # an intercept, no penalty factors and no lasso
    RIDGE
    LASSO
    SCALED_LASSO


cdef inline Form form_of(Penalty penalty, bint is_plain) noexcept nogil:
    if penalty.l1 == 0:
        return PLAIN if is_plain else RIDGE
    return SCALED_LASSO if penalty.scaled else LASSO


cdef inline Moment moment_of(
    const Totals* totals, Penalty penalty, bint has_intercept, bint averaged
) noexcept nogil:
    cdef Moment at = Moment(0, not has_intercept, 0, totals.damping, 0, 0, 0)
    cdef double exposure = totals.exposure
    if totals.rows == 0:
        return at
    at.per_weight = 1 / totals.weight
    if averaged:
        at.per_averaged = 1 / totals.averaged
        at.damping -= totals.damping_lag * at.per_averaged
        exposure -= totals.exposure_lag * at.per_averaged
    if penalty.fading:
        at.scaled_ridge = totals.weight / max(
            totals.weight * totals.weight_unit, totals.rows
        )
    elif penalty.scaled:
        at.scaled_ridge = exposure * penalty.l2
    else:
        at.ridge = exposure * penalty.l2
    at.lasso = exposure * penalty.l1
    return at


cdef inline Coordinate coordinate(
    Column column, double factor, const Moment* at, Form form
) noexcept nogil:
    """The formula, multiplied through by `present` so that it divides only once."""
    cdef Coordinate found
    cdef double level = column.total * (column.total * at.per_weight)
    cdef double scatter = fabs(column.squares - level), reach = scatter, stiffness
    # The tiny terms keep a column that has never varied finite, without a branch.
    if form == PLAIN:
        stiffness = scatter * (at.damping + at.scaled_ridge) + 1e-300
        stiffness += column.present * (column.precision + (at.ridge + 1e-280))
    else:
        reach += level * at.uncentred
        stiffness = reach * at.damping + (scatter * (factor * at.scaled_ridge) + 1e-300)
        stiffness += column.present * (column.precision + (factor * at.ridge + 1e-280))
    cdef double inverse = 1 / stiffness
    found.step = column.present * inverse
    found.scaled_step = reach * inverse
    found.threshold = 0
    if form >= LASSO:
        found.threshold = factor * at.lasso
        if form == SCALED_LASSO:
            found.threshold *= sqrt(scatter / (column.present + 1e-300))
        column.dual = soft_threshold(column.dual, found.threshold)
    found.coef = column.dual * found.step
    return found


cdef inline Coordinate averaged_coordinate(
    Column column, double factor, const Moment* at, Form form
) noexcept nogil:
    column.dual -= column.dual_lag * at.per_averaged
    column.precision -= column.precision_lag * at.per_averaged
    return coordinate(column, factor, at, form)


cdef inline double averaged_coef(
    Column column, double factor, const Moment* at, Form form
) noexcept nogil:
    return averaged_coordinate(column, factor, at, form).coef


cdef inline double averaged_precision(
    const Intercept* intercept, const Moment* at
) noexcept nogil:
    return intercept.precision - intercept.precision_lag * at.per_averaged


cdef inline double averaged_intercept(
    const Intercept* intercept, const Moment* at
) noexcept nogil:
    """At the centres of the columns, and without the origin."""
    cdef double precision = averaged_precision(intercept, at)
    cdef double dual = intercept.dual - intercept.dual_lag * at.per_averaged
    return dual / precision if precision > 0 else 0.0
