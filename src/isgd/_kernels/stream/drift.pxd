# Whether the order of the rows matters: a test on the scores of the predictions.
#
# On rows in random order, the mean score and the mean size of the scores can only fall
# as the model learns. The test fires when either has risen, over any of four windows.

from libc.math cimport fabs, sqrt
from libc.string cimport memset

from ..common.elementary cimport log_positive
from ..common.lanes cimport Lanes, load, splat, store, total
from .vectors cimport absolute, if_above, larger, smaller


cdef enum:
    # The signals: the score, its negative and its size.
    SIGNALS = 3
    # Rows between two looks.
    BLOCK = 8

cdef struct Watch:
    double heaviest  # weight
    double rows
    double filled
    double block[BLOCK]
    double means[SIGNALS]  # over about the last quarter of the rows
    double variances[SIGNALS]
    # Faded sums, one for each window: of the excesses over the mean and their squares.
    double excesses[SIGNALS][4]
    double squares[SIGNALS][4]
    double counts[4]


cdef inline bint has_risen(Watch* watch) noexcept nogil:
    """Look at a full block."""
    cdef double[4] windows = [32, 256, 2048, 16384]
    cdef Lanes keep = 1 - splat(BLOCK) / load(windows), excess, noise, fired = splat(0)
    cdef Lanes counts = load(watch.counts) * keep * keep + BLOCK
    cdef double rate = 4 * BLOCK / (watch.rows + 4 * BLOCK), level, rise, squares
    cdef double limit = 30 * sqrt(watch.variances[0]) + fabs(watch.means[0])
    cdef Py_ssize_t c
    limit = limit if watch.variances[0] > 0 else 1e100
    cdef Lanes first, second, top = splat(limit)
    cdef Lanes early = larger(smaller(load(watch.block), top), -top)
    cdef Lanes late = larger(smaller(load(watch.block + 4), top), -top)
    watch.rows += BLOCK
    # A chance below exp(-threshold / 2) at each look.
    cdef double threshold = 12 + 2 * log_positive(watch.rows)
    store(watch.counts, counts)
    for c in range(SIGNALS):
        level, first, second = max(watch.means[c], 0.0), early, late
        if c == 1:
            first, second = -early, -late
        elif c == 2:
            first, second = absolute(early), absolute(late)
        first, second = first - level, second - level
        rise, squares = total(first + second), total(first * first + second * second)
        watch.means[c] += rate * (rise / BLOCK + level - watch.means[c])
        watch.variances[c] += rate * (squares / BLOCK - watch.variances[c])
        if watch.rows == BLOCK:  # there was no mean to compare with
            continue
        excess = load(watch.excesses[c]) * keep + rise
        noise = load(watch.squares[c]) * keep * keep + squares
        store(watch.excesses[c], excess)
        store(watch.squares[c], noise)
        noise = threshold * larger(noise, counts * watch.variances[c])
        excess = larger(excess, splat(0))
        fired += if_above(excess * excess, noise, splat(1), splat(0))
    return total(fired) > 0


cdef inline bint order_matters(
    Watch* watch, double score, double weight, double mass
) noexcept nogil:
    """`mass` is the sum of the weights, this row's included."""
    cdef double heaviest = max(watch.heaviest, weight)
    if mass < 2 * heaviest:  # while one row rules the fit, the others may fare worse
        memset(watch, 0, sizeof(Watch))
    watch.heaviest = heaviest
    watch.block[<int>watch.filled] = score
    watch.filled += 1
    if watch.filled < BLOCK:
        return False
    watch.filled = 0
    return has_risen(watch)
