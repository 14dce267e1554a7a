# base + B' diag(weights) B for a sparse B. *Hubs* are columns that meet so many others
# that their block is summed densely; the rest go by Gustavson's product.

from libc.stdint cimport int32_t, int64_t

import numpy as np

from ..common.arrays cimport doubles, indices, integers
from ..common.lanes cimport prefetch
from .line cimport Csr, Line, add_to, csr_in, csr_of


cdef enum:
    AHEAD = 8  # entries


def column_sums(matrix, weights, counts, squares):
    """Add each column's number of entries, and their weighted squares."""
    cdef Csr B = csr_of(matrix)
    cdef const double* w = doubles(weights, B.n_rows)
    cdef int32_t* count = indices(counts, matrix.shape[1])
    cdef double* square = doubles(squares, matrix.shape[1])
    cdef Py_ssize_t i, k
    with nogil:
        for i in range(B.n_rows):
            for k in range(B.starts[i], B.starts[i + 1]):
                count[B.columns[k]] += 1
                square[B.columns[k]] += w[i] * B.values[k] * B.values[k]


def count_pairs(matrix, hubs):
    """Of entries in the same row: all, those of two hubs, and those of none."""
    cdef Csr B = csr_of(matrix)
    cdef const int32_t* hub = indices(hubs, matrix.shape[1])
    cdef Py_ssize_t i, k, size, n_hubs
    cdef double every = 0, both = 0, neither = 0
    with nogil:
        for i in range(B.n_rows):
            size, n_hubs = B.starts[i + 1] - B.starts[i], 0
            for k in range(B.starts[i], B.starts[i + 1]):
                n_hubs += hub[B.columns[k]] >= 0
            every += size * (size - 1)
            both += n_hubs * (n_hubs - 1)
            neither += (size - n_hubs) * (size - n_hubs - 1)
    return every / 2, both / 2, neither / 2


def write_hubs(matrix, hubs, factors, Py_ssize_t first, block):
    """The hubs' columns of the rows from `first` on, times their `factors`."""
    cdef Csr B = csr_of(matrix)
    cdef Py_ssize_t i, k, n = len(block), width = block.shape[1]
    cdef const int32_t* hub = indices(hubs, matrix.shape[1])
    cdef const double* factor = doubles(factors, first + n)
    cdef double* line = doubles(block, n * width)
    with nogil:
        for i in range(first, first + n):
            for k in range(width):
                line[k] = 0
            for k in range(B.starts[i], B.starts[i + 1]):
                if hub[B.columns[k]] >= 0:
                    line[hub[B.columns[k]]] += factor[i] * B.values[k]
            line += width


cdef struct Work:
    Csr B
    const double* weights
    const int32_t* hub  # each column's place among the hubs, or -1
    Py_ssize_t n_hubs
    double* block  # of the hubs: half of their sums
    bint is_summed  # whether it holds those of B already
    int32_t* ends  # of what has been put back in each row of B
    # For each other column: its rows in B, and as ~j its neighbours in the base.
    Csr waiting


cdef inline void wait(Csr queue, int32_t column, int32_t row, double x) noexcept nogil:
    cdef int32_t at = queue.starts[column + 1]
    queue.columns[at], queue.values[at] = row, x
    queue.starts[column + 1] = at + 1


cdef inline int32_t holder(const int32_t* hub, int32_t i, int32_t j) noexcept nogil:
    """The one whose row holds the pair."""
    return j if hub[i] >= 0 else i if hub[j] >= 0 else max(i, j)


cdef void distribute(Work work, Csr base, int32_t* slots) noexcept nogil:
    """Sum the hubs' block. Leave only hubs in the rows of B; the rest is to wait."""
    cdef Csr B = work.B
    cdef int32_t i, j, k, other, own, size
    cdef double x
    cdef double* line
    cdef double* values
    for i in range(base.n_rows):
        for k in range(base.starts[i], base.starts[i + 1]):
            j = base.columns[k]
            own = holder(work.hub, i, j)
            if work.hub[own] >= 0:
                work.block[work.hub[i] * work.n_hubs + work.hub[j]] += base.values[k]
            else:
                wait(work.waiting, own, ~(i + (j - own)), base.values[k])
    for i in range(B.n_rows):
        size, values = 0, B.values + B.starts[i]
        for k in range(B.starts[i], B.starts[i + 1]):
            j, x = B.columns[k], B.values[k]
            if work.hub[j] < 0:
                wait(work.waiting, j, i, x)
                continue
            B.columns[B.starts[i] + size], values[size], slots[size] = j, x, work.hub[j]
            line, x = work.block + work.hub[j] * work.n_hubs, x * work.weights[i]
            for other in range(0 if work.is_summed else size):
                line[slots[other]] += x * values[other]
            size += 1
        work.ends[i] = B.starts[i] + size


