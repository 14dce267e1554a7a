"""What an estimate of the gap can overlook. It is asked before any estimate stands.

A row with a huge value dominates its column's curvature until the model has pushed it
far out on a flat part of the loss. Until then no quadratic model sees what the other
rows would gain. So such a column is also judged by its typical values.
"""

from functools import cached_property

import numpy as np

from isgd.common.types import Floats, Integers
from isgd.solver.methods.base import Estimate
from isgd.solver.objective import Direction, Point
from isgd.solver.policy import tuning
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
        limit = deviation / tuning.OUTLYING
        columns, median, distance = heavy_tails(
            problem.data, summary, limit, tuning.PROBE_ROWS
        )
        # Half the median distance is about the lower quartile, and the safer choice.
        rows = problem.in_theta(columns)
        squares = summary.density[columns] * distance**2
        return rows, (problem.centre[rows] - median)[:, None], squares[:, None] / 4

    def direction(self, point: Point) -> Direction | None:
        """Newton's step in each, as if only its typical values had curvature."""
        if self._problem.loss.is_quadratic or not len(self._found[0]):
            return None
        rows, shift, squares = self._found
        slope = point.subgradient[rows]  # and then about the median, not the centre
        slope = slope + (slope != 0) * shift * point.subgradient[-1]
        change = -slope / (point.curvature * squares + point.objective.penalty.l2[rows])
        step = np.zeros(point.theta.shape)
        step[rows] = change
        step[-1] = self._problem.fit_intercept * (shift * change).sum(0)
        return Direction(step, -float(np.vdot(slope, change)))


class Safeguard:
    """For one fit."""

    def __init__(self, outliers: Outliers) -> None:
        self._outliers, self._tries = outliers, tuning.OUTLIER_TRIES

    def check(self, point: Point, estimate: Estimate, target: float) -> Estimate:
        """Add what `estimate` overlooks, with the direction to take if that is much."""
        if not (hidden := self._outliers.direction(point)):
            return estimate
        excess = estimate.excess + hidden.decrease
        # Ordinary rounds push an outlier out too, so they must be spent first.
        is_spent = estimate.excess < tuning.SPENT * target
        if is_spent and hidden.decrease > target and self._tries:
            self._tries -= 1
            return Estimate(excess, hidden, from_safeguard=True)
        return estimate._replace(excess=excess)
