# Rows as the solver sees them: centred, and cut down to the columns in play.
#
# A sparse matrix has a centre only in columns that every row stores, so centring
# never fills it in.

from libc.stdint cimport int32_t

from .arrays cimport Array, describe, doubles
from .lanes cimport Lanes, load, splat, store
from .rows cimport Row, column


cdef struct Selection:
    const double* centre  # NULL: all 0
    const int32_t* slot  # a column's place among the chosen, or -1; NULL: all in order

# The non-zero entries of one row. Both arrays have room for n_columns + 4 items.
cdef struct Entries:
    int32_t* slots
    double* values
    Py_ssize_t size


cdef inline Selection selection_of(
    object centre, object slot, Py_ssize_t n_columns
) except *:
    cdef Array slots = Array(NULL, n_columns, 4, 1, b"i")
    if slot is not None:
        slots = describe(slot)
    if slots.itemsize != 4 or slots.size < n_columns:
        raise ValueError("Expected an int32 slot for each column.")
    return Selection(doubles(centre, n_columns), <const int32_t*>slots.data)


cdef inline Entries entries_in(object scratch, Py_ssize_t n_columns) except *:
    cdef double* room = doubles(scratch, 2 * (n_columns + 4))
    return Entries(<int32_t*>(room + n_columns + 4), room, 0)


cdef inline void gather(
    const Row* row, Selection chosen, Entries* entries
) noexcept nogil:
    cdef Py_ssize_t k, j, size = 0
    cdef int32_t slot
    cdef double value
    cdef int32_t* slots = entries.slots
    cdef double* values = entries.values
    for k in range(row.size):
        j = column(row, k)
        value = row.values[k] - chosen.centre[j] if chosen.centre else row.values[k]
        slot = chosen.slot[j] if chosen.slot else <int32_t>j
        slots[size], values[size] = slot, value
        size += (slot >= 0) & (value != 0)
    entries.size = size


cdef inline void add_products(
    Entries entries, const double* table, Py_ssize_t stride, Py_ssize_t width,
    double* margins,
) noexcept nogil:
    """margins += x' table, over `width` classes, a multiple of 4."""
    cdef Py_ssize_t k, lane = 0
    cdef Lanes a, b, c, d
    cdef const int32_t* slots = entries.slots
    cdef const double* x = entries.values
    while lane < width:
        a, b, c, d = load(margins + lane), splat(0), splat(0), splat(0)
        k = 0
        while k + 4 <= entries.size:
            a += splat(x[k]) * load(table + slots[k] * stride + lane)
            b += splat(x[k + 1]) * load(table + slots[k + 1] * stride + lane)
            c += splat(x[k + 2]) * load(table + slots[k + 2] * stride + lane)
            d += splat(x[k + 3]) * load(table + slots[k + 3] * stride + lane)
            k += 4
        while k < entries.size:
            a += splat(x[k]) * load(table + slots[k] * stride + lane)
            k += 1
        store(margins + lane, (a + b) + (c + d))
        lane += 4


cdef inline void add_outer(
    Entries entries, const double* factors, double* table, Py_ssize_t stride,
    Py_ssize_t width,
) noexcept nogil:
    """table += x factors', over `width` classes, a multiple of 4."""
    cdef Py_ssize_t k, lane = 0
    cdef Lanes factor
    cdef double* cell
    while lane < width:
        factor = load(factors + lane)
        for k in range(entries.size):
            cell = table + entries.slots[k] * stride + lane
            store(cell, load(cell) + splat(entries.values[k]) * factor)
        lane += 4
