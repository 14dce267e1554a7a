# The implicit update of one row. With c = 1 / (1 + rate * l2):
#
#     xi = rate * s * q(c x.w + b + offset + xi (c |x|^2 + 1))
#     w <- c (w + xi x),   b <- b + xi

from ..common.root cimport implicit_move
from ..common.rows cimport Row


cdef inline double shrinkage(double rate, double l2) noexcept nogil:
    return 1 / (1 + rate * l2) if l2 else 1.0


cdef double solve_implicit(
    const Model* model, double y, double margin, double rate, double kappa
) noexcept nogil:
    return implicit_move(model.loss, y, margin, rate, kappa, model.rule.root_tolerance)


cdef inline void shrink(
    const Row* row, Model* model, double rate, double xi, double c
) noexcept nogil:
    """All of an update but the step along x."""
    start_update(model, rate)
    penalize(row, model, c)
    if model.rule.fit_intercept:
        model.now.intercept += xi
