# The losses as functions of the label y and the margin u.
#
# The pull is q = -dl/du. In the RESIDUAL family (squares, Huber, pinball) and for
# the hinge it is the residual over `width`, clamped to an interval; the kinked losses
# have width 0.

from libc.math cimport copysign, fabs, log

from .elementary cimport clamp, exp, log1p_unit, log_positive


# The order of `Family` in losses.py.
cdef enum Family:
    RESIDUAL
    HINGE
    LOGISTIC
    POISSON
    GAMMA
    TWEEDIE

cdef struct Loss:
    Family family
    double power  # of the variance, for the log links
    double lower
    double upper
    double width
    double steepness  # 1 / width, but finite

cdef struct Ramp:
    double target
    double lower
    double upper

# The loss around one margin. What a caller does not read is compiled away.
cdef struct Local:
    double value  # for Tweedie, without the term in y alone
    double pull
    double curvature
    double third  # derivatives of the loss
    double fourth
    double fifth
    # For smooth losses pull = up - down, and the logs of both are nearly linear in u.
    double up
    double down
    # pull and curvature as fractions, for a caller that divides anyway.
    double pull_numerator
    double curvature_numerator
    double denominator


cdef inline Loss loss_of(object code) except *:
    """Read a `LossCode`."""
    cdef Loss loss
    loss.family, loss.power, loss.lower, loss.upper, loss.width = code
    loss.steepness = 1 / max(loss.width, 1e-300)
    return loss


cdef inline bint is_ramp(Loss loss) noexcept nogil:
    return loss.family == RESIDUAL or loss.family == HINGE


cdef inline Ramp ramp_of(Loss loss, double y) noexcept nogil:
    if loss.family == HINGE:
        return Ramp(2 * y - 1, y - 1, y)
    return Ramp(y, loss.lower, loss.upper)


cdef inline Local expand(Loss loss, double y, double u) noexcept nogil:
    cdef Local at = Local(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1)
    cdef Ramp ramp
    cdef double free, tail, large, above, for_up, for_down, a, b
    if is_ramp(loss):
        ramp = ramp_of(loss, y)
        free = (ramp.target - u) * loss.steepness
        at.pull = clamp(free, ramp.lower, ramp.upper)
        at.value = at.pull * (ramp.target - u - 0.5 * loss.width * at.pull)
        at.curvature = loss.steepness if at.pull == free else 0.0
        return at
    if loss.family == LOGISTIC:
        # Both probabilities come from the tail, so that neither is 1 minus the other.
        tail = exp(-fabs(u))
        large = 1 / (1 + tail)
        # 1 or 0 by arithmetic, since a branch on the sign is often mispredicted.
        above = 0.5 + copysign(0.5, u)
        for_up = y * (above * tail + (1 - above))
        for_down = (1 - y) * ((1 - above) * tail + above)
        at.value = log1p_unit(tail) + u * (above - y)
        at.up, at.down = for_up * large, for_down * large
        at.pull = (for_up - for_down) * large
        at.curvature = (tail * large) * large
        at.third = at.curvature * (copysign(1 - tail, -u) * large)
        at.fourth = at.curvature * (1 - 6 * at.curvature)
        at.fifth = at.third * (1 - 12 * at.curvature)
        at.pull_numerator = (for_up - for_down) * (1 + tail)
        at.curvature_numerator, at.denominator = tail, (1 + tail) * (1 + tail)
        return at
    if loss.family == POISSON:
        at.up = y
        at.down = at.curvature = at.third = at.fourth = at.fifth = exp(u)
        at.value = at.down - y * u
    elif loss.family == GAMMA:
        at.up = at.curvature = at.fourth = y * exp(-u)
        at.down = 1
        at.third = at.fifth = -at.up
        at.value = at.up + u
    else:
        a = 1 - loss.power
        b = 2 - loss.power
        at.up = y * exp(a * u if y > 0 else 0.0)
        at.down = exp(b * u)
        at.value = at.down * (1 / b) - at.up * (1 / a)
        at.curvature = b * at.down - a * at.up
        at.third = b * b * at.down - a * a * at.up
        at.fourth = b * b * b * at.down - a * a * a * at.up
        at.fifth = b * b * b * b * at.down - a * a * a * a * at.up
    at.pull = at.pull_numerator = at.up - at.down
    at.curvature_numerator = at.curvature
    return at


cdef inline double least_value(Loss loss, double y) noexcept nogil:
    """The infimum over u of `expand(...).value`."""
    cdef double least
    if is_ramp(loss) or loss.family == LOGISTIC and not 0 < y < 1:
        return 0
    if loss.family == LOGISTIC:
        return -y * log(y) - (1 - y) * log(1 - y)
    if loss.family == POISSON:
        least = y - y * log_positive(y)
    elif loss.family == GAMMA:
        least = 1 + log_positive(y)
    else:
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


cdef inline double half_deviance(Loss loss, double y, double u) noexcept nogil:
    return expand(loss, y, u).value - least_value(loss, y)


cdef inline double loss_value(Loss loss, double y, double u) noexcept nogil:
    """The loss as the docs define it."""
    if loss.family == TWEEDIE:
        return half_deviance(loss, y, u)
    return expand(loss, y, u).value


cdef inline void expand_as(
    Family family, Loss loss, Py_ssize_t size, const double* y, const double* u,
    double* value, double* pull, double* curvature,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef Local at
    loss.family = family
    for i in range(size):
        at = expand(loss, y[i], u[i])
        if value:
            value[i] = at.value
        if pull:
            pull[i] = at.pull
            curvature[i] = at.curvature


cdef inline void expand_many(
    Loss loss, Py_ssize_t size, const double* y, const double* u,
    double* value, double* pull, double* curvature,
) noexcept nogil:
    """Fill the outputs that are not NULL. A constant family lets a loop vectorise."""
    if loss.family == RESIDUAL:
        expand_as(RESIDUAL, loss, size, y, u, value, pull, curvature)
    elif loss.family == HINGE:
        expand_as(HINGE, loss, size, y, u, value, pull, curvature)
    elif loss.family == LOGISTIC:
        expand_as(LOGISTIC, loss, size, y, u, value, pull, curvature)
    elif loss.family == POISSON:
        expand_as(POISSON, loss, size, y, u, value, pull, curvature)
    elif loss.family == GAMMA:
        expand_as(GAMMA, loss, size, y, u, value, pull, curvature)
    else:
        expand_as(TWEEDIE, loss, size, y, u, value, pull, curvature)


cdef inline void loss_values(
    Loss loss, Py_ssize_t size, const double* y, const double* u, double* value
) noexcept nogil:
    """`loss_value` of many rows."""
    expand_many(loss, size, y, u, value, NULL, NULL)
    if loss.family == TWEEDIE:
        add_least_as(TWEEDIE, loss, size, y, -1, value)
