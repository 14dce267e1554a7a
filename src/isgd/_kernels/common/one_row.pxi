# One row as the user holds it. Whatever is unusual is left to the checks in Python.

from libc.stdint cimport int32_t, int64_t

from numpy import ndarray
from scipy import sparse

from ..common.arrays cimport Array, describe
from ..common.rows cimport CSR64, DENSE64, LONG_CSR64, Dense64, LongCsr64, Matrix


cdef enum:
    # The most entries that are copied. A float64 vector is read in place.
    ONE_ROW_ROOM = 2048

cdef struct OneRow:
    Matrix X
    Dense64 dense  # whichever of these two it is
    LongCsr64 sparse
    int64_t[2] starts
    int32_t[2] short_starts
    double[ONE_ROW_ROOM] values
    int64_t[ONE_ROW_ROOM] columns

cdef tuple CSR_TYPES = (sparse.csr_array, sparse.csr_matrix)
cdef tuple COO_TYPES = (sparse.coo_array, sparse.coo_matrix)
cdef object VECTOR_TYPE = ndarray


cdef inline int64_t integer_at(Array array, Py_ssize_t k) noexcept:
    if array.code == b"i":
        return (<const int32_t*>array.data)[k]
    return (<const int64_t*>array.data)[k]


cdef const double* as_doubles(Array array, double* room) noexcept:
    cdef Py_ssize_t k
    if array.code == b"d":
        return <const double*>array.data
    if array.size > ONE_ROW_ROOM:
        return NULL
    for k in range(array.size):
        if array.code == b"f":
            room[k] = (<const float*>array.data)[k]
        else:
            room[k] = integer_at(array, k)
    return room


cdef bint read_dense(OneRow* row, object x, Py_ssize_t width) except -1:
    cdef Array vector
    cdef const double* values = row.values
    cdef Py_ssize_t k
    if type(x) is VECTOR_TYPE:
        vector = describe(x)
        if vector.ndim != 1 or vector.size != width:
            return False
        values = as_doubles(vector, row.values)
    elif len(x) != width or width > ONE_ROW_ROOM:
        return False
    else:
        for k in range(width):
            value = x[k]
            if not isinstance(value, (float, int)):
                return False
            row.values[k] = value
    row.dense = Dense64(values, width)
    row.X = Matrix(DENSE64, values, NULL, NULL, 1, width)
    return values != NULL


cdef bint read_sparse(OneRow* row, object x, Py_ssize_t width) except -1:
    """Its columns must ascend, which shows that none is repeated."""
    cdef tuple shape = x.shape
    cdef Array stored = describe(x.data), columns, starts
    cdef Py_ssize_t k, size = stored.size, last = -1
    if shape != (1, width) and shape != (width,):
        return False
    if type(x) in CSR_TYPES:
        columns, starts = describe(x.indices), describe(x.indptr)
        if starts.code not in b"iq" or starts.size != 2:
            return False
        if integer_at(starts, 0) != 0 or integer_at(starts, 1) != size:
            return False
    else:
        columns = describe(x.col)
    if columns.code not in b"iq" or columns.size != size or size > ONE_ROW_ROOM:
        return False
    for k in range(size):
        if not last < integer_at(columns, k) < width:
            return False
        last = row.columns[k] = integer_at(columns, k)
    row.starts[0] = row.short_starts[0] = 0
    row.starts[1] = row.short_starts[1] = size
    row.sparse = LongCsr64(as_doubles(stored, row.values), &row.columns[0], size)
    row.X = Matrix(
        LONG_CSR64, row.sparse.values, row.sparse.columns, &row.starts[0], 1, width
    )
    if columns.code == b"i":  # the same loop as for a chunk, and so the same rounding
        row.X.storage, row.X.columns = CSR64, columns.data
        row.X.starts = &row.short_starts[0]
    return True


cdef bint read_one(OneRow* row, object x, Py_ssize_t width) except -1:
    """Whether x is a plain vector, list or sparse row of this width."""
    try:
        if type(x) is VECTOR_TYPE or type(x) is list or type(x) is tuple:
            return read_dense(row, x, width)
        if type(x) in CSR_TYPES or type(x) in COO_TYPES:
            return read_sparse(row, x, width)
    except (BufferError, OverflowError, TypeError, ValueError):
        pass
    return False
