# A Cholesky factor H = U'U whose unknowns come and go, each in O(size^2).
# See Golub and Van Loan, Matrix Computations, 6.5.

from libc.math cimport sqrt
from libc.string cimport memmove

from ..common.rows cimport Dense64, axpy, dot


cdef struct Cholesky:
    double* upper  # U by rows; below the diagonal it holds anything
    Py_ssize_t stride
    Py_ssize_t size


cdef inline void eliminate(
    const Cholesky* factor, Py_ssize_t c, Py_ssize_t end, double* values
) noexcept nogil:
    """Step c of solving U'y = values, on the first `end` of them."""
    cdef const double* pivot = factor.upper + c * factor.stride + c
    cdef Dense64 rest = Dense64(pivot + 1, end - c - 1)
    values[c] /= pivot[0]
    axpy(&rest, -values[c], values + c + 1)


cdef inline void solve(const Cholesky* factor, double* values) noexcept nogil:
    """In place."""
    cdef Py_ssize_t c, size = factor.size
    cdef const double* pivot
    cdef Dense64 rest
    for c in range(size):
        eliminate(factor, c, size, values)
    for c in range(size - 1, -1, -1):
        pivot = factor.upper + c * factor.stride + c
        rest = Dense64(pivot + 1, size - c - 1)
        values[c] = (values[c] - dot(&rest, values + c + 1)) / pivot[0]


cdef inline void append(
    Cholesky* factor, Py_ssize_t count, double* lines, const double* floors
) noexcept nogil:
    """Add unknowns, which share each read of U.

    `lines`, a stride apart, hold their rows of H up to the diagonal, and are spoilt.
    No squared pivot is below its floor, so that tied unknowns stay solvable.
    """
    cdef Py_ssize_t c, t, old = factor.size, stride = factor.stride
    cdef double* row
    for c in range(old + count):
        row, t = factor.upper + c * stride, c - old
        if t >= 0:
            row[c] = sqrt(max(lines[t * stride + c], floors[t]))
        for t in range(max(t + 1, 0), count):
            row[old + t] = lines[t * stride + c] / row[c]
        for t in range(max(c - old + 1, 0), count):
            eliminate(factor, c, old + t + 1, lines + t * stride)
    factor.size += count


cdef inline void remove(Cholesky* factor, Py_ssize_t place) noexcept nogil:
    """Drop a column of U, and restore the triangle by Givens rotations."""
    cdef Py_ssize_t c, k, size = factor.size - 1, stride = factor.stride
    cdef double* row
    cdef double* below
    cdef double length, cosine, sine, a, b
    for c in range(size + 1):
        row = factor.upper + c * stride + max(place, c - 1)
        memmove(row, row + 1, (size - max(place, c - 1)) * sizeof(double))
        if c <= place:
            continue
        row, below = row - stride, row
        length = sqrt(row[0] * row[0] + below[0] * below[0])
        cosine, sine = row[0] / length, below[0] / length
        for k in range(size - c + 1):
            a, b = row[k], below[k]
            row[k], below[k] = cosine * a + sine * b, cosine * b - sine * a
    factor.size = size
