"""A table's moments, product and sweep (see sweep.pyx), term by term in blocks."""

from libc.stdint cimport int32_t

from ..common.arrays cimport doubles
from ..common.lanes cimport load, total
from ..common.losses cimport Loss, loss_of
from .terms cimport Term, Terms, view_terms
from .weighted cimport expand_weighted, sum_of


cdef extern from *:
    ctypedef double* Unaliased "double* __restrict__"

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
    """z = x − centre, in place if possible."""
    cdef Py_ssize_t i
    cdef double middle = centre[term.first] if centre and not term.codes else 0.0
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
            z[i] = values[i] - middle
    elif singles:
        for i in range(size):
            z[i] = singles[i] - middle
    else:
        for i in range(size):
            z[i] = 1 - middle
    if codes and centre:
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


cdef void multiply(
    const Terms* X, Py_ssize_t start, Py_ssize_t size, Vector coef, double intercept,
    double* out,
) noexcept nogil:
    cdef Entries x
    cdef Py_ssize_t i, t
    for i in range(size):
        out[i] = intercept
    for t in range(X.size):
        read(X.terms + t, start, size, NULL, &x)
        add_products(X.terms + t, &x, size, &coef, out)


cdef inline void add_transposed(
    const Term* term, const Entries* x, Py_ssize_t size, const double* factor,
    Vector* sums,
) noexcept nogil:
    """Add Σ factor z to the term's columns, and move on to the next term's."""
    cdef Py_ssize_t i, k, whole = size & ~3
    cdef double* columns = sums.columns + term.first
    cdef double* turns = sums.small + 4
    cdef const int32_t* level = x.level
    cdef const double* z = x.z
    cdef double[BLOCK] products
    if z:
        for i in range(size):
            products[i] = factor[i] * z[i]
        factor = products
    if not level:
        columns[0] += sum_of(factor, size)
        return
    if n_small(term):
        for i in range(0, whole, 4):
            for k in range(4):
                turns[4 * <Py_ssize_t>level[i + k] + k] += factor[i + k]
        sums.small += 4 * n_small(term)
    for i in range(whole if n_small(term) else 0, size):
        if level[i] >= 0:
            columns[level[i]] += factor[i]


cdef void add_turns(const Terms* X, Vector sums) noexcept nogil:
    cdef Py_ssize_t t, j
    for t in range(X.size):
        for j in range(1, n_small(X.terms + t)):
            sums.columns[X.terms[t].first + j - 1] += total(load(sums.small + 4 * j))
        sums.small += 4 * n_small(X.terms + t)


cdef void add_block(
    const Terms* X, Py_ssize_t start, Py_ssize_t size, const double** centres,
    const double* slope, const double* curvature, Vector preconditioner,
    Vector gradient, Vector diagonal, double* norm,
) noexcept nogil:
    """No `preconditioner`, no profile."""
    cdef Entries x
    cdef double[BLOCK] squares
    cdef Py_ssize_t i, t
    for t in range(X.size):
        read(X.terms + t, start, size, centres[t], &x)
        add_transposed(X.terms + t, &x, size, slope, &gradient)
        if preconditioner.columns:
            # Only a row without weight may be so large that its square overflows.
            if x.z:
                for i in range(size):
                    squares[i] = min(x.z[i] * x.z[i], 1e300)
                x.z = squares
            add_transposed(X.terms + t, &x, size, curvature, &diagonal)
            add_products(X.terms + t, &x, size, &preconditioner, norm)


cdef const double* centre_of(const Term* term, const double* centre) noexcept nogil:
    """NULL if it is 0 in all the term's columns."""
    cdef Py_ssize_t j
    for j in range(term.width if centre else 0):
        if centre[term.first + j]:
            return centre
    return NULL


cdef inline void add_powers(
    const double* x, const double* share, Py_ssize_t size, double* cell
) noexcept nogil:
    """Of the non-zeros, about the first of them that counts."""
    cdef double[BLOCK] counted, once, twice
    cdef Py_ssize_t i
    cdef double origin
    for i in range(size if cell[1] == 0 else 0):
        cell[0] = x[i]
        if share[i] and x[i]:
            break
    origin = cell[0]
    for i in range(size):
        counted[i] = share[i] if x[i] else 0.0
        once[i] = counted[i] * (x[i] - origin)
        twice[i] = once[i] * (x[i] - origin)
    cell[1] += sum_of(counted, size)
    cell[2] += sum_of(once, size)
    cell[3] += sum_of(twice, size)


