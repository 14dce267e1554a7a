"""A table's Gram matrix Σ w z z', term by term; see data/table_gram.py.

A term's *line* for a level has the sums with all earlier positions, and then with
itself. Numbers and the intercept come first, padded to whole lanes.
"""

from libc.stdint cimport int32_t

import numpy as np

from ..common.arrays cimport doubles, indices
from ..common.lanes cimport load, splat, store
from .line cimport Csr, Line, add_to, csr_in
from .terms cimport Term, Terms, view_terms


cdef enum:
    CHUNK = 128  # rows that are gathered at a time

cdef struct Rows:
    const Term* terms  # the numbers, and then those that have codes
    Py_ssize_t n_numbers
    Py_ssize_t n_lanes  # the positions of the numbers
    Py_ssize_t n_coded
    const int32_t* offsets  # of each coded term: the position for its code -1
    const double* centre
    const double* weights
    # Of the chunk, row by row.
    double* w
    double* numbers
    double* values
    int32_t* positions

cdef struct Output:
    Csr rows  # for now, starts[i + 1] is the size of row i
    double* diagonal
    const int32_t* slots  # each position's row and column, or -1
    Py_ssize_t size


cdef tuple view_rows(layout, Py_ssize_t n_coded, Rows* rows):
    """With the first coded terms. The caller keeps the result alive."""
    cdef Terms X
    room = view_terms(layout.table, layout.numbers + layout.coded[:n_coded], &X)
    cdef Py_ssize_t i, k = layout.offsets[0]
    reals, codes = np.zeros(CHUNK * (1 + k + n_coded)), np.empty(CHUNK * n_coded, "i4")
    cdef double* w = doubles(reals, 0)
    rows[0] = Rows(
        X.terms, len(layout.numbers), k, n_coded, indices(layout.offsets, n_coded),
        doubles(layout.centre, X.n_columns), doubles(layout.weights, X.n_rows), w,
        w + CHUNK, w + CHUNK * (1 + k), indices(codes, 0),
    )
    for i in range(CHUNK):
        rows.numbers[i * k + rows.n_numbers] = 1
    for i in range(CHUNK * n_coded):
        rows.values[i] = 1
    return room, reals, codes


