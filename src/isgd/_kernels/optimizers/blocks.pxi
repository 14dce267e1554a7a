# The loop that takes dense rows eight at a time, with the steps that they would take
# one by one.

from libc.stdint cimport int64_t

from ..common.block_root cimport ROWS, fetch_eight, guess_no_steps
from ..common.lanes cimport load, prefetch, store
from ..common.losses cimport is_ramp
from ..common.rows cimport (
    Batch,
    Dense64,
    DenseRow,
    Matrix,
    offset_at,
    read_row,
    weight_at,
)


cdef extern from *:
    """
    #if defined(__AVX__) || defined(__clang__)
    #define LANES_IN_REGISTERS 1
    #else  /* GCC keeps wider vectors than the CPU's in memory, and blocks then lose. */
    #define LANES_IN_REGISTERS 0
    #endif
    """
    const bint LANES_IN_REGISTERS


cdef inline bint suits_blocks(const Model* model) noexcept nogil:
    if not LANES_IN_REGISTERS:
        return False
    if model.rule.eager or model.gradient or 0 < model.rule.period < ROWS:
        return False
    if model.n_columns > (WIDEST_UNDER_L1 if model.l1_paid else WIDEST_BLOCK):
        return False
    # At a kink, an explicit step would turn the rounding of a margin into a whole step.
    if is_ramp(model.loss):
        return not model.l1_paid and (model.rule.implicit or model.loss.width > 0)
    return model.rule.root_tolerance > 0


cdef inline Py_ssize_t until_truncation(
    const Model* model, Py_ssize_t most
) noexcept nogil:
    """The updates up to the next truncation, which no block may span."""
    cdef int64_t period = model.rule.period
    return min(period - <int64_t>model.now.n_updates % period, most) if period else most


cdef inline bint find_steps(
    const DenseRow* x, const Model* model, const Run* run, Block* block
) noexcept nogil:
    cdef double* w = model.weight
    copy_rows(0, x, w, &block.coming, block.panel, block.products, block.norms)
    copy_rows(1, x, w, &block.coming, block.panel, block.products, block.norms)
    if model.l1_paid:
        return solve_with_l1(model, run, block)
    pose_system(model, run, block, block.panel)
    guess_no_steps(&block.system)
    return solve_system(model, block, model.rule.root_tolerance)


cdef void take_steps(Model* model, Run* run, Block* block) noexcept nogil:
    cdef double* xi = block.system.xi
    cdef Py_ssize_t i, first = block.first, size = model.n_columns
    cdef double intercept = model.now.intercept, intercepts = 0
    cdef double velocity = model.now.intercept_velocity
    add_rows(block.panel, size, xi, run.plan.write_weight + first, model.weight)
    if model.velocity:
        add_rows(block.panel, size, xi, run.plan.write_velocity + first, model.velocity)
    if model.sum:
        add_rows(block.panel, size, xi, run.plan.write_sum + first, model.sum)
    for i in range(ROWS):
        run.intercept[first + i] = intercept
        if model.rule.fit_intercept and model.velocity:
            intercept -= accelerate(&velocity, -xi[i], &model.rule)
        elif model.rule.fit_intercept:
            intercept += xi[i]
        intercepts += intercept
    for i in range(0, ROWS, 4):
        store(run.before + first + i, load(block.system.before + i))
    model.now.intercept, model.now.intercept_velocity = intercept, velocity
    if model.rule.average:
        model.now.intercept_sum += intercepts


cdef Py_ssize_t start_run(
    Model* model, const Batch* batch, const int64_t* rows, Py_ssize_t size, Run* run
) noexcept nogil:
    """Returns how many of the rows it holds."""
    cdef Dense64 everything = Dense64(NULL, model.n_columns)
    cdef Py_ssize_t k
    if model.now.renorms or model.truncation_paid:
        settle_all(model)
    if model.velocity or not scale_of(model) > 0.5:
        renormalise(&everything, model)
    size = make_plan(model, size, &run.plan)
    for k in range(size):
        run.y[k] = batch.y[rows[k]]
    for k in range(size):
        run.row_weight[k] = weight_at(batch, rows[k])
    for k in range(size):
        run.offset[k] = offset_at(batch, rows[k])
    return size


cdef void finish_run(Model* model, Run* run, Py_ssize_t size) noexcept nogil:
    """Move the clock and the scaling past the rows that were learned."""
    cdef Scalars* after = &run.plan.after
    cdef Py_ssize_t k
    cdef double rest
    after.intercept, after.intercept_sum = model.now.intercept, model.now.intercept_sum
    after.intercept_velocity = model.now.intercept_velocity
    model.now = after[0]
    # An implicit step saw the weights already shrunk.
    for k in range(size if model.rule.implicit and model.rule.l2 else 0):
        rest = run.intercept[k] + run.offset[k]
        run.before[k] += (run.before[k] - rest) * (run.plan.rate[k] * model.rule.l2)
    tally(model, size, run.y, run.before, run.row_weight)


cdef inline void fetch_labels(const double* labels, const int64_t* rows) noexcept nogil:
    cdef Py_ssize_t i
    if labels:
        for i in range(ROWS):
            prefetch(labels + rows[i])


cdef inline void look_ahead(
    const DenseRow* kind, const Batch* batch, const int64_t* rows, Py_ssize_t size,
    Block* block,
) noexcept nogil:
    """List what to fetch: the next block, the ends of the rows of the one after it, and
    the labels of the next run.
    """
    cdef DenseRow row
    cdef Matrix X = batch.X
    cdef Py_ssize_t i, last = size - ROWS
    cdef const int64_t* labelled = rows + min(RUN_ROWS, last)
    fetch_labels(batch.weight, labelled)
    fetch_labels(batch.offset, labelled)
    for i in range(ROWS):
        read_row(&row, &X, rows[min(ROWS, last) + i])
        block.coming.rows[i] = <const char*>row.values
        read_row(&row, &X, rows[min(2 * ROWS, last) + i])
        block.wanted.addresses[2][i] = row.values
        block.wanted.addresses[1][i] = batch.y + labelled[i]
        block.wanted.addresses[0][i] = row.values + row.size - 1
    block.wanted.n_left = 3


cdef Py_ssize_t learn_blocks(
    const DenseRow* kind, Model* model, const Batch* batch, const int64_t* rows,
    Py_ssize_t size,
) noexcept nogil:
    """Learn rows until a block cannot be solved. Returns how many."""
    cdef Run run
    cdef Block block
    cdef DenseRow[ROWS] x
    cdef Py_ssize_t i, done = 0, span = RUN_ROWS
    cdef Matrix X = batch.X
    run.response = response_of(&model.rule)
    block.coming.tile_bytes = 4 * sizeof(kind.values[0])
    block.signs_changed = False
    while True:
        # A scaling that wore out early will do so again.
        span = until_truncation(model, min(span, size - done))
        if span < ROWS:
            return done
        span = start_run(model, batch, rows + done, span, &run)
        block.first = 0
        while block.first < span:
            look_ahead(kind, batch, rows + done, size - done, &block)
            for i in range(ROWS):
                read_row(&x[i], &X, rows[done + i])
            if not find_steps(&x[0], model, &run, &block):
                make_plan(model, block.first, &run.plan)
                finish_run(model, &run, block.first)
                return done
            while block.wanted.n_left:
                fetch_eight(&block.wanted)
            take_steps(model, &run, &block)
            done, block.first = done + ROWS, block.first + ROWS
        finish_run(model, &run, span)
