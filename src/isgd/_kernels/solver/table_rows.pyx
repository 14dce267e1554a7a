"""Read a table row by row: as compressed rows, and for a dense Gram matrix.

With the terms in the inner loop, repeated additions to one level's sum overlap.
"""

from libc.stdint cimport int32_t, int64_t

from ..common.arrays cimport doubles, indices, integers
from ..common.lanes cimport prefetch
from .terms cimport Term, Terms, code_at, value_at, view_terms


cdef enum:
    TILE = 64  # rows, of which a line each stays in the first-level cache


def compress(table, values, columns, starts):
    """Write CSR arrays, which have room for an entry in every row and term."""
    cdef Terms X
    _room = view_terms(table, table.terms, &X)
    cdef double* value = doubles(values, X.n_rows * X.size)
    cdef int32_t* column = indices(columns, X.n_rows * X.size)
    cdef int32_t* start = indices(starts, X.n_rows + 1)
    cdef Py_ssize_t i, t
    cdef int32_t code, size = 0
    with nogil:
        for i in range(X.n_rows):
            start[i] = size
            for t in range(X.size):
                code = code_at(X.terms + t, i)
                column[size] = <int32_t>X.terms[t].first + code
                value[size] = value_at(X.terms + t, i)
                size += code >= 0
        start[X.n_rows] = size


def gather(table, numbers, centre, rows, block):
    """Write x − centre of some rows, in terms that have no codes. The rest is 1."""
    cdef Terms X
    _room = view_terms(table, numbers, &X)
    cdef Py_ssize_t i, t, size, start = 0, n = len(rows), k = block.shape[1]
    cdef const int64_t* chosen = integers(rows, n)
    cdef const double* centres = doubles(centre, X.n_columns)
    cdef double* z = doubles(block, n * max(k, X.size))
    cdef double middle
    cdef const double* ahead
    cdef Term term
    with nogil:
        while start < n:
            size = min(TILE, n - start)
            for t in range(X.size):
                term = X.terms[t]
                middle = centres[term.first] if centres else 0.0
                ahead = X.terms[min(t + 2, X.size - 1)].values
                for i in range(size):
                    z[i * k + t] = value_at(&term, chosen[start + i]) - middle
                    if ahead:
                        prefetch(ahead + chosen[start + i])
            for t in range(X.size, k):
                for i in range(size):
                    z[i * k + t] = 1
            start, z = start + size, z + size * k


def count(table, coded, slots, rows, weight, block, crossed, half):
    """Add Σ w x z' to `crossed`, and half of Σ w x x' to `half` unless that is None.

    x is a row in the `coded` terms, whose columns have `slots` (−1 for none), and z is
    its row in `block`. `half` plus its transpose is the whole sum.
    """
    cdef Terms X
    _room = view_terms(table, coded, &X)
    cdef Py_ssize_t i, a, b, n = len(rows), width = len(crossed), k = block.shape[1]
    cdef const int64_t* chosen = integers(rows, n)
    cdef const int32_t* slot_of = indices(slots, X.n_columns)
    cdef const double* w = doubles(weight, n)
    cdef const double* z = doubles(block, n * k)
    cdef double* cross = doubles(crossed, width * k)
    cdef double* pairs = doubles(half, width * width)
    cdef bytearray entries = bytearray(X.size * (sizeof(double) + sizeof(int32_t)))
    cdef double* x = <double*><char*>entries
    cdef int32_t* slot = <int32_t*>(x + X.size)
    cdef int32_t code, place
    cdef double weighted
    cdef double* line
    with nogil:
        for i in range(n):
            # An absent entry is a 0 in the first slot, which spares a branch.
            for a in range(X.size):
                code = X.terms[a].codes[chosen[i]]
                place = slot_of[X.terms[a].first + max(code, 0)]
                x[a] = value_at(X.terms + a, chosen[i]) * ((code | place) >= 0)
                slot[a] = max(place, 0)
            for a in range(X.size):
                weighted, line = w[i] * x[a], cross + slot[a] * k
                for b in range(k):
                    line[b] += weighted * z[i * k + b]
                if pairs:
                    line = pairs + slot[a] * width
                    line[slot[a]] += 0.5 * weighted * x[a]
                    for b in range(a):
                        line[slot[b]] += weighted * x[b]
