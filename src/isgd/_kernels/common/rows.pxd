# All that knows how X is stored. A loop is written once over the fused type Row.

from libc.stdint cimport int32_t, int64_t

from .arrays cimport Array, describe, doubles, require_indices
from .lanes cimport Lanes, load, prefetch, splat, store, total


cdef enum Storage:
    DENSE64
    DENSE32
    CSR64
    CSR32
    LONG_CSR64
    LONG_CSR32

cdef struct Matrix:
    Storage storage
    const void* values
    const void* columns
    const void* starts
    Py_ssize_t n_rows
    Py_ssize_t n_columns

cdef struct Batch:
    Matrix X
    const double* y
    const double* weight  # NULL: all 1
    const double* offset  # NULL: all 0

cdef struct Dense64:
    const double* values
    Py_ssize_t size

cdef struct Dense32:
    const float* values
    Py_ssize_t size

cdef struct Csr64:
    const double* values
    const int32_t* columns
    Py_ssize_t size

cdef struct Csr32:
    const float* values
    const int32_t* columns
    Py_ssize_t size

cdef struct LongCsr64:
    const double* values
    const int64_t* columns
    Py_ssize_t size

cdef struct LongCsr32:
    const float* values
    const int64_t* columns
    Py_ssize_t size

ctypedef fused DenseRow:
    Dense64
    Dense32

ctypedef fused SparseRow:
    Csr64
    Csr32
    LongCsr64
    LongCsr32

ctypedef fused Row:
    Dense64
    Dense32
    Csr64
    Csr32
    LongCsr64
    LongCsr32

cdef enum:
    CACHE_LINE = 64
    # Past this many bytes of a row, the hardware's own prefetcher has caught on.
    PREFETCH_BYTES = 1024
    # The weights of this many columns stay in cache without being fetched.
    CACHED_COLUMNS = 32768


cdef inline Matrix matrix_of(object rows) except *:
    """View a validated `Design`."""
    cdef Array values = describe(rows.values), columns, starts
    if values.code not in b"df":
        raise ValueError("Expected float64 or float32 values.")
    cdef bint single = values.code == b"f"
    cdef Matrix X = Matrix(
        DENSE32 if single else DENSE64, values.data, NULL, NULL,
        rows.n_rows, rows.n_columns,
    )
    if rows.columns is not None:
        columns, starts = describe(rows.columns), describe(rows.starts)
        require_indices(columns, starts)
        X.columns, X.starts = columns.data, starts.data
        if columns.itemsize == 4:
            X.storage = CSR32 if single else CSR64
        else:
            X.storage = LONG_CSR32 if single else LONG_CSR64
    return X


cdef inline Batch batch_of(object batch) except *:
    """View a validated `Batch`."""
    cdef Matrix X = matrix_of(batch.rows)
    return Batch(
        X,
        doubles(batch.y, X.n_rows),
        doubles(batch.weight, X.n_rows),
        doubles(batch.offset, X.n_rows),
    )


cdef inline double weight_at(const Batch* batch, Py_ssize_t i) noexcept nogil:
    return batch.weight[i] if batch.weight else 1.0


cdef inline double offset_at(const Batch* batch, Py_ssize_t i) noexcept nogil:
    return batch.offset[i] if batch.offset else 0.0


