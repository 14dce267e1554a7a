"""The pass over rows that the implicit and the explicit optimizers share."""

from libc.math cimport INFINITY, NAN, isfinite
from libc.stdint cimport int64_t

from ..common.arrays cimport doubles, integers
from ..common.block_root cimport ROWS
from ..common.losses cimport loss_of, takes_label
from ..common.rows cimport (
    Batch,
    Dense64,
    DenseRow,
    LongCsr64,
    Row,
    batch_of,
    read_row,
    squared_norm,
)

include "model.pxi"
include "scaling.pxi"
include "weights.pxi"
include "explicit.pxi"
include "implicit.pxi"
include "one_by_one.pxi"
include "plan.pxi"
include "panel.pxi"
include "system.pxi"
include "signs.pxi"
include "blocks.pxi"
include "report.pxi"


cdef enum:
    # Rows are listed this many at a time.
    LISTED_ROWS = 2048

cdef struct Job:
    Model* model
    Batch batch
    const int64_t* order  # NULL: rows start, start + 1, ...
    Py_ssize_t start
    Py_ssize_t size
    bint audit
    double mean_loss  # for an audit: of the rows just learned


cdef inline Py_ssize_t row_at(const Job* job, Py_ssize_t step) noexcept nogil:
    return job.order[step] if job.order else job.start + step


cdef inline Py_ssize_t learn_listed(
    const Row* kind, const Job* job, const int64_t* rows, Py_ssize_t size
) noexcept nogil:
    """In blocks where they serve, and else one by one."""
    cdef Model* model = job.model
    cdef const Batch* batch = &job.batch
    cdef Py_ssize_t count, bad_row, done = 0
    while done < size:
        count = RUN_ROWS
        if Row in DenseRow:
            if size - done >= ROWS and suits_blocks(model):
                done += learn_blocks(kind, model, batch, rows + done, size - done)
                count = until_truncation(model, count)
        count = min(count, size - done)
        if model.gradient:
            bad_row = learn_batches(kind, model, batch, rows + done, count, size - done)
        else:
            bad_row = learn_rows(kind, model, batch, rows + done, count, size - done)
        if bad_row >= 0:
            return bad_row
        done += count
    return -1


cdef Py_ssize_t learn(const Row* kind, const Job* job) noexcept nogil:
    """Learn the job's rows. Returns one whose margin or norm is not finite, or -1."""
    cdef int64_t[LISTED_ROWS] rows
    cdef Row row
    cdef Py_ssize_t start = 0, step, i, size, bad_row
    while start < job.size:
        size = min(job.size - start, LISTED_ROWS)
        for step in range(size):
            rows[step] = row_at(job, start + step)
        if job.batch.weight:
            size = 0
            for step in range(min(job.size - start, LISTED_ROWS)):
                i = rows[size] = rows[step]
                size += job.batch.weight[i] != 0
                if job.batch.weight[i] == 0:
                    read_row(&row, &job.batch.X, i)
                    if not isfinite(squared_norm(&row)):
                        return i
        bad_row = learn_listed(kind, job, rows, size)
        if bad_row >= 0:
            return bad_row
        start += LISTED_ROWS
    return -1


include "audit.pxi"


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    return looks_blown_up(kind, job) if job.audit else learn(kind, job)


include "../common/dispatch.pxi"
include "../common/one_row.pxi"
include "one_step.pxi"


