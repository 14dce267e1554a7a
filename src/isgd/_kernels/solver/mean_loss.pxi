# The mean loss and its derivatives, for margins that have a line for each class.

import numpy as np

from ..common.arrays cimport doubles
from ..common.losses cimport Loss, expand_many, loss_of
from ..common.rows cimport Dense64, dot
from ..common.softmax cimport softmax, softmax_value


cdef enum:
    CHUNK = 256  # rows whose losses are taken together


cdef double expand_one(
    Loss loss, Py_ssize_t n, const double* y, const double* share, const double* u,
    double* slope, double* curvature,
) noexcept nogil:
    cdef double[CHUNK] values
    cdef Dense64 chunk
    cdef double mean = 0
    cdef Py_ssize_t i = 0, k
    while i < n:
        chunk = Dense64(share + i, min(n - i, CHUNK))
        expand_many(loss, chunk.size, y + i, u + i, values, slope + i, curvature + i)
        for k in range(chunk.size):  # a row without weight may have overflowed
            values[k] = values[k] if share[i + k] else 0.0
        for k in range(i, i + chunk.size):
            slope[k] = -share[k] * (slope[k] if share[k] else 0.0)
            curvature[k] = share[k] * (curvature[k] if share[k] else 0.0)
        mean += dot(&chunk, values)
        i += CHUNK
    return mean


def expand(code, y, share, margins):
    """The mean loss, and each row's share of dl/du and of the curvature.

    For softmax, the probabilities stand for the curvature.
    """
    cdef Loss loss = loss_of(code)
    cdef Py_ssize_t i, k, n = len(y), n_classes = len(margins)
    slopes, curvatures = np.empty((n_classes, n)), np.empty((n_classes, n))
    room = np.empty(3 * n_classes)
    cdef const double* labels = doubles(y, n)
    cdef const double* shares = doubles(share, n)
    cdef const double* u = doubles(margins, n_classes * n)
    cdef double* slope = doubles(slopes, 0)
    cdef double* curvature = doubles(curvatures, 0)
    cdef double* row = doubles(room, 0)
    cdef double* p = row + n_classes
    cdef double* score = p + n_classes
    cdef double mean = 0
    with nogil:
        if n_classes == 1:
            mean = expand_one(loss, n, labels, shares, u, slope, curvature)
        for i in range(n if n_classes > 1 else 0):
            for k in range(n_classes):
                row[k], p[k], score[k] = u[k * n + i], 0, 0
            if shares[i]:
                mean += shares[i] * softmax_value(
                    softmax(n_classes, <Py_ssize_t>labels[i], row, p, score)
                )
            for k in range(n_classes):
                slope[k * n + i] = -shares[i] * score[k]
                curvature[k * n + i] = shares[i] * p[k]
    return mean, slopes, curvatures
