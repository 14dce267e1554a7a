# An optimizer's weights, with L2, averaging, L1 and truncation kept lazy.
#
# The true weight is scale * weight[j], so L2 changes one scalar. The sum of all
# iterates is sum[j] + scale_sum * weight[j]. L1 and truncation raise a running total,
# in the units of weight[j], and a column pays what it owes when a row next needs it.
#
# When the scale has shrunk too far to be accurate, an era ends: the ledger records
# the scale, which starts again at 1. A column catches up on past eras when it is
# next needed, so that strong L2 does not sweep all the columns either.

from libc.math cimport fabs, pow, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .elementary cimport clamp, sign
from .fetching cimport Fetch, axpy_twice, fetch_lines
from .losses cimport Loss
from .rows cimport Dense64, DenseRow, Row, column


cdef enum:
    REPORT_BLOCK = 256

# The fields of `Rule` in optimizers/rule.py.
cdef struct Rule:
    bint implicit
    double root_tolerance
    double rate_scale
    double rate_shift
    double rate_power
    double batch_size
    double momentum
    bint nesterov
    double l2
    double cumulative_l1
    double subgradient_l1
    double gravity  # a truncation takes off rate * gravity + cut
    double cut
    double threshold
    int64_t period  # 0: no truncation
    bint average
    bint fit_intercept
    bint eager  # no lazy form exists, so every step sweeps all columns

# The order of `SCALARS` in optimizers/lazy.py.
cdef struct Scalars:
    double n_updates
    double rate
    double intercept
    double intercept_sum
    double intercept_gradient
    double intercept_velocity
    double scale
    double scale_sum
    double l1_total
    double truncation_total
    double era
    double batch_rows
    double n_touched
    double loss_sum
    double loss_rows
    double null_loss_sum
    double null_loss_rows

cdef struct Model:
    Rule rule
    Loss loss
    Scalars now
    Py_ssize_t n_columns
    # One value a column; NULL where the rule has no use for it.
    double* weight
    double* sum
    double* l1_paid  # the net change that L1 has made
    double* truncation_paid  # the running total at the last payment
    double* era
    double* gradient
    double* velocity
    double* ledger  # scale and scale_sum at the end of each era
    Py_ssize_t max_eras
    int64_t* touched  # the columns of the open batch; all of them if it overflows
    Py_ssize_t max_touched
    Fetch fetch


cdef inline double start_update(Model* model) noexcept nogil:
    """Advance the clock and return the rate."""
    model.now.n_updates += 1
    cdef double time = model.now.n_updates + model.rule.rate_shift
    cdef double rate = model.rule.rate_scale, power = model.rule.rate_power
    if power == 1:
        rate /= time
    elif power == 0.5:
        rate /= sqrt(time)
    elif power != 0:
        rate /= pow(time, power)
    model.now.rate = rate
    return rate


cdef inline void finish_update(Model* model) noexcept nogil:
    """Charge L1 and truncation for this update, and count it into the average."""
    cdef Scalars* now = &model.now
    if model.rule.average:
        now.scale_sum += now.scale
        now.intercept_sum += now.intercept
    if model.l1_paid:
        now.l1_total += now.rate * model.rule.cumulative_l1 / now.scale
    if model.rule.period and <int64_t>now.n_updates % model.rule.period == 0:
        now.truncation_total += (
            now.rate * model.rule.gravity + model.rule.cut
        ) / now.scale


cdef inline void rebase(
    Model* model, Py_ssize_t j, double scale, double scale_sum
) noexcept nogil:
    """Carry a column from the units of an era that has ended into those of the next."""
    cdef double weight = model.weight[j] * scale
    if model.sum:
        model.sum[j] += scale_sum * model.weight[j]
    model.weight[j] = 0.0 if fabs(weight) < 1e-290 else weight
    if model.l1_paid:
        model.l1_paid[j] *= max(scale, 0.0)
    if model.truncation_paid:
        model.truncation_paid[j] *= max(scale, 0.0)


cdef inline bint is_blank(const Model* model, Py_ssize_t j) noexcept nogil:
    return (
        model.weight[j] == 0
        and not (model.l1_paid and model.l1_paid[j] != 0)
        and not (model.truncation_paid and model.truncation_paid[j] != 0)
    )


