"""The diagonal preconditioner M."""

import numpy as np

from isgd.common.types import Floats
from isgd.solver.linear.conjugate import Operator
from isgd.solver.objective import Point


def diagonal_solver(point: Point) -> Operator:
    """g ↦ M⁻¹ g. Where H may be singular, columns count as centred even if sparse.

    Steps then stay in the span of the standardised rows, and lead to the least norm.
    """
    problem, penalty = point.objective.problem, point.objective.penalty
    inverse = 1 / point.preconditioner
    if not (problem.fit_intercept and penalty.is_smooth and penalty.n_free):
        return lambda right: inverse * right
    shift = problem.shift[:, None]
    inverse /= np.maximum(1 - shift * shift / problem.spread[:, None], 1e-12)

    def solve(right: Floats) -> Floats:
        step = (right - shift * right[-1]) * inverse
        step[-1] -= problem.shift @ step
        return step

    return solve
