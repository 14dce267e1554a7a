# The coefficients of a wide model. None is stored. As in follow-the-regularised-leader,
#
#     w = soft_threshold(dual, lasso) / (precision + damping + ridge)
#
# where the penalties grow with the rows seen, so a column that a row skips needs no
# work. The reported model puts averages over time in the same formula, which keeps
# exact zeros.

from libc.math cimport sqrt

from ..common.elementary cimport sign
from ..common.lanes cimport Lanes, lanes_at, splat
from .panel cimport Sums
from .scales cimport Scales, scales_in, scatter_of, squared_scales
from .state cimport Model, Totals, factor_of, line_of
from .vectors cimport shrunk, square_root


# The Sums of an intercept, or of one column in the table.
cdef struct Scalar:
    double dual
    double dual_lag
    double precision
    double precision_lag

# The terms that all columns share, now or on average.
cdef struct Moment:
    double per_weight
    double per_averaged
    double damping  # times the squared scale
    double scaled_ridge  # times the squared scale and the penalty factor
    double ridge  # times the penalty factor
    double lasso
    bint centres  # if not, a column's level needs damping too
    bint scaled

# Four columns' terms. All but `threshold` are multiplied by `present`, so that the
# formula divides only once.
cdef struct Prior:
    Lanes present
    Lanes reach  # the squared scale
    Lanes stiffness
    Lanes threshold


cdef inline Moment moment_of(const Model* model, bint averaged) noexcept nogil:
    cdef const Totals* totals = model.totals
    cdef double per = 1 / totals.averaged if averaged and totals.rows > 0 else 0.0
    cdef double exposure = totals.exposure - totals.exposure_lag * per
    cdef double ridge = exposure * model.rule.l2
    return Moment(
        1 / max(totals.weight, 1e-300),
        per,
        totals.damping - totals.damping_lag * per,
        ridge * model.rule.scaled + (totals.auto_ridge - totals.auto_ridge_lag * per),
        0.0 if model.rule.scaled else ridge,
        exposure * model.rule.l1,
        model.rule.has_intercept,
        model.rule.scaled,
    )


cdef inline Prior prior_with(
    Lanes present, Lanes scatter, Lanes squares, Lanes factor, const Moment* at,
    bint lasso,
) noexcept nogil:
    cdef Lanes threshold = splat(0), reach = scatter if at.centres else squares
    # The tiny terms keep a column that has never varied finite, without a branch.
    cdef Lanes stiffness = present * (factor * at.ridge + 1e-280) + 1e-300
    stiffness += scatter * (factor * at.scaled_ridge + at.damping)
    if not at.centres:
        stiffness += (squares - scatter) * at.damping
    if lasso:
        threshold = factor * at.lasso
        if at.scaled:
            scatter /= present + 1e-300
            threshold *= square_root(scatter)
    return Prior(present, reach, stiffness, threshold)


cdef inline Prior prior_of(
    const Scales* scales, Lanes factor, const Moment* at, bint lasso
) noexcept nogil:
    cdef Lanes scatter = scatter_of(scales, at.per_weight)
    return prior_with(scales.present, scatter, scales.squares, factor, at, lasso)


cdef inline Lanes inverse_of(
    const Sums* sums, const Prior* prior, double per_averaged
) noexcept nogil:
    cdef Lanes precision = sums.precision - sums.precision_lag * per_averaged
    return 1 / (prior.present * precision + prior.stiffness)


cdef inline Lanes coefs_of(
    const Sums* sums, const Prior* prior, double per_averaged, bint lasso
) noexcept nogil:
    cdef Lanes dual = sums.dual - sums.dual_lag * per_averaged
    if lasso:
        dual = shrunk(dual, prior.threshold)
    return dual * (prior.present * inverse_of(sums, prior, per_averaged))


cdef inline Scalar* sums_in(double* line, Py_ssize_t output) noexcept nogil:
    return <Scalar*>line + 1 + output


cdef inline double coefficient(
    const Model* model, const Moment* at, Py_ssize_t j, Py_ssize_t output
) noexcept nogil:
    """Of a column in the table."""
    cdef Scales scales = scales_in(line_of(model, j))
    cdef Scalar* own = sums_in(line_of(model, j), output)
    cdef Sums sums = Sums(
        splat(own.dual), splat(own.dual_lag),
        splat(own.precision), splat(own.precision_lag),
    )
    cdef Prior prior = prior_of(&scales, splat(factor_of(model, j)), at, at.lasso > 0)
    cdef Lanes coefs = coefs_of(&sums, &prior, at.per_averaged, at.lasso > 0)
    return lanes_at(coefs, 0)


cdef inline double centred_intercept(
    const Model* model, const Moment* at, Py_ssize_t output
) noexcept nogil:
    """At the centres of the columns, and without the origin."""
    cdef const Scalar* own = <Scalar*>model.intercepts + output
    cdef double precision = own.precision - own.precision_lag * at.per_averaged
    cdef double dual = own.dual - own.dual_lag * at.per_averaged
    return dual / precision if precision > 0 else 0.0


cdef inline double intercept(
    const Model* model, const Moment* at, Py_ssize_t output
) noexcept nogil:
    cdef double found = model.totals.origin + centred_intercept(model, at, output)
    cdef Py_ssize_t i, j
    for i in range(<Py_ssize_t>model.totals.n_centred):
        j = model.centred[i]
        found -= line_of(model, j)[3] * coefficient(model, at, j, output)
    return found


cdef inline double kept_of(double information, double memory) noexcept nogil:
    """The precision that the steps leave of this much information."""
    cdef double first = min(information, memory)
    return sqrt(first) * sqrt(2 * information - first)


cdef inline void keep_precision(const Model* model, Py_ssize_t j) noexcept nogil:
    """For a column whose `precision` is all its information so far."""
    cdef Scales scales = scales_in(line_of(model, j))
    cdef Lanes squared = squared_scales(&scales, model.totals, model.rule.has_intercept)
    cdef double memory = model.totals.memory * lanes_at(squared, 0)
    cdef Py_ssize_t k
    cdef Scalar* own
    for k in range(model.n_outputs):
        own = sums_in(line_of(model, j), k)
        own.precision = kept_of(own.precision, memory)


cdef inline void set_coefficient(
    const Model* model, const Moment* now, Py_ssize_t j, Py_ssize_t output, double w
) noexcept nogil:
    """Both the iterate and its average, given that the Totals have no lag."""
    cdef Scales scales = scales_in(line_of(model, j))
    cdef Prior prior = prior_of(&scales, splat(factor_of(model, j)), now, True)
    cdef Scalar* own = sums_in(line_of(model, j), output)
    cdef double present = lanes_at(scales.present, 0)
    if present > 0:
        own.dual = w * (own.precision + lanes_at(prior.stiffness, 0) / present)
        own.dual += sign(w) * lanes_at(prior.threshold, 0)
        own.dual_lag = own.precision_lag = 0


cdef inline void set_intercept(
    const Model* model, Py_ssize_t output, double centred
) noexcept nogil:
    cdef Scalar* own = <Scalar*>model.intercepts + output
    own.dual, own.dual_lag, own.precision_lag = centred * own.precision, 0, 0
