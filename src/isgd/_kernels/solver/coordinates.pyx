"""Coordinate descent on a quadratic with an L1 term."""

from ..common.arrays cimport doubles
from ..common.elementary cimport soft_threshold
from ..common.rows cimport Dense64, axpy


def descend(matrix, l1, point, gradient, int n_sweeps, double enough):
    """Improve `point` in place, and keep the quadratic's `gradient` in step.

    Stops after a sweep that gains `enough` or less, and returns the last gain.
    """
    cdef Py_ssize_t j, size = len(point)
    cdef const double* hessian = doubles(matrix, size * size)
    cdef const double* penalty = doubles(l1, size)
    cdef double* w = doubles(point, size)
    cdef double* g = doubles(gradient, size)
    cdef double bend, change, gain = 0
    cdef Dense64 line
    with nogil:
        for _ in range(n_sweeps):
            gain = 0
            for j in range(size):
                bend = hessian[j * size + j]
                change = soft_threshold(bend * w[j] - g[j], penalty[j]) / bend - w[j]
                if change != 0:
                    w[j] += change
                    line = Dense64(hessian + j * size, size)
                    axpy(&line, change, g)
                    gain += 0.5 * bend * change * change
            if gain <= enough:
                break
    return gain
