"""A curvature matrix for the few columns that a wide problem's steps may not resolve.

Implicit rounds can look finished while a signal hides between nearly equal dense
columns, or behind a wild value. Such columns are the ones that the penalty holds least.
"""

import math

import numpy as np

from isgd._types import Integers
from isgd.solver.costs import Costs
from isgd.solver.curvature import Curvature
from isgd.solver.gap import CAUTION
from isgd.solver.objective import Move, Objective, Point
from isgd.solver.outliers import WildColumns
from isgd.solver.secants import Secants

_MOST_UNKNOWNS = 256


class StiffColumns:
    def __init__(self, objective: Objective, costs: Costs) -> None:
        self._objective, self._costs = objective, costs
        self._columns = _least_held(objective)
        self._wild = WildColumns(objective.problem, self._columns)

    def propose(self, point: Point, target: float, key: int) -> tuple[Move, float]:
        """A move of these columns alone, and a cautious estimate of their gain."""
        objective = self._objective
        block = Curvature(
            objective, point, self._columns, math.inf, self._costs, key, 0
        )
        move = block.move(point, Secants(), 1e-3 * target)
        return self._wild.second_opinion(
            point, objective.penalty, move, CAUTION * max(move.gain, 0), target
        )


def _least_held(objective: Objective) -> Integers:
    problem, penalty = objective.problem, objective.penalty
    hold = penalty.l2[:-1, 0]
    if penalty.l1 is not None:
        hold = hold + penalty.l1[:-1, 0] ** 2
    density = problem.own(problem.summary.density, 0)[:-1]
    order = np.lexsort([-density, hold / problem.spread[:-1]])
    return np.sort(order[: max(_MOST_UNKNOWNS // problem.n_outputs, 2)])
