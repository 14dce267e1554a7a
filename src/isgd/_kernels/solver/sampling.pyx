"""The importance sample of a pass or a Hessian: rows, and shares of their weight.

A row is visited in proportion to weight * (curvature + floor) * norm. Light rows are
thereby sampled, and heavy ones repeat in several draws.
"""

from libc.stdint cimport int64_t, uint64_t

from ..common.arrays cimport doubles, integers
from ..common.hashing cimport uniform


cdef struct Importance:
    const double* weight  # NULL: all 1
    double per_weight
    const double* curvature
    const double* norm
    double floor
    Py_ssize_t n_rows


cdef Importance importance_of(weight, per_weight, state, floor) except *:
    cdef Py_ssize_t n_rows = len(state.norms)
    return Importance(
        doubles(weight, n_rows), per_weight, doubles(state.curvatures, n_rows),
        doubles(state.norms, n_rows), floor, n_rows,
    )


cdef inline double share_of(Importance rows, Py_ssize_t i) noexcept nogil:
    return rows.weight[i] * rows.per_weight if rows.weight else rows.per_weight


cdef inline double importance_at(Importance rows, Py_ssize_t i) noexcept nogil:
    return share_of(rows, i) * (rows.curvature[i] + rows.floor) * rows.norm[i]


def total_importance(weight, double per_weight, state, double floor):
    cdef Importance rows = importance_of(weight, per_weight, state, floor)
    cdef Py_ssize_t i = 0, k
    cdef double[8] sums = [0, 0, 0, 0, 0, 0, 0, 0]
    with nogil:
        while i + 8 <= rows.n_rows:
            for k in range(8):
                sums[k] += importance_at(rows, i + k)
            i += 8
        for k in range(rows.n_rows - i):
            sums[k] += importance_at(rows, i + k)
    return sum(sums)


def draw(
    weight, double per_weight, state, double floor, double per_importance,
    bint repeat, uint64_t key, sample, shares,
):
    """Fill `sample` and `shares` in row order, and return how many there are.

    A row expects draws in proportion to its importance; without `repeat`, one at most.
    """
    cdef Importance rows = importance_of(weight, per_weight, state, floor)
    cdef Py_ssize_t i, k, count, size = 0, room = len(sample) - 1
    cdef int64_t* chosen = integers(sample, room + 1)
    cdef double* share = doubles(shares, room + 1)
    cdef double expected, most = room if repeat else 1.0
    with nogil:
        for i in range(rows.n_rows):
            expected = per_importance * importance_at(rows, i)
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


def shuffle(sample, shares, uint64_t key):
    """Fisher and Yates's shuffle of both arrays."""
    cdef Py_ssize_t k, other, size = len(sample)
    cdef int64_t* chosen = integers(sample, size)
    cdef double* share = doubles(shares, size)
    with nogil:
        for k in range(1, size):
            other = <Py_ssize_t>(uniform(key, k) * (k + 1))
            chosen[k], chosen[other] = chosen[other], chosen[k]
            share[k], share[other] = share[other], share[k]


def uniforms(uint64_t key, out):
    """Fill `out` with random numbers between 0 and 1."""
    cdef Py_ssize_t k, size = len(out)
    cdef double* values = doubles(out, size)
    for k in range(size):
        values[k] = uniform(key, k)
