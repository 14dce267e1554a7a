# The implicit step of a wide model, in a diagonal preconditioner learned on the way.

from libc.math cimport fabs

from ..common.lanes cimport Lanes, splat, total
from ..common.losses cimport is_softmax
from .coefficients cimport (
    Moment,
    Prior,
    Scalar,
    centred_intercept,
    coefs_of,
    inverse_of,
    moment_of,
    prior_of,
    prior_with,
)
from .panel cimport Cell, Panel, Quad, fetch_ahead
from .scales cimport (
    Count,
    Scales,
    begin,
    count_row,
    count_values,
    is_robust,
    scatter_of,
)
from .scores cimport (
    follow_spread,
    has_bounded_score,
    is_exponential,
    loss_and_scores,
    rate_of,
)
from .state cimport Example, Model, Reading, Totals
from .vectors cimport LANES, absolute, if_above, if_nonzero, larger, shrunk, smaller


# How much of the formula a model uses. As a constant, it compiles the rest away.
cdef enum Form:
    PLAIN  # an intercept, no penalty factors and no lasso
    RIDGE
    LASSO

# An output's Reading, before the lanes are added up.
cdef struct Partial:
    Lanes prediction
    Lanes sensitivity
    Lanes margin
    Lanes kappa
    Lanes excess


