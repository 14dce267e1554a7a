# The scalar equation of the implicit step, xi = weight * q(margin + xi * kappa).

from libc.math cimport fabs, log

from ..common.elementary cimport clamp, exp
from ..common.losses cimport Loss, information, is_softmax, label_for
from ..common.root cimport reduced_move
from .state cimport Reading


cdef void solve_one(
    const Loss* loss, double y, double weight, double rate, Reading* reading
) noexcept nogil:
    cdef double move = reduced_move(
        loss[0], y, reading.margin, weight * rate, reading.kappa, 0
    )
    cdef double curvature = information(
        loss[0], y, weight, move, reading.margin + move * reading.kappa
    )
    reading.move = move
    reading.curvature = max(curvature, 0.0)


cdef void solve_softmax(
    const Loss* loss, Py_ssize_t label, double weight, Reading* readings,
    Py_ssize_t n_classes,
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
    cdef Reading binary
    binary.margin, binary.kappa = readings[label].margin - top - log(odds), kappa
    solve_one(loss, 1, weight, 1, &binary)
    readings[label].move = -1
    for k in range(n_classes):
        readings[k].move *= -binary.move
        mean = clamp(fabs(readings[k].move) * (1 / weight), 0, 1)
        readings[k].curvature = weight * mean * (1 - mean)


cdef inline void solve(
    const Loss* loss, double y, double weight, double rate, Reading* readings,
    Py_ssize_t n_outputs,
) noexcept nogil:
    """With several outputs, y is the index of a class."""
    cdef Py_ssize_t k
    if is_softmax(loss[0], n_outputs):
        solve_softmax(loss, <Py_ssize_t>y, weight, readings, n_outputs)
        return
    for k in range(n_outputs):
        solve_one(loss, label_for(y, k, n_outputs), weight, rate, readings + k)
