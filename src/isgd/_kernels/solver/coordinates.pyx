"""Coordinate descent on a quadratic with an L1 term and bounds."""

from libc.math cimport fabs

from ..common.arrays cimport doubles
from ..common.elementary cimport clamp, soft_threshold
from ..common.rows cimport Dense64, axpy


def descend(
    matrix, l1, low, high, point, gradient, int n_sweeps, double enough, double share
):
    """Improve `point` in place, and keep the quadratic's `gradient` in step.

    It stops after a sweep whose decrease is within `enough` plus a `share` of the
    total. Returns the total, and whether it stopped so.
    """
    cdef Py_ssize_t j, size = len(point)
    cdef const double* hessian = doubles(matrix, size * size)
    cdef const double* penalty = doubles(l1, size)
    cdef const double* lows = doubles(low, size)  # NULL: no bounds
    cdef const double* highs = doubles(high, size)
    cdef double* w = doubles(point, size)
    cdef double* g = doubles(gradient, size)
    cdef double h, moved, step, last, total = 0
    cdef bint is_settled = False
    cdef Dense64 line
    with nogil:
        for _ in range(n_sweeps):
            last = 0
            for j in range(size):
                h = hessian[j * size + j]
                moved = soft_threshold(h * w[j] - g[j], penalty[j]) / h
                moved = clamp(moved, lows[j], highs[j]) if lows else moved
                step = moved - w[j]
                if step != 0:
                    last -= step * (g[j] + 0.5 * h * step)
                    last -= penalty[j] * (fabs(moved) - fabs(w[j]))
                    w[j] = moved
                    line = Dense64(hessian + j * size, size)
                    axpy(&line, step, g)
            total += last
            is_settled = last <= enough + share * total
            if is_settled:
                break
    return total, is_settled
