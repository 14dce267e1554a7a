# The softmax loss log(sum(exp(u))) - u[label].

from libc.math cimport log1p

from .elementary cimport exp, sum_of_four


cdef struct Softmax:
    double excess  # the top margin less the label's
    double rest  # the other classes' total odds against the top one
    double curvature  # the trace of the Hessian in u


cdef inline Py_ssize_t padded(Py_ssize_t n_classes) noexcept nogil:
    """Class vectors are stored in whole lanes."""
    return (n_classes + 3) & ~3


cdef inline void add_share(
    double odds, double* rest, double* squares, double* ties
) noexcept nogil:
    cdef double is_top = 1.0 if odds == 1 else 0.0
    rest[0] += odds - is_top
    squares[0] += (odds - is_top) * (odds - is_top)
    ties[0] += is_top


cdef inline Softmax softmax(
    Py_ssize_t n_classes, Py_ssize_t label, const double* margins, double* shares,
    double* scores,
) noexcept nogil:
    """Fill in the probabilities and -dl/du. Past n_classes, both are left alone."""
    cdef Py_ssize_t k, lane, whole = n_classes & ~3
    cdef double[4] highs, rests, squares, ties
    cdef double share
    for lane in range(4):
        highs[lane] = margins[0]
        rests[lane] = squares[lane] = ties[lane] = 0
    for k in range(0, whole, 4):
        for lane in range(4):
            highs[lane] = max(highs[lane], margins[k + lane])
    cdef double highest = max(max(highs[0], highs[1]), max(highs[2], highs[3]))
    for k in range(whole, n_classes):
        highest = max(highest, margins[k])
    for k in range(n_classes):
        shares[k] = exp(margins[k] - highest)
    # Summed without the top class, so that 1 - p stays accurate near p = 1.
    for k in range(0, whole, 4):
        for lane in range(4):
            add_share(shares[k + lane], rests + lane, squares + lane, ties + lane)
    for k in range(whole, n_classes):
        add_share(shares[k], rests, squares, ties)
    cdef double others = sum_of_four(ties) - 1, rest = sum_of_four(rests) + others
    cdef bint is_top = shares[label] == 1
    share = 1 / (1 + rest)
    for k in range(n_classes):
        shares[k] *= share
        scores[k] = -shares[k]
    scores[label] = rest * share if is_top else 1 - shares[label]
    return Softmax(
        highest - margins[label],
        rest,
        (rest * (2 + rest) - (sum_of_four(squares) + others)) * share * share,
    )


cdef inline double softmax_value(Softmax at) noexcept nogil:
    return at.excess + log1p(at.rest)
