# Conjugate gradients on the unknowns that are off their kinks, preconditioned by the
# diagonal (More and Toraldo 1991).

from libc.math cimport fabs
from libc.string cimport memmove, memset

from ..common.elementary cimport sign
from .unknowns cimport Line


cdef double OVERSHOOT = 0.05  # of the decrease, that kinks may take back


cdef double curvature_along(const Line* kind, Job* probe, double* out) noexcept nogil:
    """p' H p for the point p of a job that starts at 0. `out` gets H p."""
    cdef Py_ssize_t j, n_values = probe.n_classes * probe.unknowns.lines.n_columns
    cdef double square = 0
    memset(probe.moved, 0, n_values * sizeof(double))
    move_all(kind, probe, probe.start)
    for j in range(probe.unknowns.size):
        out[j] = slope_of(kind, probe, j) if probe.point[j] else 0.0
        square += out[j] * probe.point[j]
    return square


cdef double conjugate(
    const Line* kind, Job* job, double share, int most, Outcome* found
) noexcept nogil:
    """On the unknowns off their kinks, and then back to the kinks that they passed.

    It ends when a step adds only `share` to the decrease, or going back costs much.
    """
    cdef Py_ssize_t j, size = job.unknowns.size
    cdef Job probe = job[0]
    cdef double* score = job.room
    cdef double* residual = score + size
    cdef double* step = residual + size
    cdef double* product = step + size
    cdef double* direction = product + size
    cdef double norm = 0, last = 1, length, past, cost, predicted, decrease = 0
    job.has_change = False  # the probe takes its place
    memset(job.room, 0, 6 * size * sizeof(double))
    probe.point, probe.start = direction, direction + size
    probe.gradient, probe.mean = probe.start, direction + 2 * size
    probe.moved = probe.mean + job.unknowns.lines.n_columns
    for j in range(size):
        if not is_at_kink(job, j):
            score[j] = -slope_of(kind, job, j) - job.l1[j] * sign(job.point[j])
            residual[j] = score[j]
            norm += score[j] * score[j] / diagonal_of(kind, job, j)
    for _ in range(most):
        for j in range(size):
            direction[j] *= norm / last
            direction[j] += residual[j] / job.diagonal[j] if residual[j] else 0.0
        length = norm / curvature_along(kind, &probe, product)
        found.n_sweeps += 1
        if not 0 < length < 1e12:
            break
        predicted, last, norm, cost = length * norm / 2, norm, 0, 0
        for j in range(size):
            if direction[j]:
                step[j] += length * direction[j]
                residual[j] -= length * product[j]
                norm += residual[j] * residual[j] / job.diagonal[j]
                past = fabs(step[j]) - fabs(kink_ahead(job, j, step[j]) - job.point[j])
                cost += job.diagonal[j] * past * past / 2 if past > 0 else 0.0
        decrease += predicted
        if predicted <= share * (found.decrease + decrease):
            break
        if cost > OVERSHOOT * decrease:
            break
    memmove(residual, job.point, size * sizeof(double))
    predicted = 0
    for j in range(size):
        if step[j]:
            advance(job, j, step[j], 1)
        direction[j] = job.point[j] - residual[j]
        predicted += score[j] * direction[j]
    predicted -= curvature_along(kind, &probe, product) / 2
    found.n_sweeps += 1
    if not predicted > 0:
        memmove(job.point, residual, size * sizeof(double))
        return 0
    for j in range(job.n_classes * job.unknowns.lines.n_columns):
        job.moved[j] += probe.moved[j]
    for j in range(job.unknowns.lines.n_columns if job.shares else 0):
        job.mean[j] += probe.mean[j]
    job.has_moved = True
    return predicted
