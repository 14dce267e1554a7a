# The system of block_root.pxd for eight dense rows, from their products with the
# weights and with each other.

from ..common.block_root cimport ROWS, System, Wanted, solve_block
from ..common.lanes cimport Lanes, load, splat, store


cdef enum:
    # Beyond this, the Gram matrix costs more than the roots would one by one.
    WIDEST_BLOCK = 512

# Up to RUN_ROWS rows, on their way through the blocks.
cdef struct Run:
    Plan plan
    Response response
    double[RUN_ROWS] y
    double[RUN_ROWS] row_weight
    double[RUN_ROWS] offset
    double[RUN_ROWS] before  # the system's t
    double[RUN_ROWS] intercept  # before the row

cdef struct Block:
    System system
    double[ROWS] products  # x . w
    double[ROWS] norms
    Coming coming
    Wanted wanted
    Py_ssize_t first  # its place in the run
    bint signs_changed  # see signs.pxi
    Tile[WIDEST_BLOCK >> 1] panel


cdef inline void pose_rows(
    int half, const Model* model, const Run* run, Block* block
) noexcept nogil:
    cdef System* system = &block.system
    cdef const Plan* plan = &run.plan
    cdef Py_ssize_t i = 4 * half, at = block.first + i
    cdef Lanes margin = load(run.offset + at) + splat(model.now.intercept)
    cdef Lanes norm = load(plan.shrinkage + at) * load(block.norms + i)
    if model.velocity:
        margin += load(plan.read_velocity + at) * products_with(
            half, block.panel, model.n_columns, model.velocity
        ) + splat(model.now.intercept_velocity) * load(run.response.to_velocity + i)
    margin += load(plan.read_weight + at) * load(block.products + i)
    norm += splat(model.rule.fit_intercept)
    store(system.margin + i, margin)
    store(system.norm + i, norm)
    store(system.kappa + i, norm if model.rule.implicit else splat(0))
    store(system.y + i, load(run.y + at))
    store(system.rate + i, load(plan.rate + at) * load(run.row_weight + at))


cdef inline void pose_coupling(
    int half, int j, Lanes products, bint has_momentum, const Run* run, Block* block
) noexcept nogil:
    cdef const Plan* plan = &run.plan
    cdef Py_ssize_t reader = block.first + 4 * half, writer = block.first + j
    cdef Lanes factor = load(plan.read_weight + reader)
    factor *= splat(plan.write_weight[writer])
    if has_momentum:
        factor += load(plan.read_velocity + reader) * splat(plan.write_velocity[writer])
    block.system.coupling[j][half] = factor * products + load(
        run.response.to_step + ROWS + 4 * half - j
    )


cdef inline void pose_tile(
    int half, int first, int count, const Model* model, const Run* run, Block* block,
    const Tile* readers, int fetched,
) noexcept nogil:
    cdef Tile gram = gram_tile(
        half, first, count, readers, block.panel, model.n_columns, &block.coming,
        fetched,
    )
    cdef bint has_momentum = model.velocity != NULL
    pose_coupling(half, first, gram.a, has_momentum, run, block)
    pose_coupling(half, first + 1, gram.b, has_momentum, run, block)
    pose_coupling(half, first + 2, gram.c, has_momentum, run, block)
    if count == 4:
        pose_coupling(half, first + 3, gram.d, has_momentum, run, block)


cdef void pose_system(
    const Model* model, const Run* run, Block* block, const Tile* readers
) noexcept nogil:
    """`readers` is the panel, or under L1 the part of it that meets a weight."""
    pose_rows(0, model, run, block)
    pose_rows(1, model, run, block)
    pose_tile(0, 0, 3, model, run, block, readers, 2)
    pose_tile(1, 0, 3, model, run, block, readers, 4)
    pose_tile(1, 3, 4, model, run, block, readers, 6)


cdef bint solve_system(
    const Model* model, Block* block, double tolerance
) noexcept nogil:
    return solve_block(&model.loss, &block.system, tolerance, &block.wanted)
