# The implicit step of a narrow model, in the Hessian of all the rows before.
#
# Between solves, the inverse follows by Sherman and Morrison's formula. Late rows
# hardly change it, so they leave it alone, and take their steps eight at a time.

from libc.math cimport INFINITY, fabs

from ..common.lanes cimport splat, store
from ..common.losses cimport Loss, expand, has_log_link, information
from .hessian cimport (
    Hessian,
    Narrow,
    add_quadratic,
    centre_row,
    count_quads,
    mass_in_sums,
)
from .scores cimport has_bounded_score, is_quadratic
from .state cimport Example, Model, Reading
from .symmetric cimport add_multiple, add_square, multiply
from .vectors cimport LANES


cdef inline double half_width(
    const Model* model, const Hessian* sums, double share
) noexcept nogil:
    """Of a band of residuals, over which the rise of a bounded score is spread.

    It narrows to Huber's own or to the kink: with time, and with the row's share of
    all the weight.
    """
    cdef double wide = sums.bandwidth * model.totals.spread * max(1 - share, 1e-3)
    return max(model.rule.loss.width * model.rule.loss.upper, wide)


cdef inline void find_quadratic(
    const Model* model, const Hessian* sums, const Example* row, double weight,
    Reading* reading,
) noexcept nogil:
    """The implicit step's move, and the curvature that the row is to leave."""
    cdef const Loss* loss = &model.rule.loss
    cdef double share = min(row.weight / mass_in_sums(model, sums), 1.0)
    cdef double residual, reach
    solve_one(loss, row.y, weight, 1, reading)
    cdef double change = reading.move * reading.kappa
    if has_bounded_score(loss[0]):
        residual = fabs(row.y - reading.margin - change)
        reach = half_width(model, sums, share)
        if residual <= reach:
            reading.curvature = weight * (loss.upper - loss.lower) / (2 * reach)
        else:  # next to none, but a heavy row must not move past its own label
            reading.curvature = share * fabs(reading.move) / residual
    elif has_log_link(loss[0]) and change > 2 and model.totals.rows < 50 * sums.size:
        # An early outlying label would pin its margin far from where later rows take
        # it. So it gets just the weight that moves the margin by 2.
        reading.move = 2 / reading.kappa
        weight = reading.move / expand(loss[0], row.y, reading.margin + 2).score
        reading.curvature = information(
            loss[0], row.y, weight, reading.move, reading.margin + 2
        )


cdef inline double slight_leverage(const Model* model) noexcept nogil:
    """Least squares has no other error than a stale inverse, so less is allowed."""
    return 1 / 2048.0 if is_quadratic(model.rule.loss) else 1 / 256.0


cdef void take_waiting_steps(Narrow* narrow) noexcept nogil:
    cdef Hessian* sums = narrow.sums
    cdef size_t q
    multiply(sums.inverse, sums.scores, narrow.gain, count_quads(sums))
    add_multiple(sums.theta, 1, narrow.gain, count_quads(sums))
    for q in range(count_quads(sums)):
        store(sums.scores + q * LANES, splat(0))
    sums.waiting = 0


cdef void step_now(
    const Model* model, Narrow* narrow, const Example* row, double weight,
    double margin, Reading* reading,
) noexcept nogil:
    """Move theta and the inverse."""
    cdef Hessian* sums = narrow.sums
    cdef size_t n_quads = count_quads(sums)
    reading.margin = margin + (model.totals.origin + row.offsets[0])
    reading.kappa = multiply(sums.inverse, narrow.z, narrow.gain, n_quads)
    find_quadratic(model, sums, row, weight, reading)
    add_multiple(sums.theta, reading.move, narrow.gain, n_quads)
    cdef double leverage = reading.curvature * reading.kappa
    if leverage > slight_leverage(model):
        add_square(
            sums.inverse, -reading.curvature / (1 + leverage), narrow.gain, n_quads
        )


cdef inline bint step_later(
    const Model* model, Narrow* narrow, const Example* row, double weight,
    Reading* reading,
) noexcept nogil:
    """Returns whether the step waits: its leverage is slight, and its move short."""
    cdef Loss loss = model.rule.loss
    cdef double unit = 1
    if has_bounded_score(loss):
        find_quadratic(model, narrow.sums, row, weight, reading)
        unit = model.totals.spread
    else:  # for so short a step, one round of Newton's method will do
        reading.move = weight * row.scores[0]
        reading.curvature = information(
            loss, row.y, weight, reading.move, reading.margin
        )
        reading.move /= 1 + reading.curvature * reading.kappa
    if not reading.curvature * reading.kappa < slight_leverage(model):
        return False
    if not (is_quadratic(loss) or fabs(reading.move) * reading.kappa < 0.1 * unit):
        return False
    add_multiple(narrow.sums.scores, reading.move, narrow.z, count_quads(narrow.sums))
    narrow.sums.waiting += 1
    return True


cdef inline void step_narrow(
    const Model* model, Narrow* narrow, const Example* row, double weight,
    double margin, double rough_kappa,
) noexcept nogil:
    """With an infinite `rough_kappa`, the row does not wait."""
    cdef Hessian* sums = narrow.sums
    cdef size_t j
    cdef double slight = slight_leverage(model)
    cdef Reading reading
    cdef bint waits = sums.size < slight * model.totals.rows and rough_kappa < INFINITY
    if waits:
        reading.margin = margin + (model.totals.origin + row.offsets[0])
        reading.kappa = rough_kappa
        waits = step_later(model, narrow, row, weight, &reading)
    if not waits:
        if sums.waiting:
            take_waiting_steps(narrow)
            margin = centre_row(narrow, &rough_kappa)
        step_now(model, narrow, row, weight, margin, &reading)
    reading.margin = margin + reading.move * reading.kappa
    add_quadratic(model, narrow, &reading, weight)

    cdef double leverage = reading.curvature * reading.kappa
    if not leverage > slight:
        sums.skipped += leverage
    # A huge leverage has cost the inverse its digits.
    if sums.skipped > (0.1 if is_quadratic(model.rule.loss) else 2) or leverage > 1e4:
        model.totals.next_review = 0
    if model.rule.l2:  # this row's share of the ridge, to first order
        for j in range(count_quads(sums) * LANES):
            sums.scores[j] -= weight * sums.ridge[j] * sums.theta[j]
    if sums.waiting >= 8 or (model.rule.l2 and not waits):
        take_waiting_steps(narrow)
