"""A table's moments, product and sweep (see sweep.pyx), term by term in blocks."""

from libc.stdint cimport int32_t

from ..common.arrays cimport doubles
from ..common.lanes cimport Lanes, load, prefetch, splat, store, total
from ..common.losses cimport Loss, loss_of
from .terms cimport Term, Terms, view_terms
from .weighted cimport expand_weighted, sum_of


cdef extern from *:
    """
    typedef double Pair __attribute__((vector_size(16), aligned(8), may_alias));
    """
    ctypedef double Pair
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

cdef struct Sums:
    double* gradient
    double* diagonal  # NULL: no profile
    double* turns  # four pairs of them for each level of the small factors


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


cdef inline void add_pair(
    const double* pairs, Py_ssize_t i, const int32_t* level, double* first,
    double* second,
) noexcept nogil:
    cdef Py_ssize_t j = level[i]
    if j >= 0:
        first[j] += pairs[2 * i]
        if second:
            second[j] += pairs[2 * i + 1]


cdef inline void add_by_level(
    const Term* term, const int32_t* level, Py_ssize_t size, const double* pairs,
    Sums* sums,
) noexcept nogil:
    """Add each row's pair to its level's, and move on to the next term's turns."""
    cdef Py_ssize_t i, k, whole = size & ~3 if n_small(term) else 0
    cdef double* first = sums.gradient + term.first
    cdef double* second = sums.diagonal + term.first if sums.diagonal else NULL
    cdef Pair* turns = <Pair*>sums.turns + 4
    for i in range(0, whole, 4):
        for k in range(4):
            turns[4 * <Py_ssize_t>level[i + k] + k] += (<const Pair*>pairs)[i + k]
    sums.turns += 8 * n_small(term)
    # Sorted rows would wait for each other too, so the quarters of a block take turns.
    cdef Py_ssize_t quarter = (size - whole) // 4
    for i in range(quarter):
        for k in range(4):
            add_pair(pairs, i + k * quarter, level, first, second)
    for i in range(whole + 4 * quarter, size):
        add_pair(pairs, i, level, first, second)


cdef void add_turns(const Terms* X, Sums sums) noexcept nogil:
    cdef Py_ssize_t t, j, k, column
    for t in range(X.size):
        for j in range(1, n_small(X.terms + t)):
            column = X.terms[t].first + j - 1
            for k in range(8 * j, 8 * j + 8, 2):
                sums.gradient[column] += sums.turns[k]
                if sums.diagonal:
                    sums.diagonal[column] += sums.turns[k + 1]
        sums.turns += 8 * n_small(X.terms + t)


cdef inline void add_number(
    const double* x, double middle, Py_ssize_t size, const double* slope,
    const double* curvature, double scale, double* norm, double* sums,
) noexcept nogil:
    """Σ slope z and, with a `norm`, the profile. It also fetches the next block.

    A row without weight may be so large that its square overflows, so 0 comes first.
    """
    cdef Py_ssize_t i, whole = size & ~3
    cdef Lanes first = splat(0), second = splat(0), lanes
    cdef double z
    for i in range(0, whole, 4):
        prefetch(x + BLOCK + i)
        lanes = load(x + i) - splat(middle)
        first += load(slope + i) * lanes
        if norm:
            second += load(curvature + i) * lanes * lanes
            store(norm + i, load(norm + i) + splat(scale) * lanes * lanes)
    sums[0], sums[1] = total(first), total(second)
    for i in range(whole, size):
        z = x[i] - middle
        sums[0] += slope[i] * z
        if norm:
            sums[1] += curvature[i] * z * z
            norm[i] += scale * z * z


cdef void add_block(
    const Terms* X, Py_ssize_t start, Py_ssize_t size, const double** centres,
    const double* slope, const double* curvature, Vector preconditioner, Sums sums,
    double* norm,
) noexcept nogil:
    """No `norm`, no profile."""
    cdef Entries x
    cdef double[BLOCK] squares
    cdef double[2] found
    cdef double[2 * BLOCK] plain, scaled
    cdef const Term* term
    cdef const double* z
    cdef Py_ssize_t i, t
    for i in range(size):
        plain[2 * i], plain[2 * i + 1] = slope[i], curvature[i]
    for t in range(X.size):
        term = X.terms + t
        if not term.codes:
            read(term, start, size, NULL, &x)
            add_number(
                x.z, centres[t][term.first] if centres[t] else 0.0, size, slope,
                curvature, preconditioner.columns[term.first] if norm else 0.0, norm,
                found,
            )
            sums.gradient[term.first] += found[0]
            if norm:
                sums.diagonal[term.first] += found[1]
            continue
        read(term, start, size, centres[t], &x)
        z = x.z
        for i in range(size if z else 0):
            squares[i] = min(z[i] * z[i], 1e300)
            scaled[2 * i] = slope[i] * z[i]
            scaled[2 * i + 1] = curvature[i] * squares[i]
        add_by_level(term, x.level, size, &scaled[0] if z else &plain[0], &sums)
        if norm:
            x.z = &squares[0] if z else NULL
            add_products(term, &x, size, &preconditioner, norm)


