# The model as users see it. Only copies are settled, so reading changes nothing.

from libc.math cimport fabs
from libc.stdint cimport int64_t

from ..common.rows cimport Dense64, DenseRow, LongCsr64, Row, column, dot


cdef enum:
    REPORT_BLOCK = 256

# A row without values: all columns, or those listed.
ctypedef fused Columns:
    Dense64
    LongCsr64


cdef inline bint is_averaged(const Model* model) noexcept nogil:
    return model.rule.average and model.now.n_updates > 0


cdef inline double reported_intercept(const Model* model) noexcept nogil:
    if is_averaged(model):
        return model.now.intercept_sum / model.now.n_updates
    return model.now.intercept


cdef inline double* copy_of(
    const LongCsr64* chosen, const double* plane, double* room
) noexcept nogil:
    cdef Py_ssize_t k
    if not plane:
        return NULL
    for k in range(chosen.size):
        room[k] = plane[chosen.columns[k]]
    return room


cdef inline void write_settled(
    const Columns* chosen, Py_ssize_t start, Py_ssize_t size, const Model* model,
    double* coef,
) noexcept nogil:
    cdef Py_ssize_t k
    cdef Triple a = model.now.scaling.of_weight, b = model.now.scaling.of_velocity
    cdef bint averaged = is_averaged(model)
    cdef double factor = a.sum if averaged else a.weight, count = model.now.n_updates
    for k in range(size):
        coef[k] = factor * model.weight[column(chosen, start + k)]
    if model.velocity:
        factor = b.sum if averaged else b.weight
        for k in range(size):
            coef[k] += factor * model.velocity[column(chosen, start + k)]
    if averaged:
        for k in range(size):
            coef[k] = (coef[k] + model.sum[column(chosen, start + k)]) / count


cdef void report(
    const Columns* chosen, Py_ssize_t start, Py_ssize_t size, const Model* model,
    double* coef,
) noexcept nogil:
    """The coefficients of at most REPORT_BLOCK of the columns."""
    cdef double[7][REPORT_BLOCK] room
    cdef int64_t[REPORT_BLOCK] columns, places
    cdef LongCsr64 held = LongCsr64(NULL, &columns[0], 0)
    cdef Py_ssize_t k, n_held = 0
    if not has_pending(model):
        write_settled(chosen, start, size, model, coef)
        return
    cdef Model view = model[0]
    # Most columns of a wide model are blank, and owe nothing.
    for k in range(size):
        coef[k] = fabs(view.weight[column(chosen, start + k)])
    for k in range(size if view.velocity else 0):
        coef[k] += fabs(view.velocity[column(chosen, start + k)])
    for k in range(size if view.sum else 0):
        coef[k] += fabs(view.sum[column(chosen, start + k)])
    for k in range(size):
        places[n_held] = k
        n_held += not coef[k] <= 0  # true of NaN
    for k in range(n_held):
        columns[k] = column(chosen, start + places[k])
    held.size = n_held
    view.weight = copy_of(&held, model.weight, room[0])
    view.velocity = copy_of(&held, model.velocity, room[1])
    view.sum = copy_of(&held, model.sum, room[2])
    view.l1_paid = copy_of(&held, model.l1_paid, room[3])
    view.truncation_paid = copy_of(&held, model.truncation_paid, room[4])
    if model.now.renorms:
        view.stamp = copy_of(&held, model.stamp, room[5])
    cdef Dense64 block = Dense64(NULL, n_held)
    settle(&block, &view)
    write_settled(&block, 0, n_held, &view, room[6])
    for k in range(n_held):
        coef[places[k]] = room[6][k]


cdef inline double reported_margin(const Row* row, const Model* model) noexcept nogil:
    cdef double[REPORT_BLOCK] coef
    cdef int64_t[REPORT_BLOCK] columns
    cdef Dense64 everything = Dense64(NULL, row.size)
    cdef LongCsr64 listed = LongCsr64(NULL, &columns[0], REPORT_BLOCK)
    cdef Py_ssize_t k, size, start = 0
    cdef double margin = reported_intercept(model)
    if not (has_pending(model) or model.velocity or is_averaged(model)):
        return scale_of(model) * dot(row, model.weight) + margin
    while start < row.size:
        size = min(row.size - start, REPORT_BLOCK)
        if Row in DenseRow:
            report(&everything, start, size, model, coef)
        else:
            for k in range(size):
                columns[k] = row.columns[start + k]
            report(&listed, 0, size, model, coef)
        for k in range(size):
            margin += row.values[start + k] * coef[k]
        start += size
    return margin
