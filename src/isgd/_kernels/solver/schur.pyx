"""Sparse Gram matrices and Schur complements, on SciPy's CSR arrays.

They hold float64 values and 32-bit indices. Results have each row in order.
"""

from libc.stdint cimport int32_t, int64_t

import numpy as np

from ..common.arrays cimport doubles, indices, integers


cdef extern from *:
    void __builtin_prefetch(const void*) noexcept nogil

cdef enum:
    AHEAD = 8  # entries

cdef struct Csr:
    double* values
    int32_t* columns
    int32_t* starts
    Py_ssize_t n_rows


cdef Csr csr_in(values, columns, starts) except *:
    return Csr(
        doubles(values, 0), indices(columns, len(values)), indices(starts, 1),
        len(starts) - 1,
    )


cdef Csr csr_of(matrix) except *:
    return csr_in(matrix.data, matrix.indices, matrix.indptr)


def add_diagonal(matrix, ridge, diagonal):
    """Add `ridge` to the stored diagonal, and write the result to `diagonal`."""
    cdef Csr A = csr_of(matrix)
    cdef const double* more = doubles(ridge, A.n_rows)
    cdef double* out = doubles(diagonal, A.n_rows)
    cdef Py_ssize_t i, k
    with nogil:
        for i in range(A.n_rows):
            out[i] = more[i]
            for k in range(A.starts[i], A.starts[i + 1]):
                if A.columns[k] == i:
                    A.values[k] += more[i]
                    out[i] = A.values[k]
                    break


def choose(matrix, order, place):
    """Take unknowns in this order, but none that is coupled to one already taken.

    `place` comes as zeros. It becomes -1 for those, and numbers the others.
    """
    cdef Csr A = csr_of(matrix)
    cdef Py_ssize_t i, k, step, n_kept = 0, size = len(order)
    cdef const int64_t* candidates = integers(order, size)
    cdef int64_t* out = integers(place, A.n_rows)
    with nogil:
        for step in range(size):
            i = candidates[step]
            if out[i] == 0:
                for k in range(A.starts[i], A.starts[i + 1]):
                    out[A.columns[k]] = 1
                out[i] = -1
        for i in range(A.n_rows):
            if out[i] >= 0:
                out[i] = n_kept
                n_kept += 1


def take(matrix, rows, place, values, columns, starts):
    """Copy some rows, with column j at place[j] unless that is -1."""
    cdef Csr A = csr_of(matrix), out = csr_in(values, columns, starts)
    cdef const int64_t* chosen = integers(rows, out.n_rows)
    cdef const int64_t* new = integers(place, A.n_rows)
    cdef Py_ssize_t i, k, size = 0
    with nogil:
        out.starts[0] = 0
        for i in range(out.n_rows):
            for k in range(A.starts[chosen[i]], A.starts[chosen[i] + 1]):
                out.values[size], out.columns[size] = A.values[k], new[A.columns[k]]
                size += out.columns[size] >= 0
            out.starts[i + 1] = size


cdef struct Line:
    # One row of a result, as it is summed.
    double* sums  # by column; zeros between rows
    int32_t* seen  # the last row that had each column
    int32_t* columns
    Py_ssize_t size


cdef inline void add_to(Line* line, int32_t row, int32_t j, double x) noexcept nogil:
    line.sums[j] += x
    line.columns[line.size] = j
    line.size += line.seen[j] != row
    line.seen[j] = row


cdef Py_ssize_t lower_rows(
    Csr base, Csr B, const double* weights, const int32_t* ends, const int32_t* rows,
    const int32_t* entries, Line line, Csr out, Py_ssize_t first, Py_ssize_t room,
) noexcept nogil:
    """Gustavson's product (1978), from row `first` on while they are sure to fit."""
    cdef Py_ssize_t i, j, k, at, size, n_entries = ends[out.n_rows]
    cdef double x
    for i in range(first, out.n_rows):
        size = out.starts[i]
        if size + out.n_rows >= room:
            return i
        line.columns, line.size = out.columns + size, 0
        add_to(&line, i, i, 0)
        for k in range(base.starts[i], base.starts[i + 1]):
            j, x = base.columns[k], base.values[k]
            if j <= i:
                add_to(&line, i, j, x / 2 if j == i else x)
        for at in range(ends[i], ends[i + 1]):
            if at + AHEAD < n_entries:
                __builtin_prefetch(B.values + entries[at + AHEAD])
                __builtin_prefetch(B.columns + entries[at + AHEAD])
                __builtin_prefetch(B.starts + rows[at + AHEAD])
                __builtin_prefetch(weights + rows[at + AHEAD])
            x = weights[rows[at]] * B.values[entries[at]]
            line.sums[i] += x * B.values[entries[at]] / 2
            for k in range(B.starts[rows[at]], entries[at]):
                add_to(&line, i, B.columns[k], x * B.values[k])
        for k in range(line.size):
            out.values[size + k] = line.sums[line.columns[k]]
            line.sums[line.columns[k]] = 0
        out.starts[i + 1] = size + line.size
    return out.n_rows


