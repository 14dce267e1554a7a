"""The models of the same rows along a path of alphas."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isgd.common.types import Array, Floats
from isgd.selection.condense import condensed
from isgd.selection.leg import Leg
from isgd.selection.task import Task
from isgd.solver.solver import Solution


class Points(NamedTuple):
    """The models along a path."""

    coefs: Floats  # (alphas, outputs, columns)
    intercepts: Floats
    histories: list[Array]
    failures: list[str]


class Path:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.legs = [
            Leg(part, condensed(one, task.batch)) for part, one in task.parts()
        ]

    def solve(self, alpha: float, max_iter: int | None = None) -> Solution:
        """Go on from the last alpha's model."""
        max_iter = max_iter or self.task.max_iter
        return Solution.stacked([leg.solve(alpha, max_iter) for leg in self.legs])

    def through(self, alphas: Floats, after_each: Callable[[], object]) -> Points:
        shape = (len(alphas), self.task.loss.n_outputs)
        n_columns = self.task.batch.rows.n_columns
        points = Points(np.empty((*shape, n_columns)), np.empty(shape), [], [])
        for k, alpha in enumerate(alphas.tolist()):
            solution = self.solve(alpha)
            points.coefs[k], points.intercepts[k] = solution.coef, solution.intercept
            if solution.failure:
                points.failures.append(f"At alpha={alpha:.3g}: {solution.failure}")
            points.histories.append(solution.history)
            after_each()
        return points
