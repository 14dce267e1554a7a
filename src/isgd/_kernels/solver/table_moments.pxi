# The sums of moments.pyx, for a table.

from ..common.arrays cimport doubles
from ..common.lanes cimport Lanes, load, prefetch, splat, total
from .terms cimport Terms, view_terms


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
