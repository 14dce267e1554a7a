"""A second opinion on the gap, for columns whose variance comes from wild values.

A row with such a value dominates its column's curvature until the model has pushed
it far out on a flat part of the loss. Until then a quadratic model sees nothing more
to gain in that column, however much the other rows would gain.
"""

import numpy as np

from isgd._kernels import gram
from isgd._types import Floats, Integers
from isgd.solver.objective import Move, Point
from isgd.solver.partition import Partition
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem

_PROBE_ROWS = 40
# A column is wild if its standard deviation is this many typical deviations.
_WILD = 30


class WildColumns:
    """Among these rows of θ besides the intercept; None is all."""

    def __init__(self, problem: Problem, columns: Integers | None) -> None:
        own = np.arange(len(problem.spread) - 1) if columns is None else columns
        size = -(-_PROBE_ROWS // len(problem.data))
        probe = np.vstack(problem.data.map(_probe, problem.in_x(columns), size))[:, :-1]
        probe.sort(axis=0)
        middle = probe[len(probe) // 2]
        deviations = np.abs(probe - middle)
        n_equal = (deviations == 0).sum(axis=0)
        deviations.sort(axis=0)
        rank = np.minimum((3 * n_equal + len(probe)) // 4, len(probe) - 1)
        typical = deviations[rank, np.arange(len(own))] ** 2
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


def _probe(part: Partition, columns: Integers | None, size: int) -> Floats:
    """Evenly spaced rows of the first block with weight, and a 1 for the intercept."""
    batch, rows = part.batch, np.arange(0)
    for batch, _ in part.blocks():
        weight = batch.weight
        rows = np.arange(len(batch.y)) if weight is None else np.flatnonzero(weight)
        if len(rows):
            break
    rows = rows[:: len(rows) // size + 1].copy()
    width = batch.rows.n_columns if columns is None else len(columns)
    probe, index = np.empty((len(rows), width + 1)), part.index_of(columns)
    gram.collect(
        batch, None, index, rows, np.ones(len(rows)), part.scratch, probe, False
    )
    return probe