cdef void catch_up(Model* model, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t era
    for era in range(<Py_ssize_t>model.era[j], <Py_ssize_t>model.now.era):
        if is_blank(model, j):
            break
        rebase(model, j, model.ledger[2 * era], model.ledger[2 * era + 1])
    model.era[j] = model.now.era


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
    if model.now.era:
        for k in range(size):
            if model.era[column(row, k)] != model.now.era:
                catch_up(model, column(row, k))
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
        threshold = model.rule.threshold / model.now.scale
        for k in range(size):
            j = column(row, k)
            cut = clamp(weight[j], paid[j] - owed, owed - paid[j])
            weight[j] -= cut if fabs(weight[j]) <= threshold else 0.0
            paid[j] = owed


cdef void settle_all(Model* model) noexcept nogil:
    cdef Dense64 everything = Dense64(NULL, model.n_columns)
    cdef Py_ssize_t j
    settle(&everything, model)
    if model.now.era:
        model.now.era = 0
        for j in range(model.n_columns):
            model.era[j] = 0


cdef inline void settle_for(const Row* row, Model* model) noexcept nogil:
    """What a row needs before its margin is taken."""
    if not (model.now.era or model.l1_paid or model.truncation_paid):
        return
    if Row in DenseRow or model.rule.eager:
        settle_all(model)
    else:
        settle(row, model)


cdef inline bint shrink(Model* model, double factor, bint sweeping) noexcept nogil:
    """Multiply all weights by `factor`. True if columns now have an era to catch up on.

    With `sweeping`, the step visits every column anyway, and all are settled.
    """
    cdef double scale = model.now.scale * factor
    # The average is a difference of terms 1 / scale times its size.
    if scale > (1e-4 if model.rule.average else 1e-100):
        model.now.scale = scale
        return False
    return end_era(model, scale, sweeping)


cdef bint end_era(Model* model, double scale, bint sweeping) noexcept nogil:
    cdef Scalars* now = &model.now
    cdef Py_ssize_t j, era = <Py_ssize_t>now.era
    if sweeping or scale <= 0 or era == model.max_eras:
        if not sweeping:
            settle_all(model)
        for j in range(model.n_columns):
            rebase(model, j, scale, now.scale_sum)
    else:
        model.ledger[2 * era], model.ledger[2 * era + 1] = scale, now.scale_sum
        now.era += 1
    now.l1_total *= max(scale, 0.0)
    now.truncation_total *= max(scale, 0.0)
    now.scale, now.scale_sum = 1, 0
    return now.era > 0


cdef inline void penalize(const Row* row, Model* model, double factor) noexcept nogil:
    """L2 by `factor`, and subgradient L1, ahead of a move in the row's columns."""
    cdef Py_ssize_t j
    cdef double* weight = model.weight
    cdef double step
    if model.rule.subgradient_l1:
        step = model.now.rate * model.rule.subgradient_l1
        for j in range(model.n_columns):
            weight[j] = factor * weight[j] - step * sign(weight[j])
    elif model.rule.l2:
        if shrink(model, factor, Row in DenseRow or model.rule.eager):
            settle(row, model)


cdef inline void move(const Row* row, Model* model, double step) noexcept nogil:
    """weight += step * x, in the units of `weight`."""
    cdef double into_sum = -step * model.now.scale_sum
    axpy_twice(row, step, model.weight, into_sum, model.sum, &model.fetch)


cdef inline double* copy_of(
    const double* plane, Py_ssize_t start, Py_ssize_t size, double* room
) noexcept nogil:
    if not plane:
        return NULL
    return <double*>memcpy(room, plane + start, size * sizeof(double))


cdef void report(
    const Model* model, Py_ssize_t start, Py_ssize_t size, double* coef
) noexcept nogil:
    """Write out a range of coefficients. It settles copies: reading changes nothing."""
    cdef double[5][REPORT_BLOCK] room
    cdef Model view = model[0]
    cdef Dense64 block = Dense64(NULL, 0)
    cdef Py_ssize_t k, stop = start + size
    cdef bint averaged = model.rule.average and model.now.n_updates > 0
    while start < stop:
        size = block.size = min(stop - start, REPORT_BLOCK)
        view.weight = copy_of(model.weight, start, size, room[0])
        view.sum = copy_of(model.sum, start, size, room[1])
        view.l1_paid = copy_of(model.l1_paid, start, size, room[2])
        view.truncation_paid = copy_of(model.truncation_paid, start, size, room[3])
        if model.now.era:
            view.era = copy_of(model.era, start, size, room[4])
        settle(&block, &view)
        for k in range(size):
            if averaged:
                coef[k] = view.sum[k] + view.now.scale_sum * view.weight[k]
                coef[k] /= view.now.n_updates
            else:
                coef[k] = view.now.scale * view.weight[k]
        start += size
        coef += size
