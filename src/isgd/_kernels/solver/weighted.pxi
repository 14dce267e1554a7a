# The weighted loss and its derivatives in a block of rows, for any storage's sweep.

from libc.math cimport fabs

from ..common.elementary cimport clamp
from ..common.lanes cimport Lanes, Unaliased, load, splat, total
from ..common.losses cimport Loss, Ramp, expand_many, is_piecewise, ramp_of


cdef inline double sum_of(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i = 0
    cdef Lanes sums = splat(0)
    cdef double rest = 0
    while i + 4 <= size:
        sums += load(values + i)
        i += 4
    for i in range(i, size):
        rest += values[i]
    return total(sums) + rest


cdef inline void soften_curvature(
    Loss loss, Py_ssize_t size, const double* y, const double* u, double* curvature
) noexcept nogil:
    """Let a ramp's curvature fade outside its quadratic zone instead of ending.

    A column with no row inside the zone then still gets a step of the right size.
    """
    cdef Py_ssize_t i
    cdef Ramp ramp
    cdef double free, fade
    for i in range(size):
        ramp = ramp_of(loss, y[i])
        free = (ramp.target - u[i]) * loss.steepness
        fade = fabs(free - clamp(free, ramp.lower, ramp.upper))
        fade = 1 / (1 + 16 * fade / (ramp.upper - ramp.lower))
        curvature[i] = loss.steepness * fade * fade


cdef void expand_weighted(
    Loss loss, Py_ssize_t size, const double* y, const double* u, const double* weight,
    Unaliased value, Unaliased score, Unaliased curvature,
    Unaliased unweighted_curvature,
) noexcept nogil:
    """A row of weight 0 may overflow, so it is masked and not multiplied."""
    cdef Py_ssize_t i
    expand_many(loss, size, y, u, value, score, curvature)
    if is_piecewise(loss):
        soften_curvature(loss, size, y, u, curvature)
    for i in range(size):
        curvature[i] = curvature[i] if weight[i] else 0.0
        unweighted_curvature[i] = curvature[i]
        value[i] = weight[i] * value[i] if weight[i] else 0.0
        score[i] = weight[i] * score[i] if weight[i] else 0.0
        curvature[i] *= weight[i]
