"""Warm-started fits of the same rows under a falling penalty."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isgd._one_vs_rest import joined
from isgd._types import Array, Floats
from isgd.selection.condense import condensed
from isgd.selection.outset import outset, prospect
from isgd.selection.task import Task
from isgd.solver.costs import MATRIX_LIMIT
from isgd.solver.fit import Solution, Solver
from isgd.solver.problem import Problem


class Points(NamedTuple):
    """The models along a path."""

    coefs: Floats  # (alphas, outputs, columns)
    intercepts: Floats
    histories: list[Array]
    failures: list[str]


class _Leg:
    """The path of one problem."""

    def __init__(self, task: Task, problem: Problem) -> None:
        self._task, self.problem = task, problem
        self._solver = Solver(problem, task.key)
        self.last = self._outset = outset(task, self._solver)
        # A ridge path is smooth, and a wide one has no matrix to predict its next move.
        is_wide = len(problem.spread) * problem.n_outputs > MATRIX_LIMIT
        self._extrapolates = is_wide and not task.l1_ratio and task.loss.code.width > 0
        self._recent: deque[tuple[float, Solution]] = deque(maxlen=3)
        self._zeroing_alpha = math.inf
        if task.l1_ratio and task.loss.code.width:
            self._zeroing_alpha = prospect(task, problem, self.last).largest_alpha

    def solve(self, alpha: float, max_iter: int) -> Solution:
        task = self._task
        if alpha >= self._zeroing_alpha:
            return self._outset
        self.last = self._solver.solve(
            task.penalty(self.problem, alpha),
            tol=task.tol,
            max_iter=max_iter,
            start=self._start(alpha),
        )
        if self.last.interrupted:
            raise KeyboardInterrupt
        if self._extrapolates:
            self._recent.append((alpha, self.last))
        return self.last

    def _start(self, alpha: float) -> tuple[Floats, Floats]:
        """The last model, or where a parabola through the last three leads."""
        if len(self._recent) == 3:
            alphas, (first, second, third) = zip(*self._recent, strict=True)
            ratios = np.divide([*alphas[1:], alpha], alphas)
            if ratios[0] > 0.5 and np.allclose(ratios, ratios[0]):
                return (
                    first.coef + 3 * (third.coef - second.coef),
                    first.intercept + 3 * (third.intercept - second.intercept),
                )
        return self.last.coef, self.last.intercept


class Path:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.legs = [_Leg(task, condensed(one, task.batch)) for one in task.problems()]

    def solve(self, alpha: float, max_iter: int | None = None) -> Solution:
        """Go on from the last alpha's model."""
        max_iter = max_iter or self.task.max_iter
        return joined([leg.solve(alpha, max_iter) for leg in self.legs])

    def through(self, alphas: Floats, after_each: Callable[[], object]) -> Points:
        shape = (len(alphas), self.task.n_outputs)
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