cdef inline void sum_row(Work work, int32_t i, Line* line) noexcept nogil:
    """Gustavson's product (1978) with the entries before column i, which joins them."""
    cdef Csr B = work.B, queue = work.waiting
    cdef int32_t at, k, row
    cdef double x
    for at in range(queue.starts[i], queue.starts[i + 1]):
        if at + 2 * AHEAD < queue.starts[queue.n_rows]:
            row = max(queue.columns[at + 2 * AHEAD], 0)
            prefetch(work.ends + row)
            prefetch(B.starts + row)
            prefetch(work.weights + row)
            k = B.starts[max(queue.columns[at + AHEAD], 0)]
            prefetch(B.values + k)
            prefetch(B.columns + k)
        row, x = queue.columns[at], queue.values[at]
        if row < 0:
            add_to(line, i, ~row, x)
            continue
        B.columns[work.ends[row]], B.values[work.ends[row]] = i, x
        x *= work.weights[row]
        for k in range(B.starts[row], work.ends[row]):
            add_to(line, i, B.columns[k], x * B.values[k])
        work.ends[row] += 1


cdef Py_ssize_t write_rows(
    Work work, const int64_t* hubs, Line line, Csr out, double* diagonal,
    Py_ssize_t first, Py_ssize_t room,
) noexcept nogil:
    """From row `first` on, for as long as they are sure to fit."""
    cdef Py_ssize_t i, j, k, size, own, h = work.n_hubs
    for i in range(first, out.n_rows):
        size, own = out.starts[i], work.hub[i]
        if size + out.n_rows >= room:
            return i
        line.columns, line.size = out.columns + size, 0
        sum_row(work, i, &line)
        for k in range(own):
            add_to(&line, i, hubs[k], work.block[own * h + k] + work.block[k * h + own])
        # Only a column that comes twice in a row of B is paired with itself.
        diagonal[i] += 2 * (line.sums[i] if own < 0 else work.block[own * h + own])
        line.sums[i] = 0
        for k in range(line.size):
            j = line.columns[k]
            out.columns[size], out.values[size] = j, line.sums[j]
            size += line.sums[j] != 0
            line.sums[j] = 0
        out.starts[i + 1] = size
    return out.n_rows


def plus_gram(base, matrix, weights, counts, hubs, block, diagonal):
    """The arrays of base + B' diag(weights) B off the diagonal, where B is `matrix`.

    It has `counts` entries in each column, and its rows are put in another order.
    `block` is None, or half of its sums among the hubs. It is changed too.
    """
    cdef Csr C = csr_of(base), out
    cdef Py_ssize_t i, k, done = 0, n = C.n_rows
    cdef Work work
    work.B, work.hub = csr_of(matrix), indices(hubs, n)
    work.weights = doubles(weights, work.B.n_rows)
    hub_columns = np.flatnonzero(hubs >= 0)
    cdef const int64_t* listed = integers(hub_columns, 0)
    work.n_hubs = len(hub_columns)
    starts = np.zeros(n + 2, np.int32)
    starts[2:] = counts
    cdef int32_t* sizes = indices(starts, n + 2) + 2
    with nogil:
        for i in range(n):
            for k in range(C.starts[i], C.starts[i + 1]):
                sizes[holder(work.hub, i, C.columns[k])] += 1
    starts[2:][hub_columns] = 0
    cdef Py_ssize_t room = np.cumsum(starts, out=starts)[n + 1]
    held = np.empty(room), np.empty(room, np.int32), starts[: n + 1]
    work.waiting = csr_in(held[0], held[1], held[2])
    work.is_summed, ends = block is not None, np.empty(work.B.n_rows, np.int32)
    block = block if work.is_summed else np.zeros(work.n_hubs**2)
    work.block, work.ends = doubles(block, work.n_hubs**2), indices(ends, 0)
    # A row has each column at most twice.
    sums, seen = np.zeros(n), np.empty(2 * n, np.int32)
    cdef Line line = Line(doubles(sums, n), indices(seen, n), NULL, 0)
    cdef double* squares = doubles(diagonal, n)
    with nogil:
        distribute(work, C, line.seen)
    seen[:n] = -1
    room += n + 1 + min(n * work.n_hubs, work.B.starts[work.B.n_rows])
    values, columns = np.empty(room), np.empty(room, np.int32)
    starts = np.zeros(n + 1, np.int32)
    while True:
        out = csr_in(values, columns, starts)
        with nogil:
            done = write_rows(work, listed, line, out, squares, done, room)
        if starts[done] >= 2**29:
            raise MemoryError("The sparse Hessian has over a billion entries.")
        if done == n:
            return values[: starts[n]], columns[: starts[n]], starts
        room *= 2
        values, columns = np.resize(values, room), np.resize(columns, room)
