# Newton's step on the unknowns that are off their kinks, by a Cholesky factor that
# follows them as they come and go (Nocedal and Wright, 16.5).

from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memmove

from ..common.elementary cimport sign
from .unknowns cimport BATCH, Line, read_line


cdef double DAMPING = 1e-12  # of the diagonal; the outer rounds remove its bias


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
    while True:  # Each step but the last ends at a kink, and so shrinks the basis.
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
        if not drop_kinks(job, halfway):
            break
    move_all(kind, job, before)
    return decrease
