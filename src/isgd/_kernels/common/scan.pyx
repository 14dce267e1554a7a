"""Single sweeps that check or rearrange input."""

from libc.stdint cimport int32_t, int64_t

from .arrays cimport Array, address_of, describe, doubles, integers, require_indices
from .lanes cimport Real, prefetch
from .transpose cimport transpose

ctypedef fused Index:
    int32_t
    int64_t

cdef enum:
    BLOCK = 2048
    TILE = 64


cdef Py_ssize_t find_outside(
    const Real* values, Py_ssize_t size, double low, double high
) noexcept nogil:
    cdef Py_ssize_t start = 0, stop, k
    cdef int64_t inside
    while start < size:
        stop = min(start + BLOCK, size)
        inside = 0
        for k in range(start, stop):
            inside += (values[k] >= low) & (values[k] <= high)
        if inside < stop - start:
            for k in range(start, stop):
                if not low <= values[k] <= high:
                    return k
        start = stop
    return -1


def first_outside(values, double low, double high):
    """The flat position of the first value not in [low, high], or -1."""
    cdef Array array = describe(values)
    if array.code == b"f":
        return find_outside(<const float*>array.data, array.size, low, high)
    return find_outside(doubles(values, 0), array.size, low, high)


cdef Py_ssize_t find_broken(
    const Index* columns, const Index* starts, Py_ssize_t n_rows,
    Py_ssize_t n_columns, Py_ssize_t n_stored, Py_ssize_t* descents,
) noexcept nogil:
    """Sound input meets only loops without a branch, which vectorise."""
    cdef Py_ssize_t i, k
    cdef Index least = 0, greatest = 0, backwards = 0, count = 0
    for i in range(n_rows):
        backwards |= starts[i] > starts[i + 1]
    if backwards or starts[0] < 0 or starts[n_rows] > n_stored:
        for i in range(n_rows):
            if not 0 <= starts[i] <= starts[i + 1] <= n_stored:
                return i
    if starts[0] == starts[n_rows]:
        return -1
    least = greatest = columns[starts[0]]
    for k in range(starts[0] + 1, starts[n_rows]):
        least = min(least, columns[k])
        greatest = max(greatest, columns[k])
        count += columns[k] <= columns[k - 1]
    for i in range(n_rows if least < 0 or greatest >= n_columns else 0):
        for k in range(starts[i], starts[i + 1]):
            if not 0 <= columns[k] < n_columns:
                return i
    if descents:
        descents[0] = count
        for i in range(n_rows):
            if starts[0] < starts[i] < starts[i + 1]:
                descents[0] -= columns[starts[i]] <= columns[starts[i] - 1]
    return -1


def inspect_csr(columns, starts, Py_ssize_t n_columns, bint check_order):
    """The first row that points out of range (or -1), and whether all rows ascend.

    Without `check_order` they are taken to.
    """
    cdef Array stored = describe(columns), bounds = describe(starts)
    cdef Py_ssize_t broken, descents = 0
    cdef Py_ssize_t* count = &descents if check_order else NULL
    require_indices(stored, bounds)
    if stored.itemsize == 4:
        broken = find_broken(
            <const int32_t*>stored.data, <const int32_t*>bounds.data,
            bounds.size - 1, n_columns, stored.size, count,
        )
    else:
        broken = find_broken(
            <const int64_t*>stored.data, <const int64_t*>bounds.data,
            bounds.size - 1, n_columns, stored.size, count,
        )
    return broken, descents == 0


cdef bint has_repeat(
    const Index* columns, const Index* starts, Py_ssize_t n_rows, int64_t* last_row
) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(n_rows):
        for k in range(starts[i], starts[i + 1]):
            if last_row[columns[k]] == i + 1:
                return True
            last_row[columns[k]] = i + 1
    return False


def repeats_column(columns, starts, last_row):
    """Whether a row names a column twice. `last_row` is a zero for each column."""
    cdef Array stored = describe(columns), bounds = describe(starts)
    cdef int64_t* seen = integers(last_row, 0)
    cdef Py_ssize_t n_rows = bounds.size - 1
    require_indices(stored, bounds)
    if stored.itemsize == 4:
        return has_repeat(<int32_t*>stored.data, <int32_t*>bounds.data, n_rows, seen)
    return has_repeat(<int64_t*>stored.data, <int64_t*>bounds.data, n_rows, seen)


cdef inline Py_ssize_t copy_four_rows(
    const double* source, Py_ssize_t stride, double* target, Py_ssize_t n_columns,
    Py_ssize_t size,
) noexcept nogil:
    """Of `size` columns that lie `stride` apart. Returns how many it copied."""
    cdef Py_ssize_t j, k
    cdef double* columns[4]
    cdef double* rows[4]
    for j in range(0, size & ~3, 4):
        for k in range(4):
            columns[k] = <double*>source + (j + k) * stride
            rows[k] = target + k * n_columns + j
        transpose(columns, rows)
    return size & ~3


cdef void copy_tiles(
    const Real* source, Py_ssize_t down, Py_ssize_t across, Real* target,
    Py_ssize_t n_rows, Py_ssize_t n_columns,
) noexcept nogil:
    """`down` and `across` are the strides of `source`, in values."""
    cdef Py_ssize_t top, left, right, i, j, k, done, band, tile
    for band in range((n_rows + TILE - 1) // TILE):
        for tile in range((n_columns + TILE - 1) // TILE):
            top, left = band * TILE, tile * TILE
            right = min(left + TILE, n_columns)
            for i in range(top, min(top + TILE, n_rows), 4):
                # The hardware cannot follow this many columns at once.
                if i % 8 == 0 and i + TILE < n_rows:
                    for j in range(left, right):
                        prefetch(source + (i + TILE) * down + j * across)
                done = left
                if Real is double:
                    if down == 1 and i + 4 <= n_rows:
                        done += copy_four_rows(
                            source + i + left * across, across,
                            target + i * n_columns + left, n_columns, right - left,
                        )
                for k in range(i, min(i + 4, n_rows)):
                    for j in range(done, right):
                        target[k * n_columns + j] = source[k * down + j * across]


def copy_by_tiles(source, target):
    """Copy a matrix of floats to C order, in tiles that fit the cache."""
    cdef Array to = describe(target)
    if source.shape != target.shape or source.dtype != target.dtype:
        raise ValueError("Expected two arrays of the same shape and type.")
    if to.code not in b"df":
        raise ValueError("Expected float64 or float32 values.")
    if not source.flags.aligned:  # its strides need not be whole values
        source = source.copy(order="K")
    cdef void* start = address_of(source)
    cdef Py_ssize_t n = source.shape[0], p = source.shape[1]
    cdef Py_ssize_t down = source.strides[0], across = source.strides[1]
    down, across = down // to.itemsize, across // to.itemsize
    with nogil:
        if to.code == b"d":
            copy_tiles(<double*>start, down, across, <double*>to.data, n, p)
        else:
            copy_tiles(<float*>start, down, across, <float*>to.data, n, p)
