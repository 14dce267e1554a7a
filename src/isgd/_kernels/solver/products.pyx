"""The products of a lasso: with its working set, and of several models with all of X.

Arrays have a line for each model or class. BLAS would first copy X, which for so few
lines takes three times as long as the product.
"""

import numpy as np

from ..common.arrays cimport doubles
from ..common.lanes cimport Lanes, load, prefetch, splat, store, total
from ..common.rows cimport (
    CSR64,
    DENSE32,
    DENSE64,
    Csr64,
    Dense32,
    Dense64,
    DenseRow,
    Matrix,
    axpy,
    dot,
    matrix_of,
    read_row,
)
from .unknowns cimport BATCH, Line, Unknowns, read_line, sparse_dots, unknowns_of

include "mean_loss.pxi"


cdef enum:
    ROWS = 4  # by 3 models, or by 2 vectors of columns, fill the registers


cdef void by_lines(
    const Line* kind, const Unknowns* unknowns, double* by_unknown, double* by_row,
    bint transposed,
) noexcept nogil:
    cdef Line line
    cdef Py_ssize_t j, first
    for j in range(unknowns.size):
        first = read_line(&line, unknowns, j)
        if transposed:
            by_unknown[j] = dot(&line, by_row + first)
        elif by_unknown[j]:
            axpy(&line, by_unknown[j], by_row + first)


def with_columns(unknowns, by_unknown, by_row, bint transposed):
    """by_row += Z by_unknown, or if transposed, by_unknown = Z' by_row."""
    cdef Unknowns Z = unknowns_of(unknowns)
    cdef double* amounts = doubles(by_unknown, Z.size)
    cdef double* values = doubles(by_row, len(by_row) * Z.lines.n_columns)
    with nogil:
        if Z.lines.storage == DENSE64:
            by_lines(<Dense64*>NULL, &Z, amounts, values, transposed)
        else:
            by_lines(<Csr64*>NULL, &Z, amounts, values, transposed)


def with_all_columns(columns, lines):
    """lines X, for a sparse X whose `columns` are stored as rows."""
    cdef Matrix Z = matrix_of(columns)
    cdef Py_ssize_t i, j, t, count, n = Z.n_columns, k = 0, n_lines = len(lines)
    if Z.storage != CSR64:
        raise ValueError("Expected sparse float64 lines, with int32 indices.")
    found, room = np.empty((n_lines, Z.n_rows)), np.zeros((n, BATCH))
    cdef const double* given = doubles(lines, n_lines * n)
    cdef double* out = doubles(found, 0)
    cdef double* table = doubles(room, 0)
    cdef double[BATCH] dots
    cdef Csr64 line
    with nogil:
        while k < n_lines:
            count = min(n_lines - k, BATCH)
            for i in range(n):
                for t in range(count):
                    table[i * BATCH + t] = given[(k + t) * n + i]
            for j in range(Z.n_rows):
                read_row(&line, &Z, j)
                if count == 1:
                    dots[0] = dot(&line, given + k * n)
                else:
                    sparse_dots(&line, NULL, table, dots)
                for t in range(count):
                    out[(k + t) * Z.n_rows + j] = dots[t]
            k += count
    return found


cdef void margins_of(
    const DenseRow* kind, const Matrix* X, Py_ssize_t n_lines, const double* coefs,
    double* out,
) noexcept nogil:
    """Past the last row or line, it takes the last one again."""
    cdef DenseRow[ROWS] rows
    cdef Lanes[ROWS][3] sums
    cdef double[ROWS][3] rests
    cdef (const double*)[3] lines
    cdef Py_ssize_t a, b, i, j, k, n = X.n_rows, p = X.n_columns, whole = p & ~3
    for i in range(0, n, 4):
        for a in range(ROWS):
            read_row(&rows[a], X, min(i + a, n - 1))
        for k in range(0, n_lines, 3):
            for b in range(3):
                lines[b] = coefs + min(k + b, n_lines - 1) * p
                for a in range(ROWS):
                    sums[a][b], rests[a][b] = splat(0), 0
            for j in range(0, whole, 4):
                prefetch(rows[ROWS - 1].values + p + ROWS * j + 8 * (k & 1))
                for a in range(ROWS):
                    for b in range(3):
                        sums[a][b] += load(rows[a].values + j) * load(lines[b] + j)
            for j in range(whole, p):
                for a in range(ROWS):
                    for b in range(3):
                        rests[a][b] += rows[a].values[j] * lines[b][j]
            for a in range(ROWS):
                for b in range(3):
                    j = min(k + b, n_lines - 1) * n + min(i + a, n - 1)
                    out[j] = total(sums[a][b]) + rests[a][b]


cdef void add_gradients(
    const DenseRow* kind, const Matrix* X, Py_ssize_t n_lines, const double* slopes,
    double* out,
) noexcept nogil:
    """By tiles of columns, for which `out` stays in the cache."""
    cdef DenseRow[ROWS] rows
    cdef Lanes[ROWS][2] x
    cdef Lanes left, right
    cdef Py_ssize_t a, i, j, k, end, start = 0, n = X.n_rows, p = X.n_columns
    cdef Py_ssize_t tile = max(16384 // n_lines, 64) & ~7
    cdef const double* factors
    cdef double* line
    while start < p:
        end = min(start + tile, p)
        for i in range(0, n & ~3, 4):
            for a in range(ROWS):
                read_row(&rows[a], X, i + a)
            for j in range(start, end & ~7, 8):
                for a in range(ROWS):
                    prefetch(rows[a].values + j + ROWS * p)
                    x[a][0] = load(rows[a].values + j)
                    x[a][1] = load(rows[a].values + j + 4)
                for k in range(n_lines):
                    factors, line = slopes + k * n + i, out + k * p + j
                    left, right = load(line), load(line + 4)
                    for a in range(ROWS):
                        left += splat(factors[a]) * x[a][0]
                        right += splat(factors[a]) * x[a][1]
                    store(line, left)
                    store(line + 4, right)
            for j in range(end & ~7, end):
                for k in range(n_lines):
                    factors = slopes + k * n + i
                    out[k * p + j] += (
                        factors[0] * rows[0].values[j] + factors[1] * rows[1].values[j]
                    ) + (
                        factors[2] * rows[2].values[j] + factors[3] * rows[3].values[j]
                    )
        start = end
    for i in range(n & ~3, n):
        read_row(&rows[0], X, i)
        for k in range(n_lines):
            axpy(&rows[0], slopes[k * n + i], out + k * p)


def with_rows(rows, lines, bint transposed):
    """lines X', or if transposed, lines X, for dense rows."""
    cdef Matrix X = matrix_of(rows)
    cdef Py_ssize_t n_lines = len(lines)
    cdef const double* given = doubles(
        lines, n_lines * (X.n_rows if transposed else X.n_columns)
    )
    if X.storage != DENSE64 and X.storage != DENSE32:
        raise ValueError("Expected dense rows.")
    found = np.zeros((n_lines, X.n_columns if transposed else X.n_rows))
    cdef double* out = doubles(found, 0)
    with nogil:
        if transposed and X.storage == DENSE64:
            add_gradients(<Dense64*>NULL, &X, n_lines, given, out)
        elif transposed:
            add_gradients(<Dense32*>NULL, &X, n_lines, given, out)
        elif X.storage == DENSE64:
            margins_of(<Dense64*>NULL, &X, n_lines, given, out)
        else:
            margins_of(<Dense32*>NULL, &X, n_lines, given, out)
    return found
