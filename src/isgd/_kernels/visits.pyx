"""Which rows a pass or a curvature matrix visits, and at what share of their weight.

A row is visited in proportion to weight * (curvature + floor) * norm. Light rows are
thereby sampled, and heavy ones split into several visits.
"""

from libc.stdint cimport int64_t, uint64_t

from .arrays cimport doubles, integers
from .hashing cimport uniform


cdef struct Importance:
    const double* weight  # NULL: all 1
    double per_weight
    const double* curvature
    const double* norm
    double floor
    Py_ssize_t n_rows


cdef Importance importance_of(weight, per_weight, kept, floor) except *:
    cdef Py_ssize_t n_rows = len(kept.norms)
    return Importance(
        doubles(weight, n_rows), per_weight, doubles(kept.curvatures, n_rows),
        doubles(kept.norms, n_rows), floor, n_rows,
    )


cdef inline double share_of(Importance rows, Py_ssize_t i) noexcept nogil:
    return rows.weight[i] * rows.per_weight if rows.weight else rows.per_weight


cdef inline double load_of(Importance rows, Py_ssize_t i) noexcept nogil:
    return share_of(rows, i) * (rows.curvature[i] + rows.floor) * rows.norm[i]


def total_load(weight, double per_weight, kept, double floor):
    cdef Importance rows = importance_of(weight, per_weight, kept, floor)
    cdef Py_ssize_t i = 0, k
    cdef double[8] sums = [0, 0, 0, 0, 0, 0, 0, 0]
    with nogil:
        while i + 8 <= rows.n_rows:
            for k in range(8):
                sums[k] += load_of(rows, i + k)
            i += 8
        for k in range(rows.n_rows - i):
            sums[k] += load_of(rows, i + k)
    return sum(sums)


def choose(
    weight, double per_weight, kept, double floor, double per_load, bint split,
    uint64_t key, visits, shares,
):
    """Fill `visits` and `shares` in row order, and return how many there are.

    A row expects per_load * its load visits; without `split` it gets one at most.
    """
    cdef Importance rows = importance_of(weight, per_weight, kept, floor)
    cdef Py_ssize_t i, k, count, size = 0, room = len(visits) - 1
    cdef int64_t* chosen = integers(visits, room + 1)
    cdef double* share = doubles(shares, room + 1)
    cdef double expected, most = room if split else 1.0
    with nogil:
        for i in range(rows.n_rows):
            expected = per_load * load_of(rows, i)
            expected = min(expected, most) if expected > 0 else 0.0
            count = min(<Py_ssize_t>(expected + uniform(key, i)), room - size)
            # Written whether or not the row is taken: a branch would be unpredictable.
            chosen[size], share[size] = i, min(expected, 1.0)
            if count > 1:
                for k in range(count):
                    chosen[size + k], share[size + k] = i, count
            size += count
        for k in range(size):
            share[k] = share_of(rows, chosen[k]) / share[k]
    return size


def shuffle(visits, shares, uint64_t key):
    """Fisher and Yates's shuffle of both arrays."""
    cdef Py_ssize_t k, other, size = len(visits)
    cdef int64_t* chosen = integers(visits, size)
    cdef double* share = doubles(shares, size)
    with nogil:
        for k in range(1, size):
            other = <Py_ssize_t>(uniform(key, k) * (k + 1))
            chosen[k], chosen[other] = chosen[other], chosen[k]
            share[k], share[other] = share[other], share[k]
