# What a run of updates does whatever its rows are: the rates, and the lazy scaling.
# It lets blocks.pxi treat every rule alike.

from ..common.block_root cimport ROWS
from ..common.lanes cimport Aligned


# Row i reads its margin from the stored planes, and writes xi x into them, with these
# factors. The arrays have an entry for each row.
cdef struct Plan:
    Aligned alignment
    double[RUN_ROWS] rate
    double[RUN_ROWS] shrinkage  # the c of implicit.pxi
    double[RUN_ROWS] read_weight
    double[RUN_ROWS] read_velocity
    double[RUN_ROWS] write_weight
    double[RUN_ROWS] write_velocity
    double[RUN_ROWS] write_sum
    double[RUN_ROWS] l1_total
    Scalars after  # but for the intercept

# How the intercept moves within a block.
cdef struct Response:
    double[2 * ROWS] to_step  # [ROWS + n]: by the nth row after a step of 1
    double[ROWS] to_velocity  # [n]: by row n, from a velocity of 1


cdef Response response_of(const Rule* rule) noexcept nogil:
    cdef Response response
    cdef Py_ssize_t n
    cdef double pushed = 0, coasting = 1, step = -rule.fit_intercept
    for n in range(ROWS + 1):
        response.to_step[n] = 0
    response.to_velocity[0] = 0
    for n in range(1, ROWS):
        response.to_step[ROWS + n] = response.to_step[ROWS + n - 1] - accelerate(
            &pushed, step if n == 1 else 0.0, rule
        )
        response.to_velocity[n] = response.to_velocity[n - 1] - accelerate(
            &coasting, 0, rule
        )
    return response


cdef inline Py_ssize_t walk(Model model, Py_ssize_t size, Plan* plan) noexcept nogil:
    cdef int i
    cdef Triple change
    # The margin before an implicit step is recovered by dividing by its shrinkage.
    model.rule.least_determinant = 1e-4
    for i in range(size):
        start_update(&model, plan.rate[i])
        if model.rule.implicit:
            model.now.scaling.of_weight.weight *= plan.shrinkage[i]
        plan.read_weight[i] = model.now.scaling.of_weight.weight
        if model.velocity:
            plan.read_velocity[i] = model.now.scaling.of_velocity.weight
            coast_scaling(&model)
        elif not model.rule.implicit:
            model.now.scaling.of_weight.weight *= 1 - plan.rate[i] * model.rule.l2
        if is_near_singular(&model):
            return i
        change = stored_change(&model, plan.shrinkage[i])
        plan.write_weight[i], plan.write_sum[i] = change.weight, change.sum
        plan.write_velocity[i], plan.l1_total[i] = change.velocity, model.now.l1_total
        finish_update(&model)
    plan.after = model.now
    return size


cdef Py_ssize_t make_plan(
    const Model* model, Py_ssize_t size, Plan* plan
) noexcept nogil:
    """Plan whole blocks, as far as the scaling lasts. Returns how many rows that is."""
    cdef Py_ssize_t i, reached
    cdef double l2 = model.rule.l2 if model.rule.implicit else 0.0
    # The usual case, with constants that let the compiler drop half of the walk.
    cdef Model plain = model[0]
    plain.velocity = plain.l1_paid = NULL
    plain.rule.period = 0
    coming_rates(model, size, plan.rate)
    for i in range(size):
        plan.shrinkage[i] = shrinkage(plan.rate[i], l2)
    while True:
        size -= size % ROWS
        if model.velocity or model.l1_paid:
            reached = walk(model[0], size, plan)
        else:
            reached = walk(plain, size, plan)
        if reached == size:
            return size
        size = reached
