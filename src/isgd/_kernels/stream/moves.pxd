# The scalar part of a stream's step: from a row's margins to its loss and its moves.

from libc.math cimport fabs, log

from ..common.elementary cimport clamp, exp
from ..common.losses cimport (
    Local,
    Loss,
    expand,
    has_identity_link,
    information,
    is_piecewise,
    is_softmax,
    label_for,
    least_value,
    omits_constant,
)
from ..common.root cimport reduced_move
from ..common.softmax cimport softmax, softmax_value
from .state cimport Reading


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


cdef inline void solve_one(
    Loss loss, double y, double weight, double rate, Reading* reading
) noexcept nogil:
    cdef double move = reduced_move(
        loss, y, reading.margin, weight * rate, reading.kappa, 0
    )
    cdef double curvature = information(
        loss, y, weight, move, reading.margin + move * reading.kappa
    )
    reading.move = move
    reading.curvature = max(curvature, 0.0)


cdef inline void solve_softmax(
    Loss loss, Py_ssize_t label, double weight, Reading* readings, Py_ssize_t n_classes
) noexcept nogil:
    """A logistic step of the label against the rest, who share it by their odds.

    It tends to the softmax gradient as the steps shrink. And as log-sum-exp is convex,
    the label gains no more than the scalar equation allows.
    """
    cdef Py_ssize_t k
    cdef double top = -1e308, odds = 0, kappa = readings[label].kappa, share, mean
    for k in range(n_classes):
        if k != label:
            top = max(top, readings[k].margin)
    for k in range(n_classes):
        readings[k].move = exp(readings[k].margin - top) if k != label else 0.0
        odds += readings[k].move
    for k in range(n_classes):
        share = readings[k].move = readings[k].move * (1 / odds)
        kappa += share * share * readings[k].kappa
    cdef double move = reduced_move(
        loss, 1, readings[label].margin - top - log(odds), weight, kappa, 0
    )
    readings[label].move = -1
    for k in range(n_classes):
        readings[k].move *= -move
        mean = clamp(fabs(readings[k].move) * (1 / weight), 0, 1)
        readings[k].curvature = weight * mean * (1 - mean)


cdef inline void solve(
    Loss loss, double y, double weight, double rate, Reading* readings,
    Py_ssize_t n_outputs,
) noexcept nogil:
    """With several outputs, y is the index of a class."""
    cdef Py_ssize_t k
    if is_softmax(loss, n_outputs):
        solve_softmax(loss, <Py_ssize_t>y, weight, readings, n_outputs)
        return
    for k in range(n_outputs):
        solve_one(loss, label_for(y, k, n_outputs), weight, rate, readings + k)
