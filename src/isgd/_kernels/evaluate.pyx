"""Margins and losses of a fixed model."""

from libc.math cimport NAN, isfinite

from .arrays cimport Array, describe, doubles
from .losses cimport Loss, expand_many, half_deviance, least_value, loss_of, loss_values
from .rows cimport Dense64, Matrix, Row, dot, matrix_of, read_row


cdef struct Job:
    Matrix X
    const double* coef
    const double* intercept
    Py_ssize_t n_outputs
    double* margins


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    cdef Row row
    cdef Matrix X = job.X
    cdef Py_ssize_t i, k, n_outputs = job.n_outputs, bad_row = -1
    cdef double margin
    for i in range(X.n_rows):
        read_row(&row, &X, i)
        for k in range(n_outputs):
            margin = dot(&row, job.coef + k * X.n_columns) + job.intercept[k]
            job.margins[i * n_outputs + k] = margin
            if not isfinite(margin) and bad_row < 0:
                bad_row = i
    return bad_row


include "dispatch.pxi"


def margins(rows, coef, intercept, out):
    """out = X coef' + intercept. Returns the first row that is not finite, or -1."""
    cdef Job job
    cdef Py_ssize_t bad_row
    job.X = matrix_of(rows)
    job.n_outputs = len(intercept)
    job.coef = doubles(coef, job.n_outputs * job.X.n_columns)
    job.intercept = doubles(intercept, job.n_outputs)
    job.margins = doubles(out, job.n_outputs * job.X.n_rows)
    with nogil:
        bad_row = dispatch(job.X.storage, &job)
    return bad_row


def margin_of_one(x, coef):
    """x . coef, or NaN unless x is a plain float64 vector of the same length."""
    cdef Array vector
    cdef Dense64 row
    try:
        vector = describe(x)
    except (BufferError, TypeError, ValueError):
        return NAN
    if vector.code != b"d" or vector.ndim != 1 or vector.size != len(coef):
        return NAN
    row = Dense64(<const double*>vector.data, vector.size)
    return dot(&row, doubles(coef, vector.size))


def losses(code, y, margin, out):
    cdef Py_ssize_t size = len(y)
    loss_values(
        loss_of(code), size, doubles(y, size), doubles(margin, size), doubles(out, size)
    )


def derivatives(code, y, margin, pull, curvature):
    """Each row's -dl/du and second derivative."""
    cdef Py_ssize_t size = len(y)
    expand_many(
        loss_of(code), size, doubles(y, size), doubles(margin, size), NULL,
        doubles(pull, size), doubles(curvature, size),
    )


def half_deviances(code, const double[::1] y, const double[::1] margin, out):
    """Each row's loss less the least that its label allows."""
    cdef Loss loss = loss_of(code)
    cdef Py_ssize_t i, size = min(y.shape[0], margin.shape[0])
    cdef double* values = doubles(out, size)
    with nogil:
        for i in range(size):
            values[i] = half_deviance(loss, y[i], margin[i])


def least_losses(code, y, out):
    """The least loss that each label allows, as the solver's sweeps count it."""
    cdef Loss loss = loss_of(code)
    cdef Py_ssize_t i, size = len(y)
    cdef const double* labels = doubles(y, size)
    cdef double* values = doubles(out, size)
    with nogil:
        for i in range(size):
            values[i] = least_value(loss, labels[i])
