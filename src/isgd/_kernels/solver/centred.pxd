# Rows as the solver sees them: centred, and cut down to the chosen columns.
#
# A sparse matrix has a centre only in columns that every row stores, so centring
# never fills it in.

from libc.stdint cimport int32_t

from ..common.arrays cimport Array, describe, doubles
from ..common.lanes cimport Lanes, load, splat, store
from ..common.rows cimport DenseRow, Matrix, SparseRow


cdef struct Selection:
    const double* centre  # NULL: all 0
    # NULL: all columns. Dense rows: the chosen ones, in order. Sparse rows: each
    # column's place among the chosen, or -1.
    const int32_t* index
    Py_ssize_t size

# The entries of one sparse row. Both arrays have room for n_columns + 4 items.
cdef struct Entries:
    int32_t* slots
    double* values
    Py_ssize_t size


cdef inline Selection selection_of(
    object centre, object index, Py_ssize_t size, const Matrix* X
) except *:
    cdef Py_ssize_t length = X.n_columns if X.columns else size
    cdef Array found = Array(NULL, length, 4, 1, b"i")
    if index is not None:
        found = describe(index)
    if found.code != b"i" or found.size != length:
        raise ValueError(f"Expected an int32 array of {length} values.")
    return Selection(doubles(centre, X.n_columns), <const int32_t*>found.data, size)


cdef inline Entries entries_in(object scratch, Py_ssize_t n_columns) except *:
    """`scratch` has 2 (n_columns + 4) values. Few of its pages are ever touched."""
    cdef double* room = doubles(scratch, 2 * (n_columns + 4))
    return Entries(<int32_t*>(room + n_columns + 4), room, 0)


cdef inline void pick_from(
    const DenseRow* row, Selection chosen, Py_ssize_t first, double factor,
    double* values,
) noexcept nogil:
    """Write factor * (x, 1), from its entry `first` on."""
    cdef Py_ssize_t k, j
    for k in range(first, chosen.size):
        j = chosen.index[k] if chosen.index else k
        values[k] = factor * (
            row.values[j] - chosen.centre[j] if chosen.centre else row.values[j]
        )
    values[chosen.size] = factor


cdef inline void gather(
    const SparseRow* row, Selection chosen, Entries* entries
) noexcept nogil:
    """List the entries of (x, 1)."""
    cdef Py_ssize_t k, j, size = 0
    cdef int32_t slot
    cdef int32_t* slots = entries.slots
    cdef double* values = entries.values
    for k in range(row.size):
        j = row.columns[k]
        slot = chosen.index[j] if chosen.index else <int32_t>j
        slots[size] = slot
        values[size] = (
            row.values[k] - chosen.centre[j] if chosen.centre else row.values[k]
        )
        size += slot >= 0
    slots[size], values[size] = chosen.size, 1
    entries.size = size + 1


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
