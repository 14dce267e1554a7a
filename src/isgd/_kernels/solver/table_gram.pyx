"""A table's Gram matrix Σ w z z', in one read; see data/table_gram.py.

Numbers and the intercept have the first positions, padded to whole lanes.
"""

from libc.stdint cimport int32_t, int64_t

import numpy as np

from ..common.arrays cimport doubles, indices
from ..common.lanes cimport Lanes, load, prefetch, splat, store
from .line cimport Csr, Line, add_to, csr_of
from .terms cimport Term, Terms, view_terms


cdef enum:
    CHUNK = 256  # rows, which each loop over a term or a pair of terms takes at a time

cdef packed struct Pair:
    double value
    int32_t position

cdef struct Counter:  # of a coded term; its lines start with that of the code -1
    int32_t offset  # the position of that code
    Py_ssize_t n_summed  # the earlier terms that a line covers; the others are listed
    Py_ssize_t size  # of a line: its sums, a slope's square, and its end in `pairs`
    double* lines
    Pair* pairs

cdef struct Chunk:
    Py_ssize_t start
    Py_ssize_t size
    Py_ssize_t n_lanes
    double* numbers  # in row order
    double* values  # CHUNK for each coded term, of which a factor's stay 1


cdef Counter counter_of(own) except *:
    cdef Py_ssize_t size = own.lines.shape[1]
    cdef double* lines = doubles(own.lines, (own.term.width + 1) * size)
    return Counter(own.offset, own.n_summed, size, lines, <Pair*>indices(own.pairs, 0))


cdef inline double* line_at(const Counter* own, Py_ssize_t position) noexcept nogil:
    return own.lines + (position - own.offset) * own.size


cdef inline int64_t* end_of(const Counter* own, double* line) noexcept nogil:
    return <int64_t*>(line + own.size - 1)


