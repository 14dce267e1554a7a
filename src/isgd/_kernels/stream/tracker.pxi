# A model of the recent rows: learners that forget at different rates, and a blend of
# them with the model of all rows, weighted by how well it predicts.
#
# Each learner takes implicit steps. A column's rate is 1 / (mean curvature * squared
# scale * rows), where rows counts the column's own, from a head start up to a limit.

from libc.math cimport sqrt

from ..common.elementary cimport clamp, exp, soft_threshold
from ..common.losses cimport (
    Loss,
    has_identity_link,
    has_log_link,
    information,
    label_for,
)
from ..common.rows cimport LongCsr64
from .scores cimport follow_spread, has_bounded_score, loss_and_scores, rate_of
from .state cimport Example, Model, factor_of


# For each learner, in rows. Together they span short and long memories, and levels that
# move sooner than slopes do. They were chosen on the streams of bench/streaming.
cdef extern from * nogil:
    """
    static const double HEAD_STARTS[8] = {2, 4, 8, 200, 8, 30, 400, 16};
    static const double COLUMN_LIMITS[8] = {4, 16, 64, 200, 256, 1000, 1000, 4096};
    static const double INTERCEPT_LIMITS[8] = {1, 16, 4, 16, 128, 64, 512, 4096};
    """
    const double HEAD_STARTS[8]
    const double COLUMN_LIMITS[8]
    const double INTERCEPT_LIMITS[8]

cdef enum:
    LEARNERS = 8
    # The rows, of a column or of all, over which recent moments are taken.
    RECENT = 128
    # No share's logarithm is further than this below the largest.
    DEPTH = 8
    # The lead, in log likelihood, at which the blend becomes the reported model.
    CLEAR_LEAD = 10

ctypedef double[LEARNERS] Each

# A column's line opens with the moments of its recent non-zeros. Then come its
# coefficients, Each for each output. The last line is the intercept's.
cdef struct Recent:
    double count
    double last_row
    double gap  # rows from one non-zero to the next
    double mean
    double variance

cdef struct Blend:
    double awake
    double following  # whether the blend is the reported model
    double lead  # of the blend over the model of all rows, in log likelihood
    double curvature  # recent means
    double squared_score
    double spread
    double log_shares[LEARNERS + 1]  # the last is for the model of all rows
    double shares[LEARNERS + 1]

# What a step needs of one non-zero.
cdef struct Entry:
    Each steps
    double centre
    double x  # less the centre
    double l1
    double l2

cdef struct Tracker:
    Blend* blend
    double* table
    Entry* entries
    Each* margins  # for each output, as are the rest
    Each* moves
    double* blended
    double* scores


cdef inline Recent* recent_of(
    const Model* model, const Tracker* tracker, Py_ssize_t j
) noexcept nogil:
    cdef size_t stride = sizeof(Recent) + model.n_outputs * sizeof(Each)
    return <Recent*>(<char*>tracker.table + j * stride)


cdef inline double* coefs_in(Recent* recent, Py_ssize_t output) noexcept nogil:
    return <double*>(recent + 1) + output * LEARNERS


cdef inline double blended(
    const Blend* blend, const double* each, double of_all
) noexcept nogil:
    cdef Py_ssize_t r
    cdef double found = blend.shares[LEARNERS] * of_all
    for r in range(LEARNERS):
        found += blend.shares[r] * each[r]
    return found


cdef inline void start_column(
    Recent* recent, const double* scales, double weight, double rows
) noexcept nogil:
    """From the column's Scales."""
    cdef double density = min(scales[0] / weight, 1.0), shift = scales[1] / weight
    cdef double mean = (scales[3] + shift) / density
    cdef double variance = (scales[2] / weight - shift * shift) / density
    variance = max(variance - mean * mean * (1 - density), 0.0)
    recent[0] = Recent(max(density * rows, 1.0), rows, 1 / density, mean, variance)


cdef void share_out(Blend* blend) noexcept nogil:
    """No share falls so low that it could not soon come back."""
    cdef Py_ssize_t r
    cdef double top = blend.log_shares[0], whole = 0
    for r in range(LEARNERS + 1):
        top = max(top, blend.log_shares[r])
    for r in range(LEARNERS + 1):
        blend.log_shares[r] = max(blend.log_shares[r] - top, -DEPTH)
        blend.shares[r] = exp(blend.log_shares[r]) - exp(-DEPTH)
        whole += blend.shares[r]
    for r in range(LEARNERS + 1):
        blend.shares[r] /= whole


cdef inline bint count_entry(
    const Model* model, Recent* recent, double x, Entry* entry
) noexcept nogil:
    """Returns whether x is an outlier: 20 scales from the mean, where it is clipped."""
    cdef double rows = model.totals.rows, rate = 1 / min(recent.count + 1, RECENT)
    cdef double away = x - recent.mean, square = recent.mean * recent.mean
    cdef double zeros = 1 - 1 / max(recent.gap, 1.0)
    cdef double limit = 400 * (recent.variance + square * zeros)
    cdef bint is_outlier = away * away > limit > 0 and recent.count > 16
    if is_outlier:
        away = clamp(away, -sqrt(limit), sqrt(limit))
    recent.count += 1
    recent.gap += rate * (rows - recent.last_row - recent.gap)
    recent.last_row = rows
    recent.mean += rate * away
    recent.variance += rate * ((1 - rate) * away * away - recent.variance)
    entry.centre = recent.mean / recent.gap if model.rule.has_intercept else 0.0
    entry.x = x - entry.centre
    return is_outlier