cdef bint are_zero(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        if values[j]:
            return False
    return True


cdef void find_centres(
    const Terms* X, const double* centre, const double** centres
) noexcept nogil:
    """For each term `centre`, or NULL if that is 0 in all its columns."""
    cdef Py_ssize_t t
    for t in range(X.size if centre else 0):
        if not are_zero(centre + X.terms[t].first, X.terms[t].width):
            centres[t] = centre


cdef inline void add_powers(
    const double* x, const double* share, Py_ssize_t size, double* cell
) noexcept nogil:
    """Of the non-zeros, about the first of them that counts."""
    cdef Py_ssize_t i, whole = size & ~3
    cdef double[BLOCK] counted
    cdef Lanes once = splat(0), twice = splat(0), z
    for i in range(size if cell[1] == 0 else 0):
        cell[0] = x[i]
        if share[i] and x[i]:
            break
    for i in range(size):
        counted[i] = share[i] if x[i] else 0.0
    for i in range(0, whole, 4):
        prefetch(x + BLOCK + i)
        z = load(x + i) - splat(cell[0])
        once += load(counted + i) * z
        twice += load(counted + i) * z * z
    for i in range(whole, size):
        cell[2] += counted[i] * (x[i] - cell[0])
        cell[3] += counted[i] * (x[i] - cell[0]) * (x[i] - cell[0])
    cell[1] += sum_of(counted, size)
    cell[2] += total(once)
    cell[3] += total(twice)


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


def add_gram_product(table, centre, weights, coef, totals):
    """Add Σ w z m to `totals`, where m is the margin of `coef` and z is centred."""
    cdef Terms X
    _room = view_terms(table, table.terms, &X)
    cdef Py_ssize_t i, size, start = 0, p = X.n_columns, small = all_small(&X)
    cdef const double* w = doubles(weights, X.n_rows)
    cdef const double* columns = doubles(coef, p + 1)
    cdef const double* middle = doubles(centre, p)
    cdef bytearray scratch = bytearray((9 * small + X.size) * sizeof(double))
    cdef double* room = <double*><char*>scratch
    cdef Sums sums = Sums(doubles(totals, p + 1), NULL, room)
    cdef Vector theta = to_read(&X, columns, room + 8 * small)
    cdef const double** centres = <const double**>(room + 9 * small)
    cdef double[BLOCK] slope
    with nogil:
        find_centres(&X, middle, centres)
        while start < X.n_rows:
            size = min(BLOCK, X.n_rows - start)
            multiply(&X, start, size, theta, 0, slope)
            for i in range(size):
                slope[i] = w[i] * (columns[p] + slope[i]) if w[i] else 0.0
            sums.gradient[p] += sum_of(slope, size)
            add_block(&X, start, size, centres, slope, slope, theta, sums, NULL)
            start, w = start + size, w + size
        add_turns(&X, sums)


def accumulate(batch, context, coef, preconditioner, gradient, diagonal, state):
    """Add the rows to `gradient` and `diagonal`; return their loss and curvature."""
    cdef Terms X
    _room = view_terms(batch.rows, batch.rows.terms, &X)
    cdef Py_ssize_t i, size, start = 0, n = X.n_rows, p = X.n_columns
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
    cdef Sums sums = Sums(doubles(gradient, p + 1), NULL, room)
    sums.diagonal = doubles(diagonal, p) if scale else NULL
    cdef Vector theta = to_read(&X, w, room + 8 * small)
    cdef Vector inverse = to_read(&X, scale, room + 9 * small)
    cdef const double** centres = <const double**>(room + 10 * small)
    cdef double[BLOCK] value, slope, curvature, norm, weight
    cdef Terms moved = X  # none, at the null model
    with nogil:
        find_centres(&X, centre, centres)
        moved.size *= not are_zero(w, p)
        while start < n:
            size = min(BLOCK, n - start)
            multiply(&moved, start, size, theta, 0, value)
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
            sums.gradient[p] += sum_of(slope, size)
            add_block(
                &X, start, size, centres, slope, curvature, inverse, sums,
                &norm[0] if scale else NULL,
            )
            for i in range(size if scale else 0):
                norms[start + i] = scale[p] + (norm[i] if weight[i] else 0.0)
            start += size
        add_turns(&X, sums)
    return loss_sum, curvature_sum
