# Solving a narrow model afresh: theta = (H + D)^-1 target, where the diagonal D holds
# the ridge and a damping that fades.

from libc.math cimport INFINITY, log, pow
from libc.string cimport memset

from ..common.lanes cimport Lanes, load, store
from ..common.losses cimport Loss
from .hessian cimport (
    UNKNOWN,
    Hessian,
    Narrow,
    catch_up,
    centre_of,
    count_quads,
    curved_scale,
    forget_slot,
)
from .scales cimport (
    auto_ridge,
    recentre,
    rows_remembered,
    squared_scales,
    unit_precision,
)
from .scores cimport is_exponential, is_logistic, is_quadratic, rate_of
from .state cimport Model, Totals, factor_of
from .symmetric cimport SLOTS, Line, Vector, add_multiple, add_square, multiply
from .vectors cimport LANES


cdef void shift_matrix(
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
        sums.score_sum[i] -= shift[i] * sums.score_sum[0]
    # The rounded change, so that no error builds up.
    cdef double rise = (model.totals.origin + sums.theta[0]) - model.totals.origin
    add_multiple(sums.target, -rise, sums.bread[0], count_quads(sums))
    model.totals.origin += rise
    sums.theta[0] -= rise


cdef inline double checked_curved_scale(
    const Model* model, Hessian* sums, size_t j, double reach
) noexcept nogil:
    """`curved_scale`, given the plain squared scale `reach` about the slot's centre."""
    cdef double curved = curved_scale(sums, j, model.rule.has_intercept)
    cdef double age = rows_remembered(model) / sums.size
    # Nothing can tell whether a column's first value is an outlier, but its later scale
    # may. Only an uncentred column can be taken out of the earlier rows.
    if INFINITY > curved > 100 * reach and centre_of(sums, j) == 0:
        forget_slot(sums, j)
    # A few rows that are separated by chance prove little.
    return max(curved, reach / (1 + age * age * age / 1000))


cdef inline void fill_diagonal(
    const Model* model, Narrow* narrow, double* diagonal
) noexcept nogil:
    """With each slot's damping and ridge. Also sets `saturation`."""
    cdef Totals* totals = model.totals
    cdef Hessian* sums = narrow.sums
    cdef Loss loss = model.rule.loss
    cdef size_t q, j, size = <size_t>sums.size
    cdef Vector scales, reaches  # squared, about the mean and about the centre
    cdef double rows = rows_remembered(model), age = rows / size, factor, curved
    cdef double rate = rate_of(loss, totals.spread), largest_ratio = 2
    cdef double unit = unit_precision(model) / (rate if rate > 0 else 1.0)
    cdef double exposure = totals.exposure + sums.held_weight * totals.growth
    # Damping guards the first rows against overfitting, and then makes way.
    cdef double damping = max(1 - age / 2, 0.0), mean_share = 1
    if not is_quadratic(loss):
        damping = 1 / (1 + age / 20)
        # The default penalty is worth an average row, and early rows have faded.
        mean_share = (rows + sums.delay + 10) / (rows + sums.delay + 100)
    for q in range(count_quads(sums)):
        store(scales + q * LANES, squared_scales(sums.scales + q, totals, True))
        store(reaches + q * LANES, squared_scales(sums.scales + q, totals, False))
    reaches[0] = 0.1 * model.rule.has_intercept
    if is_logistic(loss):
        reaches[0] *= 1 + 30 / rows  # a few labels that agree prove little
    diagonal[0] = damping * unit * reaches[0]
    diagonal[0] += 1e-10 * max(sums.bread[0][0], unit * reaches[0])
    for j in range(1, size):
        curved = INFINITY
        diagonal[j] = damping * unit
        if is_exponential(loss):
            curved = checked_curved_scale(model, sums, j, reaches[j])
            largest_ratio = max(largest_ratio, reaches[j] / (curved + 1e-300))
            # Cauchy's prior, not Gauss's. Rows that have not faded need a stronger one.
            diagonal[j] /= 1 + sums.theta[j] * sums.theta[j] * reaches[j]
            diagonal[j] *= 1 + 4 * sums.delay / (sums.delay + 100 * age)
        diagonal[j] *= min(reaches[j], curved)
        factor = factor_of(model, narrow.members[j])
        sums.ridge[j] = factor * model.rule.l2
        sums.ridge[j] *= scales[j] if model.rule.scaled else 1.0
        diagonal[j] += sums.ridge[j] * exposure
        # As in `fit`, the default penalty yields where outliers rule the scale.
        if scales[j] > 10 * curved:
            scales[j] = curved * max(1.0, 100 * curved / scales[j])
        diagonal[j] += factor * auto_ridge(model) * scales[j] * mean_share
        # Collinear columns share their effect, as under a vanishing ridge.
        diagonal[j] += 1e-10 * max(sums.bread[j][j], unit * min(reaches[j], curved))
    sums.saturation = min(log(largest_ratio / 2), 15.0)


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


cdef void solve_narrow(const Model* model, Narrow* narrow) noexcept nogil:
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
