# The implicit step of a narrow model, in the Hessian of all the rows before.
#
# With z = (1, x - centre), each row leaves the parabola of its loss at its new margin.
# Their sum is theta' H theta / 2 - target' theta, and theta stays at the minimum of
# that plus the ridge. A review solves for it afresh. Between reviews, the inverse
# follows by Sherman and Morrison's formula. Late rows hardly change it, so they leave
# it alone, and take their steps eight at a time.

from libc.math cimport INFINITY, copysign, fabs, pow, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from ..common.lanes cimport Lanes, lanes_at, lanes_from, load, splat, store, total
from ..common.losses cimport Local, Loss, expand, has_log_link, information
from ..common.rows cimport DenseRow, Row, column
from .moves cimport (
    follow_spread,
    has_bounded_score,
    is_exponential,
    is_quadratic,
    loss_and_scores,
    rate_of,
    solve_one,
)
from .scales cimport (
    Count,
    Scales,
    auto_ridge,
    begin,
    count_row,
    count_values,
    recentre,
    rows_remembered,
    squared_scales,
    unit_precision,
)
from .state cimport Example, Model, Reading, Totals, factor_of
from .symmetric cimport (
    QUADS,
    SLOTS,
    Line,
    Squares,
    Vector,
    add_multiple,
    add_square,
    add_squares,
    multiply,
)
from .vectors cimport LANES, absolute, if_above, if_nonzero, least, smaller


cdef extern from *:
    const double UNKNOWN "1e300"

cdef struct Hessian:
    # The slots in use: the intercept's, and then the columns' in order of appearance.
    double size  # 0 once the model is wide
    double rows  # that it holds
    double skipped  # the leverage of the rows that `inverse` lacks
    double bandwidth  # over the spread
    double started  # the first precision of the intercept
    double shares  # the sum of the rows' weights
    double squared_shares
    double growth  # this and `origin` as they were at its last row
    double origin
    double waiting  # rows whose step is still to be taken
    double spare[6]  # so that the matrices start on a cache line
    Scales scales[QUADS]
    Vector theta
    Vector target
    Vector ridge  # the user's, for each unit of exposure
    Vector cross  # this and `meat` are for inference; see inference/sums.py
    Vector present  # the curvature of the rows where x is not 0
    Vector variances  # the inverse's diagonal at the last review, or UNKNOWN
    Vector scores  # the sum of move * z over the waiting rows
    Line bread[SLOTS]  # H
    Line meat[SLOTS]
    Line inverse[SLOTS]

cdef struct Narrow:
    Hessian* sums
    int64_t* members  # the column in each slot
    uint8_t* slots  # the slot of each column, or 0
    int64_t n_in_order  # the first columns, where column j has slot j + 1
    Vector x
    Vector z
    Vector gain  # inverse @ z
    Squares late  # terms that `bread` still lacks; none between calls


cdef inline size_t count_quads(const Hessian* sums) noexcept nogil:
    return (<size_t><int>sums.size + LANES - 1) // LANES


cdef inline void catch_up(Narrow* narrow) noexcept nogil:
    add_squares(narrow.sums.bread, &narrow.late, count_quads(narrow.sums))


cdef inline void note_slot(Narrow* narrow, size_t slot) noexcept nogil:
    narrow.slots[narrow.members[slot]] = slot
    narrow.n_in_order += narrow.n_in_order == narrow.members[slot] == <int64_t>slot - 1


cdef inline double value_at(const Row* row, Py_ssize_t j) noexcept nogil:
    return row.values[j] if j < row.size else 0.0