cdef inline void gather(Rows X, const int32_t* at, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, t, step
    cdef Term term
    cdef double middle
    cdef double* out
    cdef int32_t offset
    for i in range(size):
        X.w[i] = X.weights[at[i]]
    for t in range(X.n_numbers + X.n_coded):
        term, middle = X.terms[t], 0
        if t < X.n_numbers:
            out, step = X.numbers + t, X.n_lanes
            middle = X.centre[term.first] if X.centre else 0.0
        else:
            out, step = X.values + t - X.n_numbers, X.n_coded
            offset = X.offsets[t - X.n_numbers] + 1
            for i in range(size):
                X.positions[i * step + t - X.n_numbers] = term.codes[at[i]] + offset
        if term.values:
            for i in range(size):
                out[i * step] = term.values[at[i]] - middle
        elif term.singles:
            for i in range(size):
                out[i * step] = term.singles[at[i]] - middle


cdef inline void add_lanes(
    double* line, double times, const double* z, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t k = 4
    store(line, load(line) + splat(times) * load(z))
    while k < size:
        store(line + k, load(line + k) + splat(times) * load(z + k))
        k += 4


def add_lines(layout, Py_ssize_t n_coded, cells, firsts):
    """Sum all lines of the numbers and the first coded terms, from `firsts` on."""
    cdef Rows X
    _room = view_rows(layout, n_coded, &X)
    cdef double* sums = doubles(cells, firsts[n_coded])
    cdef const int32_t* first = indices(firsts, n_coded)
    cdef Py_ssize_t i, a, b, size, width, start = 0, n = layout.table.n_rows
    cdef Py_ssize_t k = X.n_lanes
    cdef int32_t[CHUNK] at
    cdef const int32_t* position
    cdef const double* x
    cdef const double* z
    cdef double* line
    cdef double weighted
    with nogil:
        while start < n:
            size = min(CHUNK, n - start)
            for i in range(size):
                at[i] = start + i
            gather(X, at, size)
            for i in range(size):
                z, x = X.numbers + i * k, X.values + i * n_coded
                position = X.positions + i * n_coded
                for a in range(X.n_numbers + 1):
                    add_lanes(sums + a * k, X.w[i] * z[a], z, a + 1)
                for a in range(n_coded):
                    weighted, width = X.w[i] * x[a], X.offsets[a]
                    line = sums + first[a] + (position[a] - width) * (width + 1)
                    add_lanes(line, weighted, z, k)
                    line[width] += weighted * x[a]
                    for b in range(a):
                        line[position[b]] += weighted * x[b]
            start += size


cdef Output output_of(layout, half, Py_ssize_t size) except *:
    cdef Csr rows = csr_in(half.data, half.indices, half.indptr)
    return Output(
        rows, doubles(half.diagonal, rows.n_rows), indices(layout.slots, 0), size
    )


cdef inline void write(Output* out, int32_t row, int32_t j, double x) noexcept nogil:
    out.rows.columns[out.size], out.rows.values[out.size] = out.slots[j], x
    out.size += (x != 0) & ((out.slots[j] | row) >= 0)


def write_lines(layout, cells, Py_ssize_t first, half, Py_ssize_t size):
    """Append the lines from position `first` on. Returns the new number of entries."""
    cdef Output out = output_of(layout, half, size)
    cdef Py_ssize_t i, j, n_lines = len(cells), width = cells.shape[1] - 1
    cdef const double* line = doubles(cells, 0)
    cdef int32_t row
    with nogil:
        for i in range(n_lines):
            row, size = out.slots[first + i], out.size
            if row >= 0:
                for j in range(width):
                    write(&out, row, j, line[j])
                out.diagonal[row] = line[width]
                out.rows.starts[row + 1] = out.size - size
            line += width + 1
    return out.size


def sort_rows(codes, Py_ssize_t n_levels):
    """The rows in the order of their codes, by counting."""
    cdef Py_ssize_t i, n = len(codes)
    cdef const int32_t* code = indices(codes, n)
    starts, order = np.zeros(n_levels + 2, np.int32), np.empty(n, np.int32)
    cdef int32_t* ends = indices(starts, 0) + 1
    cdef int32_t* rows = indices(order, n)
    with nogil:
        for i in range(n):
            ends[code[i] + 1] += 1
        for i in range(n_levels):
            ends[i] += ends[i - 1]
        for i in range(n):
            rows[ends[code[i]]] = i
            ends[code[i]] += 1
    return order


cdef inline void flush(
    Output* out, Line* line, int32_t position, Py_ssize_t n_dense, double square
) noexcept nogil:
    cdef Py_ssize_t k, j, size = out.size
    cdef int32_t row = out.slots[position]
    for j in range(n_dense):
        write(out, row, j, line.sums[j])
        line.sums[j] = 0
    for k in range(line.size):
        j = line.columns[k]
        write(out, row, j, line.sums[j])
        line.sums[j] = 0
    line.size = 0
    if row >= 0:
        out.diagonal[row], out.rows.starts[row + 1] = square, out.size - size


def write_sorted(layout, Py_ssize_t a, order, half, Py_ssize_t size):
    """Sum and append the lines of coded term a, one at a time, from rows in `order`."""
    cdef Rows X
    _room = view_rows(layout, a + 1, &X)
    cdef Output out = output_of(layout, half, size)
    cdef Py_ssize_t i, b, start = 0, n = len(order), width = X.offsets[a]
    cdef const int32_t* rows = indices(order, n)
    sums, marks = np.zeros(width), np.zeros(2 * width + 1, np.int32)
    cdef Line line = Line(doubles(sums, 0), indices(marks, 0), NULL, 0)
    line.columns = line.seen + width
    cdef int32_t level = width
    cdef const int32_t* position
    cdef const double* x
    cdef double weighted, square = 0
    with nogil:
        while start < n:
            size = min(CHUNK, n - start)
            gather(X, rows + start, size)
            for i in range(size):
                position, x = X.positions + i * (a + 1), X.values + i * (a + 1)
                if position[a] != level:
                    flush(&out, &line, level, X.n_numbers + 1, square)
                    level, square = position[a], 0
                weighted = X.w[i] * x[a]
                square += weighted * x[a]
                add_lanes(line.sums, weighted, X.numbers + i * X.n_lanes, X.n_lanes)
                for b in range(a):
                    add_to(&line, level, position[b], weighted * x[b])
            start += size
        flush(&out, &line, level, X.n_numbers + 1, square)
    return out.size
