# The explicit update. With g the batch's mean gradient, penalties included:
#
#     v <- momentum * v + rate * g
#     w <- w - v,   or with Nesterov   w <- w - (momentum * v + rate * g)

from .elementary cimport sign
from .fetching cimport axpy_twice
from .rows cimport Dense64, DenseRow, LongCsr64, Row, column


# How far `n_touched` lies past the end of the list, once a batch has left it behind.
cdef enum:
    OVERFLOWED = 1
    ALL_SETTLED = 2


cdef inline bint batch_is_settled(const Model* model) noexcept nogil:
    """Whether a row of the open batch has already brought every column up to date."""
    return model.now.batch_rows > 0 and (
        model.rule.eager or model.now.n_touched == model.max_touched + ALL_SETTLED
    )


cdef inline void explicit_step(
    const Row* row, Model* model, double pull
) noexcept nogil:
    """Learn a row whose weighted pull is known."""
    cdef Py_ssize_t k, n_touched
    cdef double rate
    if not model.gradient:
        rate = start_update(model)
        penalize(row, model, 1 - rate * model.rule.l2)
        move(row, model, pull * (rate / model.now.scale))
        if model.rule.fit_intercept:
            model.now.intercept += rate * pull
        finish_update(model)
        return
    axpy_twice(row, -pull, model.gradient, 0, NULL, &model.fetch)
    if model.rule.fit_intercept:
        model.now.intercept_gradient -= pull
    n_touched = <Py_ssize_t>model.now.n_touched
    if Row in DenseRow:
        model.now.n_touched = model.max_touched + ALL_SETTLED
    elif n_touched + row.size > model.max_touched:
        model.now.n_touched = max(n_touched, model.max_touched + OVERFLOWED)
    else:
        for k in range(row.size):
            model.touched[n_touched + k] = column(row, k)
        model.now.n_touched += row.size
    model.now.batch_rows += 1
    if model.now.batch_rows >= model.rule.batch_size:
        close_batch(model)


cdef void close_batch(Model* model) noexcept nogil:
    cdef Dense64 everything = Dense64(NULL, model.n_columns)
    cdef LongCsr64 touched = LongCsr64(
        NULL, model.touched, <Py_ssize_t>model.now.n_touched
    )
    if model.now.batch_rows == 0:
        return
    if model.velocity:
        descend_with_momentum(model)
    elif touched.size > model.max_touched:
        descend(&everything, model)
    else:
        descend(&touched, model)
    model.now.intercept_gradient = model.now.batch_rows = model.now.n_touched = 0
    finish_update(model)


cdef inline void descend(const Row* columns, Model* model) noexcept nogil:
    cdef Py_ssize_t k, j
    cdef double* gradient = model.gradient
    if Row in DenseRow:
        settle_for(columns, model)
    cdef double rate = start_update(model), step = rate / model.now.batch_rows
    penalize(columns, model, 1 - rate * model.rule.l2)
    model.now.intercept -= step * model.now.intercept_gradient
    step /= model.now.scale
    cdef double into_sum = step * model.now.scale_sum
    # A column listed twice finds its gradient spent.
    for k in range(columns.size):
        j = column(columns, k)
        model.weight[j] -= step * gradient[j]
        if model.sum:
            model.sum[j] += into_sum * gradient[j]
        gradient[j] = 0


cdef inline double accelerate(
    double* velocity, double step, double momentum, bint nesterov
) noexcept nogil:
    """Update a velocity and return what the weight loses."""
    cdef double updated = momentum * velocity[0] + step
    # The velocity of an idle column would decay into slow denormals.
    velocity[0] = 0.0 if -1e-290 < updated < 1e-290 else updated
    return momentum * updated + step if nesterov else updated


cdef inline void descend_with_momentum(Model* model) noexcept nogil:
    """Every weight moves, so L2 is part of the gradient and the scale stays 1."""
    cdef Py_ssize_t j
    cdef double rate = start_update(model), per_row = rate / model.now.batch_rows
    cdef double l2 = rate * model.rule.l2, l1 = rate * model.rule.subgradient_l1
    cdef double momentum = model.rule.momentum, kept = max(1 - l2, 0.0)
    cdef bint nesterov = model.rule.nesterov
    cdef double* weight = model.weight
    cdef double* gradient = model.gradient
    cdef double* velocity = model.velocity
    if model.sum:
        for j in range(model.n_columns):
            model.sum[j] += model.now.scale_sum * weight[j]
        model.now.scale_sum = 0
    for j in range(model.n_columns):
        weight[j] -= accelerate(
            velocity + j,
            per_row * gradient[j] + l2 * weight[j] + l1 * sign(weight[j]),
            momentum,
            nesterov,
        )
        gradient[j] = 0
    model.now.intercept -= accelerate(
        &model.now.intercept_velocity,
        per_row * model.now.intercept_gradient,
        momentum,
        nesterov,
    )
    if model.l1_paid:
        model.now.l1_total *= kept
        for j in range(model.n_columns):
            model.l1_paid[j] *= kept
