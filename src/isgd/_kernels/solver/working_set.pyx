"""The small steps of a lasso's round, which in NumPy would take most of a small fit.

A `table` has a line for each array of `Table`, with an entry for each unknown.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t

from ..common.arrays cimport doubles, integers
from ..common.elementary cimport clamp


cdef struct Table:
    Py_ssize_t size
    const double* l1  # and l2: for an alpha of 1
    const double* l2
    const double* low
    const double* high
    const double* extent  # no row is further from the column's centre


cdef Table table_of(table, Py_ssize_t size) except *:
    cdef const double* t = doubles(table, 5 * size)
    return Table(size, t, t + size, t + 2 * size, t + 3 * size, t + 4 * size)


def screen(table, theta, gradient, earlier, double ahead, double least):
    """The non-zeros, the free unknowns, and the zeros that move at an alpha of `least`.

    With each comes the alpha below which it moves, which for the first two is infinite.
    The gradient is taken `ahead` steps further on from the `earlier` one.
    """
    cdef Table T = table_of(table, len(theta))
    cdef const double* w = doubles(theta, T.size)
    cdef const double* now = doubles(gradient, T.size)
    cdef const double* before = doubles(earlier, T.size)
    found, alphas = np.empty(T.size, np.int64), np.empty(T.size)
    cdef int64_t* unknown = integers(found, 0)
    cdef double* alpha = doubles(alphas, 0)
    cdef Py_ssize_t j, count = 0
    cdef double g
    with nogil:
        for j in range(T.size):
            g = now[j] + ahead * (now[j] - before[j])
            if w[j] == 0 and fabs(g) < least * T.l1[j]:
                continue
            if w[j] or (T.l1[j] == 0 and T.low[j] < T.high[j]):
                alpha[count] = INFINITY
            elif T.low[j] < 0 if g > 0 else T.high[j] > 0:
                alpha[count] = fabs(g) / T.l1[j]
            else:
                continue
            unknown[count] = j
            count += 1
    return found[:count], alphas[:count]


def extrapolated(table, theta, earlier, double ahead):
    """θ + ahead (θ − earlier), as far as the next kink."""
    cdef Table T = table_of(table, len(theta))
    cdef const double* now = doubles(theta, T.size)
    cdef const double* before = doubles(earlier, T.size)
    found = np.empty(T.size)
    cdef double* out = doubles(found, 0)
    cdef double w
    cdef Py_ssize_t j
    for j in range(T.size):
        w = now[j] + ahead * (now[j] - before[j])
        out[j] = clamp(0.0 if T.l1[j] and w * now[j] <= 0 else w, T.low[j], T.high[j])
    return found


def penalty(table, theta, double alpha, gradient=None):
    """Its value. The ridge's part is added to a `gradient`."""
    cdef Table T = table_of(table, len(theta))
    cdef const double* w = doubles(theta, T.size)
    cdef double* g = doubles(gradient, T.size)
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(T.size):
        total += alpha * T.l1[j] * fabs(w[j]) + alpha * T.l2[j] * w[j] * w[j] / 2
        if g:
            g[j] += alpha * T.l2[j] * w[j]
    return total


def reach(table, theta, moved):
    """The most that one unknown's step can move a row's margin."""
    cdef Table T = table_of(table, len(theta))
    cdef const double* start = doubles(theta, T.size)
    cdef const double* end = doubles(moved, T.size)
    cdef double most = 0
    cdef Py_ssize_t j
    for j in range(T.size):
        most = max(most, fabs(end[j] - start[j]) * T.extent[j])
    return most


def drift(earlier, curvature):
    """The largest factors by which a row's curvature has fallen and risen."""
    cdef Py_ssize_t i, size = curvature.size
    cdef const double* old = doubles(earlier, size)
    cdef const double* new = doubles(curvature, size)
    cdef double fall = 1, rise = 1
    with nogil:
        for i in range(size):
            if old[i] > fall * new[i]:
                fall = old[i] / new[i]
            if new[i] > rise * old[i]:
                rise = new[i] / old[i]
    return fall, rise
