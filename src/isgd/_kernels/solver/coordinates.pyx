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
from libc.stdint cimport int64_t
from libc.string cimport memmove, memset

from ..common.arrays cimport doubles, integers
from ..common.elementary cimport clamp, sign, soft_threshold
from ..common.lanes cimport Lanes, load, splat, store, total
from ..common.rows cimport DENSE64, Csr64, Dense64, axpy, column, dot
from .cholesky cimport Cholesky, append, backward, forward, remove
from .unknowns cimport BATCH, Line, Unknowns, read_line, sparse_dots, unknowns_of


cdef enum:
    GROUP = 4  # unknowns that are multiplied at once by a BATCH that joins the factor

cdef double DAMPING = 1e-12  # of the diagonal; the outer rounds remove its bias
cdef double OVERSHOOT = 0.05  # of the decrease, that kinks may take back
cdef double SLOW = 0.1  # of the last sweep's gain: above it, conjugate gradients help
cdef double TIE = 1e-11  # of the penalty: a copy of a non-zero column stays at 0

cdef struct Outcome:
    double decrease
    int n_sweeps  # or products with the Hessian
    bint is_exact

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
    double* change  # C `moved`, which spares each slope work while the point stays
    bint has_change
    double* diagonal  # 0: not yet known
    Cholesky factor
    int64_t* basis  # the factor's unknowns
    double* table  # zeros: a BATCH for each entry of a line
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
    if job.has_change:
        return slope + dot(&line, job.change + first)
    if job.shares:
        slope -= weighted_dot(&line, job.curvature + first, job.mean)
    return slope + weighted_dot(&line, job.curvature + first, job.moved + first)


cdef void move(const Line* kind, Job* job, Py_ssize_t j, double step) noexcept nogil:
    """After an entry of the point has changed by `step`."""
    cdef Line line
    cdef Py_ssize_t i, k, first = read_line(&line, &job.unknowns, j)
    axpy(&line, step, job.moved + first)
    job.has_moved, job.has_change = True, False
    if job.shares:
        for k in range(line.size):
            i = column(&line, k)
            job.mean[i] += step * line.values[k] * job.shares[first + i]


cdef void move_all(const Line* kind, Job* job, const double* before) noexcept nogil:
    """After the point has moved from `before`."""
    cdef Line line
    cdef Py_ssize_t i, j, k, first, n_rows = job.unknowns.lines.n_columns
    for j in range(job.unknowns.size):
        if fabs(job.point[j] - before[j]) > 1e-150:
            first = read_line(&line, &job.unknowns, j)
            axpy(&line, job.point[j] - before[j], job.moved + first)
            job.has_moved = True
    if job.shares:
        memset(job.mean, 0, n_rows * sizeof(double))
        for k in range(job.n_classes):
            for i in range(n_rows):
                job.mean[i] += job.moved[k * n_rows + i] * job.shares[k * n_rows + i]
    job.has_change = job.curvature != NULL
    for k in range(job.n_classes if job.curvature else 0):
        for i in range(n_rows):
            j = k * n_rows + i
            job.change[j] = job.curvature[j] * (
                job.moved[j] - (job.mean[i] if job.shares else 0.0)
            )


cdef inline double complement(
    const Job* job, Py_ssize_t first, Py_ssize_t i
) noexcept nogil:
    """1 - p. Near p = 1 its rounding would outweigh the damping, so it is summed."""
    cdef Py_ssize_t k, n_rows = job.unknowns.lines.n_columns
    cdef double others = 0
    if job.shares[first + i] < 0.99:
        return 1 - job.shares[first + i]
    for k in range(job.n_classes):
        others += job.shares[k * n_rows + i] if k * n_rows != first else 0.0
    return others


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
            i = column(&line, k)
            square += line.values[k] * line.values[k] * job.curvature[first + i] * (
                complement(job, first, i) if job.shares else 1.0
            )
    job.diagonal[j] = max(square + job.ridge[j], 1e-300)
    return job.diagonal[j]


cdef void tabulate(
    const Line* kind, Job* job, Py_ssize_t j, double* table, bint own, double factor
) noexcept nogil:
    """Write factor c z into one lane of the table; for softmax, factor (own - p) z."""
    cdef Line line
    cdef Py_ssize_t i, k, first = read_line(&line, &job.unknowns, j)
    for k in range(line.size):
        i = column(&line, k)
        table[i * BATCH] = factor * line.values[k] * (
            job.curvature[i] if not job.shares
            else complement(job, first, i) if own
            else -job.shares[first + i]
        )


