# An unknown's *kinks* are its bounds and, under L1, zero. Between them the objective is
# quadratic.

from libc.math cimport fabs

from ..common.elementary cimport sign


cdef inline bint is_at_kink(const Job* job, Py_ssize_t j) noexcept nogil:
    cdef double w = job.point[j]
    return (w == 0 and job.l1[j] > 0) or w <= job.low[j] or w >= job.high[j]


cdef inline double kink_ahead(const Job* job, Py_ssize_t j, double step) noexcept nogil:
    cdef double edge = job.low[j] if step < 0 else job.high[j]
    if job.l1[j] > 0 and sign(step) * job.point[j] < 0:
        return max(edge, 0.0) if step < 0 else min(edge, 0.0)
    return edge


cdef inline double hair(double kink) noexcept nogil:
    """An unknown this far off its kink is free, and has a side."""
    return max(1e-200, 4e-16 * fabs(kink))


cdef inline void advance(
    Job* job, Py_ssize_t j, double step, double length
) noexcept nogil:
    """It stops at a kink that it would pass, or miss by a hair."""
    cdef double edge = kink_ahead(job, j, step), moved = job.point[j] + length * step
    cdef double miss = 2 * max(hair(moved), hair(job.point[j]))
    job.point[j] = edge if step and sign(step) * (edge - moved) < miss else moved
