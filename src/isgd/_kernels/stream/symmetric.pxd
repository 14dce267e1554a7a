# Small symmetric matrices, kept only in the tiles of 4 by 4 on and below the diagonal.

from ..common.lanes cimport Lanes, load, splat, store, total
from ..common.transpose cimport transpose
from .vectors cimport LANES


cdef enum:
    SLOTS = 64
    QUADS = 16

ctypedef double[SLOTS] Vector
# A row of a matrix. The spare values keep the rows from sharing sets of the cache.
ctypedef double[SLOTS + 8] Line

# Up to four terms factor vector vector', which one pass over a matrix can add.
cdef struct Squares:
    size_t count
    double factors[4]
    Vector vectors[4]


cdef inline double multiply(
    const Line* matrix, const double* vector, double* product, size_t n_quads
) noexcept nogil:
    """product = matrix @ vector. Returns vector' product."""
    cdef size_t i, j, lane
    cdef Lanes[LANES] own, rows
    cdef double* at[LANES]
    cdef Lanes form = splat(0), part, line
    for i in range(0, n_quads * LANES, 4):
        for lane in range(LANES):
            own[lane], at[lane] = splat(vector[i + lane]), <double*>(rows + lane)
            rows[lane] = load(matrix[i + lane] + i) * load(vector + i)
        for j in range(0, i, 4):
            part = load(product + j)
            for lane in range(LANES):
                line = load(matrix[i + lane] + j)
                rows[lane] += line * load(vector + j)
                part += line * own[lane]
            store(product + j, part)
        transpose(at, at)
        store(product + i, (rows[0] + rows[1]) + (rows[2] + rows[3]))
    for i in range(0, n_quads * LANES, 4):
        form += load(product + i) * load(vector + i)
    return max(total(form), 0.0)


cdef inline void add_multiple(
    double* target, double factor, const double* vector, size_t n_quads
) noexcept nogil:
    cdef size_t i
    for i in range(0, n_quads * LANES, 4):
        store(target + i, load(target + i) + factor * load(vector + i))


cdef inline void add_square(
    Line* matrix, double factor, const double* vector, size_t n_quads
) noexcept nogil:
    """matrix += factor vector vector'."""
    cdef size_t i, j, lane
    cdef Lanes[LANES] own
    cdef Lanes part
    cdef double* at
    for i in range(0, n_quads * LANES, 4):
        for lane in range(LANES):
            own[lane] = splat(factor * vector[i + lane])
        for j in range(0, i + 4, 4):
            part = load(vector + j)
            for lane in range(LANES):
                at = matrix[i + lane] + j
                store(at, load(at) + own[lane] * part)


cdef inline void add_squares(
    Line* matrix, Squares* terms, size_t n_quads
) noexcept nogil:
    """Empties `terms`. The bits are those of `add_square` for each in turn."""
    cdef size_t i, j, k
    cdef Lanes[4] upper, lower
    cdef Lanes first, second, part
    if terms.count < 4:
        for k in range(terms.count):
            add_square(matrix, terms.factors[k], terms.vectors[k], n_quads)
        n_quads = 0
    for i in range(0, n_quads * LANES, 2):
        for k in range(4):
            upper[k] = splat(terms.factors[k] * terms.vectors[k][i])
            lower[k] = splat(terms.factors[k] * terms.vectors[k][i + 1])
        for j in range(0, i + 1, 4):
            first, second = load(matrix[i] + j), load(matrix[i + 1] + j)
            for k in range(4):
                part = load(terms.vectors[k] + j)
                first += upper[k] * part
                second += lower[k] * part
            store(matrix[i] + j, first)
            store(matrix[i + 1] + j, second)
    terms.count = 0
