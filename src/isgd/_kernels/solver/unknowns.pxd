# The unknowns of a working set. Each has a *line*: its column of X, or of a Hessian.

from libc.stdint cimport int64_t

from ..common.arrays cimport integers
from ..common.rows cimport CSR64, DENSE64, Csr64, Dense64, Matrix, matrix_of, read_row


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