cdef inline void gather(
    const Term* term, double middle, Chunk X, double* out, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t i
    if term.values:
        for i in range(X.size):
            out[i * step] = term.values[X.start + i] - middle
    elif term.singles:
        for i in range(X.size):
            out[i * step] = term.singles[X.start + i] - middle


cdef void add_square(
    Chunk X, Py_ssize_t n, const double* w, double* out
) noexcept nogil:
    """Four of the first n positions at a time, with four before or among them."""
    cdef Py_ssize_t i, j, a, b, k = X.n_lanes
    cdef Lanes[4] sums
    cdef Lanes weighted
    for a in range(0, n, 4):
        for b in range(0, a + 1, 4):
            for j in range(4):
                sums[j] = splat(0)
            for i in range(X.size):
                weighted = splat(w[i]) * load(X.numbers + i * k + b)
                for j in range(4):
                    sums[j] += splat(X.numbers[i * k + a + j]) * weighted
            for j in range(4):
                store(out + (a + j) * k + b, load(out + (a + j) * k + b) + sums[j])


cdef inline void add_lanes(
    double** lines, const double* w, Chunk X, Py_ssize_t k
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* line
    cdef Lanes times
    for i in range(X.size):
        line, times = lines[i], splat(w[i])
        for j in range(0, k, 4):
            store(line + j, load(line + j) + times * load(X.numbers + i * k + j))


cdef void add_term(
    const Term* terms, const Counter* counters, Py_ssize_t a, Chunk X, const double* w
) noexcept nogil:
    """Its sums with the numbers, with itself, and with the coded terms before it."""
    cdef Counter own = counters[a]
    cdef Py_ssize_t i, b, offset
    cdef double* lines[CHUNK]
    cdef Pair* pairs[CHUNK]
    cdef double[CHUNK] weighted
    cdef const int32_t* codes = terms[a].codes + X.start
    cdef const double* x = X.values + a * CHUNK
    for i in range(X.size):
        lines[i] = own.lines + (codes[i] + 1) * own.size
        prefetch(lines[i])
    if terms[a].values or terms[a].singles:
        for i in range(X.size):
            weighted[i] = w[i] * x[i]
            lines[i][own.size - 2] += weighted[i] * x[i]
        w = weighted
    if X.n_lanes == 4:
        add_lanes(lines, w, X, 4)
    else:
        add_lanes(lines, w, X, X.n_lanes)
    for i in range(X.size if own.n_summed < a else 0):
        pairs[i] = own.pairs + end_of(&own, lines[i])[0]
        end_of(&own, lines[i])[0] += a - own.n_summed
        prefetch(pairs[i])
    for b in range(a):
        codes, x = terms[b].codes + X.start, X.values + b * CHUNK
        offset = counters[b].offset + 1
        if b < own.n_summed:
            for i in range(X.size):
                lines[i][offset + codes[i]] += w[i] * x[i]
        else:
            for i in range(X.size):
                pairs[i][b - own.n_summed] = Pair(w[i] * x[i], offset + codes[i])


def count(table, numbers, coded, centre, weights, square):
    """Fill the `coded` terms' lines and pairs, and the numbers' lower triangle."""
    cdef Terms T
    _room = view_terms(table, numbers + [own.term for own in coded], &T)
    cdef Py_ssize_t a, k = len(square), n_numbers = len(numbers), n_coded = len(coded)
    cdef bytearray room = bytearray(n_coded * sizeof(Counter))
    cdef Counter* counters = <Counter*><char*>room
    for a in range(n_coded):
        counters[a] = counter_of(coded[a])
    held = np.zeros((CHUNK, k)), np.ones(CHUNK * n_coded)
    held[0][:, n_numbers] = 1
    cdef Chunk X = Chunk(0, 0, k, doubles(held[0], 0), doubles(held[1], 0))
    cdef const double* centres = doubles(centre, T.n_columns)
    cdef const double* w = doubles(weights, T.n_rows)
    cdef double* sums = doubles(square, k * k)
    cdef double middle
    with nogil:
        while X.start < T.n_rows:
            X.size = min(CHUNK, T.n_rows - X.start)
            for a in range(n_numbers):
                middle = centres[T.terms[a].first] if centres else 0.0
                gather(T.terms + a, middle, X, X.numbers + a, k)
            add_square(X, n_numbers + 1, w + X.start, sums)
            for a in range(n_coded):
                gather(T.terms + n_numbers + a, 0, X, X.values + a * CHUNK, 1)
                add_term(T.terms + n_numbers, counters, a, X, w + X.start)
            X.start += X.size


def write(coded, places, Py_ssize_t intercept, half, Py_ssize_t size):
    """Append a term's rows to the `size` entries so far. Returns their new number.

    `places` has each position's row and column, or -1. Starts are left as sizes.
    A factor's square is its sum with the `intercept`, which is a position.
    """
    cdef Counter own = counter_of(coded)
    cdef Csr out = csr_of(half)
    cdef double* diagonal = doubles(half.diagonal, out.n_rows)
    cdef Py_ssize_t i, j, k, before, first = 0, n_lines = len(coded.lines)
    cdef const int32_t* place = indices(places, own.offset + n_lines)
    sums, marks = np.zeros(own.offset), np.zeros(2 * own.offset + 1, np.int32)
    cdef Line listed = Line(doubles(sums, 0), indices(marks, 0), NULL, 0)
    listed.columns = listed.seen + own.offset
    cdef Py_ssize_t square = intercept if coded.term.values is None else own.size - 2
    cdef double* line
    with nogil:
        for i in range(own.offset, own.offset + n_lines):
            line, before, listed.size = line_at(&own, i), size, 0
            if place[i] >= 0:
                for j in range(own.size - 2):
                    out.columns[size], out.values[size] = place[j], line[j]
                    size += (line[j] != 0) & (place[j] >= 0)
                for k in range(first, end_of(&own, line)[0]):
                    add_to(&listed, i, own.pairs[k].position, own.pairs[k].value)
                for k in range(listed.size):
                    j = listed.columns[k]
                    out.columns[size], out.values[size] = place[j], listed.sums[j]
                    size += (listed.sums[j] != 0) & (place[j] >= 0)
                    listed.sums[j] = 0
                diagonal[place[i]] = line[square]
                out.starts[place[i] + 1] = size - before
            first = end_of(&own, line)[0]
    return size
