"""Sparse Gram matrices and Schur complements; see data/symmetric.py.

Compressed rows have SciPy's names, with float64 values and 32-bit indices.
"""

from libc.stdint cimport int32_t, int64_t

from ..common.arrays cimport doubles, indices, integers
from .line cimport Csr, csr_of

include "sparse_gram.pxi"


def survey(half, degrees, below):
    """Add up each unknown's neighbours, and raise `below` to the last one before it."""
    cdef Csr A = csr_of(half)
    cdef int32_t* degree = indices(degrees, A.n_rows)
    cdef int32_t* last = indices(below, A.n_rows)
    cdef int32_t i, j, k, own
    with nogil:
        for i in range(A.n_rows):
            own = last[i]
            for k in range(A.starts[i], A.starts[i + 1]):
                j = A.columns[k]
                degree[j] += 1
                own = max(own, j if j < i else -1)
                last[j] = max(last[j], i if i < j else -1)
            degree[i] += A.starts[i + 1] - A.starts[i]
            last[i] = own


def choose(half, order, marks):
    """Take unknowns in this order, but none that is coupled to one already taken.

    `marks` come as zeros, and become -1 for those.
    """
    cdef Csr A = csr_of(half)
    cdef Py_ssize_t i, k, step, size = len(order)
    cdef const int64_t* candidates = integers(order, size)
    cdef int32_t* mark = indices(marks, A.n_rows)
    with nogil:
        for step in range(size):
            i = candidates[step]
            for k in range(A.starts[i], A.starts[i + 1]):
                mark[i] |= mark[A.columns[k]] < 0
            if mark[i] == 0:
                for k in range(A.starts[i], A.starts[i + 1]):
                    mark[A.columns[k]] = 1
                mark[i] = -1


def split(half, places, coupling, rest):
    """Unknown j becomes number places[j] of `rest`, or row ~places[j] of `coupling`.

    The starts of that are given, each one a place late, and end up in place.
    """
    cdef Csr A = csr_of(half), B = csr_of(coupling), C = csr_of(rest)
    cdef const int32_t* place = indices(places, A.n_rows)
    cdef int32_t* ends = B.starts + 1
    cdef int32_t i, j, k, own, at, size = 0
    with nogil:
        C.starts[0] = 0
        for i in range(A.n_rows):
            own = place[i]
            if own < 0:
                at = ends[~own]
                for k in range(A.starts[i], A.starts[i + 1]):
                    B.values[at], B.columns[at] = A.values[k], place[A.columns[k]]
                    at += 1
                ends[~own] = at
                continue
            for k in range(A.starts[i], A.starts[i + 1]):
                j = place[A.columns[k]]
                if j < 0:
                    B.values[ends[~j]], B.columns[ends[~j]] = A.values[k], own
                    ends[~j] += 1
                else:
                    C.values[size], C.columns[size] = A.values[k], j
                    size += 1
            C.starts[own + 1] = size


def add_densely(half, matrix):
    cdef Csr A = csr_of(half)
    cdef Py_ssize_t i, k, n = A.n_rows
    cdef double* cells = doubles(matrix, n * n)
    with nogil:
        for i in range(n):
            for k in range(A.starts[i], A.starts[i + 1]):
                cells[i * n + A.columns[k]] += A.values[k]
                cells[A.columns[k] * n + i] += A.values[k]


cdef inline double dot(Csr A, Py_ssize_t i, const double* x) noexcept nogil:
    cdef Py_ssize_t k = A.starts[i], stop = A.starts[i + 1]
    cdef double even = 0, odd = 0
    while k + 1 < stop:
        even += A.values[k] * x[A.columns[k]]
        odd += A.values[k + 1] * x[A.columns[k + 1]]
        k += 2
    return even + odd + (A.values[k] * x[A.columns[k]] if k < stop else 0.0)


cdef inline void add_row(Csr A, Py_ssize_t i, double times, double* y) noexcept nogil:
    cdef Py_ssize_t k = A.starts[i], stop = A.starts[i + 1]
    while k + 1 < stop:
        y[A.columns[k]] += times * A.values[k]
        y[A.columns[k + 1]] += times * A.values[k + 1]
        k += 2
    if k < stop:
        y[A.columns[k]] += times * A.values[k]


def multiply(half, matrix, weights, vectors, products):
    """Each row of `vectors` times half + B' diag(weights) B, where B is `matrix`."""
    cdef Csr A = csr_of(half), B = csr_of(matrix)
    cdef Py_ssize_t i, _, n = A.n_rows, n_vectors = len(vectors)
    cdef const double* diagonal = doubles(half.diagonal, n)
    cdef const double* w = doubles(weights, B.n_rows)
    cdef const double* x = doubles(vectors, n * n_vectors)
    cdef double* y = doubles(products, n * n_vectors)
    with nogil:
        for _ in range(n_vectors):
            for i in range(n):
                y[i] = diagonal[i] * x[i] + dot(A, i, x)
            for i in range(n):
                add_row(A, i, x[i], y)
            for i in range(B.n_rows):
                add_row(B, i, w[i] * dot(B, i, x), y)
            x, y = x + n, y + n
