# The scalar part of a stream's step: from a row's margins to its moves.

from libc.math cimport fabs, log

from ..common.elementary cimport clamp, exp
from ..common.losses cimport Loss, expand, information, is_softmax, label_for
from ..common.root cimport reduced_move
from .sweeps cimport Reading


cdef inline double residual_rate(
    Loss loss, double* spread, double residual, double rows
) noexcept nogil:
    """The rate that makes a bounded score as strong as a typical residual.

    `spread` follows the size of recent residuals. It clips them, so that outliers in
    y do not inflate the steps.
    """
    cdef double size = fabs(residual), rate = spread[0] if spread[0] > 0 else size
    if size > 0:
        spread[0] = rate + (min(size, 3 * rate) - rate) * max(2 / (rows + 3), 1 / 32.0)
    return max(loss.width, 3 * rate / (loss.upper - loss.lower))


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


cdef inline double score_ratio(
    Loss loss, const Reading* readings, Py_ssize_t n_outputs
) noexcept nogil:
    """q(new margin) / q(old margin) = 1 / (1 + curvature * excess), to first order.

    The lasso must shrink by the same share, or it would act as a stronger one.
    """
    cdef Py_ssize_t k
    cdef double absorbed = 0
    for k in range(n_outputs):
        absorbed += readings[k].curvature * readings[k].excess
    return 1 / (1 + (absorbed if is_softmax(loss, n_outputs) else absorbed / n_outputs))


cdef inline double damping_slope(
    Loss loss, double y, const double* margins, const Reading* readings,
    Py_ssize_t n_outputs,
) noexcept nogil:
    """The derivative in the damping of the reported model's loss on this row."""
    cdef Py_ssize_t k
    cdef double top = margins[0], slope = 0, odds, all_odds = 0
    if not is_softmax(loss, n_outputs):
        for k in range(n_outputs):
            slope += readings[k].sensitivity * expand(
                loss, label_for(y, k, n_outputs), margins[k]
            ).score
        return slope
    for k in range(n_outputs):
        top = max(top, margins[k])
    for k in range(n_outputs):
        odds = exp(margins[k] - top)
        all_odds += odds
        slope += odds * readings[k].sensitivity
    return readings[<Py_ssize_t>y].sensitivity - slope / all_odds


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
