# The losses as functions of the label y and the margin u. No other file names a family.
#
# The score is q = -dl/du. In the RESIDUAL family (squares, Huber, pinball) and for
# the hinge it is a *ramp*: the residual over `width`, clamped to an interval. The
# kinked losses have width 0. A family that a function leaves out gives NaN.

from libc.math cimport INFINITY, NAN, copysign, fabs, log

from .elementary cimport clamp, exp, log1p_unit, log_positive


# `LossCode.family`. Streams store the number, so a new one goes last.
cdef enum Family:
    RESIDUAL
    HINGE
    LOGISTIC
    POISSON
    GAMMA
    TWEEDIE
    NEGATIVE_BINOMIAL
    UNKNOWN

cdef struct Loss:
    Family family
    double power  # a log link's variance is mean^power (1 + dispersion mean)
    double lower
    double upper
    double width
    double dispersion
    double steepness  # 1 / width, but finite

cdef struct Ramp:
    double target
    double lower
    double upper

# The loss around one margin. What a caller does not read is compiled away.
cdef struct Local:
    double value  # for Tweedie, without the term in y alone
    double score
    double curvature
    double third  # derivatives of the loss
    double fourth
    double fifth
    # For smooth losses score = up - down, and the logs of both are nearly linear in u.
    double up
    double down
    double up_slope  # -d up / du
    # score and curvature as fractions, for a caller that divides anyway.
    double score_numerator
    double curvature_numerator
    double denominator

# What the steps of eight rows need of their `Local`s.
cdef struct Locals:
    double[8] score_numerator
    double[8] curvature_numerator
    double[8] denominator
    double[8] third
    double[8] uphill  # the sign of `third`


cdef inline Loss loss_of(object code) except *:
    """Read a `LossCode`."""
    cdef Loss loss
    if not 0 <= code.family < <int>UNKNOWN:
        raise ValueError(f"The kernels have no loss of family {code.family}.")
    loss.family, loss.power, loss.lower, loss.upper, loss.width, loss.dispersion = code
    loss.steepness = 1 / max(loss.width, 1e-300)
    return loss


# Traits.

cdef inline bint is_ramp(Loss loss) noexcept nogil:
    return loss.family == RESIDUAL or loss.family == HINGE


cdef inline bint is_piecewise(Loss loss) noexcept nogil:
    """Whether it is a ramp with an end, where the curvature jumps to 0."""
    return loss.upper < INFINITY or loss.family == HINGE


cdef inline bint has_identity_link(Loss loss) noexcept nogil:
    return loss.family == RESIDUAL


cdef inline bint has_log_link(Loss loss) noexcept nogil:
    return loss.family in (POISSON, GAMMA, TWEEDIE, NEGATIVE_BINOMIAL)


cdef inline bint is_softmax(Loss loss, Py_ssize_t n_outputs) noexcept nogil:
    """If not, each output is a problem of its own, whose label is `label_for`."""
    return n_outputs > 1 and loss.family == LOGISTIC


cdef inline double label_for(
    double y, Py_ssize_t output, Py_ssize_t n_outputs
) noexcept nogil:
    """With several outputs y is a class, and each stands against the rest."""
    return y if n_outputs == 1 else output == y


cdef inline bint omits_constant(Loss loss) noexcept nogil:
    """Whether `expand(...).value` exceeds the loss by `least_value`."""
    return loss.family == TWEEDIE


cdef inline bint takes_label(Loss loss, double y) noexcept nogil:
    """Of the labels within the loss's range."""
    return loss.family != HINGE or y == 0 or y == 1


# Values and derivatives.

cdef inline Ramp ramp_of(Loss loss, double y) noexcept nogil:
    if loss.family == HINGE:
        return Ramp(2 * y - 1, y - 1, y)
    return Ramp(y, loss.lower, loss.upper)


