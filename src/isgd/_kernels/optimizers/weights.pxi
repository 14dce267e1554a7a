# An optimizer's weights, with L1 and truncation kept lazy.
#
# Both raise a running total, scaled like the stored weights. A column is *settled*, by
# shrinking it by the part not yet applied, when a row next needs it (Tsuruoka 2009).
#
# L1 alone needs no settling. What it leaves is soft(z, total), where z = weight - paid
# is the sum of the steps, however they and the payments were ordered.

from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from ..common.elementary cimport clamp, exp, log_positive, sign, soft_threshold
from ..common.fetching cimport Fetch, axpy_twice, dot_and_norm, fetch_lines, lanes_under
from ..common.lanes cimport Lanes, clamp_lanes, load, splat, total
from ..common.rows cimport Dense64, DenseRow, Row, axpy, column, dot, prefetch_columns


cdef void coming_rates(const Model* model, int size, double* rates) noexcept nogil:
    """Those of the next updates: scale / (clock + shift)^power."""
    cdef int k
    cdef double scale = model.rule.rate_scale, power = model.rule.rate_power
    cdef double clock = model.now.n_updates + 1, shift = model.rule.rate_shift
    if power == 0:
        for k in range(size):
            rates[k] = scale
    elif power == 1:
        for k in range(size):
            rates[k] = scale / (clock + k + shift)
    elif power == 0.5:
        for k in range(size):
            rates[k] = scale / sqrt(clock + k + shift)
    else:
        for k in range(size):
            rates[k] = scale * exp(-power * log_positive(clock + k + shift))


cdef inline void start_update(Model* model, double rate) noexcept nogil:
    model.now.n_updates += 1
    model.now.rate = rate


cdef inline void finish_update(Model* model) noexcept nogil:
    """Charge L1 and truncation for this update, and count it into the average."""
    cdef Scalars* now = &model.now
    if model.rule.average:
        now.scaling.of_weight.sum += now.scaling.of_weight.weight
        now.scaling.of_velocity.sum += now.scaling.of_velocity.weight
        now.intercept_sum += now.intercept
    if model.l1_paid:
        now.l1_total += now.rate * model.rule.cumulative_l1 / scale_of(model)
    if model.rule.period and <int64_t>now.n_updates % model.rule.period == 0:
        now.truncation_total += (
            now.rate * model.rule.gravity + model.rule.cut
        ) / scale_of(model)


cdef inline void pay_l1(double* weight, double* paid, double owed) noexcept nogil:
    cdef double value = weight[0], so_far = paid[0]
    cdef double cut = clamp(value, min(so_far - owed, 0.0), max(so_far + owed, 0.0))
    weight[0], paid[0] = value - cut, so_far - cut


cdef void settle(const Row* row, Model* model) noexcept nogil:
    """Bring the row's columns up to date."""
    cdef Py_ssize_t k, j, size = row.size
    cdef double* weight = model.weight
    cdef double* paid
    cdef double owed, cut, threshold
    cdef Model local
    if model.now.renorms:
        local = model[0]  # which the compiler knows that no store changes
        for k in range(size):
            catch_up(&local, column(row, k))
    if model.l1_paid:
        paid, owed = model.l1_paid, model.now.l1_total
        k = 0
        if Row in DenseRow:
            while k + 32 <= size:
                fetch_lines(&model.fetch, 2)
                for j in range(32):
                    pay_l1(weight + k + j, paid + k + j, owed)
                k += 32
        for k in range(k, size):
            pay_l1(weight + column(row, k), paid + column(row, k), owed)
    if model.truncation_paid:
        paid, owed = model.truncation_paid, model.now.truncation_total
        threshold = model.rule.threshold / scale_of(model)
        for k in range(size):
            j = column(row, k)
            cut = clamp(weight[j], paid[j] - owed, owed - paid[j])
            weight[j] -= cut if fabs(weight[j]) <= threshold else 0.0
            paid[j] = owed


cdef void settle_all(Model* model) noexcept nogil:
    cdef Dense64 everything = Dense64(NULL, model.n_columns)
    cdef Py_ssize_t j
    settle(&everything, model)
    if model.now.renorms:
        memset(
            model.past_scalings, 0, <size_t>(model.now.renorms + 1) * sizeof(Scaling)
        )
        model.now.renorms = 0
        for j in range(model.n_columns):
            model.stamp[j] = 0


cdef inline bint has_pending(const Model* model) noexcept nogil:
    return model.now.renorms or model.l1_paid or model.truncation_paid


cdef inline void settle_for(const Row* row, Model* model) noexcept nogil:
    """What a row needs before its margin is taken."""
    if not has_pending(model):
        return
    if Row in DenseRow or model.rule.eager:
        settle_all(model)
    else:
        settle(row, model)