cdef inline void batch_dots(
    const Line* lines, const double* weights, const double* table, double* out
) noexcept nogil:
    """Of each line with each lane of the table. `weights` may be NULL."""
    cdef Py_ssize_t a, i
    cdef Lanes[GROUP][2] sums
    cdef Lanes left, right, z
    if Line is Csr64:
        for a in range(GROUP):
            sparse_dots(&lines[a], weights, table, out + BATCH * a)
    else:
        for a in range(GROUP):
            sums[a][0] = sums[a][1] = splat(0)
        for i in range(lines.size):  # dense lines share each load of the table
            left, right = load(table + BATCH * i), load(table + BATCH * i + 4)
            if weights:
                left, right = left * splat(weights[i]), right * splat(weights[i])
            for a in range(GROUP):
                z = splat(lines[a].values[i])
                sums[a][0] += z * left
                sums[a][1] += z * right
        for a in range(GROUP):
            store(out + BATCH * a, sums[a][0])
            store(out + BATCH * a + 4, sums[a][1])


cdef void multiply_class(
    const Line* kind, Job* job, Py_ssize_t count, Py_ssize_t k
) noexcept nogil:
    """The table by the unknowns of class k, of which the last `count` are its own."""
    cdef Line[GROUP] lines
    cdef Py_ssize_t[GROUP] places
    cdef double[GROUP * BATCH] entries
    cdef Py_ssize_t a, b, t, first = 0, n_lines = 0, size = job.factor.size + count
    cdef const int64_t* outputs = job.unknowns.outputs
    for b in range(size):
        if not outputs or outputs[job.basis[b]] == k:
            first = read_line(&lines[n_lines], &job.unknowns, job.basis[b])
            places[n_lines] = b
            n_lines += 1
        if n_lines < (GROUP if b < size - 1 else 1):
            continue
        for a in range(n_lines, GROUP):
            lines[a] = lines[0]
            lines[a].size = 0
        if outputs:
            batch_dots(&lines[0], job.curvature + first, job.table, entries)
        else:
            batch_dots(&lines[0], NULL, job.table, entries)
        for a in range(n_lines):
            for t in range(count):
                job.room[t * job.factor.stride + places[a]] = entries[a * BATCH + t]
        n_lines = 0


cdef void multiply(const Line* kind, Job* job, Py_ssize_t count) noexcept nogil:
    """Put the Hessian's rows for the next `count` of the basis in the room."""
    cdef Py_ssize_t k, t
    cdef const int64_t* new = job.basis + job.factor.size
    cdef const int64_t* outputs = job.unknowns.outputs
    for k in range(job.n_classes):
        for t in range(count):
            if k == 0 or 0 <= k - outputs[new[t]] <= 1:
                tabulate(
                    kind, job, new[t], job.table + t,
                    outputs != NULL and outputs[new[t]] == k, 1,
                )
        multiply_class(kind, job, count, k)
    for t in range(0 if Line is Dense64 else count):
        tabulate(kind, job, new[t], job.table + t, 0, 0)


cdef void join(const Line* kind, Job* job, Py_ssize_t count) noexcept nogil:
    """Add the next `count` of the basis to the factor."""
    cdef Line line
    cdef Py_ssize_t b, j, t, old = job.factor.size
    cdef double[BATCH] floors
    cdef double* entries
    if job.curvature:
        multiply(kind, job, count)
    for t in range(count):
        j, entries = job.basis[old + t], job.room + t * job.factor.stride
        read_line(&line, &job.unknowns, j)
        for b in range(0 if job.curvature else old + count):
            entries[b] = line.values[job.unknowns.slots[job.basis[b]]]
        floors[t] = max(DAMPING * (entries[old + t] + job.ridge[j]), 1e-300)
        entries[old + t] += job.ridge[j] + floors[t]
    append(&job.factor, count, job.room, floors)


# The minimum.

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


cdef inline double best_alone(
    const Line* kind, Job* job, Py_ssize_t j, double* decrease
) noexcept nogil:
    """The best value of one unknown. It adds what that would gain."""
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
    """Free those that would leave their kinks. Returns what each alone would gain."""
    cdef Py_ssize_t j
    cdef double side, decrease = 0
    for j in range(job.unknowns.size):
        if is_at_kink(job, j):
            side = sign(best_alone(kind, job, j, &decrease) - job.point[j])
            job.point[j] += side * hair(job.point[j])
    return decrease


cdef bint drop_kinks(Job* job, double* halfway) noexcept nogil:
    """From the factor and the basis. Returns whether there were any."""
    cdef Py_ssize_t b, after, size = job.factor.size
    for b in range(size - 1, -1, -1):
        if is_at_kink(job, job.basis[b]):
            remove(&job.factor, b, halfway)
            after = job.factor.size - b
            memmove(job.basis + b, job.basis + b + 1, after * sizeof(int64_t))
    return job.factor.size < size


cdef Py_ssize_t factor_off_kinks(const Line* kind, Job* job) noexcept nogil:
    """Returns how many were in the factor already."""
    cdef double* is_in = job.room
    drop_kinks(job, job.room)
    cdef Py_ssize_t b, j, old = job.factor.size, size = old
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
    return old


