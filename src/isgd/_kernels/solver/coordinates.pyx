"""The minimum of a quadratic with an L1 term and bounds.

Coordinate descent (Friedman, Hastie and Tibshirani 2010) is cheap, but crawls on
correlated columns. An active set method (Nocedal and Wright, 16.5) is exact: it solves
for the unknowns that are off their kinks, stops at the first kink on the way, and lets
a sweep say which unknowns leave theirs. Without a factor, sweeps alternate with
conjugate gradients on those unknowns (More and Toraldo 1991).

The Hessian is a ridge plus either a matrix, or Z' C Z for columns Z and the rows'
curvatures C. For softmax a row's C is diag(c) - c p', where p are its probabilities.
"""

import numpy as np

from libc.math cimport INFINITY, fabs

from ..common.arrays cimport doubles, integers
from ..common.elementary cimport clamp, sign, soft_threshold
from ..common.rows cimport DENSE64, Csr64, Dense64
from .unknowns cimport BATCH, Line, unknowns_of

include "cholesky.pxi"
include "quadratic.pxi"
include "hessian_rows.pxi"
include "kinks.pxi"
include "active_set.pxi"
include "conjugate.pxi"


cdef double SLOW = 0.1  # of the last sweep's decrease; beyond, use conjugate gradients
cdef double TIE = 1e-11  # of the penalty: a copy of a non-zero column stays at 0

cdef struct Plan:
    int n_sweeps
    double share
    double far
    double enough
    double progress
    bint is_eager

cdef struct Outcome:
    double decrease
    int n_sweeps  # or products with the Hessian
    bint is_exact


cdef inline double best_alone(
    const Line* kind, Job* job, Py_ssize_t j, double* decrease
) noexcept nogil:
    """The best value of one unknown. It adds the decrease that this would give."""
    cdef double w = job.point[j], l1 = job.l1[j]
    if job.low[j] == job.high[j]:
        return w
    cdef double g = slope_of(kind, job, j)
    if w == 0 and fabs(g) <= (1 + TIE) * l1:
        return w
    cdef double h = diagonal_of(kind, job, j)
    cdef double new = clamp(soft_threshold(w - g / h, l1 / h), job.low[j], job.high[j])
    decrease[0] -= (new - w) * (g + 0.5 * h * (new - w)) + l1 * (fabs(new) - fabs(w))
    return new


cdef double sweep(const Line* kind, Job* job) noexcept nogil:
    """Of coordinate descent. Returns the decrease."""
    cdef Py_ssize_t j
    cdef double new, decrease = 0
    for j in range(job.unknowns.size):
        new = best_alone(kind, job, j, &decrease)
        if new != job.point[j]:
            move(kind, job, j, new - job.point[j])
            job.point[j] = new
    return decrease


cdef double release(const Line* kind, Job* job) noexcept nogil:
    """Free those that would leave their kinks. Sums the decreases of each alone."""
    cdef Py_ssize_t j
    cdef double side, decrease = 0
    for j in range(job.unknowns.size):
        if is_at_kink(job, j):
            side = sign(best_alone(kind, job, j, &decrease) - job.point[j])
            job.point[j] += side * hair(job.point[j])
    return decrease


cdef Outcome run(const Line* kind, Job* job, Plan plan) noexcept nogil:
    cdef Outcome found = Outcome(0, 0, False)
    cdef double latest, before = INFINITY  # decreases
    cdef int left
    while found.n_sweeps < plan.n_sweeps:
        latest = sweep(kind, job)
        found.decrease += latest
        found.n_sweeps += 1
        if latest <= plan.share * found.decrease:
            if found.decrease > plan.far:
                return found
            break
        if not job.factor.upper and latest > SLOW * before:
            left = plan.n_sweeps - found.n_sweeps
            latest = conjugate(kind, job, plan.share, left, &found)
            found.decrease += latest
            latest = INFINITY
        before = latest
    if not job.factor.upper:
        return found
    if plan.is_eager:
        release(kind, job)
    for attempt in range(job.unknowns.size + 10):
        latest = solve_off_kinks(kind, job)
        found.decrease += latest
        found.is_exact = attempt and latest <= plan.enough
        if found.is_exact or (
            (attempt or plan.is_eager)
            and found.decrease > plan.far
            and latest <= plan.progress * found.decrease
        ):
            break
        found.is_exact = release(kind, job) == 0
        if found.is_exact:
            break
    return found


def minimize(hessian, penalty, start, gradient, factor, plan):
    """See `proximal.minimize`. Of `factor`, all but the size is changed in place."""
    cdef Job job
    cdef Plan steps = Plan(plan[0], plan[1], plan[2], plan[3], plan[4], plan[5])
    cdef Outcome found
    job.unknowns = unknowns_of(hessian.unknowns)
    cdef Py_ssize_t size = job.unknowns.size, n_rows = job.unknowns.lines.n_columns
    job.n_classes = 1 if hessian.shares is None else len(hessian.shares)
    job.curvature = doubles(hessian.curvature, job.n_classes * n_rows)
    job.shares = doubles(hessian.shares, job.n_classes * n_rows)
    job.ridge, job.l1 = doubles(hessian.ridge, size), doubles(penalty.l1, size)
    job.low = doubles(penalty.bounds[0], size)
    job.high = doubles(penalty.bounds[1], size)
    job.start, job.gradient = doubles(start, size), doubles(gradient, size)
    job.factor = Cholesky(NULL, 0, 0)
    if factor is not None:
        job.factor.stride, job.factor.size = max(len(factor.basis), size), factor.size
        job.factor.upper = doubles(factor.upper, job.factor.stride * job.factor.stride)
        job.basis = integers(factor.basis, size)
        job.table = doubles(factor.table, BATCH * n_rows)
    point, moved = start.copy(), np.zeros((job.n_classes, n_rows))
    cdef Py_ssize_t n_means = n_rows if job.shares else 0
    cdef Py_ssize_t spare = BATCH * job.factor.stride
    if factor is None:  # for `conjugate`
        spare = 6 * size + (job.n_classes + 1) * n_rows
    room = np.zeros(size + n_means + spare)
    job.point, job.moved = doubles(point, size), doubles(moved, 0)
    change = np.empty((job.n_classes, n_rows))
    job.diagonal, job.change = doubles(room, 0), doubles(change, 0)
    job.has_moved = job.has_change = False
    job.mean, job.room = job.diagonal + size, job.diagonal + size + n_means
    with nogil:
        if job.unknowns.lines.storage == DENSE64:
            found = run(<Dense64*>NULL, &job, steps)
        else:
            found = run(<Csr64*>NULL, &job, steps)
    return point, moved, found.decrease, found.is_exact, found.n_sweeps, job.factor.size
