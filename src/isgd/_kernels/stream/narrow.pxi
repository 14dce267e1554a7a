# The implicit step of a narrow model, in the Hessian of all the rows before.
#
# Theta stays at the minimum of the sums in hessian.pxd. A review solves for it afresh.
# Between reviews, the inverse follows by Sherman and Morrison's formula. Late rows
# hardly change it, so they leave it alone, and take their steps eight at a time.
#
# A quadratic model holds only near its margin, and a row's weight multiplies its error.
# So the heaviest row, if it weighs as much as HEAVY others, is held out of the sums. It
# takes its step anew at each review.

from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy, memset

from ..common.lanes cimport Lanes, load, splat, store
from ..common.losses cimport Loss, expand, has_log_link, information
from .hessian cimport (
    Hessian,
    Narrow,
    add_quadratic,
    catch_up,
    centre_row,
    count_quads,
    forget_rows,
)
from .scales cimport Count, begin, count_row, count_values
from .scores cimport (
    follow_spread,
    has_bounded_score,
    is_exponential,
    is_logistic,
    is_quadratic,
    loss_and_scores,
)
from .state cimport Example, Model, Reading, Totals
from .symmetric cimport Vector, add_multiple, add_square, multiply
from .vectors cimport LANES, if_above, least, smaller


cdef enum:
    HEAVY = 100


cdef inline double mass_in_sums(const Model* model, const Hessian* sums) noexcept nogil:
    return sums.other_mass if sums.held_weight else model.totals.mass


cdef inline bint knows_units(const Model* model, const Hessian* sums) noexcept nogil:
    """Of y. No step can be taken before."""
    if has_bounded_score(model.rule.loss):
        return model.totals.spread > 0
    return sums.started > 0


cdef inline double fading(
    const Model* model, const Hessian* sums, double weight
) noexcept nogil:
    """How much more a row of this weight counts than the one before it.

    Early quadratic models are taken at a poor theta, so the weight of row t grows as
    t^power up to about t = span. A logistic stream has too little information to spare
    at first, so there the power rises over `delay` rows. Where large values of a column
    have lost their curvature, theta has come far, and `saturation` is positive.
    """
    cdef double rows = model.totals.rows
    cdef double power = 3 * rows / (rows + sums.delay) + 2 * sums.saturation
    cdef double span = 40 + 5 * sums.size + sums.delay + 20 * sums.saturation
    cdef double mass = mass_in_sums(model, sums) + weight
    return 1 + power * weight * span / (mass * (span + rows))


cdef inline double count_narrow(
    const Model* model, Narrow* narrow, const Example* row
) noexcept nogil:
    """Add the row to the scales. Returns the weight with which it is to be learned."""
    cdef Totals* totals = model.totals
    cdef Hessian* sums = narrow.sums
    cdef size_t q
    cdef Lanes square, counted, kept = splat(1)
    cdef Count count = count_row(model, row)
    sums.rows = totals.rows
    for q in range(count_quads(sums)):
        square = load(narrow.z + q * LANES)
        square *= count.weight * square
        counted = count_values(sums.scales + q, load(narrow.x + q * LANES), count)
        kept = smaller(kept, if_above(square, counted, counted / square, kept))
    if is_quadratic(model.rule.loss):
        return row.weight * totals.growth
    # A quadratic model holds only near its margin, and that of a row with an outlier
    # moves far. So such a row hardly counts.
    return row.weight * totals.growth * least(kept * kept)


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


cdef void review_narrow(const Model* model, Narrow* narrow, bint joins) noexcept nogil:
    """Solve for theta, and take the held row's step. With `joins`, its last."""
    cdef Hessian* sums = narrow.sums
    cdef Example held = Example(
        sums.held_y, sums.held_weight, &sums.held_offset, NULL, NULL, NULL
    )
    cdef double weight = held.weight * model.totals.growth, margin, kappa
    cdef Reading reading
    cdef Vector loaded
    solve_narrow(model, narrow)
    if held.weight:
        memcpy(loaded, narrow.x, sizeof(Vector))
        memcpy(narrow.x, sums.held_x, sizeof(Vector))
        margin = centre_row(narrow, &kappa)
        step_now(model, narrow, &held, weight, margin, &reading)
        if joins:
            reading.margin = margin + reading.move * reading.kappa
            add_quadratic(model, narrow, &reading, weight)
            catch_up(narrow)
        memcpy(narrow.x, loaded, sizeof(Vector))


