# The explicit update. With g the batch's mean gradient, penalties included:
#
#     v <- momentum * v + rate * g
#     w <- w - v,   or with Nesterov   w <- w - (momentum * v + rate * g)

from ..common.elementary cimport sign
from ..common.fetching cimport axpy_twice
from ..common.rows cimport Dense64, DenseRow, LongCsr64, Row, column


# How far `n_touched` lies past the end of the list, once a batch has left it behind.
cdef enum:
    OVERFLOWED = 1
    ALL_SETTLED = 2


cdef inline bint batch_is_settled(const Model* model) noexcept nogil:
    """Whether a row of the open batch has already brought every column up to date."""
    return model.now.batch_rows > 0 and (
        model.rule.eager or model.now.n_touched == model.max_touched + ALL_SETTLED
    )


cdef inline double accelerate(
    double* velocity, double step, const Rule* rule
) noexcept nogil:
    """Update a velocity and return what the weight loses."""
    velocity[0] = flushed(rule.momentum * velocity[0] + step, 1e-290)
    return rule.momentum * velocity[0] + step if rule.nesterov else velocity[0]


cdef void coast_all(Model* model) noexcept nogil:
    """Momentum and the penalties, column by column. The scaling stays the identity."""
    cdef Py_ssize_t j
    cdef Rule rule = model.rule
    cdef double l2 = model.now.rate * rule.l2, l1 = model.now.rate * rule.subgradient_l1
    cdef double kept = max(1 - l2, 0.0)
    cdef double* weight = model.weight
    cdef double* velocity = model.velocity
    for j in range(model.n_columns):
        weight[j] -= accelerate(
            velocity + j, l2 * weight[j] + l1 * sign(weight[j]), &rule
        )
    if model.l1_paid:
        model.now.l1_total *= kept
        for j in range(model.n_columns):
            model.l1_paid[j] *= kept


cdef inline void coast_scaling(Model* model) noexcept nogil:
    """Momentum and L2, for all columns at once."""
    cdef double l2 = model.now.rate * model.rule.l2
    cdef Triple* a = &model.now.scaling.of_weight
    cdef Triple* b = &model.now.scaling.of_velocity
    a.weight -= accelerate(&a.velocity, l2 * a.weight, &model.rule)
    b.weight -= accelerate(&b.velocity, l2 * b.weight, &model.rule)


cdef inline void coast(
    const Row* row, Model* model, double rate, double score
) noexcept nogil:
    """All of an update but the loss's step in the columns.

    `score` is that of the intercept.
    """
    cdef double step = -rate * score if model.rule.fit_intercept else 0.0
    start_update(model, rate)
    if not model.velocity:
        model.now.intercept -= step
        penalize(row, model, 1 - rate * model.rule.l2)
        return
    model.now.intercept -= accelerate(&model.now.intercept_velocity, step, &model.rule)
    if model.rule.eager:
        coast_all(model)
        return
    coast_scaling(model)
    if is_near_singular(model):
        renormalise(row, model)


cdef inline void join_batch(const Row* row, Model* model) noexcept nogil:
    """Settle the row's columns, and list them for the batch's update."""
    cdef Py_ssize_t k, n_touched
    if not batch_is_settled(model):
        settle_for(row, model)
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


cdef inline void add_to_batch(
    const Row* row, Model* model, double score
) noexcept nogil:
    axpy_twice(row, -score, model.gradient, 0, NULL, &model.fetch)
    model.now.intercept_gradient -= score


cdef void close_batch(Model* model) noexcept nogil:
    cdef Dense64 everything = Dense64(NULL, model.n_columns)
    cdef LongCsr64 touched = LongCsr64(
        NULL, model.touched, <Py_ssize_t>model.now.n_touched
    )
    if model.now.batch_rows == 0:
        return
    if touched.size > model.max_touched:
        descend(&everything, model)
    else:
        descend(&touched, model)
    model.now.intercept_gradient = model.now.batch_rows = model.now.n_touched = 0
    finish_update(model)


cdef inline void descend(const Row* columns, Model* model) noexcept nogil:
    cdef Py_ssize_t k, j
    cdef double* gradient = model.gradient
    cdef double rate, per_row = 1 / model.now.batch_rows
    if Row in DenseRow:
        settle_for(columns, model)
    coming_rates(model, 1, &rate)
    coast(columns, model, rate, -per_row * model.now.intercept_gradient)
    cdef Triple change = stored_change(model, rate * per_row)
    # A column listed twice finds its gradient spent.
    for k in range(columns.size):
        j = column(columns, k)
        model.weight[j] -= change.weight * gradient[j]
        if model.velocity:
            model.velocity[j] -= change.velocity * gradient[j]
        if model.sum:
            model.sum[j] -= change.sum * gradient[j]
        gradient[j] = 0
