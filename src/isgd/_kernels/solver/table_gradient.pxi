# X' v and the curvature profile for a block of a table's rows, term by term.

from libc.stdint cimport int32_t

from ..common.lanes cimport Lanes, load, prefetch, splat, store, total
from .terms cimport Term, Terms


cdef extern from *:
    """
    typedef double Pair __attribute__((vector_size(16), aligned(8), may_alias));
    """
    ctypedef double Pair

cdef struct Sums:
    double* gradient
    double* diagonal  # NULL: no profile
    double* turns  # four pairs of them for each level of the small factors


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