cdef inline (double, double) product_and_norm(
    const Row* row, Model* model
) noexcept nogil:
    """x . w and |x|^2, of a settled row."""
    cdef double product, norm
    product, norm = dot_and_norm(row, model.weight, &model.fetch)
    product *= scale_of(model)
    if model.velocity:
        product += model.now.scaling.of_velocity.weight * dot(row, model.velocity)
    return product, norm


cdef inline bint owes_only_l1(const Model* model) noexcept nogil:
    return model.l1_paid and not (model.rule.eager or model.now.renorms)


cdef inline (double, double) product_net_of_l1(
    const Row* row, Model* model
) noexcept nogil:
    """x . w and |x|^2, of a row that `owes_only_l1`."""
    cdef Py_ssize_t j, k
    cdef double x, owed = model.now.l1_total, product = 0, norm = 0
    cdef Lanes z, values, products = splat(0), norms = splat(0)
    cdef Fetch fetch = model.fetch
    for k in range(0, row.size - 3, 4):
        if Row in DenseRow and k & 4:
            fetch_lines(&fetch, 1)
        values = load(row.values + k)
        z = lanes_under(row, k, model.weight) - lanes_under(row, k, model.l1_paid)
        products += values * (z - clamp_lanes(z, splat(-owed), splat(owed)))
        norms += values * values
    for k in range(row.size & ~3, row.size):
        j, x = column(row, k), row.values[k]
        product += x * soft_threshold(model.weight[j] - model.l1_paid[j], owed)
        norm += x * x
    model.fetch = fetch
    return scale_of(model) * (total(products) + product), total(norms) + norm


cdef bint reset_scaling(Model* model, bint is_lazy) noexcept nogil:
    """Make it the identity. Returns whether the columns have yet to catch up."""
    cdef Scalars* now = &model.now
    cdef Py_ssize_t j
    cdef Model local
    cdef double scale = scale_of(model)
    # A scale below 0 resets the L1 totals, which no product of scalings can do.
    if now.renorms + 1 >= model.max_renorms or not (scale > 0 or model.velocity):
        is_lazy = False
    if is_lazy:
        record_scaling(model)
    else:
        settle_all(model)
        local = model[0]
        for j in range(model.n_columns):
            carry(&local, j, local.now.scaling)
    now.l1_total *= max(scale, 0.0)
    now.truncation_total *= max(scale, 0.0)
    now.scaling = identity()
    return is_lazy


cdef inline void renormalise(const Row* row, Model* model) noexcept nogil:
    """The row's columns are settled afterwards."""
    if Row in DenseRow:
        reset_scaling(model, False)
    elif reset_scaling(model, not model.rule.eager):
        settle(row, model)


cdef void penalize_all(Model* model, double factor) noexcept nogil:
    cdef Py_ssize_t j
    cdef double* weight = model.weight
    cdef double step = model.now.rate * model.rule.subgradient_l1
    for j in range(model.n_columns):
        weight[j] = factor * weight[j] - step * sign(weight[j])


cdef inline void penalize(const Row* row, Model* model, double factor) noexcept nogil:
    """L2 by `factor`, and subgradient L1, ahead of a move in the row's columns."""
    if model.rule.subgradient_l1:
        penalize_all(model, factor)
    elif model.rule.l2:
        model.now.scaling.of_weight.weight *= factor
        if is_near_singular(model):
            renormalise(row, model)


cdef inline void prefetch_planes(
    const Row* row, const double* planes, Py_ssize_t n_columns, Py_ssize_t n_planes
) noexcept nogil:
    cdef Py_ssize_t p
    for p in range(n_planes):
        prefetch_columns(row, planes + p * n_columns, 1)


cdef inline void add_row(
    const Row* row, Model* model, double to_weight, double to_sum
) noexcept nogil:
    """Add multiples of x to two planes, and fetch the coming columns four at a time."""
    cdef Row part = row[0], coming = row[0]
    cdef Py_ssize_t done = 0, n_columns = model.n_columns, n_planes = model.n_planes
    cdef double* weight = model.weight
    cdef double* sums = model.sum
    if Row not in DenseRow and model.n_coming:
        memcpy(&coming.columns, &model.coming, sizeof(model.coming))
        coming.size = part.size = 4
        for done in range(4, min(row.size, model.n_coming) + 1, 4):
            prefetch_planes(&coming, weight, n_columns, n_planes)
            axpy_twice(&part, to_weight, weight, to_sum, sums, NULL)
            part.values, part.columns = part.values + 4, part.columns + 4
            coming.columns += 4
        coming.size, part.size = model.n_coming - done, row.size - done
        prefetch_planes(&coming, weight, n_columns, n_planes)
    axpy_twice(&part, to_weight, weight, to_sum, sums, &model.fetch)


cdef inline void move(
    const Row* row, Model* model, double score, double rate
) noexcept nogil:
    """Step along x."""
    cdef Triple change = stored_change(model, rate)
    add_row(row, model, score * change.weight, score * change.sum)
    if model.velocity:
        axpy(row, score * change.velocity, model.velocity)
