"""Margins and losses of a fixed model."""

from libc.math cimport fabs

from .arrays cimport doubles
from .elementary cimport exp
from .losses cimport Loss, add_least_values, expand_many, loss_of, omits_constant
from .rows cimport Matrix, Row, dot, matrix_of, read_row
from .softmax cimport softmax


cdef struct Job:
    Matrix X
    const double* coef
    const double* intercept
    Py_ssize_t n_outputs
    double* margins


cdef Py_ssize_t run(const Row* kind, Job* job) noexcept nogil:
    cdef Row row
    cdef Matrix X = job.X
    cdef Py_ssize_t i, k, n_outputs = job.n_outputs
    cdef double* margins = job.margins
    cdef const double* coef = job.coef
    cdef double first = job.intercept[0]
    for i in range(X.n_rows):
        read_row(&row, &X, i)
        margins[0] = dot(&row, coef) + first
        for k in range(1, n_outputs):
            margins[k] = dot(&row, coef + k * X.n_columns) + job.intercept[k]
        margins += n_outputs
    return 0


include "dispatch.pxi"


def margins(rows, coef, intercept, out):
    """out = X coef' + intercept."""
    cdef Job job
    job.X = matrix_of(rows)
    job.n_outputs = len(intercept)
    job.coef = doubles(coef, job.n_outputs * job.X.n_columns)
    job.intercept = doubles(intercept, job.n_outputs)
    job.margins = doubles(out, job.n_outputs * job.X.n_rows)
    with nogil:
        dispatch(job.X.storage, &job)


def probabilities(margin, out):
    """Each class's, from one margin for two classes or else from one for each."""
    cdef Py_ssize_t i, n_rows = out.shape[0], n_classes = out.shape[1]
    cdef Py_ssize_t n_outputs = n_classes if margin.ndim == 2 else 1
    cdef const double* u = doubles(margin, n_rows * n_outputs)
    cdef double* shares = doubles(out, n_rows * max(n_classes, 2))
    cdef double tail, large
    score_room = bytearray(n_classes * sizeof(double))
    cdef double* scores = <double*><char*>score_room
    with nogil:
        if n_outputs > 1:
            for i in range(n_rows):
                softmax(n_classes, 0, u + i * n_classes, shares + i * n_classes, scores)
        else:
            for i in range(n_rows):
                tail = exp(-fabs(u[i]))
                large = 1 / (1 + tail)
                shares[2 * i] = tail * large if u[i] > 0 else large
                shares[2 * i + 1] = large if u[i] > 0 else tail * large


cdef add_least(code, y, double factor, out):
    cdef Loss loss = loss_of(code)
    cdef Py_ssize_t size = len(y)
    cdef const double* labels = doubles(y, size)
    cdef double* values = doubles(out, size)
    with nogil:
        add_least_values(loss, size, labels, factor, values)


cdef write_values(code, y, margin, bint less_least, out):
    cdef Loss loss = loss_of(code)
    cdef Py_ssize_t size = len(y)
    cdef const double* labels = doubles(y, size)
    cdef const double* margins = doubles(margin, size)
    cdef double* values = doubles(out, size)
    with nogil:
        expand_many(loss, size, labels, margins, values, NULL, NULL)
    if less_least:
        add_least(code, y, -1, out)


def losses(code, y, margin, out):
    write_values(code, y, margin, omits_constant(loss_of(code)), out)


def derivatives(code, y, margin, score, curvature):
    """Each row's -dl/du and second derivative."""
    cdef Py_ssize_t size = len(y)
    expand_many(
        loss_of(code), size, doubles(y, size), doubles(margin, size), NULL,
        doubles(score, size), doubles(curvature, size),
    )


def half_deviances(code, y, margin, out):
    """Each row's loss less the least that its label allows."""
    write_values(code, y, margin, True, out)


def add_least_losses(code, y, out):
    """Add the least loss that each label allows, as the solver's sweeps count it."""
    add_least(code, y, 1, out)
