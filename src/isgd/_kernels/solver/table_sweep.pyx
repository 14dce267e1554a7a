"""A table's moments, product and sweep (see sweep.pyx), term by term in blocks."""

from ..common.arrays cimport doubles
from ..common.losses cimport Loss, loss_of
from .terms cimport Terms, view_terms

include "weighted.pxi"
include "table_product.pxi"
include "table_gradient.pxi"
include "table_moments.pxi"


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