cdef inline bint load_narrow(Narrow* narrow, const Row* row, double one) noexcept nogil:
    """Returns whether the row's columns fit. `one` is for the intercept's slot."""
    cdef Py_ssize_t i, j
    cdef size_t slot
    cdef uint8_t* slots = narrow.slots
    cdef Lanes last
    if Row in DenseRow and narrow.n_in_order == row.size:
        store(
            narrow.x, lanes_from(one, row.values[0], value_at(row, 1), value_at(row, 2))
        )
        for i in range(3, row.size - 3, 4):
            store(narrow.x + 1 + i, load(row.values + i))
        i = row.size - (row.size + 1) % LANES
        if 0 < i < row.size:
            last = lanes_from(
                row.values[i], value_at(row, i + 1), value_at(row, i + 2), 0
            )
            store(narrow.x + 1 + i, last)
        return True
    for slot in range(count_quads(narrow.sums)):
        store(narrow.x + slot * LANES, splat(0))
    for i in range(row.size):
        j = column(row, i)
        slot = slots[j]
        if slot == 0 and row.values[i] != 0:
            catch_up(narrow)
            if narrow.sums.size == SLOTS:
                return False
            slot = <size_t>narrow.sums.size
            narrow.members[slot], narrow.sums.variances[slot] = j, UNKNOWN
            narrow.sums.size += 1
            note_slot(narrow, slot)
        narrow.x[slot] = row.values[i]
    narrow.x[0] = one
    return True


cdef inline double centre_row(Narrow* narrow, double* kappa) noexcept nogil:
    """Fill in z, and z' inverse z as if that were diagonal. Returns z' theta."""
    cdef size_t q
    cdef Lanes z, margin = splat(0), form = margin
    for q in range(count_quads(narrow.sums)):
        z = load(narrow.x + q * LANES) - narrow.sums.scales[q].centre
        store(narrow.z + q * LANES, z)
        margin += z * load(narrow.sums.theta + q * LANES)
        form += z * z * load(narrow.sums.variances + q * LANES)
    kappa[0] = total(form)
    return total(margin)


cdef inline void shift_matrix(
    Line* matrix, double* vector, const double* shift, size_t size
) noexcept nogil:
    """Make sums of z z' and of z into those of z - shift, with both triangles."""
    cdef size_t i, j
    cdef Vector old
    for i in range(size):
        old[i] = matrix[i][0]
        vector[i] -= shift[i] * vector[0]
    for i in range(size):
        for j in range(i + 1):
            matrix[i][j] -= shift[j] * old[i] + shift[i] * (old[j] - shift[j] * old[0])
            matrix[j][i] = matrix[i][j]


cdef inline void move_centres(const Model* model, Narrow* narrow) noexcept nogil:
    """Also move the origin to the intercept. No prediction changes."""
    cdef Hessian* sums = narrow.sums
    cdef size_t q, i, size = <size_t>sums.size
    cdef Vector shift
    cdef Lanes x
    for q in range(count_quads(sums)):
        x = load(narrow.x + q * LANES)
        store(shift + q * LANES, recentre(sums.scales + q, model.totals.weight, x))
    shift[0] = (<double*>&sums.scales.centre)[0] = 0
    shift_matrix(sums.bread, sums.target, shift, size)
    if model.rule.infers:
        shift_matrix(sums.meat, sums.cross, shift, size)
    for i in range(size):
        sums.theta[0] += shift[i] * sums.theta[i]
    # The rounded change, so that no error builds up.
    cdef double rise = (model.totals.origin + sums.theta[0]) - model.totals.origin
    add_multiple(sums.target, -rise, sums.bread[0], count_quads(sums))
    model.totals.origin += rise
    sums.theta[0] -= rise


cdef inline double curved_scale(
    const Hessian* sums, size_t j, bint about_mean
) noexcept nogil:
    """Slot j's squared scale with rows weighted by curvature, or infinity if unknown.

    Rows that the model already predicts have none, so they cannot inflate it.
    """
    cdef double first = sums.bread[j][0], scatter = sums.bread[j][j]
    if about_mean:
        scatter -= first * (first / sums.bread[0][0])
    if sums.present[j] > 0 and scatter > 1e-13 * sums.bread[j][j]:
        return scatter / sums.present[j]
    return INFINITY