cdef inline void advance_learners(
    const Model* model, Tracker* tracker, const LongCsr64* x, const Example* row,
    double rate,
) noexcept nogil:
    cdef Py_ssize_t i, k, r, n_outputs = model.n_outputs
    cdef Recent* recent
    cdef Entry* entry
    cdef Each kappas, levels
    cdef double squared_scale, step, exposure, w
    cdef double per_curvature = 1 / tracker.blend.curvature
    cdef bint has_outlier = False, penalised = model.rule.l1 + model.rule.l2 > 0
    for r in range(LEARNERS):
        step = per_curvature / min(model.totals.rows, INTERCEPT_LIMITS[r])
        kappas[r] = levels[r] = step if model.rule.has_intercept else 0.0
    for i in range(x.size):
        recent, entry = recent_of(model, tracker, x.columns[i]), tracker.entries + i
        has_outlier |= count_entry(model, recent, x.values[i], entry)
        squared_scale = recent.variance + recent.mean * (recent.mean - entry.centre)
        step = per_curvature / squared_scale if squared_scale > 1e-200 else 0.0
        for r in range(LEARNERS):
            entry.steps[r] = step / min(HEAD_STARTS[r] + recent.count, COLUMN_LIMITS[r])
            kappas[r] += entry.steps[r] * entry.x * entry.x
        if penalised:  # for all the rows since the column's last
            exposure = row.weight * rate * recent.gap * factor_of(model, x.columns[i])
            squared_scale = squared_scale if model.rule.scaled else 1.0
            entry.l1 = exposure * model.rule.l1 * sqrt(squared_scale)
            entry.l2 = exposure * model.rule.l2 * squared_scale
    if has_outlier:
        return
    for r in range(LEARNERS):
        for k in range(n_outputs):
            row.readings[k].margin = tracker.margins[k][r]
            row.readings[k].kappa = kappas[r]
        solve(&model.rule.loss, row.y, row.weight, rate, row.readings, n_outputs)
        for k in range(n_outputs):
            tracker.moves[k][r] = row.readings[k].move
    cdef double* coefs
    cdef double* intercepts
    for k in range(n_outputs):
        intercepts = coefs_in(recent_of(model, tracker, model.n_columns), k)
        for r in range(LEARNERS):
            intercepts[r] += tracker.moves[k][r] * levels[r]
        for i in range(x.size):
            coefs = coefs_in(recent_of(model, tracker, x.columns[i]), k)
            entry = tracker.entries + i
            for r in range(LEARNERS):
                w = coefs[r] + tracker.moves[k][r] * entry.steps[r] * entry.x
                if penalised:
                    w = soft_threshold(w, entry.steps[r] * entry.l1)
                    w /= 1 + entry.steps[r] * entry.l2
                intercepts[r] -= (w - coefs[r]) * entry.centre
                coefs[r] = w


cdef inline void follow(double* mean, double value, double rate) noexcept nogil:
    """A recent mean of positive values, which no outlier rules."""
    value = min(value, 100 * mean[0] if mean[0] > 0 else 1e200)
    mean[0] += (value - mean[0]) * (rate if mean[0] > 0 else 1.0)


cdef double track(
    const Model* model, Tracker* tracker, const LongCsr64* x, const Example* row,
    double loss_of_all,
) noexcept nogil:
    """Learn a row whose `margins` are ready. Returns the loss of the reported model."""
    cdef Blend* blend = tracker.blend
    cdef Loss loss = model.rule.loss
    cdef Py_ssize_t k, r, n_outputs = model.n_outputs
    cdef double score, curvature = 0, squares = 0, gain
    for k in range(n_outputs):
        tracker.blended[k] = blended(blend, tracker.margins[k], row.margins[k])
    cdef double value = loss_and_scores(
        loss, row.y, tracker.blended, tracker.scores, n_outputs
    )
    if has_bounded_score(loss):
        follow_spread(&blend.spread, row.y - tracker.blended[0], model.totals.rows)
    cdef double rate = rate_of(loss, blend.spread), weight = row.weight * rate
    for k in range(n_outputs):
        score = tracker.scores[k]
        squares += weight * score * weight * score
        curvature += information(
            loss, label_for(row.y, k, n_outputs), row.weight, row.weight * score,
            tracker.blended[k],
        )
    follow(&blend.curvature, max(curvature / n_outputs, 1e-100), 0.5 / RECENT)
    follow(&blend.squared_score, squares, 1.0 / RECENT)

    # Exponentiated gradient on the shares. Over the dispersion, losses are likelihoods.
    if has_identity_link(loss) or has_log_link(loss):
        weight *= blend.curvature / max(blend.squared_score, 1e-300)
    else:
        weight *= model.totals.rows / model.totals.mass
    for r in range(LEARNERS + 1):
        gain = 0
        for k in range(n_outputs):
            score = tracker.margins[k][r] if r < LEARNERS else row.margins[k]
            gain += tracker.scores[k] * (score - tracker.blended[k])
        gain = clamp(weight * gain, -4, 4)
        blend.log_shares[r] += 0.1 * gain if gain == gain else 0.0
    share_out(blend)
    gain = clamp(weight * (loss_of_all - value), -4, 4)
    blend.lead = clamp(blend.lead + (gain if gain == gain else 0.0), 0, 4 * CLEAR_LEAD)
    if blend.following:
        for k in range(n_outputs):
            row.margins[k] = tracker.blended[k]
    else:
        value = loss_of_all
    blend.following = blend.lead > (0 if blend.following else CLEAR_LEAD)
    model.totals.has_followed = max(model.totals.has_followed, blend.following)
    advance_learners(model, tracker, x, row, rate)
    return value
