# X w for a block of a table's rows, term by term.

from libc.stdint cimport int32_t

from ..common.lanes cimport Unaliased
from .terms cimport Term, Terms


cdef enum:
    BLOCK = 512  # a multiple of 4, whose arrays stay in the first-level cache
    # An addition waits for the last one to the same level. So a factor with up to this
    # many levels keeps four sums for each, which the rows take in turns.
    FEW = 512

cdef struct Entries:  # of one term, in a block of rows
    const int32_t* level
    const double* z  # NULL: all 1
    double[BLOCK] own_z

# A value for each column. Small factors have theirs apart, with one for the code -1.
cdef struct Vector:
    double* columns
    double* small


cdef inline Py_ssize_t n_small(const Term* term) noexcept nogil:
    return term.width + 1 if term.codes and term.width <= FEW else 0


cdef Py_ssize_t all_small(const Terms* X) noexcept nogil:
    cdef Py_ssize_t t, size = 0
    for t in range(X.size):
        size += n_small(X.terms + t)
    return size


cdef Vector to_read(const Terms* X, const double* columns, double* room) noexcept nogil:
    """`room` holds zeros."""
    cdef Py_ssize_t t, j
    cdef Vector vector = Vector(<double*>columns, room)
    for t in range(X.size if columns else 0):
        for j in range(1, n_small(X.terms + t)):
            room[j] = columns[X.terms[t].first + j - 1]
        room += n_small(X.terms + t)
    return vector


cdef inline void read(
    const Term* term, Py_ssize_t start, Py_ssize_t size, const double* centre,
    Entries* out,
) noexcept nogil:
    """z = x − centre, in place if possible. A number is centred by its reader."""
    cdef Py_ssize_t i
    cdef const int32_t* codes = term.codes + start if term.codes else NULL
    cdef const double* values = term.values + start if term.values else NULL
    cdef const float* singles = term.singles + start if term.singles else NULL
    cdef double* z = out.own_z
    out.level, out.z = codes, values
    if not (centre or singles) and (codes or values):
        return
    out.z = z
    if values:
        for i in range(size):
            z[i] = values[i]
    elif singles:
        for i in range(size):
            z[i] = singles[i]
    else:
        for i in range(size):
            z[i] = 1
    if centre:
        for i in range(size):
            z[i] -= centre[term.first + max(codes[i], 0)]


cdef inline void add_products(
    const Term* term, const Entries* x, Py_ssize_t size, Vector* vector, Unaliased out
) noexcept nogil:
    """Add z times the term's values, and move on to the next term's."""
    cdef Py_ssize_t i
    cdef const int32_t* level = x.level
    cdef const double* z = x.z
    cdef const double* coef = vector.columns + term.first
    cdef double slope = coef[0]
    if not level:
        for i in range(size):
            out[i] += slope * z[i]
    elif not n_small(term):
        for i in range(size):
            if level[i] >= 0:
                out[i] += coef[level[i]] * z[i] if z else coef[level[i]]
    else:
        coef = vector.small + 1
        vector.small += n_small(term)
        for i in range(size):
            out[i] += coef[level[i]] * z[i] if z else coef[level[i]]


cdef inline bint add_four(
    const Term* terms, Py_ssize_t start, Py_ssize_t size, const double* coef,
    Unaliased out,
) noexcept nogil:
    """If they are float64 numbers. Memory serves four streams sooner than one."""
    cdef Py_ssize_t i, k
    cdef const double* x[4]
    cdef double[4] w
    for k in range(4):
        if terms[k].codes or not terms[k].values:
            return False
        x[k], w[k] = terms[k].values + start, coef[terms[k].first]
    for i in range(size):
        for k in range(4):
            out[i] += w[k] * x[k][i]
    return True


cdef void multiply(
    const Terms* X, Py_ssize_t start, Py_ssize_t size, Vector coef, double intercept,
    double* out,
) noexcept nogil:
    cdef Entries x
    cdef Py_ssize_t i, t = 0
    for i in range(size):
        out[i] = intercept
    while t < X.size:
        if t + 4 <= X.size and add_four(X.terms + t, start, size, coef.columns, out):
            t += 4
            continue
        read(X.terms + t, start, size, NULL, &x)
        add_products(X.terms + t, &x, size, &coef, out)
        t += 1