cdef inline Local binomial(
    double successes, double failures, double trials, double u
) noexcept nogil:
    """trials log(1 + e^u) - successes u. The value is right for one trial only."""
    cdef Local at
    # Both probabilities come from the tail, so that neither is 1 minus the other.
    cdef double tail = exp(-fabs(u)), large = 1 / (1 + tail)
    # 1 or 0 by arithmetic, since a branch on the sign is often mispredicted.
    cdef double above = 0.5 + copysign(0.5, u)
    cdef double for_up = successes * (above * tail + (1 - above))
    cdef double for_down = failures * ((1 - above) * tail + above)
    cdef double variance = (tail * large) * large
    at.value = log1p_unit(tail) + u * (above - successes)
    at.up, at.down = for_up * large, for_down * large
    at.up_slope = successes * variance
    at.score = (for_up - for_down) * large
    at.curvature = trials * variance
    at.third = at.curvature * (copysign(1 - tail, -u) * large)
    at.fourth = at.curvature * (1 - 6 * variance)
    at.fifth = at.third * (1 - 12 * variance)
    at.score_numerator = (for_up - for_down) * (1 + tail)
    at.curvature_numerator, at.denominator = trials * tail, (1 + tail) * (1 + tail)
    return at


cdef inline double log_ratio(
    double excess, double scaled_ratio, double log_scale
) noexcept nogil:
    """The log of 1 + excess = scaled_ratio e^log_scale, to full relative accuracy."""
    cdef double near = log1p_unit(excess), far = log_positive(scaled_ratio) + log_scale
    return near if fabs(excess) < 0.25 else far


cdef inline Local negative_binomial(
    double dispersion, double y, double u
) noexcept nogil:
    """y successes and r = 1 / dispersion failures, at odds of dispersion * mean.

    With p the probability and s = y / (y + r), half the deviance is
    y log(s / p) + r log((1 - s) / (1 - p)). Its terms in y alone would be 1e10 at a
    count of 1e9, so the ratios are taken before the logs.
    """
    cdef double r = 1 / dispersion, v = u + log_positive(dispersion)
    cdef Local at = binomial(y, r, y + r, v)
    cdef double tail = exp(-fabs(v)), per_trial = (1 + tail) / (y + r)
    # (s - p) over the larger of p and 1 - p, and over the smaller.
    cdef double by_large = at.score * per_trial, by_small = by_large / tail
    cdef double of_y = log_ratio(
        by_large if v > 0 else by_small, y * per_trial, max(-v, 0.0)
    )
    cdef double of_r = log_ratio(
        -by_small if v > 0 else -by_large, r * per_trial, max(v, 0.0)
    )
    at.value = (y * of_y if y > 0 else 0.0) + r * of_r
    return at


cdef inline Local expand(Loss loss, double y, double u) noexcept nogil:
    cdef Local at = Local(NAN, NAN, NAN, 0, 0, 0, NAN, NAN, 0, 0, 0, 1)
    cdef Ramp ramp
    cdef double free, a, b
    if is_ramp(loss):
        ramp = ramp_of(loss, y)
        free = (ramp.target - u) * loss.steepness
        at.score = clamp(free, ramp.lower, ramp.upper)
        at.value = at.score * (ramp.target - u - 0.5 * loss.width * at.score)
        at.curvature = loss.steepness if at.score == free else 0.0
        return at
    if loss.family == LOGISTIC:
        return binomial(y, 1 - y, 1, u)
    if loss.family == NEGATIVE_BINOMIAL:
        return negative_binomial(loss.dispersion, y, u)
    if loss.family == POISSON:
        at.up = y
        at.down = at.curvature = at.third = at.fourth = at.fifth = exp(u)
        at.value = at.down - y * u
    elif loss.family == GAMMA:
        at.up = at.curvature = at.fourth = y * exp(-u)
        at.down = 1
        at.third = at.fifth = -at.up
        at.value = at.up + u
    elif loss.family == TWEEDIE:
        a = 1 - loss.power
        b = 2 - loss.power
        at.up = y * exp(a * u if y > 0 else 0.0)
        at.down = exp(b * u)
        at.value = at.down * (1 / b) - at.up * (1 / a)
        at.curvature = b * at.down - a * at.up
        at.third = b * b * at.down - a * a * at.up
        at.fourth = b * b * b * at.down - a * a * a * at.up
        at.fifth = b * b * b * b * at.down - a * a * a * a * at.up
    at.score = at.score_numerator = at.up - at.down
    at.up_slope = (loss.power - 1) * at.up
    at.curvature_numerator = at.curvature
    return at


