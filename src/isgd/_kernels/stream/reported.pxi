# The reported model, whichever part of the state holds it. The panel must be closed.

from libc.string cimport memset

from ..common.rows cimport LongCsr64
from . cimport coefficients as wide
from .coefficients cimport Moment, moment_of
from .vectors cimport LANES


cdef inline bint is_narrow(const Job* job) noexcept nogil:
    return job.narrow.sums != NULL and job.narrow.sums.size > 0


cdef inline double* slot_scales(const Job* job, size_t slot) noexcept nogil:
    """A slot's fields of Scales, which lie LANES apart."""
    return <double*>(job.narrow.sums.scales + slot // LANES) + slot % LANES


cdef double coefficient_of_all(
    const Job* job, const Moment* at, Py_ssize_t j, Py_ssize_t output
) noexcept nogil:
    if not is_narrow(job):
        return wide.coefficient(&job.model, at, j, output)
    return job.narrow.sums.theta[job.narrow.slots[j]] if job.narrow.slots[j] else 0.0


cdef double intercept_of_all(
    const Job* job, const Moment* at, Py_ssize_t output
) noexcept nogil:
    if not is_narrow(job):
        return wide.intercept(&job.model, at, output)
    cdef size_t slot
    cdef double found = job.model.totals.origin + job.narrow.sums.theta[0]
    for slot in range(1, <size_t>job.narrow.sums.size):
        found -= slot_scales(job, slot)[3 * LANES] * job.narrow.sums.theta[slot]
    return found


cdef inline double* learners_of(
    const Job* job, Py_ssize_t j, Py_ssize_t output
) noexcept nogil:
    return coefs_in(recent_of(&job.model, &job.tracker, j), output)


cdef double coefficient(
    const Job* job, const Moment* at, Py_ssize_t j, Py_ssize_t output
) noexcept nogil:
    """The lasso selects among all rows, and the tracker moves only what it selects."""
    cdef double of_all = coefficient_of_all(job, at, j, output)
    if not job.tracker.blend.following or (of_all == 0 and job.model.rule.l1):
        return of_all
    return blended(job.tracker.blend, learners_of(job, j, output), of_all)


cdef double intercept(
    const Job* job, const Moment* at, Py_ssize_t output
) noexcept nogil:
    cdef double of_all = intercept_of_all(job, at, output)
    if not job.tracker.blend.following:
        return of_all
    return blended(
        job.tracker.blend, learners_of(job, job.model.n_columns, output), of_all
    )


cdef void learners_margins(
    Job* job, const LongCsr64* row, const double* offsets
) noexcept nogil:
    cdef Py_ssize_t i, k, r
    cdef Moment at = moment_of(&job.model, True)
    cdef Each margins
    cdef double* coefs
    cdef bint selects = job.model.rule.l1 > 0
    for k in range(job.model.n_outputs):
        coefs = learners_of(job, job.model.n_columns, k)
        for r in range(LEARNERS):
            margins[r] = coefs[r] + offsets[k]
        for i in range(row.size):
            if selects and coefficient_of_all(job, &at, row.columns[i], k) == 0:
                memset(learners_of(job, row.columns[i], k), 0, sizeof(Each))
            coefs = learners_of(job, row.columns[i], k)
            for r in range(LEARNERS):
                margins[r] += row.values[i] * coefs[r]
        job.tracker.margins[k] = margins