cdef inline void read_row(Row* row, const Matrix* X, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t start
    if Row in DenseRow:
        start = i * X.n_columns
        row.size = X.n_columns
    elif Row is Csr64 or Row is Csr32:
        start = (<const int32_t*>X.starts)[i]
        row.size = (<const int32_t*>X.starts)[i + 1] - start
        row.columns = <const int32_t*>X.columns + start
    else:
        start = (<const int64_t*>X.starts)[i]
        row.size = (<const int64_t*>X.starts)[i + 1] - start
        row.columns = <const int64_t*>X.columns + start
    if Row is Dense64 or Row is Csr64 or Row is LongCsr64:
        row.values = <const double*>X.values + start
    else:
        row.values = <const float*>X.values + start


cdef inline Py_ssize_t column(const Row* row, Py_ssize_t k) noexcept nogil:
    """The column of the row's k-th stored value."""
    if Row in DenseRow:
        return k
    else:
        return row.columns[k]


cdef inline double dot(const Row* row, const double* w) noexcept nogil:
    cdef Py_ssize_t k = 0, size = row.size
    cdef double even = 0, odd = 0, third = 0, fourth = 0
    cdef Lanes a = splat(0), b = a, c = a, d = a
    if Row in DenseRow:
        if size >= 16:
            while k + 16 <= size:
                a += load(row.values + k) * load(w + k)
                b += load(row.values + k + 4) * load(w + k + 4)
                c += load(row.values + k + 8) * load(w + k + 8)
                d += load(row.values + k + 12) * load(w + k + 12)
                k += 16
            a = (a + b) + (c + d)
        while k + 4 <= size:
            a += load(row.values + k) * load(w + k)
            k += 4
    elif size >= 8:
        while k + 4 <= size:
            even += row.values[k] * w[row.columns[k]]
            odd += row.values[k + 1] * w[row.columns[k + 1]]
            third += row.values[k + 2] * w[row.columns[k + 2]]
            fourth += row.values[k + 3] * w[row.columns[k + 3]]
            k += 4
        even, odd = even + third, odd + fourth
    while k + 2 <= size:
        even += row.values[k] * w[column(row, k)]
        odd += row.values[k + 1] * w[column(row, k + 1)]
        k += 2
    if k < size:
        even += row.values[k] * w[column(row, k)]
    return total(a) + (even + odd) if Row in DenseRow else even + odd


cdef inline double squared_norm(const Row* row) noexcept nogil:
    cdef Py_ssize_t k = 0, size = row.size
    cdef double rest = 0
    cdef Lanes a = splat(0), b = a, c = a, d = a
    while k + 16 <= size:
        a += load(row.values + k) * load(row.values + k)
        b += load(row.values + k + 4) * load(row.values + k + 4)
        c += load(row.values + k + 8) * load(row.values + k + 8)
        d += load(row.values + k + 12) * load(row.values + k + 12)
        k += 16
    while k + 4 <= size:
        a += load(row.values + k) * load(row.values + k)
        k += 4
    while k < size:
        rest += <double>row.values[k] * row.values[k]
        k += 1
    a = (a + b) + (c + d)
    return total(a) + rest


cdef inline void axpy(const Row* row, double factor, double* w) noexcept nogil:
    """w += factor x."""
    cdef Py_ssize_t k = 0, size = row.size
    cdef Lanes factors = splat(factor)
    if Row in DenseRow:
        while k + 4 <= size:
            store(w + k, load(w + k) + factors * load(row.values + k))
            k += 4
    while k < size:
        w[column(row, k)] += factor * row.values[k]
        k += 1


cdef inline void prefetch_bytes(const void* start, Py_ssize_t size) noexcept nogil:
    cdef const char* line = <const char*>start
    cdef const char* end = line + min(size, PREFETCH_BYTES)
    while line < end:
        prefetch(line)
        line += CACHE_LINE
    prefetch(end - 1)


cdef inline void prefetch_extent(
    const Row* kind, const Matrix* X, Py_ssize_t i
) noexcept nogil:
    """Fetch where a sparse row lies, which `prefetch_row` will need."""
    if Row not in DenseRow:
        prefetch(<const char*>X.starts + i * sizeof(kind.columns[0]))


cdef inline void prefetch_labels(const Batch* batch, Py_ssize_t i) noexcept nogil:
    prefetch(batch.y + i)
    if batch.weight:
        prefetch(batch.weight + i)
    if batch.offset:
        prefetch(batch.offset + i)


cdef inline void prefetch_values(
    const Row* kind, const Matrix* X, Py_ssize_t i
) noexcept nogil:
    cdef Row row
    read_row(&row, X, i)
    prefetch_bytes(row.values, row.size * sizeof(row.values[0]))
    if Row not in DenseRow:
        prefetch_bytes(row.columns, row.size * sizeof(row.columns[0]))


cdef inline void prefetch_row(
    const Row* kind, const Batch* batch, Py_ssize_t i
) noexcept nogil:
    prefetch_values(kind, &batch.X, i)
    prefetch_labels(batch, i)


cdef inline void prefetch_columns(
    const Row* row, const double* table, Py_ssize_t stride
) noexcept nogil:
    """Fetch the entries of a per-column table that a sparse row will touch."""
    cdef Py_ssize_t k, lane
    if Row not in DenseRow:
        for k in range(0, row.size - 3, 4):
            for lane in range(4):
                prefetch(table + row.columns[k + lane] * stride)
        for k in range(row.size & ~3, row.size):
            prefetch(table + row.columns[k] * stride)