cdef inline double least_value(Loss loss, double y) noexcept nogil:
    """The infimum over u of `expand(...).value`."""
    cdef double least = NAN
    if is_ramp(loss) or loss.family == NEGATIVE_BINOMIAL:
        return 0
    if loss.family == LOGISTIC:
        return -y * log(y) - (1 - y) * log(1 - y) if 0 < y < 1 else 0.0
    if loss.family == POISSON:
        least = y - y * log_positive(y)
    elif loss.family == GAMMA:
        least = 1 + log_positive(y)
    elif loss.family == TWEEDIE:
        least = exp((2 - loss.power) * log_positive(y))
        least *= 1 / ((2 - loss.power) * (loss.power - 1))
    return least if y > 0 else 0.0


cdef inline void add_least_as(
    Family family, Loss loss, Py_ssize_t size, const double* y, double factor,
    double* value,
) noexcept nogil:
    cdef Py_ssize_t i
    loss.family = family
    for i in range(size):
        value[i] += factor * least_value(loss, y[i])


cdef inline void add_least_values(
    Loss loss, Py_ssize_t size, const double* y, double factor, double* value
) noexcept nogil:
    """A constant family lets a loop vectorise."""
    if loss.family == POISSON:
        add_least_as(POISSON, loss, size, y, factor, value)
    elif loss.family == GAMMA:
        add_least_as(GAMMA, loss, size, y, factor, value)
    elif loss.family == TWEEDIE:
        add_least_as(TWEEDIE, loss, size, y, factor, value)
    elif loss.family == LOGISTIC:
        add_least_as(LOGISTIC, loss, size, y, factor, value)
    elif not is_ramp(loss):
        add_least_as(loss.family, loss, size, y, factor, value)


cdef inline double half_deviance(Loss loss, double y, double u) noexcept nogil:
    return expand(loss, y, u).value - least_value(loss, y)


cdef inline double loss_value(Loss loss, double y, double u) noexcept nogil:
    """The loss as the docs define it."""
    if omits_constant(loss):
        return half_deviance(loss, y, u)
    return expand(loss, y, u).value


cdef inline double least_loss(Loss loss, double y) noexcept nogil:
    """The infimum over u of `loss_value`."""
    return 0.0 if omits_constant(loss) else least_value(loss, y)


