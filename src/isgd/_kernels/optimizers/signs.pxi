# A block under cumulative L1, whose weights are soft(z, total); see weights.pxi. While
# no weight changes its sign, each is z - sign total or 0. So the margins are linear in
# the steps, as block_root.pxd needs.

from ..common.block_root cimport ROWS, guess_no_steps
from ..common.lanes cimport Aligned, Lanes, load, splat, store, total, where_below


cdef enum:
    # In wider rows so many signs change that one row at a time is quicker.
    WIDEST_UNDER_L1 = 40

# `turned` and `readers` are panels: x sign, and x |sign|.
cdef struct Signs:
    Aligned[WIDEST_UNDER_L1 >> 2] z
    Aligned[2 * WIDEST_UNDER_L1] turned
    Aligned[2 * WIDEST_UNDER_L1] readers


cdef inline bint follow_signs(
    const Model* model, const Plan* plan, Block* block, Signs* signs
) noexcept nogil:
    """Find the signs that each row meets after the steps before it, and x . w for them.

    Returns whether any has changed where x is not 0.
    """
    cdef Py_ssize_t i, k, place, n_tiles = tiles_across(model.n_columns)
    cdef Aligned[WIDEST_UNDER_L1 >> 2] moved
    cdef Aligned[ROWS] products
    cdef Lanes x, z, sign, limit, step, product, change, changes = splat(0)
    cdef const Aligned* before = signs.z
    for i in range(ROWS):
        limit, product = splat(plan.l1_total[block.first + i]), splat(0)
        step = splat(block.system.xi[i] * plan.write_weight[block.first + i])
        for k in range(n_tiles):
            x, z, place = row_in(block.panel, k, i), before[k], ROWS * k + i
            moved[k] = z + step * x
            sign = where_below(limit, z, splat(1), splat(0))
            sign -= where_below(z, -limit, splat(1), splat(0))
            x *= sign
            change = x - signs.turned[place]
            changes += change * change
            signs.turned[place], signs.readers[place] = x, x * sign
            product += x * (sign * signs.z[k] - limit)
        products[i], before = product, moved
    store(block.products, totals((<Tile*>products)[0]))
    store(block.products + 4, totals((<Tile*>products)[1]))
    return total(changes) != 0


cdef bint solve_with_l1(
    const Model* model, const Run* run, Block* block
) noexcept nogil:
    """Solve for the signs of no steps, then for those of the solution, until they hold.

    A row's signs depend only on the steps before it, so each pass settles another row.
    """
    cdef Signs signs
    cdef Py_ssize_t k, attempt, size = model.n_columns
    cdef double exact = model.rule.root_tolerance
    # If the last block's signs changed, these will too, and a rough solve shows how.
    cdef double tolerance = 0.01 if block.signs_changed else exact
    for k in range(size >> 2):
        signs.z[k] = load(model.weight + 4 * k) - load(model.l1_paid + 4 * k)
    if size & 3:
        signs.z[size >> 2] = last_lanes(model.weight, size) - last_lanes(
            model.l1_paid, size
        )
    for k in range(0, ROWS, 4):
        store(block.system.xi + k, splat(0))
    block.signs_changed = False
    for attempt in range(ROWS + 2):
        if follow_signs(model, &run.plan, block, &signs) or attempt == 0:
            pose_system(model, run, block, <Tile*>signs.readers)
            block.signs_changed = attempt > 0
        elif tolerance == exact:
            return True
        if attempt == 0:
            guess_no_steps(&block.system)
        else:
            tolerance = exact
        if not solve_system(model, block, tolerance):
            break
    return False