cdef void release(const Model* model, Narrow* narrow) noexcept nogil:
    """Let the held row join the sums, if there is one."""
    cdef Hessian* sums = narrow.sums
    cdef double kappa
    if sums.held_weight and knows_units(model, sums):
        review_narrow(model, narrow, True)
        centre_row(narrow, &kappa)  # as the centres have moved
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
    elif sums.held_weight * rows < sums.other_mass:  # it has become lighter than most
        release(model, narrow)
    cdef bint is_heavy = row.weight * rows >= HEAVY * mass_in_sums(model, sums)
    if is_heavy and row.weight > sums.held_weight:
        release(model, narrow)
        sums.held_weight, sums.other_mass = row.weight, model.totals.mass
        sums.held_y, sums.held_offset = row.y, row.offsets[0]
        memcpy(sums.held_x, narrow.x, count_quads(sums) * sizeof(Lanes))
        return True
    return False


cdef inline void follow_residual(
    const Model* model, Hessian* sums, double residual
) noexcept nogil:
    """Nothing shows the units of y until a residual does. Only then can the first row,
    which lies at the centres and the origin, leave its quadratic model."""
    cdef Totals* totals = model.totals
    cdef bint is_first = totals.spread == 0
    follow_spread(&totals.spread, residual, totals.rows)
    if is_first and totals.spread > 0:
        totals.next_review, sums.bandwidth = 0, 1
        if totals.rows > 1 and model.rule.has_intercept:
            sums.bread[0][0] = (model.rule.loss.upper - model.rule.loss.lower) / 2
            sums.bread[0][0] /= half_width(model, sums, 1 / totals.mass)


cdef double learn_narrow(
    const Model* model, Narrow* narrow, const Example* row
) noexcept nogil:
    """Learn the row that is loaded. Returns the loss of its prediction."""
    cdef Totals* totals = model.totals
    cdef Hessian* sums = narrow.sums
    cdef Loss loss = model.rule.loss
    cdef size_t q
    cdef double offset = row.offsets[0], kappa
    if totals.rows == 0:
        sums.delay = 100 * is_logistic(loss)
        if model.rule.has_intercept:  # as in `learn_wide`
            for q in range(count_quads(sums)):
                sums.scales[q].centre = load(narrow.x + q * LANES)
            (<double*>&sums.scales.centre)[0] = 0
    cdef double margin = centre_row(narrow, &kappa)
    row.margins[0] = margin + (totals.origin + offset)
    cdef double value = loss_and_scores(loss, row.y, row.margins, row.scores, 1)

    cdef bint is_held = not is_quadratic(loss) and hold_if_heavy(model, narrow, row)
    if not (is_held or is_quadratic(loss)):
        totals.growth *= fading(model, sums, row.weight)
        if sums.held_weight:
            sums.held_weight /= model.rule.growth
            sums.other_mass += row.weight
    cdef double weight = count_narrow(model, narrow, row)
    if not sums.started:
        sums.started = begin(model, row)
    if has_bounded_score(loss):
        if totals.rows > 1 or not model.rule.has_intercept:  # else y is the origin
            follow_residual(model, sums, row.y - row.margins[0])
    if not knows_units(model, sums):
        return value
    # Nothing could tell whether the first two rows had outliers. Unless heavy, they go.
    cdef bint forgets = (
        totals.rows == 3 and mass_in_sums(model, sums) < HEAVY * row.weight
    )
    if forgets and has_bounded_score(loss):
        forget_rows(model, narrow)
    # A kappa beyond 1e90 means that a slot is UNKNOWN.
    if totals.rows >= totals.next_review or kappa > 1e90 or forgets:
        review_narrow(model, narrow, False)
        if forgets and is_exponential(loss):  # one row alone has no optimum
            forget_rows(model, narrow)
        margin = centre_row(narrow, &kappa)
        kappa = INFINITY  # as the row's score is out of date
    if not is_held:
        step_narrow(model, narrow, row, weight, margin, kappa)
    return value
