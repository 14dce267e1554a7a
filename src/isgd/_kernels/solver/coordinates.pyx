"""The minimum of a quadratic with an L1 term and bounds.

Coordinate descent (Friedman, Hastie and Tibshirani 2010) is cheap, but crawls on
correlated columns. An active set method (Nocedal and Wright, 16.5) is exact: it solves
for the unknowns that are off their kinks, stops at the first kink on the way, and lets
a sweep say which unknowns leave theirs.

The Hessian is a ridge plus either a matrix, or Z' C Z for columns Z and the rows'
curvatures C. For softmax a row's C is diag(c) - c p', where p are its probabilities.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t
from libc.string cimport memmove

from ..common.arrays cimport doubles, integers
from ..common.elementary cimport clamp, sign, soft_threshold
from ..common.lanes cimport Lanes, load, splat, store, total
from ..common.rows cimport DENSE64, Csr64, Dense64, axpy, column
from .cholesky cimport Cholesky, append, remove, solve
from .unknowns cimport Line, Unknowns, read_line, unknowns_of


cdef enum:
    BATCH = 8  # unknowns that join the factor together

cdef double DAMPING = 1e-12  # of the diagonal; the outer rounds remove its bias
cdef double TIE = 1e-11  # of the penalty: a copy of a non-zero column stays at 0

cdef struct Job:
    Unknowns unknowns
    Py_ssize_t n_classes
    const double* curvature  # NULL: the lines are those of a matrix
    const double* shares  # NULL: there is one margin
    const double* ridge
    const double* l1
    const double* low
    const double* high
    const double* start
    const double* gradient  # at the start
    double* point
    double* moved  # the lines times (point - start), by class
    double* mean  # of `moved` over classes, by their shares
    bint has_moved
    double* diagonal  # 0: not yet known
    Cholesky factor
    int64_t* basis  # the factor's unknowns
    double* table  # zeros: a BATCH for each entry of `moved`
    double* room


# The Hessian.

cdef inline double weighted_dot(
    const Line* line, const double* weights, const double* values
) noexcept nogil:
    cdef Py_ssize_t i, k = 0, lane
    cdef Lanes[4] lanes
    cdef double[4] sums
    for lane in range(4):
        lanes[lane], sums[lane] = splat(0), 0
    if Line is Dense64:
        while k + 16 <= line.size:
            for lane in range(4):
                lanes[lane] += (
                    load(line.values + k) * load(weights + k) * load(values + k)
                )
                k += 4
        sums[0] = total((lanes[0] + lanes[1]) + (lanes[2] + lanes[3]))
    while k + 4 <= line.size:
        for lane in range(4):
            i = column(line, k)
            sums[lane] += line.values[k] * weights[i] * values[i]
            k += 1
    for k in range(k, line.size):
        i = column(line, k)
        sums[0] += line.values[k] * weights[i] * values[i]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef double slope_of(const Line* kind, const Job* job, Py_ssize_t j) noexcept nogil:
    """Of the quadratic at the point."""
    cdef Line line
    cdef double slope = job.gradient[j] + job.ridge[j] * (job.point[j] - job.start[j])
    if not job.has_moved:
        return slope
    if not job.curvature:
        return slope + job.moved[job.unknowns.slots[j]]
    cdef Py_ssize_t first = read_line(&line, &job.unknowns, j)
    if job.shares:
        slope -= weighted_dot(&line, job.curvature + first, job.mean)
    return slope + weighted_dot(&line, job.curvature + first, job.moved + first)


cdef void move(const Line* kind, Job* job, Py_ssize_t j, double step) noexcept nogil:
    """After an entry of the point has changed by `step`."""
    cdef Line line
    cdef Py_ssize_t i, k, first = read_line(&line, &job.unknowns, j)
    axpy(&line, step, job.moved + first)
    job.has_moved = True
    if job.shares:
        for k in range(line.size):
            i = column(&line, k)
            job.mean[i] += step * line.values[k] * job.shares[first + i]


cdef double diagonal_of(const Line* kind, Job* job, Py_ssize_t j) noexcept nogil:
    cdef Line line
    cdef Py_ssize_t i, k, first
    cdef double square = 0
    if job.diagonal[j]:
        return job.diagonal[j]
    first = read_line(&line, &job.unknowns, j)
    if not job.curvature:
        square = line.values[job.unknowns.slots[j]]
    elif Line is Dense64 and not job.shares:
        square = weighted_dot(&line, job.curvature, line.values)
    else:
        for k in range(line.size):
            i = first + column(&line, k)
            square += line.values[k] * line.values[k] * job.curvature[i] * (
                1 - job.shares[i] if job.shares else 1.0
            )
    job.diagonal[j] = max(square + job.ridge[j], 1e-300)
    return job.diagonal[j]


cdef void tabulate(
    const Line* kind, Job* job, Py_ssize_t j, double* table, double factor
) noexcept nogil:
    """Write factor C z into one lane of the table."""
    cdef Line line
    cdef Py_ssize_t i, k, other, first = read_line(&line, &job.unknowns, j)
    cdef double part
    for other in range(job.n_classes):
        other *= job.unknowns.lines.n_columns
        for k in range(line.size):
            i = column(&line, k)
            part = (other == first) - (job.shares[first + i] if job.shares else 0.0)
            part *= factor * job.curvature[other + i]
            table[(other + i) * BATCH] = part * line.values[k]


cdef inline void batch_dot(
    const Line* line, const double* table, double* out
) noexcept nogil:
    cdef Py_ssize_t k = 0, lane
    cdef Lanes[8] sums
    cdef const double* entry
    for lane in range(8):
        sums[lane] = splat(0)
    while k + 4 <= line.size:
        for lane in range(4):
            entry = table + BATCH * column(line, k)
            sums[lane] += splat(line.values[k]) * load(entry)
            sums[lane + 4] += splat(line.values[k]) * load(entry + 4)
            k += 1
    for k in range(k, line.size):
        entry = table + BATCH * column(line, k)
        sums[0] += splat(line.values[k]) * load(entry)
        sums[4] += splat(line.values[k]) * load(entry + 4)
    store(out, (sums[0] + sums[1]) + (sums[2] + sums[3]))
    store(out + 4, (sums[4] + sums[5]) + (sums[6] + sums[7]))


cdef void join(const Line* kind, Job* job, Py_ssize_t count) noexcept nogil:
    """Add the next `count` of the basis to the factor."""
    cdef Line line
    cdef Py_ssize_t b, t, first, old = job.factor.size, stride = job.factor.stride
    cdef const int64_t* new = job.basis + old
    cdef double[BATCH] entries
    for t in range(count):
        if job.curvature:
            tabulate(kind, job, new[t], job.table + t, 1)
            continue
        read_line(&line, &job.unknowns, new[t])
        for b in range(old + count):
            job.room[t * stride + b] = line.values[job.unknowns.slots[job.basis[b]]]
    if job.curvature:
        for b in range(old + count):
            first = read_line(&line, &job.unknowns, job.basis[b])
            batch_dot(&line, job.table + first * BATCH, entries)
            for t in range(count):
                job.room[t * stride + b] = entries[t]
    for t in range(count):
        if job.curvature and (job.shares or Line is not Dense64):
            tabulate(kind, job, new[t], job.table + t, 0)
        b = t * stride + old + t
        entries[t] = max(DAMPING * (job.room[b] + job.ridge[new[t]]), 1e-300)
        job.room[b] += job.ridge[new[t]] + entries[t]
    append(&job.factor, count, job.room, entries)


# The minimum.

cdef inline bint is_at_kink(const Job* job, Py_ssize_t j) noexcept nogil:
    cdef double w = job.point[j]
    return (w == 0 and job.l1[j] > 0) or w <= job.low[j] or w >= job.high[j]


cdef inline double kink_ahead(const Job* job, Py_ssize_t j, double step) noexcept nogil:
    cdef double edge = job.low[j] if step < 0 else job.high[j]
    if job.l1[j] > 0 and sign(step) * job.point[j] < 0:
        return max(edge, 0.0) if step < 0 else min(edge, 0.0)
    return edge


cdef double sweep(const Line* kind, Job* job, bint only_kinks) noexcept nogil:
    """Of coordinate descent. Returns the decrease."""
    cdef Py_ssize_t j
    cdef double g, h, w, new, decrease = 0
    for j in range(job.unknowns.size):
        if (only_kinks and not is_at_kink(job, j)) or job.low[j] == job.high[j]:
            continue
        w, g = job.point[j], slope_of(kind, job, j)
        if w == 0 and fabs(g) <= (1 + TIE) * job.l1[j]:
            continue
        h = diagonal_of(kind, job, j)
        new = clamp(soft_threshold(w - g / h, job.l1[j] / h), job.low[j], job.high[j])
        if new != w:
            decrease -= (new - w) * (g + 0.5 * h * (new - w))
            decrease -= job.l1[j] * (fabs(new) - fabs(w))
            job.point[j] = new
            move(kind, job, j, new - w)
    return decrease


cdef void drop_kinks(Job* job, double* slopes) noexcept nogil:
    """From the factor, the basis and its slopes."""
    cdef Py_ssize_t b, n_after
    for b in range(job.factor.size - 1, -1, -1):
        if is_at_kink(job, job.basis[b]):
            remove(&job.factor, b)
            n_after = job.factor.size - b
            memmove(job.basis + b, job.basis + b + 1, n_after * sizeof(int64_t))
            memmove(slopes + b, slopes + b + 1, n_after * sizeof(double))


cdef void factor_off_kinks(const Line* kind, Job* job) noexcept nogil:
    cdef Py_ssize_t b, j, size
    cdef double* is_in = job.room
    drop_kinks(job, job.room)
    size = job.factor.size
    for j in range(job.unknowns.size):
        is_in[j] = 0
    for b in range(size):
        is_in[job.basis[b]] = 1
    for j in range(job.unknowns.size):
        if not (is_in[j] or is_at_kink(job, j)):
            job.basis[size] = j
            size += 1
    while job.factor.size < size:
        join(kind, job, min(size - job.factor.size, BATCH))


cdef double solve_off_kinks(const Line* kind, Job* job) noexcept nogil:
    """Returns the decrease."""
    cdef Py_ssize_t b, j, blocked = 0
    cdef double* slopes = job.room
    cdef double* steps = slopes + job.factor.stride
    cdef double* before = steps + job.factor.stride
    cdef double length, reach, edge, decrease = 0
    factor_off_kinks(kind, job)
    memmove(before, job.point, job.unknowns.size * sizeof(double))
    for b in range(job.factor.size):
        j = job.basis[b]
        slopes[b] = slope_of(kind, job, j) + job.l1[j] * sign(job.point[j])
    while blocked >= 0:  # one more unknown is at a kink each time, so this ends
        for b in range(job.factor.size):
            steps[b] = -slopes[b]
        solve(&job.factor, steps)
        length, blocked = 1, -1
        for b in range(job.factor.size):
            j = job.basis[b]
            reach = fabs((kink_ahead(job, j, steps[b]) - job.point[j]) / steps[b])
            if reach < length:
                length, blocked = reach, b
        for b in range(job.factor.size):
            j = job.basis[b]
            decrease -= slopes[b] * steps[b] * length * (1 - length / 2)
            slopes[b] *= 1 - length
            edge = kink_ahead(job, j, steps[b])
            job.point[j] += length * steps[b]
            if b == blocked or sign(steps[b]) * (job.point[j] - edge) > 0:
                job.point[j] = edge
        drop_kinks(job, slopes)
    for j in range(job.unknowns.size):
        if job.point[j] != before[j]:
            move(kind, job, j, job.point[j] - before[j])
    return decrease


cdef struct Plan:
    int n_sweeps
    double share
    double far
    double enough
    double progress

cdef struct Outcome:
    double decrease
    int n_sweeps
    bint is_exact


cdef Outcome run(const Line* kind, Job* job, Plan plan) noexcept nogil:
    cdef Outcome found = Outcome(0, 0, False)
    cdef double gain, entering = 0
    while found.n_sweeps < plan.n_sweeps:
        gain = sweep(kind, job, False)
        found.decrease += gain
        found.n_sweeps += 1
        if gain <= plan.share * found.decrease:
            if found.decrease > plan.far:
                return found
            break
    if not job.factor.upper:
        return found
    for attempt in range(job.unknowns.size + 10):
        gain = entering + solve_off_kinks(kind, job)
        found.decrease += gain
        found.is_exact = attempt and gain <= plan.enough
        if found.is_exact or (attempt and gain <= plan.progress * found.decrease):
            return found
        entering = sweep(kind, job, True)
        found.is_exact = entering == 0
        if not 0 < entering < INFINITY:
            break
    return found


def minimize(hessian, penalty, start, gradient, factor, plan):
    """See `proximal.minimize`. Of `factor`, all but the size is changed in place."""
    cdef Job job
    cdef Plan steps = Plan(plan[0], plan[1], plan[2], plan[3], plan[4])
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
        job.table = doubles(factor.table, BATCH * job.n_classes * n_rows)
    point, moved = start.copy(), np.zeros((job.n_classes, n_rows))
    cdef Py_ssize_t n_means = n_rows if job.shares else 0
    room = np.zeros(size + n_means + BATCH * job.factor.stride)
    job.point, job.moved = doubles(point, size), doubles(moved, 0)
    job.diagonal, job.has_moved = doubles(room, 0), False
    job.mean, job.room = job.diagonal + size, job.diagonal + size + n_means
    with nogil:
        if job.unknowns.lines.storage == DENSE64:
            found = run(<Dense64*>NULL, &job, steps)
        else:
            found = run(<Csr64*>NULL, &job, steps)
    return point, moved, found.decrease, found.is_exact, found.n_sweeps, job.factor.size
