"""A second opinion on the gap, for columns whose variance comes from wild values.

A row with such a value dominates its column's curvature until the model has pushed
it far out on a flat part of the loss. Until then a quadratic model sees nothing more
to gain in that column, however much the other rows would gain.
"""

import numpy as np

from isgd._types import Integers
from isgd.solver.objective import Move, Point
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem

# A column is wild if its standard deviation is this many typical deviations.
_WILD = 100


class WildColumns:
    """Among these rows of θ besides the intercept; None is all."""

    def __init__(self, problem: Problem, columns: Integers | None) -> None:
        own = np.arange(len(problem.spread) - 1) if columns is None else columns
        middle, typical = (problem.own(part, 0)[own] for part in problem.typical)
        wild = (typical > 0) & (problem.spread[own] > _WILD**2 * typical)
        self.columns, self._moves_intercept = own[wild], problem.fit_intercept
        self._tries = 3  # in vain if the wild rows are misfits, which hold on
        self._typical = typical[wild, None]
        self._shift = (problem.centre[own] - middle)[wild, None]

    def second_opinion(
        self, point: Point, penalty: Penalty, move: Move, left: float, target: float
    ) -> tuple[Move, float]:
        """Add what these columns hide to `left`; move them once nothing else gains."""
        if (hidden := self._move(point, penalty)) is None:
            return move, left
        if left < 1e-6 * target < 1e-6 * hidden.gain and self._tries:
            move = hidden
            self._tries -= 1
        return move, left + hidden.gain

    def _move(self, point: Point, penalty: Penalty) -> Move | None:
        """What these columns would do if only their typical values had curvature."""
        if not len(self.columns):
            return None
        slope = point.slope[self.columns]
        slope = slope + (slope != 0) * self._shift * point.slope[-1]
        change = -slope / (point.curvature * self._typical + penalty.l2[self.columns])
        step = np.zeros(point.theta.shape)
        step[self.columns] = change
        step[-1] = self._moves_intercept * (self._shift * change).sum(axis=0)
        return Move(step, -float(np.vdot(slope, change)))
