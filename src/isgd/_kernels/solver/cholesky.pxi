# A Cholesky factor H = U'U whose unknowns come and go, each in O(size^2).
# See Golub and Van Loan, Matrix Computations, 6.5.

from libc.math cimport sqrt
from libc.string cimport memmove

from ..common.lanes cimport Lanes, load, splat, store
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


cdef inline void eliminate_four(
    const Cholesky* factor, Py_ssize_t c, Py_ssize_t count, double* lines
) noexcept nogil:
    """Steps c to c + 3, in one pass over one or two lines."""
    cdef const double* rows = factor.upper + c * factor.stride
    cdef Py_ssize_t a, t, k = c + 4, stride = factor.stride, end = factor.size
    cdef Lanes[2][4] found
    cdef Lanes[2] rest
    cdef Lanes entries
    cdef double* line
    for a in range(4):
        for t in range(count):
            eliminate(factor, c + a, c + 4, lines + t * stride)
            found[t][a] = splat(lines[t * stride + c + a])
    while k + 4 <= end:
        for t in range(count):
            rest[t] = load(lines + t * stride + k)
        for a in range(4):
            entries = load(rows + a * stride + k)
            for t in range(count):
                rest[t] -= found[t][a] * entries
        for t in range(count):
            store(lines + t * stride + k, rest[t])
        k += 4
    for k in range(k, end):
        for t in range(count):
            line = lines + t * stride
            for a in range(4):
                line[k] -= line[c + a] * rows[a * stride + k]


cdef void forward(
    const Cholesky* factor, Py_ssize_t count, double* lines
) noexcept nogil:
    """Solve U'y = values in place, for lines a stride apart that share each read."""
    cdef Py_ssize_t c, t, size = factor.size
    for c in range(0, size & ~3, 4):
        for t in range(0, count - 1, 2):
            eliminate_four(factor, c, 2, lines + t * factor.stride)
        if count & 1:
            eliminate_four(factor, c, 1, lines + (count - 1) * factor.stride)
    for c in range(size & ~3, size):
        for t in range(count):
            eliminate(factor, c, size, lines + t * factor.stride)


cdef void backward(
    const Cholesky* factor, Py_ssize_t first, const double* y, double* x
) noexcept nogil:
    """Solve U x = y, for the entries from `first` on."""
    cdef Py_ssize_t c, size = factor.size
    cdef const double* pivot
    cdef Dense64 rest
    for c in range(size - 1, first - 1, -1):
        pivot = factor.upper + c * factor.stride + c
        rest = Dense64(pivot + 1, size - c - 1)
        x[c] = (y[c] - dot(&rest, x + c + 1)) / pivot[0]


cdef void append(
    Cholesky* factor, Py_ssize_t count, double* lines, const double* floors
) noexcept nogil:
    """Add unknowns.

    `lines`, a stride apart, hold their rows of H up to the diagonal, and are spoilt.
    No squared pivot is below its floor, so that tied unknowns stay solvable.
    """
    cdef Py_ssize_t c, t, old = factor.size, stride = factor.stride
    cdef double* line
    cdef Dense64 other
    forward(factor, count, lines)
    for t in range(count):
        line = lines + t * stride
        for c in range(old, old + t + 1):
            other = Dense64(lines + (c - old) * stride, c)
            line[c] -= dot(&other, line)
            if c < old + t:
                line[c] /= other.values[c]
        line[old + t] = sqrt(max(line[old + t], floors[t]))
    for c in range(old + count):
        for t in range(max(c - old, 0), count):
            factor.upper[c * stride + old + t] = lines[t * stride + c]
    factor.size += count


cdef void remove(Cholesky* factor, Py_ssize_t place, double* y) noexcept nogil:
    """Drop a column of U, and restore the triangle by Givens rotations.

    If U'y = b, that still holds for b without its entry.
    """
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
        a, b = y[c - 1], y[c]
        y[c - 1], y[c] = cosine * a + sine * b, cosine * b - sine * a
    factor.size = size
