# The unknowns of a working set. Each has a *line*: its column of X, or of a Hessian.

from libc.stdint cimport int64_t

from ..common.arrays cimport integers
from ..common.lanes cimport Lanes, load, splat, store
from ..common.rows cimport CSR64, DENSE64, Csr64, Dense64, Matrix, matrix_of, read_row


cdef enum:
    BATCH = 8  # the lanes of a *table*, which has that many values for each row of X

ctypedef fused Line:
    Dense64
    Csr64

cdef struct Unknowns:
    Matrix lines
    Py_ssize_t size
    const int64_t* slots  # each one's line
    const int64_t* outputs  # each one's class; NULL: there is one margin


cdef inline Unknowns unknowns_of(object unknowns) except *:
    cdef Matrix lines = matrix_of(unknowns.lines)
    cdef Py_ssize_t size = len(unknowns.slots)
    if lines.storage != DENSE64 and lines.storage != CSR64:
        raise ValueError("Expected float64 lines, with int32 indices if any.")
    return Unknowns(
        lines, size, integers(unknowns.slots, size), integers(unknowns.outputs, size)
    )


cdef inline Py_ssize_t read_line(
    Line* line, const Unknowns* unknowns, Py_ssize_t j
) noexcept nogil:
    """Returns where its class starts in an array by class and row."""
    read_row(line, &unknowns.lines, unknowns.slots[j])
    return unknowns.outputs[j] * unknowns.lines.n_columns if unknowns.outputs else 0


cdef inline void sparse_dots(
    const Csr64* line, const double* weights, const double* table, double* out
) noexcept nogil:
    """With each lane of the table. `weights` may be NULL."""
    cdef Py_ssize_t a, i, k = 0
    cdef Lanes[2][2] sums
    cdef Lanes z
    sums[0][0] = sums[0][1] = sums[1][0] = sums[1][1] = splat(0)
    while k < line.size:
        for a in range(2):
            if k < line.size:
                i = line.columns[k]
                z = splat(line.values[k] * (weights[i] if weights else 1.0))
                sums[a][0] += z * load(table + BATCH * i)
                sums[a][1] += z * load(table + BATCH * i + 4)
                k += 1
    store(out, sums[0][0] + sums[1][0])
    store(out + 4, sums[0][1] + sums[1][1])