cdef inline double centre_of(const Hessian* sums, size_t j) noexcept nogil:
    return lanes_at(sums.scales[j // LANES].centre, j % LANES)


cdef inline void forget(Hessian* sums, size_t j) noexcept nogil:
    """As if slot j had been at its centre in all rows. The other slots keep theta."""
    cdef size_t i
    for i in range(<size_t>sums.size):
        sums.target[i] -= sums.bread[j][i] * sums.theta[j]
        sums.bread[i][j] = sums.bread[j][i] = sums.meat[i][j] = sums.meat[j][i] = 0
    sums.target[j] = sums.cross[j] = sums.present[j] = 0


cdef inline void invert(Hessian* sums, const double* diagonal) noexcept nogil:
    """inverse = (H + diagonal)^-1 = L^-T D^-1 L^-1, by elimination.

    A slot with nothing on the diagonal is left out.
    """
    cdef size_t i, j, size = <size_t>sums.size, n_quads = count_quads(sums)
    cdef Vector[SLOTS] upper, lower  # D L' and L^-1
    cdef double pivot, factor
    for i in range(size):
        for j in range(n_quads * LANES):
            upper[i][j] = sums.bread[max(i, j)][min(i, j)]
            lower[i][j] = sums.inverse[i][j] = 0
        upper[i][i] += diagonal[i]
        lower[i][i] = 1
    cdef size_t first
    for j in range(size):
        if diagonal[j] == 0:
            continue
        pivot, first = 1 / max(upper[j][j], diagonal[j]), j // LANES
        for i in range(j + 1, size):
            factor = -upper[j][i] * pivot
            add_multiple(
                upper[i] + i // LANES * LANES, factor, upper[j] + i // LANES * LANES,
                n_quads - i // LANES,
            )
            add_multiple(lower[i], factor, lower[j], first + 1)
        add_square(sums.inverse, pivot, lower[j], first + 1)
    for j in range(size):
        sums.variances[j] = sums.inverse[j][j] if diagonal[j] else UNKNOWN


cdef inline void fill_diagonal(
    const Model* model, Narrow* narrow, double* diagonal
) noexcept nogil:
    """With each slot's damping and ridge."""
    cdef Totals* totals = model.totals
    cdef Hessian* sums = narrow.sums
    cdef bint quadratic = is_quadratic(model.rule.loss)
    cdef size_t q, j, size = <size_t>sums.size
    cdef Vector scales, reaches  # squared, about the mean and about the centre
    cdef double rows = rows_remembered(model), age = rows / size, factor, curved
    cdef double rate = rate_of(model.rule.loss, totals.spread)
    cdef double unit = unit_precision(model) / (rate if rate > 0 else 1.0)
    # Damping guards the first rows against overfitting, and then makes way.
    cdef double damping = max(1 - age / 2, 0.0) if quadratic else 1 / (1 + age / 20)
    # The default penalty is worth an average row, and early rows have faded.
    cdef double mean_share = 1.0 if quadratic else (rows + 10) / (rows + 100)
    for q in range(count_quads(sums)):
        store(scales + q * LANES, squared_scales(sums.scales + q, totals, True))
        store(reaches + q * LANES, squared_scales(sums.scales + q, totals, False))
    reaches[0] = 0.1 * model.rule.has_intercept
    if is_exponential(model.rule.loss) and not has_log_link(model.rule.loss):
        reaches[0] *= 1 + 30 / rows  # a few labels that agree prove little
    for j in range(size):
        curved = INFINITY
        if j > 0 and is_exponential(model.rule.loss):
            curved = curved_scale(sums, j, model.rule.has_intercept)
            # Nothing can tell whether a column's first value is wild, but its later
            # scale may. Only an uncentred column can be taken out of the earlier rows.
            if INFINITY > curved > 100 * reaches[j] and centre_of(sums, j) == 0:
                forget(sums, j)
            # A few rows that are separated by chance prove little.
            curved = max(curved, reaches[j] / (1 + age * age * age / 1000))
        diagonal[j] = damping * unit * min(reaches[j], curved)
        if j > 0 and is_exponential(model.rule.loss):  # Cauchy's prior, not Gauss's
            diagonal[j] /= 1 + sums.theta[j] * sums.theta[j] * reaches[j]
        if j > 0:
            factor = factor_of(model, narrow.members[j])
            sums.ridge[j] = factor * model.rule.l2
            sums.ridge[j] *= scales[j] if model.rule.scaled else 1.0
            diagonal[j] += sums.ridge[j] * totals.exposure
            # As in `fit`, the default penalty yields where outliers rule the scale.
            if scales[j] > 10 * curved:
                scales[j] = curved * max(1.0, 100 * curved / scales[j])
            diagonal[j] += factor * auto_ridge(model) * scales[j] * mean_share
        # Collinear columns share their effect, as under a vanishing ridge.
        diagonal[j] += 1e-10 * max(sums.bread[j][j], unit * min(reaches[j], curved))


cdef inline void review_narrow(const Model* model, Narrow* narrow) noexcept nogil:
    """Solve for theta, and make the inverse exact."""
    cdef Totals* totals = model.totals
    cdef Hessian* sums = narrow.sums
    cdef size_t j, size = <size_t>sums.size, n_quads = count_quads(sums)
    cdef double rows = rows_remembered(model)
    cdef Vector diagonal
    catch_up(narrow)
    if model.rule.has_intercept:
        move_centres(model, narrow)
    fill_diagonal(model, narrow, diagonal)
    invert(sums, diagonal)
    # As a correction, so that the error of an ill-conditioned inverse does not last.
    cdef Vector residual, change
    multiply(sums.bread, sums.theta, residual, n_quads)
    for j in range(size):
        residual[j] = sums.target[j] - residual[j] - diagonal[j] * sums.theta[j]
    multiply(sums.inverse, residual, change, n_quads)
    add_multiple(sums.theta, 1, change, n_quads)
    memset(sums.scores, 0, sizeof(Vector))
    sums.skipped = sums.waiting = 0
    sums.bandwidth = min(1.5, pow(size / rows, 1 / 3.0))
    totals.next_review = totals.rows + 1 + rows / (32 if model.rule.l2 else 8)


cdef inline void add_parabola(
    const Model* model, Narrow* narrow, const Reading* reading, double weight
) noexcept nogil:
    """`reading.margin` is where the step has led, less the origin and the offset."""
    cdef Hessian* sums = narrow.sums
    cdef size_t i, n_quads = count_quads(sums)
    cdef double move = reading.move, curvature = reading.curvature
    cdef Lanes present
    add_multiple(sums.target, move + curvature * reading.margin, narrow.z, n_quads)
    for i in range(0, n_quads * LANES, 4):
        store(narrow.late.vectors[narrow.late.count] + i, load(narrow.z + i))
        present = if_nonzero(load(narrow.x + i), splat(curvature))
        store(sums.present + i, load(sums.present + i) + present)
    narrow.late.factors[narrow.late.count] = curvature
    narrow.late.count += 1
    if narrow.late.count == 4:
        catch_up(narrow)
    if model.rule.infers:
        # The product of the scores before and after the step is unbiased.
        add_square(
            sums.meat, move * move * (1 + curvature * reading.kappa), narrow.z, n_quads
        )
        add_multiple(sums.cross, weight * move, narrow.z, n_quads)
        sums.squared_shares += weight * weight
    model.totals.exposure += weight
    sums.shares += weight
    sums.growth, sums.origin = model.totals.growth, model.totals.origin


cdef inline void take_waiting_steps(Narrow* narrow) noexcept nogil:
    cdef Hessian* sums = narrow.sums
    cdef size_t q
    multiply(sums.inverse, sums.scores, narrow.gain, count_quads(sums))
    add_multiple(sums.theta, 1, narrow.gain, count_quads(sums))
    for q in range(count_quads(sums)):
        store(sums.scores + q * LANES, splat(0))
    sums.waiting = 0


cdef inline double count_narrow(
    const Model* model, Narrow* narrow, const Example* row
) noexcept nogil:
    """Add the row to the scales. Returns the weight with which it is to be learned."""
    cdef Totals* totals = model.totals
    cdef Hessian* sums = narrow.sums
    cdef bint quadratic = is_quadratic(model.rule.loss)
    cdef size_t q
    cdef Lanes square, counted, kept = splat(1)
    if not quadratic and totals.rows > 0:
        # Early parabolas are taken at a poor model, so they fade: row t has about the
        # weight (t / (t + 40 + 5 slots))^3.
        totals.growth *= 1 + 3 * row.weight / (
            (totals.mass + row.weight) * (1 + totals.rows / (40 + 5 * sums.size))
        )
    cdef Count count = count_row(model, row)
    sums.rows = totals.rows
    for q in range(count_quads(sums)):
        square = load(narrow.z + q * LANES)
        square *= count.weight * square
        counted = count_values(sums.scales + q, load(narrow.x + q * LANES), count)
        kept = smaller(kept, if_above(square, counted, counted / square, kept))
    if quadratic:
        return row.weight * totals.growth
    # A parabola is true only near its margin, and that of a wild row moves far. So such
    # a row hardly counts.
    return row.weight * totals.growth * least(kept * kept)


cdef inline void forget_rows(const Model* model, Narrow* narrow) noexcept nogil:
    """Empty the sums. Theta keeps their rows until the next review."""
    cdef Hessian* sums = narrow.sums
    cdef size_t q
    narrow.late.count = 0
    for q in range(<size_t>sums.size):
        memset(sums.bread[q], 0, sizeof(Line))
        memset(sums.meat[q], 0, sizeof(Line))
        sums.target[q] = sums.cross[q] = sums.present[q] = 0
    sums.shares = sums.squared_shares = 0
    model.totals.exposure = model.totals.next_review = 0


cdef inline double half_width(
    const Model* model, const Hessian* sums, double share
) noexcept nogil:
    """Of a band of residuals, over which the rise of a bounded score is spread.

    It narrows to Huber's own or to the kink: with time, and with the row's share of
    all the weight.
    """
    cdef double wide = sums.bandwidth * model.totals.spread * max(1 - share, 1e-3)
    return max(model.rule.loss.width * model.rule.loss.upper, wide)


cdef inline void find_parabola(
    const Model* model, const Hessian* sums, const Example* row, double weight,
    Reading* reading,
) noexcept nogil:
    """The implicit step's move, and the curvature that the row is to leave."""
    cdef Loss loss = model.rule.loss
    cdef double share = row.weight / model.totals.mass, residual, reach
    cdef Local at
    solve_one(loss, row.y, weight, 1, reading)
    cdef double change = reading.move * reading.kappa
    if has_bounded_score(loss):
        residual = fabs(row.y - reading.margin - change)
        reach = half_width(model, sums, share)
        if residual <= reach:
            reading.curvature = weight * (loss.upper - loss.lower) / (2 * reach)
        else:  # next to none, but a heavy row must not pull past its own label
            reading.curvature = share * fabs(reading.move) / residual
    elif is_exponential(loss) and share > 0.9 and fabs(change) > 3:
        if row.y == 0 or not has_log_link(loss):
            # Such a row has no least loss, and would run to where it has no curvature.
            reach = copysign(3, change)
            at = expand(loss, row.y, reading.margin + reach)
            reading.curvature = weight * at.curvature
            reading.move = weight * at.score + reading.curvature * reach
            reading.move /= 1 + reading.curvature * reading.kappa
    elif has_log_link(loss) and change > 2 and model.totals.rows < 50 * sums.size:
        # An early wild label would hold its margin far from where later rows take it.
        # So it gets just the weight that moves the margin by 2.
        reading.move = 2 / reading.kappa
        weight = reading.move / expand(loss, row.y, reading.margin + 2).score
        reading.curvature = information(
            loss, row.y, weight, reading.move, reading.margin + 2
        )


cdef inline bint can_wait(
    const Model* model, const Reading* reading, double slight
) noexcept nogil:
    """Whether the row's leverage is slight, and its margin moves little."""
    cdef Loss loss = model.rule.loss
    cdef double unit = model.totals.spread if has_bounded_score(loss) else 1.0
    return reading.curvature * reading.kappa < slight and (
        is_quadratic(loss) or fabs(reading.move) * reading.kappa < 0.1 * unit
    )


cdef inline void step_narrow(
    const Model* model, Narrow* narrow, const Example* row, double weight,
    double margin, double rough_kappa,
) noexcept nogil:
    """With an infinite `rough_kappa`, the row does not wait."""
    cdef Hessian* sums = narrow.sums
    cdef size_t q, n_quads = count_quads(sums)
    cdef double level = model.totals.origin + row.offsets[0]
    # Least squares has no other error than that of a stale inverse, so less is allowed.
    cdef bint strict = is_quadratic(model.rule.loss)
    cdef double slight = 1 / 2048.0 if strict else 1 / 256.0
    cdef Reading reading
    cdef bint waits = sums.size < slight * model.totals.rows and rough_kappa < INFINITY
    if waits:
        reading.margin, reading.kappa = margin + level, rough_kappa
        if has_bounded_score(model.rule.loss):
            find_parabola(model, sums, row, weight, &reading)
        else:  # for so short a step, one round of Newton's method will do
            reading.move = weight * row.scores[0]
            reading.curvature = information(
                model.rule.loss, row.y, weight, reading.move, reading.margin
            )
            reading.move /= 1 + reading.curvature * reading.kappa
        waits = can_wait(model, &reading, slight)
    if waits:
        add_multiple(sums.scores, reading.move, narrow.z, n_quads)
        sums.waiting += 1
    else:
        if sums.waiting:
            take_waiting_steps(narrow)
            margin = centre_row(narrow, &rough_kappa)
        reading.margin = margin + level
        reading.kappa = multiply(sums.inverse, narrow.z, narrow.gain, n_quads)
        find_parabola(model, sums, row, weight, &reading)
        add_multiple(sums.theta, reading.move, narrow.gain, n_quads)
    reading.margin = margin + reading.move * reading.kappa
    add_parabola(model, narrow, &reading, weight)

    cdef double leverage = reading.curvature * reading.kappa
    if leverage > slight:
        add_square(
            sums.inverse, -reading.curvature / (1 + leverage), narrow.gain, n_quads
        )
    else:
        sums.skipped += leverage
    # A huge leverage has cost the formula its digits.
    if sums.skipped > (0.1 if strict else 2) or leverage > 1e4:
        model.totals.next_review = 0
    if model.rule.l2:  # this row's share of the ridge, to first order
        for q in range(n_quads * LANES):
            sums.scores[q] -= weight * sums.ridge[q] * sums.theta[q]
    if sums.waiting >= 8 or (model.rule.l2 and not waits):
        take_waiting_steps(narrow)


cdef inline double learn_narrow(
    const Model* model, Narrow* narrow, const Example* row
) noexcept nogil:
    """Learn the row that is loaded. Returns the loss of its prediction."""
    cdef Totals* totals = model.totals
    cdef Hessian* sums = narrow.sums
    cdef Loss loss = model.rule.loss
    cdef size_t q, n_quads = count_quads(sums)
    cdef bint is_first
    cdef double offset = row.offsets[0], kappa
    if totals.rows == 0 and model.rule.has_intercept:  # as in `learn_wide`
        for q in range(n_quads):
            sums.scales[q].centre = load(narrow.x + q * LANES)
        (<double*>&sums.scales.centre)[0] = 0
    cdef double margin = centre_row(narrow, &kappa)
    row.margins[0] = margin + (totals.origin + offset)
    cdef double value = loss_and_scores(loss, row.y, row.margins, row.scores, 1)

    cdef double weight = count_narrow(model, narrow, row)
    if not sums.started:
        sums.started = begin(model, row)
    if has_bounded_score(loss):
        # Nothing shows the units of y until a residual does. Only then can the first
        # row, which lies at the centres and the origin, leave its parabola.
        is_first = totals.spread == 0
        follow_spread(
            &totals.spread, row.y - margin - totals.origin - offset, totals.rows
        )
        if is_first and totals.spread > 0:
            totals.next_review, sums.bandwidth = 0, 1
            if totals.rows > 1 and model.rule.has_intercept:
                sums.bread[0][0] = (loss.upper - loss.lower) / 2
                sums.bread[0][0] /= half_width(model, sums, 1 / totals.mass)
    if not sums.started or (has_bounded_score(loss) and totals.spread == 0):
        return value
    # Nothing could tell whether the first two rows were wild. Unless heavy, they go.
    cdef bint forgets = totals.rows == 3 and totals.mass < 100 * row.weight
    if forgets and has_bounded_score(loss):
        forget_rows(model, narrow)
    # A kappa beyond 1e90 means that a slot is UNKNOWN.
    if totals.rows >= totals.next_review or kappa > 1e90 or forgets:
        review_narrow(model, narrow)
        if forgets and is_exponential(loss):  # one row alone has no optimum
            forget_rows(model, narrow)
        margin = centre_row(narrow, &kappa)
        kappa = INFINITY  # as the row's score is out of date
    step_narrow(model, narrow, row, weight, margin, kappa)
    return value