cdef mirrored(Csr half):
    """half + half'. Each row of `half` starts with its diagonal."""
    cdef Py_ssize_t i, j, k, n = half.n_rows, size = 2 * <Py_ssize_t>half.starts[n] - n
    arrays = np.empty(size), np.empty(size, np.int32), np.zeros(n + 1, np.int32)
    cdef Csr out = csr_in(arrays[0], arrays[1], arrays[2])
    room = np.zeros(n, np.int32)
    cdef int32_t* ends = indices(room, n)
    with nogil:
        for k in range(half.starts[n]):
            ends[half.columns[k]] += 1
        # Transposing sorts: first the diagonal and what is right of it, then the rest.
        for i in range(n):
            j = out.starts[i] + half.starts[i + 1] - half.starts[i] - 1
            out.starts[i + 1] = j + ends[i]
            out.values[j], out.columns[j] = 2 * half.values[half.starts[i]], i
            ends[i] = j + 1
        for i in range(n):
            for k in range(half.starts[i] + 1, half.starts[i + 1]):
                j = half.columns[k]
                out.values[ends[j]], out.columns[ends[j]] = half.values[k], i
                ends[j] += 1
        for i in range(n):
            ends[i] = out.starts[i]
        for i in range(n):
            j = out.starts[i] + half.starts[i + 1] - half.starts[i]
            for k in range(j, out.starts[i + 1]):
                j = out.columns[k]
                out.values[ends[j]], out.columns[ends[j]] = out.values[k], i
                ends[j] += 1
    return arrays


def plus_gram(base, matrix, weights):
    """The arrays of base + B' diag(weights) B, with all of its diagonal stored.

    If the rows of B are not in order, an entry of the result may come in two parts.
    """
    cdef Csr B = csr_of(matrix), C = csr_of(base), half
    cdef Py_ssize_t i, k, at, done = 0, n = C.n_rows, size = B.starts[B.n_rows]
    cdef const double* w = doubles(weights, B.n_rows)
    # Each column's entries of B, and their rows.
    held = np.zeros(n + 2, np.int32), np.empty(size, np.int32), np.empty(size, np.int32)
    cdef int32_t* ends = indices(held[0], n + 2)
    cdef int32_t* rows = indices(held[1], size)
    cdef int32_t* entries = indices(held[2], size)
    with nogil:
        for k in range(size):
            ends[B.columns[k] + 2] += 1
        for i in range(n):
            ends[i + 2] += ends[i + 1]
        for i in range(B.n_rows):
            for k in range(B.starts[i], B.starts[i + 1]):
                at = ends[B.columns[k] + 1]
                rows[at], entries[at] = i, k
                ends[B.columns[k] + 1] += 1
    sums, seen = np.zeros(n), np.full(n, -1, np.int32)
    cdef Line line = Line(doubles(sums, n), indices(seen, n), NULL, 0)
    cdef Py_ssize_t room = size + 3 * n + C.starts[n]
    values, columns = np.empty(room), np.empty(room, np.int32)
    starts = np.zeros(n + 1, np.int32)
    while True:
        half = csr_in(values, columns, starts)
        with nogil:
            done = lower_rows(C, B, w, ends, rows, entries, line, half, done, room)
        if starts[done] >= 2**29:
            raise MemoryError("The sparse Hessian has over a billion entries.")
        if done == n:
            return mirrored(half)
        room *= 2
        values, columns = np.resize(values, room), np.resize(columns, room)