cdef inline void advance(
    Job* job, Py_ssize_t j, double step, double length
) noexcept nogil:
    """It stops at a kink that it would pass, or miss by a hair."""
    cdef double edge = kink_ahead(job, j, step), moved = job.point[j] + length * step
    cdef double miss = 2 * max(hair(moved), hair(job.point[j]))
    job.point[j] = edge if step and sign(step) * (edge - moved) < miss else moved


cdef double solve_off_kinks(const Line* kind, Job* job) noexcept nogil:
    """Returns the decrease."""
    cdef double* halfway = job.room  # U times the step
    cdef double* steps = halfway + job.factor.stride
    cdef double* before = steps + job.factor.stride
    cdef double length, left, decrease = 0
    cdef Py_ssize_t b, j, old = factor_off_kinks(kind, job)
    memmove(before, job.point, job.unknowns.size * sizeof(double))
    for b in range(job.factor.size):
        j = job.basis[b]
        halfway[b] = -slope_of(kind, job, j) - job.l1[j] * sign(job.point[j])
    forward(&job.factor, 1, halfway)
    while True:  # The newcomers' steps come first, and show which ones turn back.
        backward(&job.factor, old, halfway, steps)
        for b in range(old, job.factor.size):
            advance(job, job.basis[b], steps[b], 0)
        if not drop_kinks(job, halfway):
            break
    while True:
        backward(&job.factor, 0, halfway, steps)
        length = 1
        for b in range(job.factor.size):
            j = job.basis[b]
            left = fabs(kink_ahead(job, j, steps[b]) - job.point[j])
            length = left / fabs(steps[b]) if left < length * fabs(steps[b]) else length
        for b in range(job.factor.size):
            decrease += halfway[b] * halfway[b] * length * (1 - length / 2)
            halfway[b] *= 1 - length
            advance(job, job.basis[b], steps[b], length)
        if not drop_kinks(job, halfway) and length == 1:
            break
    move_all(kind, job, before)
    return decrease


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

    It ends when a step gains `share` of all so far, or going back would cost much.
    """
    cdef Py_ssize_t j, size = job.unknowns.size
    cdef Job probe = job[0]
    cdef double* score = job.room
    cdef double* residual = score + size
    cdef double* step = residual + size
    cdef double* product = step + size
    cdef double* direction = product + size
    cdef double norm = 0, last = 1, length, past, cost, gain, decrease = 0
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
        gain, last, norm, cost = length * norm / 2, norm, 0, 0
        for j in range(size):
            if direction[j]:
                step[j] += length * direction[j]
                residual[j] -= length * product[j]
                norm += residual[j] * residual[j] / job.diagonal[j]
                past = fabs(step[j]) - fabs(kink_ahead(job, j, step[j]) - job.point[j])
                cost += job.diagonal[j] * past * past / 2 if past > 0 else 0.0
        decrease += gain
        if gain <= share * (found.decrease + decrease) or cost > OVERSHOOT * decrease:
            break
    memmove(residual, job.point, size * sizeof(double))
    gain = 0
    for j in range(size):
        if step[j]:
            advance(job, j, step[j], 1)
        direction[j] = job.point[j] - residual[j]
        gain += score[j] * direction[j]
    gain -= curvature_along(kind, &probe, product) / 2
    found.n_sweeps += 1
    if not gain > 0:
        memmove(job.point, residual, size * sizeof(double))
        return 0
    for j in range(job.n_classes * job.unknowns.lines.n_columns):
        job.moved[j] += probe.moved[j]
    for j in range(job.unknowns.lines.n_columns if job.shares else 0):
        job.mean[j] += probe.mean[j]
    job.has_moved = True
    return gain


cdef struct Plan:
    int n_sweeps
    double share
    double far
    double enough
    double progress
    bint is_eager


cdef Outcome run(const Line* kind, Job* job, Plan plan) noexcept nogil:
    cdef Outcome found = Outcome(0, 0, False)
    cdef double gain, last = INFINITY
    cdef int left
    while found.n_sweeps < plan.n_sweeps:
        gain = sweep(kind, job)
        found.decrease += gain
        found.n_sweeps += 1
        if gain <= plan.share * found.decrease:
            if found.decrease > plan.far:
                return found
            break
        if not job.factor.upper and gain > SLOW * last:
            left = plan.n_sweeps - found.n_sweeps
            gain = conjugate(kind, job, plan.share, left, &found)
            found.decrease += gain
            gain = INFINITY
        last = gain
    if not job.factor.upper:
        return found
    if plan.is_eager:
        release(kind, job)
    for attempt in range(job.unknowns.size + 10):
        gain = solve_off_kinks(kind, job)
        found.decrease += gain
        found.is_exact = attempt and gain <= plan.enough
        if found.is_exact or (
            (attempt or plan.is_eager)
            and found.decrease > plan.far
            and gain <= plan.progress * found.decrease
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