cdef inline void observe(
    const Panel* panel, Totals* totals, Partial* partials, Count count, Moment before,
    Moment now, size_t n_outputs, Form form,
) noexcept nogil:
    """Count the row's values, and add up its margins.

    The iterate already sees the new scales, so a value far larger than any before it
    shrinks its coefficient instead of blowing up the margin.
    """
    cdef size_t q, k
    cdef Quad* quads = panel.quads
    cdef Cell* cell = panel.cells
    cdef Panel local = panel[0]  # which the compiler knows that no store changes
    cdef Scales* scales
    cdef Prior old, new
    cdef bint plain = form == PLAIN, lasso = form == LASSO
    cdef Lanes x, factor, part, inverse, nonzero, free, one = splat(1), zero = splat(0)
    cdef Lanes counted, entries = zero, new_columns = zero
    cdef double memory = totals.memory
    if plain:
        before.centres = now.centres = True
    for k in range(n_outputs):
        partials[k] = Partial(zero, zero, zero, zero, zero)
    for q in range(local.size // LANES):
        x, nonzero = quads[q].x - quads[q].scales.centre, if_nonzero(quads[q].x, one)
        new_columns += if_above(quads[q].scales.present, zero, zero, nonzero)
        fetch_ahead(&local, q, n_outputs)
        scales, factor = &quads[q].scales, one if plain else quads[q].factor
        old = prior_of(scales, factor, &before, lasso)
        part = scatter_of(scales, before.per_weight)
        quads[q].counted = counted = count_values(scales, quads[q].x, count)
        part += counted
        new = prior_with(scales.present, part, scales.squares, factor, &now, lasso)
        quads[q].reach = new.reach * memory
        if lasso:
            quads[q].threshold = new.threshold
        for k in range(n_outputs):
            inverse = inverse_of(&cell.sums, &old, before.per_averaged)
            part = x * coefs_of(&cell.sums, &old, before.per_averaged, lasso)
            partials[k].prediction += part
            partials[k].sensitivity += part * (old.reach * inverse)
            inverse = 1 / (new.present * cell.sums.precision + new.stiffness)
            part = x * (new.present * inverse)
            if lasso:
                partials[k].margin += part * shrunk(cell.sums.dual, new.threshold)
                # Not 0, so that a row of stuck coefficients still has a step.
                free = absolute(cell.sums.dual)
                free = if_above(new.threshold, free, 1e-6 * one, one)
                part *= free
                partials[k].excess += (
                    part * x * larger(1 - quads[q].reach * inverse, zero)
                )
            else:
                partials[k].margin += part * cell.sums.dual
            if k == 0:
                entries += nonzero * free if lasso else nonzero
            partials[k].kappa += part * x
            cell.step = inverse
            cell += 1
    totals.entries += total(entries)
    totals.columns_seen += total(new_columns)


cdef inline bint free_coefficients(
    const Panel* panel, Reading* readings, size_t n_outputs
) noexcept nogil:
    """Add to kappa the coefficients that the moves would free from 0, if there are any.

    The moves can then only shrink, so the new kappa errs on the safe side.
    """
    cdef size_t q, k
    cdef const Quad* quad
    cdef const Cell* cell
    cdef Lanes x, freed, excess, zero = splat(0)
    cdef bint widened = False
    for k in range(n_outputs):
        freed = zero
        for q in range(panel.size // LANES):
            quad, cell = panel.quads + q, panel.cells + q * n_outputs + k
            x = quad.x - quad.scales.centre
            excess = shrunk(cell.sums.dual + readings[k].move * x, quad.threshold)
            excess = if_above(quad.threshold, absolute(cell.sums.dual), excess, zero)
            freed += excess * (cell.step * quad.scales.present) * x
        if total(freed) != 0:
            readings[k].kappa += total(freed) / readings[k].move
            widened = True
    return widened


cdef inline void advance(
    const Model* model, const Panel* panel, const Reading* readings, size_t n_outputs,
    bint lasso,
) noexcept nogil:
    """Take the step, then add precision around the point that it reached."""
    cdef size_t k, _
    cdef const Quad* quad
    cdef Cell* cell
    cdef Scalar* own
    cdef Lanes x, dual, added, change
    cdef double averaged = model.totals.averaged, move, curvature, step, kept
    for k in range(n_outputs):
        move, curvature = readings[k].move, readings[k].curvature
        quad, cell = panel.quads, panel.cells + k
        for _ in range(panel.size // LANES):
            x = quad.x - quad.scales.centre
            dual = cell.sums.dual + move * x
            if lasso:
                dual = shrunk(dual, quad.threshold)
            added = curvature * (smaller(quad.reach * cell.step, splat(1)) * x * x)
            change = move * x + added * (dual * (cell.step * quad.scales.present))
            cell.sums.dual += change
            cell.sums.dual_lag += change * averaged
            cell.sums.precision += added
            cell.sums.precision_lag += added * averaged
            quad, cell = quad + 1, cell + n_outputs
        own = <Scalar*>model.intercepts + k
        step = 1 / own.precision
        kept = curvature * min(1.0, model.totals.memory * step)
        own.precision += kept
        own.precision_lag += kept * averaged
        if model.rule.has_intercept:
            move += kept * ((own.dual + move) * step)
            own.dual += move
            own.dual_lag += move * averaged


cdef inline double take_step(
    const Model* model, const Panel* panel, const Example* row, size_t n_outputs,
    bint lasso,
) noexcept nogil:
    """Returns the row's exposure to the penalty."""
    cdef Totals* totals = model.totals
    cdef double weight = row.weight * totals.growth, absorbed = 0
    cdef size_t k
    if has_bounded_score(model.rule.loss):
        follow_spread(&totals.spread, row.y - row.readings.margin, totals.rows)
    cdef double rate = rate_of(model.rule.loss, totals.spread)
    solve(&model.rule.loss, row.y, weight, rate, row.readings, n_outputs)
    if lasso and free_coefficients(panel, row.readings, n_outputs):
        solve(&model.rule.loss, row.y, weight, rate, row.readings, n_outputs)
    advance(model, panel, row.readings, n_outputs, lasso)
    if not lasso:
        return weight * rate
    # The implicit step shrinks the score by 1 + curvature * excess, to first order.
    # The lasso must shrink by the same share, or it would act as a stronger one.
    for k in range(n_outputs):
        absorbed += row.readings[k].curvature * row.readings[k].excess
    if not is_softmax(model.rule.loss, n_outputs):
        absorbed /= n_outputs
    return weight * rate / (1 + absorbed)


cdef inline double learn_wide(
    const Model* model, const Panel* panel, Partial* partials, const Example* row,
    size_t n_outputs, Form form, bint* reviewing,
) noexcept nogil:
    """Learn the row that is in the panel. Returns the loss of its prediction."""
    cdef Totals* totals = model.totals
    cdef Scalar* intercepts = <Scalar*>model.intercepts
    cdef Moment before = moment_of(model, True)
    cdef size_t k, q
    cdef double step, slope = 0
    for k in range(n_outputs):
        row.margins[k] = centred_intercept(model, &before, k) + totals.origin
    # Start from the first row itself, so that a constant column is exactly 0.
    if totals.rows == 0 and model.rule.has_intercept:
        for q in range(panel.size // LANES):
            panel.quads[q].scales.centre = panel.quads[q].x
    cdef Count count = count_row(model, row)
    if intercepts.precision == 0:
        step = begin(model, row)
        for k in range(n_outputs):
            intercepts[k].precision, intercepts[k].precision_lag = step, 0
    reviewing[0] = totals.rows >= totals.next_review
    if reviewing[0]:
        retune(model)

    observe(
        panel, totals, partials, count, before, moment_of(model, False), n_outputs, form
    )
    for k in range(n_outputs):
        row.margins[k] += total(partials[k].prediction) + row.offsets[k]
        step = 1 / intercepts[k].precision if model.rule.has_intercept else 0.0
        row.readings[k].margin = total(partials[k].margin) + (
            intercepts[k].dual * step + (totals.origin + row.offsets[k])
        )
        row.readings[k].kappa = total(partials[k].kappa) + step
        row.readings[k].excess = total(partials[k].excess)
        row.readings[k].excess += step * max(1 - totals.memory * step, 0.0)
    cdef double exposure = row.weight * totals.growth
    if intercepts.precision > 0:
        exposure = take_step(model, panel, row, n_outputs, form == LASSO)
        if n_outputs == 1 and fabs(total(partials.margin)) > SATURATION:
            if is_exponential(model.rule.loss) and is_robust(&model.rule):
                discount(model, panel, count.weight)
    totals.exposure += exposure
    totals.exposure_lag += exposure * totals.averaged
    step = max((1 + totals.averaging_power) / totals.rows, model.rule.growth - 1)
    totals.averaged = totals.averaged * (1 + step) if totals.rows > 1 else 1.0

    cdef double value = loss_and_scores(
        model.rule.loss, row.y, row.margins, row.scores, n_outputs
    )
    if totals.rows < 500 * totals.columns_seen:  # after that, damping hardly matters
        for k in range(n_outputs):
            slope += row.scores[k] * total(partials[k].sensitivity)
        add_slope(totals, row.weight * before.damping * slope)
    return value
