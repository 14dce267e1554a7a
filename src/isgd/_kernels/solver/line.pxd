# Compressed rows, and one such row as it is summed.

from libc.stdint cimport int32_t

from ..common.arrays cimport doubles, indices


cdef struct Csr:
    double* values
    int32_t* columns
    int32_t* starts
    Py_ssize_t n_rows

cdef struct Line:
    double* sums  # by column; zeros between rows
    int32_t* seen  # the last row that had each column
    int32_t* columns  # with room for one more than there are
    Py_ssize_t size


cdef inline Csr csr_in(values, columns, starts) except *:
    return Csr(
        doubles(values, 0), indices(columns, len(values)), indices(starts, 1),
        len(starts) - 1,
    )


cdef inline Csr csr_of(matrix) except *:
    return csr_in(matrix.data, matrix.indices, matrix.indptr)


cdef inline void add_to(Line* line, int32_t row, int32_t j, double x) noexcept nogil:
    line.sums[j] += x
    line.columns[line.size] = j
    line.size += line.seen[j] != row
    line.seen[j] = row
