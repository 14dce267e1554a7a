# A step on one row that is undone if anything is amiss. Python then repeats it, with
# its checks.

from libc.math cimport INFINITY, isfinite
from libc.string cimport memcpy

from ..common.rows cimport Dense64, LongCsr64, Row, dot


cdef inline bint step_is_sound(const Row* row, Job* job) noexcept nogil:
    cdef Model* model = job.model
    if dispatch(job.batch.X.storage, job) >= 0:
        return False
    if not model.rule.implicit:
        if model.rule.batch_size == INFINITY:
            close_batch(model)
        job.audit = True
        if dispatch(job.batch.X.storage, job):
            return False
    cdef double totals = model.now.l1_total + model.now.truncation_total
    if model.velocity:
        totals += dot(row, model.velocity)
    if model.gradient:  # an open batch shows in no weight yet
        totals += dot(row, model.gradient) + model.now.intercept_gradient
    return isfinite(dot(row, model.weight) + model.now.intercept + totals)


cdef bint dense_step(
    const Dense64* row, Job* job, double* planes, double* spare, Py_ssize_t n_values
) noexcept nogil:
    if job.model.now.renorms:  # `spare` holds no past scalings
        return False
    memcpy(spare, planes, n_values * sizeof(double))
    if step_is_sound(row, job):
        return True
    memcpy(planes, spare, n_values * sizeof(double))
    return False


cdef bint sparse_step(
    const LongCsr64* row, Job* job, double* planes, double* spare, Py_ssize_t n_values
) noexcept nogil:
    """Only if it changes no other column: in no batch, and with no renormalisation."""
    cdef Model* model = job.model
    cdef Py_ssize_t k, p, width = model.n_columns, n_planes = n_values // width
    cdef double least_determinant = model.rule.least_determinant
    if model.rule.eager or model.gradient:
        return False
    for p in range(n_planes):
        for k in range(row.size):
            spare[p * row.size + k] = planes[p * width + row.columns[k]]
    model.rule.least_determinant = -INFINITY
    cdef bint is_sound = step_is_sound(row, job)
    model.rule.least_determinant = least_determinant
    if is_sound and not is_near_singular(model):
        return True
    for p in range(n_planes):
        for k in range(row.size):
            planes[p * width + row.columns[k]] = spare[p * row.size + k]
    return False
