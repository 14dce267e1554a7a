"""FTRL-Proximal (McMahan et al. 2013)."""

from libc.math cimport NAN, isfinite, sqrt
from libc.stdint cimport int64_t

from ..common.arrays cimport doubles, integers
from ..common.elementary cimport soft_threshold
from ..common.losses cimport (
    Local,
    Loss,
    expand,
    least_value,
    loss_of,
    omits_constant,
    takes_label,
)
from ..common.rows cimport (
    Batch,
    DenseRow,
    Row,
    batch_of,
    column,
    dot,
    offset_at,
    prefetch_columns,
    prefetch_row,
    read_row,
    squared_norm,
    weight_at,
)


cdef enum:
    ROWS_AHEAD = 4

# The fields of `FTRLRule` in optimizers/ftrl.py.
cdef struct Rule:
    double rate
    double beta
    double l1
    double l2
    bint fit_intercept

cdef struct Sums:
    double z
    double root  # of the sum of squared gradients

# The order of `SCALARS` in optimizers/ftrl.py.
cdef struct Scalars:
    double n_updates
    double intercept
    Sums intercept_sums
    double loss_sum
    double loss_rows

cdef struct Job:
    Rule rule
    Loss loss
    Scalars* scalars
    double* coef
    Sums* sums
    Batch batch
    const int64_t* order  # NULL: rows start, start + 1, ...
    Py_ssize_t start
    Py_ssize_t size


cdef inline double update(
    Sums* sums, double coef, double gradient, double per_rate, Rule rule
) noexcept nogil:
    """Returns the new coefficient."""
    cdef double root = sqrt(sums.root * sums.root + gradient * gradient)
    # The root of a square may round, and a stored 0 must do what an absent one does.
    root = root if gradient != 0 else sums.root
    cdef double z = sums.z + gradient - (root - sums.root) * per_rate * coef
    cdef double precision = (rule.beta + root) * per_rate + rule.l2
    sums.z, sums.root = z, root
    return soft_threshold(0 - z, rule.l1) / precision if precision > 0 else 0.0


cdef (double, double) score_and_loss(
    const Loss* loss, double y, double margin
) noexcept nogil:
    cdef Local at = expand(loss[0], y, margin)
    if omits_constant(loss[0]):
        at.value -= least_value(loss[0], y)
    return at.score, at.value


cdef inline Py_ssize_t row_at(const Job* job, Py_ssize_t step) noexcept nogil:
    step = min(step, job.size - 1)
    return job.order[step] if job.order else job.start + step


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    """Returns -1, or the first row that is not finite. That row changes nothing."""
    cdef Row row
    cdef Rule rule = job.rule, unpenalised = Rule(rule.rate, rule.beta, 0, 0, True)
    cdef Scalars* now = job.scalars
    cdef double* coef = job.coef
    cdef Sums* sums = job.sums
    cdef Py_ssize_t step, i, j, k
    cdef double weight, margin, score, value, slope, norm, per_rate = 1 / rule.rate
    for step in range(job.size):
        prefetch_row(kind, &job.batch, row_at(job, step + ROWS_AHEAD))
        if Row not in DenseRow:
            read_row(&row, &job.batch.X, row_at(job, step + 1))
            prefetch_columns(&row, coef, 1)
            prefetch_columns(&row, <double*>sums, 2)
        i = row_at(job, step)
        read_row(&row, &job.batch.X, i)
        weight, norm = weight_at(&job.batch, i), squared_norm(&row)
        if not isfinite(norm):
            return i
        if weight == 0:
            continue
        margin = dot(&row, coef) + (now.intercept + offset_at(&job.batch, i))
        score, value = score_and_loss(&job.loss, job.batch.y[i], margin)
        slope = -weight * score
        # The limit leaves room for the sums of squares of any number of rows.
        if not (isfinite(margin) and slope * slope * (norm + 1) < 1e280):
            return i
        for k in range(row.size):
            j = column(&row, k)
            coef[j] = update(sums + j, coef[j], slope * row.values[k], per_rate, rule)
        if rule.fit_intercept:
            now.intercept = update(
                &now.intercept_sums, now.intercept, slope, per_rate, unpenalised
            )
        now.n_updates += 1
        now.loss_sum += weight * value
        now.loss_rows += 1
    return -1


include "../common/dispatch.pxi"
include "../common/one_row.pxi"


cdef class Stepper:
    """Runs the rule on state that lives in the caller's arrays."""

    cdef Job job
    cdef Py_ssize_t n_columns
    cdef double lowest_label, highest_label
    cdef list arrays

    def __init__(self, rule, code, label_range, scalars, coef, sums):
        self.arrays = [scalars, coef, sums]
        self.n_columns = len(coef)
        self.lowest_label, self.highest_label = label_range
        self.job.rule = rule._asdict()
        self.job.loss = loss_of(code)
        self.job.scalars = <Scalars*>doubles(scalars, sizeof(Scalars) // sizeof(double))
        self.job.coef = doubles(coef, self.n_columns)
        self.job.sums = <Sums*>doubles(sums, 2 * self.n_columns)

    def learn(self, batch, order, start, size):
        """Learn rows order[:size], or `size` rows from `start`.

        Returns -1, or the row that was not finite.
        """
        cdef Job job = self.job
        cdef Py_ssize_t bad_row
        job.batch, job.order = batch_of(batch), integers(order, size)
        job.start, job.size = start, size
        with nogil:
            bad_row = dispatch(job.batch.X.storage, &job)
        return bad_row

    def learn_one(self, x, double y):
        """Learn a plain row. On anything unusual, do nothing and say False."""
        cdef OneRow row
        cdef Job job = self.job
        if not (
            self.lowest_label <= y <= self.highest_label
            and takes_label(job.loss, y)
            and read_one(&row, x, self.n_columns)
        ):
            return False
        job.batch = Batch(row.X, &y, NULL, NULL)
        job.order, job.start, job.size = NULL, 0, 1
        return dispatch(row.X.storage, &job) < 0

    def margin_of_one(self, x):
        """NaN unless x is a plain row."""
        cdef OneRow row
        if not read_one(&row, x, self.n_columns):
            return NAN
        if row.X.columns:
            return dot(&row.sparse, self.job.coef) + self.job.scalars.intercept
        return dot(&row.dense, self.job.coef) + self.job.scalars.intercept
