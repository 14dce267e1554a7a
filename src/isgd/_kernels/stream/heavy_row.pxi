# A quadratic model holds only near its margin, and a row's weight multiplies its error.
# So a narrow model holds its heaviest row out of the sums, if that weighs as much as
# HEAVY others. The held row takes its step anew after each solve.
#
# A row that weighs less than sqrt(rows) others is lost in the sums' noise. It is not
# held: its error no longer matters, and a saved model would show what the sums do not.

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from ..common.lanes cimport Lanes
from .hessian cimport (
    Hessian,
    Narrow,
    add_quadratic,
    catch_up,
    centre_row,
    count_quads,
    knows_units,
    mass_in_sums,
)
from .state cimport Example, Model, Reading
from .symmetric cimport Vector


cdef enum:
    HEAVY = 100


cdef void step_held(const Model* model, Narrow* narrow, bint joins) noexcept nogil:
    """After a solve; or, if the row `joins` the sums, with a solve of its own."""
    cdef Hessian* sums = narrow.sums
    cdef Example held = Example(
        sums.held_y, sums.held_weight, &sums.held_offset, NULL, NULL, NULL
    )
    cdef double weight = held.weight * model.totals.growth, kappa
    cdef Reading reading
    cdef Vector loaded
    memcpy(loaded, narrow.x, sizeof(Vector))
    memcpy(narrow.x, sums.held_x, sizeof(Vector))
    if joins:
        solve_narrow(model, narrow)
    cdef double margin = centre_row(narrow, &kappa)
    step_now(model, narrow, &held, weight, margin, &reading)
    if joins:
        reading.margin = margin + reading.move * reading.kappa
        add_quadratic(model, narrow, &reading, weight)
        catch_up(narrow)
    memcpy(narrow.x, loaded, sizeof(Vector))
    centre_row(narrow, &kappa)


cdef void release(const Model* model, Narrow* narrow) noexcept nogil:
    """Let the held row join the sums, if there is one."""
    cdef Hessian* sums = narrow.sums
    if sums.held_weight and knows_units(model, sums):
        step_held(model, narrow, True)
    sums.held_weight = sums.held_y = sums.held_offset = sums.other_mass = 0
    memset(sums.held_x, 0, sizeof(Vector))
    model.totals.next_review = 0


cdef inline bint hold_if_heavy(
    const Model* model, Narrow* narrow, const Example* row
) noexcept nogil:
    """Returns whether the row is held. The first is, until it can be compared."""
    cdef Hessian* sums = narrow.sums
    cdef double rows = model.totals.rows
    if rows == 1 and sums.held_weight < HEAVY * row.weight:
        release(model, narrow)
    elif sums.held_weight and sums.held_weight * sqrt(rows) < sums.other_mass:
        release(model, narrow)
    cdef double mass = mass_in_sums(model, sums)
    cdef bint is_heavy = row.weight * rows >= HEAVY * mass
    if is_heavy and row.weight * sqrt(rows) >= mass and row.weight > sums.held_weight:
        release(model, narrow)
        sums.held_weight, sums.other_mass = row.weight, model.totals.mass
        sums.held_y, sums.held_offset = row.y, row.offsets[0]
        memcpy(sums.held_x, narrow.x, count_quads(sums) * sizeof(Lanes))
        return True
    return False