def add_moments(table, weight, double per_weight, sums, double seen):
    """As moments.pyx does for sparse rows. Every term has values."""
    cdef Terms X
    _room = view_terms(table, table.terms, &X)
    cdef const double* weights = doubles(weight, X.n_rows)
    cdef double* cells = doubles(sums, 4 * X.n_columns)
    cdef double* cell
    cdef Entries x
    cdef double[BLOCK] share
    cdef Py_ssize_t i, t, size, start = 0
    cdef double counted, z
    with nogil:
        while start < X.n_rows:
            size = min(BLOCK, X.n_rows - start)
            for i in range(size):
                share[i] = per_weight * weights[start + i] if weights else per_weight
            seen += sum_of(share, size)
            for t in range(X.size):
                read(X.terms + t, start, size, NULL, &x)
                if not x.level:
                    add_powers(x.z, share, size, cells + 4 * X.terms[t].first)
                for i in range(size if x.level else 0):
                    cell = cells + 4 * (X.terms[t].first + max(x.level[i], 0))
                    counted = share[i] * ((x.level[i] >= 0) & (x.z[i] != 0))
                    if cell[1] == 0:
                        cell[0] = x.z[i]
                    z = x.z[i] - cell[0]
                    cell[1] += counted
                    cell[2] += counted * z
                    cell[3] += counted * z * z
            start += size
    return seen


def product(table, coef, double intercept, margins):
    """margins = X coef + intercept."""
    cdef Terms X
    _room = view_terms(table, table.terms, &X)
    cdef bytearray scratch = bytearray(all_small(&X) * sizeof(double))
    cdef Vector w = to_read(&X, doubles(coef, X.n_columns), <double*><char*>scratch)
    cdef double* out = doubles(margins, X.n_rows)
    cdef Py_ssize_t start = 0
    with nogil:
        while start < X.n_rows:
            multiply(&X, start, min(BLOCK, X.n_rows - start), w, intercept, out + start)
            start += BLOCK


def accumulate(batch, context, coef, preconditioner, gradient, diagonal, state):
    """Add the rows to `gradient` and `diagonal`; return their loss and curvature."""
    cdef Terms X
    _room = view_terms(batch.rows, batch.rows.terms, &X)
    cdef Py_ssize_t i, t, size, start = 0, n = X.n_rows, p = X.n_columns
    cdef Loss loss = loss_of(context.code)
    cdef double per_weight = context.per_weight, loss_sum = 0, curvature_sum = 0
    cdef const double* y = doubles(batch.y, n)
    cdef const double* weights = doubles(batch.weight, n)
    cdef const double* offsets = doubles(batch.offset, n)
    cdef const double* w = doubles(coef, p + 1)
    cdef const double* centre = doubles(context.centre, p)
    cdef const double* scale = doubles(preconditioner, p + 1)
    cdef double* margins = doubles(state.margins, n)
    cdef double* curvatures = doubles(state.curvatures, n)
    cdef double* norms = doubles(state.norms, n)
    cdef Py_ssize_t small = all_small(&X)
    cdef bytearray scratch = bytearray((10 * small + X.size) * sizeof(double))
    cdef double* room = <double*><char*>scratch
    cdef Vector first = Vector(doubles(gradient, p + 1), room)
    cdef Vector second = Vector(doubles(diagonal, p), room + 4 * small)
    cdef Vector theta = to_read(&X, w, room + 8 * small)
    cdef Vector inverse = to_read(&X, scale, room + 9 * small)
    cdef const double** centres = <const double**>(room + 10 * small)
    cdef double[BLOCK] value, slope, curvature, norm, weight
    with nogil:
        for t in range(X.size):
            centres[t] = centre_of(X.terms + t, centre)
        while start < n:
            size = min(BLOCK, n - start)
            multiply(&X, start, size, theta, 0, value)
            for i in range(size):
                weight[i] = per_weight * weights[start + i] if weights else per_weight
            # A row of weight 0 may overflow, so it is masked and not multiplied.
            for i in range(size):
                margins[start + i] = w[p] + (offsets[start + i] if offsets else 0.0)
                margins[start + i] += value[i] if weight[i] else 0.0
            expand_weighted(
                loss, size, y + start, margins + start, weight, value, slope,
                curvature, curvatures + start,
            )
            for i in range(size):
                slope[i], norm[i] = -slope[i], 0
            loss_sum += sum_of(value, size)
            curvature_sum += sum_of(curvature, size)
            first.columns[p] += sum_of(slope, size)
            add_block(
                &X, start, size, centres, slope, curvature, inverse, first, second, norm
            )
            for i in range(size if scale else 0):
                norms[start + i] = scale[p] + (norm[i] if weight[i] else 0.0)
            start += size
        add_turns(&X, first)
        if scale:
            add_turns(&X, second)
    return loss_sum, curvature_sum
