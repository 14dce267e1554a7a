# The implicit update of one row. With c = 1 / (1 + rate * l2):
#
#     xi = rate * s * q(c x.w + b + offset + xi (c |x|^2 + 1))
#     w <- c (w + xi x),   b <- b + xi

from .root cimport implicit_move
from .rows cimport Row


cdef inline (double, double) solve_implicit(
    Model* model, double y, double row_weight, double offset, double product,
    double norm,
) noexcept nogil:
    """Advance the clock and return xi and c."""
    cdef double rate = start_update(model)
    cdef double c = 1 / (1 + rate * model.rule.l2) if model.rule.l2 else 1.0
    cdef double xi = implicit_move(
        model.loss,
        y,
        c * product + (model.now.intercept + offset),
        rate * row_weight,
        c * norm + model.rule.fit_intercept,
        model.rule.root_tolerance,
    )
    return xi, c


cdef inline void implicit_step(
    const Row* row, Model* model, double xi, double c
) noexcept nogil:
    penalize(row, model, c)
    move(row, model, xi * (c / model.now.scale))
    if model.rule.fit_intercept:
        model.now.intercept += xi
    finish_update(model)