cdef inline void expand_as(
    Family family, Loss loss, Py_ssize_t size, const double* y, const double* u,
    double* value, double* score, double* curvature,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef Local at
    loss.family = family
    for i in range(size):
        at = expand(loss, y[i], u[i])
        if value:
            value[i] = at.value
        if score:
            score[i] = at.score
            curvature[i] = at.curvature


cdef inline void expand_many(
    Loss loss, Py_ssize_t size, const double* y, const double* u,
    double* value, double* score, double* curvature,
) noexcept nogil:
    """Fill the outputs that are not NULL. A constant family lets a loop vectorise."""
    if loss.family == RESIDUAL:
        expand_as(RESIDUAL, loss, size, y, u, value, score, curvature)
    elif loss.family == HINGE:
        expand_as(HINGE, loss, size, y, u, value, score, curvature)
    elif loss.family == LOGISTIC:
        expand_as(LOGISTIC, loss, size, y, u, value, score, curvature)
    elif loss.family == POISSON:
        expand_as(POISSON, loss, size, y, u, value, score, curvature)
    elif loss.family == GAMMA:
        expand_as(GAMMA, loss, size, y, u, value, score, curvature)
    elif loss.family == TWEEDIE:
        expand_as(TWEEDIE, loss, size, y, u, value, score, curvature)
    elif loss.family == NEGATIVE_BINOMIAL:
        expand_as(NEGATIVE_BINOMIAL, loss, size, y, u, value, score, curvature)
    else:
        expand_as(UNKNOWN, loss, size, y, u, value, score, curvature)


cdef inline void loss_values(
    Loss loss, Py_ssize_t size, const double* y, const double* u, double* value
) noexcept nogil:
    """`loss_value` of many rows."""
    expand_many(loss, size, y, u, value, NULL, NULL)
    if omits_constant(loss):
        add_least_values(loss, size, y, -1, value)


cdef inline void expand_eight_as(
    Family family, Loss loss, const double* y, const double* u, Locals* out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef Local at
    loss.family = family
    for i in range(8):
        at = expand(loss, y[i], u[i])
        out.score_numerator[i], out.denominator[i] = at.score_numerator, at.denominator
        out.curvature_numerator[i], out.third[i] = at.curvature_numerator, at.third
        out.uphill[i] = copysign(1, at.third)


cdef inline void expand_eight(
    Loss loss, const double* y, const double* u, Locals* out
) noexcept nogil:
    if loss.family == LOGISTIC:
        expand_eight_as(LOGISTIC, loss, y, u, out)
    elif loss.family == POISSON:
        expand_eight_as(POISSON, loss, y, u, out)
    elif loss.family == GAMMA:
        expand_eight_as(GAMMA, loss, y, u, out)
    elif loss.family == TWEEDIE:
        expand_eight_as(TWEEDIE, loss, y, u, out)
    elif loss.family == NEGATIVE_BINOMIAL:
        expand_eight_as(NEGATIVE_BINOMIAL, loss, y, u, out)
    else:
        expand_eight_as(UNKNOWN, loss, y, u, out)


# For the implicit step of a smooth loss, whose margin changes by d = reach * q(u + d).
# A log link's margin never passes log y. And a change of more than 1 must end where
# |q| still exceeds 1 / reach.

cdef inline double highest_change(
    Loss loss, double y, double u, double reach
) noexcept nogil:
    """A bound on d where q(u) > 0."""
    if loss.family == LOGISTIC:
        return max(1.0, log(reach) - u)
    return log(y) - u if has_log_link(loss) else NAN


cdef inline double lowest_change(
    Loss loss, double y, double u, double reach
) noexcept nogil:
    """A bound on d where q(u) <= 0. For a log link, -q <= mean^(2 - power)."""
    if loss.family == LOGISTIC:
        return min(-1.0, -log(reach) - u)
    if not has_log_link(loss):
        return NAN
    if loss.power < 2:
        return max(log(y) - u, min(-1.0, -log(reach) / (2 - loss.power) - u))
    return log(y) - u


# For streams.

cdef inline double overdispersion(Loss loss, double mean) noexcept nogil:
    """A log link's variance over mean^power."""
    return 1 + loss.dispersion * mean


cdef inline double information(
    Loss loss, double y, double weight, double move, double u
) noexcept nogil:
    """weight * E[curvature] at the margin u, where move = weight * q(u)."""
    cdef double mean = weight * y - move  # times the weight, for a canonical link
    if loss.family == RESIDUAL or loss.family == GAMMA:
        return weight
    if loss.family == HINGE:  # it has no curvature, so the score's size stands in
        return 1.5 * fabs(move)
    if loss.family == LOGISTIC:
        return mean * (1 - mean * (1 / weight))
    if loss.family == POISSON:
        return mean
    if loss.family == TWEEDIE:
        return weight * exp((2 - loss.power) * u)
    if loss.family == NEGATIVE_BINOMIAL:
        return weight / (exp(-u) + loss.dispersion)
    return NAN
