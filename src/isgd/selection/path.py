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

_TINY = 10_000  # entries of X


class Points(NamedTuple):
    """The models along a path."""

    coefs: Floats  # (alphas, outputs, columns)
    intercepts: Floats
    histories: list[Array]
    failures: list[str]

    def put(self, k: int, alpha: float, solution: Solution) -> None:
        self.coefs[k], self.intercepts[k] = solution.coef, solution.intercept
        if solution.failure:
            self.failures.append(f"At alpha={alpha:.3g}: {solution.failure}")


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

    def solve(self, alpha: float) -> Solution:
        task = self._task
        if alpha >= self._zeroing_alpha:
            return self._outset
        self.last = self._solved(alpha, task.tol, task.max_iter, self._start(alpha))
        if self._extrapolates:
            self._recent.append((alpha, self.last))
        return self.last

    def polished(self, alpha: float, start: tuple[Floats, Floats]) -> Solution:
        """To rounding if it can be. Only a gap above the default tol is a failure."""
        solution = self._solved(alpha, 1e-20, 20, start)
        promised = self._solver.default_tol(self._task.penalty(self.problem, alpha))
        if solution.history["gap"][-1] <= promised:
            return solution._replace(failure=None)
        return solution

    def _solved(
        self,
        alpha: float,
        tol: float | None,
        max_iter: int,
        start: tuple[Floats, Floats],
    ) -> Solution:
        penalty = self._task.penalty(self.problem, alpha)
        solution = self._solver.solve(penalty, tol=tol, max_iter=max_iter, start=start)
        if solution.interrupted:
            raise KeyboardInterrupt
        return solution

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

    def solve(self, alpha: float) -> Solution:
        """Go on from the last alpha, which must be larger."""
        return joined([leg.solve(alpha) for leg in self.legs])

    def through(self, alphas: Floats, after_each: Callable[[], object]) -> Points:
        shape = (len(alphas), self.task.n_outputs)
        n_columns = self.task.batch.rows.n_columns
        points = Points(np.empty((*shape, n_columns)), np.empty(shape), [], [])
        for k, alpha in enumerate(alphas.tolist()):
            solution = self.solve(alpha)
            points.put(k, alpha, solution)
            points.histories.append(solution.history)
            after_each()
        return points

    def polish(self, points: Points, k: int, alpha: float) -> None:
        """Take model k to rounding where that costs next to nothing.

        A few weighted rows then give just the model of the same rows repeated.
        """
        task = self.task
        if (
            task.tol is None
            and task.loss.code.width
            and task.batch.rows.n_stored <= _TINY
        ):
            (leg,) = self.legs
            start = points.coefs[k], points.intercepts[k]
            points.put(k, alpha, leg.polished(alpha, start))
