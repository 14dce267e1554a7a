# The quick test for divergence, after a pass of explicit steps. If it fails, Python
# measures the loss on all the rows.

from libc.math cimport INFINITY

from ..common.losses cimport least_loss, loss_value
from ..common.rows cimport Row, offset_at, read_row, weight_at


cdef enum:
    AUDIT_ROWS = 64
    # A loss this many times the zero model's is worth a closer look.
    SUSPICIOUS = 100

# Sums of the loss: the model's, the zero model's, and the least possible.
cdef struct Audit:
    double loss
    double null_loss
    double least
    Py_ssize_t n_rows


cdef double loss_at(const Model* model, double y, double margin) noexcept nogil:
    return loss_value(model.loss, y, margin)


cdef void add_to_audit(
    Audit* audit, const Job* job, Py_ssize_t i, double margin
) noexcept nogil:
    cdef double y = job.batch.y[i], offset = offset_at(&job.batch, i)
    cdef double row_weight = weight_at(&job.batch, i)
    audit.loss += row_weight * loss_at(job.model, y, margin + offset)
    audit.null_loss += row_weight * loss_at(job.model, y, offset)
    audit.least += row_weight * least_loss(job.model.loss, y)
    audit.n_rows += 1


cdef bint is_suspicious(Audit audit, const Job* job) noexcept nogil:
    cdef Scalars* now = &job.model.now
    cdef double excess = audit.null_loss - audit.least
    now.null_loss_sum += excess
    now.null_loss_rows += audit.n_rows
    cdef double limit = audit.least / audit.n_rows + SUSPICIOUS * max(
        excess / audit.n_rows, now.null_loss_sum / now.null_loss_rows
    )
    cdef double loss = audit.loss / audit.n_rows
    return not (loss <= limit < INFINITY and job.mean_loss <= limit)


cdef bint looks_blown_up(const Row* kind, const Job* job) noexcept nogil:
    """Compare the model with the zero model on the job's last rows."""
    cdef Row row
    cdef Py_ssize_t step = job.size, i
    cdef Audit audit = Audit(0, 0, 0, 0)
    while step and audit.n_rows < AUDIT_ROWS:
        step -= 1
        i = row_at(job, step)
        if weight_at(&job.batch, i):
            read_row(&row, &job.batch.X, i)
            add_to_audit(&audit, job, i, reported_margin(&row, job.model))
    return audit.n_rows and is_suspicious(audit, job)
