# The implicit update of one row. With c = 1 / (1 + rate * l2):
#
#     xi = rate * s * q(c x.w + b + offset + xi (c |x|^2 + 1))
#     w <- c (w + xi x),   b <- b + xi

from ..common.lanes cimport Lanes, load, splat, store, total
from ..common.root cimport implicit_move_near
from ..common.rows cimport DenseRow, Row


cdef inline double earlier_product(const DenseRow* row, Model* model) noexcept nogil:
    """x . w as it was before the last step. The present w is kept for the next row."""
    cdef Py_ssize_t k = 0
    cdef double product = 0, scale = scale_of(model)
    cdef Lanes products = splat(0)
    while k + 4 <= row.size:
        products += load(row.values + k) * load(model.earlier + k)
        store(model.earlier + k, splat(scale) * load(model.weight + k))
        k += 4
    while k < row.size:
        product += row.values[k] * model.earlier[k]
        model.earlier[k] = scale * model.weight[k]
        k += 1
    return total(products) + product


cdef inline (double, double) solve_implicit(
    const Row* row, Model* model, double y, double row_weight, double offset,
    double product, double norm,
) noexcept nogil:
    """Advance the clock and return xi and c.

    A narrow row would mostly wait for the last step and then for its own exponential.
    Expanding the loss around the margin from before that step lets the two overlap.
    """
    cdef double rate = start_update(model)
    cdef double c = 1 / (1 + rate * model.rule.l2) if model.rule.l2 else 1.0
    cdef double margin = c * product + (model.now.intercept + offset), nearby = margin
    if Row in DenseRow:
        if model.earlier:
            nearby = c * earlier_product(row, model)
            nearby += model.now.intercept_earlier + offset
            model.now.intercept_earlier = model.now.intercept
    cdef double xi = implicit_move_near(
        model.loss, y, margin, nearby, rate * row_weight,
        c * norm + model.rule.fit_intercept, model.rule.root_tolerance,
    )
    return xi, c


cdef inline void implicit_step(
    const Row* row, Model* model, double xi, double c
) noexcept nogil:
    penalize(row, model, c)
    move(row, model, xi, c)
    if model.rule.fit_intercept:
        model.now.intercept += xi
    finish_update(model)
