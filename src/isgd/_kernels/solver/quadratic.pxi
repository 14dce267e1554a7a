# The quadratic of coordinates.pyx: its slopes and its Hessian's diagonal, at a point
# that moves.

from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memset

from ..common.lanes cimport Lanes, load, splat, total
from ..common.rows cimport Dense64, axpy, column, dot
from .unknowns cimport Line, Unknowns, read_line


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
