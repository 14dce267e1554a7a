# A row's loss and scores, and the kinds of loss that a stream tells apart.

from libc.math cimport fabs

from ..common.losses cimport (
    LOGISTIC,
    Local,
    Loss,
    expand,
    has_identity_link,
    is_piecewise,
    is_softmax,
    label_for,
    least_value,
    omits_constant,
)
from ..common.softmax cimport softmax, softmax_value


cdef inline double loss_and_scores(
    Loss loss, double y, const double* margins, double* scores, Py_ssize_t n_outputs
) noexcept nogil:
    """With several outputs y is a class, and `scores` has room for as many again."""
    cdef Py_ssize_t k
    cdef Local at
    cdef double value = -least_value(loss, y) if omits_constant(loss) else 0.0
    if is_softmax(loss, n_outputs):
        return softmax_value(
            softmax(n_outputs, <Py_ssize_t>y, margins, scores + n_outputs, scores)
        )
    for k in range(n_outputs):
        at = expand(loss, label_for(y, k, n_outputs), margins[k])
        value, scores[k] = value + at.value, at.score
    return value


cdef inline bint has_bounded_score(Loss loss) noexcept nogil:
    """Huber and pinball, whose scores do not carry the units of y."""
    return has_identity_link(loss) and is_piecewise(loss)


cdef inline bint is_exponential(Loss loss) noexcept nogil:
    """Whether the curvature goes as an exponential of the margin."""
    return not has_identity_link(loss)


cdef inline bint is_logistic(Loss loss) noexcept nogil:
    return loss.family == LOGISTIC


cdef inline bint is_quadratic(Loss loss) noexcept nogil:
    return has_identity_link(loss) and not is_piecewise(loss)


cdef inline void follow_spread(
    double* spread, double residual, double rows
) noexcept nogil:
    """The size of recent residuals, clipped so that outliers do not inflate it."""
    cdef double size = fabs(residual), old = spread[0] if spread[0] > 0 else size
    if size > 0:
        spread[0] = old + (min(size, 3 * old) - old) * max(2 / (rows + 3), 1 / 32.0)


cdef inline double rate_of(Loss loss, double spread) noexcept nogil:
    """The factor that makes a bounded score as strong as a typical residual."""
    if has_bounded_score(loss):
        return max(loss.width, 3 * spread / (loss.upper - loss.lower))
    return 1