cdef class Stepper:
    """Runs a rule on state that lives in the caller's arrays."""

    cdef Model model
    cdef Scalars* scalars
    cdef double* columns
    cdef double* spare
    cdef Py_ssize_t n_values
    cdef double lowest_label, highest_label
    cdef list arrays

    def __init__(
        self, rule, code, label_range, scalars, columns, names, past_scalings, touched,
        spare,
    ):
        cdef Model* model = &self.model
        self.arrays = [scalars, columns, past_scalings, touched, spare]
        model.rule = rule._asdict()
        model.loss = loss_of(code)
        self.lowest_label, self.highest_label = label_range
        model.n_columns = columns.shape[1]
        self.n_values = len(names) * model.n_columns
        self.scalars = <Scalars*>doubles(scalars, sizeof(Scalars) // sizeof(double))
        self.columns = doubles(columns, self.n_values)
        self.spare = doubles(spare, self.n_values)
        model.weight = self.plane(names, "weight")
        model.sum = self.plane(names, "sum")
        model.l1_paid = self.plane(names, "l1_paid")
        model.truncation_paid = self.plane(names, "truncation_paid")
        model.stamp = self.plane(names, "stamp")
        model.gradient = self.plane(names, "gradient")
        model.velocity = self.plane(names, "velocity")
        model.n_planes = len(names) - ("stamp" in names)
        model.max_renorms, model.max_touched = len(past_scalings), len(touched)
        model.past_scalings = <Scaling*>doubles(past_scalings, 6 * model.max_renorms)
        model.touched = integers(touched, model.max_touched)

    cdef double* plane(self, names, name) except? NULL:
        if name not in names:
            return NULL
        return self.columns + <Py_ssize_t>names.index(name) * self.model.n_columns

    cdef Model current(self) noexcept:
        """A private copy, whose counters no other thread can push out of range."""
        cdef Model model = self.model
        model.now = self.scalars[0]
        return model

    cdef Py_ssize_t submit(self, batch, order, start, size, mean_loss) except -2:
        cdef Model model = self.current()
        cdef Job job = Job(
            &model, batch_of(batch), integers(order, size), start, size,
            mean_loss is not None, mean_loss or 0,
        )
        cdef Py_ssize_t result
        with nogil:
            result = dispatch(job.batch.X.storage, &job)
        self.scalars[0] = model.now
        return result

    def learn(self, batch, order, start, size):
        """Learn rows order[:size], or `size` rows from `start`.

        Returns -1, or the row that was not finite; the state is then spoilt.
        """
        return self.submit(batch, order, start, size, None)

    def looks_blown_up(self, batch, mean_loss):
        return bool(self.submit(batch, None, 0, batch.rows.n_rows, mean_loss))

    def learn_one(self, x, double y):
        """Learn a plain row. On anything unusual, do nothing and say False."""
        cdef OneRow row
        cdef Model model = self.current()
        if not (
            self.lowest_label <= y <= self.highest_label
            and takes_label(model.loss, y)
            and read_one(&row, x, model.n_columns)
        ):
            return False
        cdef Job job = Job(
            &model, Batch(row.X, &y, NULL, NULL), NULL, 0, 1, False, -INFINITY
        )
        if not (
            sparse_step(&row.sparse, &job, self.columns, self.spare, self.n_values)
            if row.X.columns
            else dense_step(&row.dense, &job, self.columns, self.spare, self.n_values)
        ):
            return False
        self.scalars[0] = model.now
        return True

    def margin_of_one(self, x):
        """NaN unless x is a plain row."""
        cdef OneRow row
        cdef Model model = self.current()
        if not read_one(&row, x, model.n_columns):
            return NAN
        if row.X.columns:
            return reported_margin(&row.sparse, &model)
        return reported_margin(&row.dense, &model)

    def close_batch(self):
        cdef Model model = self.current()
        close_batch(&model)
        self.scalars[0] = model.now

    def read(self, columns, Py_ssize_t start, out):
        """Write coefficients and return the intercept.

        They are those of the listed `columns`, or with None those from `start` on.
        """
        cdef Model model = self.current()
        cdef Py_ssize_t count, done = 0, size = len(out)
        cdef double* coef = doubles(out, size)
        cdef LongCsr64 listed = LongCsr64(NULL, integers(columns, size), size)
        cdef Dense64 everything = Dense64(NULL, model.n_columns)
        while done < size:
            count = min(size - done, REPORT_BLOCK)
            if listed.columns:
                report(&listed, done, count, &model, coef + done)
            else:
                report(&everything, start + done, count, &model, coef + done)
            done += count
        return reported_intercept(&model)
