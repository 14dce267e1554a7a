"""A table's Gram matrix Σ w z z', in one read; see data/table_gram.py.

Numbers and the intercept have the first positions, padded to whole lanes.
"""

from libc.stdint cimport int32_t, int64_t

import numpy as np

from ..common.arrays cimport doubles, indices
from ..common.lanes cimport load, prefetch, splat, store
from .line cimport Csr, Line, add_to, csr_in
from .terms cimport Term, Terms, view_terms


cdef enum:
    CHUNK = 128  # rows that are put in row order at a time

cdef packed struct Pair:
    double value
    int32_t position

cdef struct Counter:  # of a coded term; its lines start with that of the code -1
    int32_t offset  # the position of that code
    Py_ssize_t n_summed  # the earlier terms that a line covers; the others are listed
    Py_ssize_t size  # of a line: its sums, the level's square, and its end in `pairs`
    double* lines
    Pair* pairs

cdef struct Chunk:
    Py_ssize_t n_numbers
    Py_ssize_t n_lanes
    Py_ssize_t n_coded
    double* numbers
    double* values
    int32_t* positions


cdef Counter counter_of(own) except *:
    cdef Py_ssize_t size = own.lines.shape[1]
    cdef double* lines = doubles(own.lines, (own.term.width + 1) * size)
    return Counter(own.offset, own.n_summed, size, lines, <Pair*>indices(own.pairs, 0))


cdef inline double* line_at(const Counter* own, Py_ssize_t position) noexcept nogil:
    return own.lines + (position - own.offset) * own.size


cdef inline int64_t* end_of(const Counter* own, double* line) noexcept nogil:
    return <int64_t*>(line + own.size - 1)


cdef inline void gather(
    const Term* terms, const Counter* counters, const double* centre, Py_ssize_t start,
    Py_ssize_t size, Chunk X,
) noexcept nogil:
    cdef Py_ssize_t i, t, a, step
    cdef Term term
    cdef double middle
    cdef double* out
    cdef int32_t offset
    for t in range(X.n_numbers + X.n_coded):
        term, middle, a = terms[t], 0, t - X.n_numbers
        if a < 0:
            out, step = X.numbers + t, X.n_lanes
            middle = centre[term.first] if centre else 0.0
        else:
            out, step, offset = X.values + a, X.n_coded, counters[a].offset + 1
            for i in range(size):
                X.positions[i * step + a] = term.codes[start + i] + offset
            for i in range(size if counters[a].n_summed < a else 0):
                prefetch(line_at(counters + a, X.positions[i * step + a]))
                prefetch(line_at(counters + a, X.positions[i * step + a] + 1) - 1)
        if term.values:
            for i in range(size):
                out[i * step] = term.values[start + i] - middle
        elif term.singles:
            for i in range(size):
                out[i * step] = term.singles[start + i] - middle


cdef inline void add_lanes(
    double* line, double times, const double* z, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t k = 4
    store(line, load(line) + splat(times) * load(z))
    while k < size:
        store(line + k, load(line + k) + splat(times) * load(z + k))
        k += 4


cdef inline void add_term(
    Counter own, Py_ssize_t a, Chunk X, const double* w, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i, b
    cdef const int32_t* position = X.positions
    cdef const double* x = X.values
    cdef double* line
    cdef Pair* pair
    cdef double weighted
    for i in range(size):
        line, weighted = line_at(&own, position[a]), w[i] * x[a]
        add_lanes(line, weighted, X.numbers + i * X.n_lanes, X.n_lanes)
        line[own.size - 2] += weighted * x[a]
        for b in range(own.n_summed):
            line[position[b]] += weighted * x[b]
        if own.n_summed < a:
            pair = own.pairs + end_of(&own, line)[0]
            end_of(&own, line)[0] += a - own.n_summed
            for b in range(own.n_summed, a):
                pair[b - own.n_summed] = Pair(weighted * x[b], position[b])
        position, x = position + X.n_coded, x + X.n_coded


def count(table, numbers, coded, centre, weights, square):
    """Fill the `coded` terms' lines and pairs, and the numbers' lower triangle."""
    cdef Terms T
    _room = view_terms(table, numbers + [own.term for own in coded], &T)
    cdef Py_ssize_t i, a, size, start = 0, k = len(square), n_coded = len(coded)
    cdef bytearray room = bytearray(n_coded * sizeof(Counter))
    cdef Counter* counters = <Counter*><char*>room
    for a in range(n_coded):
        counters[a] = counter_of(coded[a])
    size = CHUNK * n_coded
    held = np.zeros((CHUNK, k)), np.ones(size), np.empty(size, np.int32)
    held[0][:, len(numbers)] = 1
    cdef Chunk X = Chunk(
        len(numbers), k, n_coded, doubles(held[0], 0), doubles(held[1], 0),
        indices(held[2], 0),
    )
    cdef const double* middle = doubles(centre, T.n_columns)
    cdef const double* w = doubles(weights, T.n_rows)
    cdef double* sums = doubles(square, k * k)
    cdef const double* z
    with nogil:
        while start < T.n_rows:
            size = min(CHUNK, T.n_rows - start)
            gather(T.terms, counters, middle, start, size, X)
            for i in range(size):
                z = X.numbers + i * k
                for a in range(X.n_numbers + 1):
                    add_lanes(sums + a * k, w[start + i] * z[a], z, a + 1)
            for a in range(n_coded):
                add_term(counters[a], a, X, w + start, size)
            start += size


def write(coded, places, half, Py_ssize_t size):
    """Append a term's rows to the `size` entries so far. Returns their new number.

    `places` has each position's row and column, or -1. Starts are left as sizes.
    """
    cdef Counter own = counter_of(coded)
    cdef Csr out = csr_in(half.data, half.indices, half.indptr)
    cdef double* diagonal = doubles(half.diagonal, out.n_rows)
    cdef Py_ssize_t i, j, k, before, first = 0, n_lines = len(coded.lines)
    cdef const int32_t* place = indices(places, own.offset + n_lines)
    sums, marks = np.zeros(own.offset), np.zeros(2 * own.offset + 1, np.int32)
    cdef Line listed = Line(doubles(sums, 0), indices(marks, 0), NULL, 0)
    listed.columns = listed.seen + own.offset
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
                diagonal[place[i]] = line[own.size - 2]
                out.starts[place[i] + 1] = size - before
            first = end_of(&own, line)[0]
    return size
