"""What an estimate of the gap can overlook. It is asked before any estimate stands.

Outliers: a row with a huge value dominates its column's curvature until the model has
pushed it far out on a flat part of the loss. Until then no quadratic model sees what
the other rows would gain. So such a column is also judged by its typical values.

Near-collinearity: first-order rounds can look finished while a signal hides between
nearly equal columns. Where no Hessian covers all, the columns that the penalty holds
least, or without one the densest, get one of their own.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from isgd.common.types import Floats, Integers
from isgd.solver import policy
from isgd.solver.methods.base import Estimate
from isgd.solver.methods.lbfgs import Memory
from isgd.solver.methods.quadratic import Hessian, Quadratic
from isgd.solver.objective import Direction, Point
from isgd.solver.problem import Problem
from isgd.solver.rows.heavy_tails import heavy_tails


class Outliers:
    """The columns that have any, found once for a problem and only if asked for."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    @cached_property
    def _found(self) -> tuple[Integers, Floats, Floats]:
        """Rows of θ, each one's centre less its median, and its typical square."""
        problem, summary = self._problem, self._problem.summary
        deviation = np.sqrt(summary.variance / np.maximum(summary.density, 1e-300))
        limit = deviation / policy.OUTLYING
        columns, median, distance = heavy_tails(
            problem.data, summary, limit, policy.PROBE_ROWS
        )
        # Half the median distance is about the lower quartile, and the safer choice.
        rows, squares = (
            problem.in_theta(columns),
            summary.density[columns] * distance**2,
        )
        return rows, (problem.centre[rows] - median)[:, None], squares[:, None] / 4

    def direction(self, point: Point) -> Direction | None:
        """Newton's step in each, as if only its typical values had curvature."""
        if self._problem.loss.is_quadratic or not len(self._found[0]):
            return None
        rows, shift, squares = self._found
        slope = (
            point.subgradient[rows]
            + (point.subgradient[rows] != 0) * shift * point.subgradient[-1]
        )
        change = -slope / (point.curvature * squares + point.objective.penalty.l2[rows])
        step = np.zeros(point.theta.shape)
        step[rows], step[-1] = (
            change,
            self._problem.fit_intercept * (shift * change).sum(0),
        )
        return Direction(step, -float(np.vdot(slope, change)))


class Safeguard:
    """For one fit."""

    def __init__(self, outliers: Outliers, keys: Iterator[int]) -> None:
        self._outliers, self._keys, self._tries = outliers, keys, policy.OUTLIER_TRIES

    def check(self, point: Point, estimate: Estimate, target: float) -> Estimate:
        """Add what `estimate` overlooks, with the direction to take if that is much."""
        if estimate.direction is None:  # it does not come from a Hessian
            block = self._of_block(point, target)
            if block.excess > target / 2:
                return Estimate(math.inf, block.direction, is_safeguards=True)
            estimate = Estimate(estimate.excess + block.excess)
        if not (hidden := self._outliers.direction(point)):
            return estimate
        excess = estimate.excess + hidden.decrease
        # Ordinary rounds push an outlier out too, so they must be spent first.
        is_spent = estimate.excess < policy.SPENT * target
        if is_spent and hidden.decrease > target and self._tries:
            self._tries -= 1
            return Estimate(excess, hidden, is_safeguards=True)
        return estimate._replace(excess=excess)

    def _of_block(self, point: Point, target: float) -> Estimate:
        problem, penalty = point.objective.problem, point.objective.penalty
        density = problem.from_x(problem.summary.density, 0)
        order = np.lexsort(
            [-density[:-1], (penalty.strength[:, 0] / problem.spread)[:-1]]
        )
        rows = np.sort(order[: max(policy.BLOCK_UNKNOWNS // problem.n_outputs, 2)])
        model = Quadratic(Hessian(point, rows, math.inf, next(self._keys)), point)
        direction = model.minimum(point, Memory(), policy.INNER_TOL * target)
        return Estimate(policy.CAUTION * max(direction.decrease, 0), direction)
