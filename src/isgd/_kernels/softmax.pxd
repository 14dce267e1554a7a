# The softmax loss log(sum(exp(u))) - u[label].

from libc.math cimport log1p

from .elementary cimport exp


cdef struct Softmax:
    double excess  # the top margin less the label's
    double rest  # the other classes' total odds against the top one
    double curvature  # the trace of the Hessian in u


cdef inline Py_ssize_t padded(Py_ssize_t n_classes) noexcept nogil:
    """Class vectors are stored in whole lanes."""
    return (n_classes + 3) & ~3


cdef inline Softmax softmax(
    Py_ssize_t n_classes, Py_ssize_t label, const double* margins, double* shares,
    double* pulls,
) noexcept nogil:
    """Fill in the probabilities and -dl/du. Past n_classes, both are left alone."""
    cdef Py_ssize_t k, top = 0
    cdef double highest = margins[0], rest = 0, squares = 0, share
    for k in range(1, n_classes):
        top = k if margins[k] > highest else top
        highest = margins[k] if margins[k] > highest else highest
    for k in range(n_classes):
        shares[k] = exp(margins[k] - highest)
    # Summed without the top class, so that 1 - p stays accurate near p = 1.
    for k in range(n_classes):
        share = 0.0 if k == top else shares[k]
        rest += share
        squares += share * share
    share = 1 / (1 + rest)
    for k in range(n_classes):
        shares[k] *= share
        pulls[k] = -shares[k]
    pulls[label] = rest * share if label == top else 1 - shares[label]
    return Softmax(
        highest - margins[label], rest, (rest * (2 + rest) - squares) * share * share
    )


cdef inline double softmax_value(Softmax at) noexcept nogil:
    return at.excess + log1p(at.rest)
