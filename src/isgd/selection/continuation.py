"""Warm-started fits of one problem under a falling penalty."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from isgd.selection.task import Task
from isgd.solver.lasso.shared import SharedRows, Steps
from isgd.solver.penalizer import Penalizer
from isgd.solver.policy.tuning import HESSIAN_LIMIT, default_tol
from isgd.solver.problem import Problem
from isgd.solver.progress import History
from isgd.solver.solver import Solution, Solver, Start

# A ridge zeroes nothing; its path starts at this share of one column's gain.
_NEARLY_NOTHING = 1e-2


class Prospect(NamedTuple):
    """What the penalty holds back."""

    deviance: float
    gain: float  # the most that freeing one column would take off it, roughly
    largest_alpha: float  # at the top: the least that keeps the penalised columns at 0


class Continuation:
    """`last` begins as the top of the path: the best model of the free columns."""

    def __init__(
        self, task: Task, problem: Problem, rows: SharedRows | None = None
    ) -> None:
        """`rows` are for a lasso, and may be those of other fits too."""
        self._task, self.problem = task, problem
        self._solver = Solver(problem, task.key)
        self._penalizer = Penalizer(self._solver, task.penalty)
        self._unit, self._none = self._penalizer.at(1.0), self._penalizer.at(0.0)
        loss = problem.loss
        top = self._solver.null_solution(self._unit)
        if self._unit.n_free:
            tol = min(task.tol or 1, 1e-4 if loss.has_kink else 1e-14)
            penalty = self._penalizer.infinite()
            top = self._solver.solve(penalty, tol=tol, max_iter=task.max_iter)
        self.last = self._top = _finished(top)
        self._zeroing_alpha, self._descent = math.inf, None
        if rows and self._unit.selects:
            self._descent = self._solver.descent(rows, self._unit, self._top[:2])
        elif self._unit.selects and not loss.has_kink:
            self._zeroing_alpha = self.prospect().largest_alpha
        # A ridge path is smooth, and a wide one has no Hessian to predict it.
        is_wide = problem.n_coefficients * problem.n_outputs > HESSIAN_LIMIT
        extrapolates = is_wide and self._unit.is_smooth and not loss.has_kink
        self._recent: deque[tuple[float, Solution]] = deque(maxlen=3 * extrapolates)

    def solve(self, alpha: float, max_iter: int) -> Steps[Solution]:
        tol = self._task.tol
        if self._descent and alpha:
            tol = default_tol(self.problem.loss, self._unit) if tol is None else tol
            steps = self._solver.descended(
                self._descent, alpha, tol, max_iter, History()
            )
            self.last = _finished((yield from steps))
            return self._penalizer.completed(self.last)
        if alpha >= self._zeroing_alpha:
            return self._penalizer.completed(self._top)
        penalty, start = self._penalizer.at(alpha), self._start(alpha)
        found = self._solver.solve(penalty, tol=tol, max_iter=max_iter, start=start)
        self.last = _finished(found)
        self._recent.append((alpha, self.last._replace(warm=None)))
        return self._penalizer.completed(self.last)

    def _start(self, alpha: float) -> Start:
        """The last model, or where a parabola through the last three leads."""
        if len(self._recent) == 3:
            alphas, (first, second, third) = zip(*self._recent, strict=True)
            ratios = np.divide([*alphas[1:], alpha], alphas)
            if ratios[0] > 0.5 and np.allclose(ratios, ratios[0]):
                return (
                    first.coef + 3 * (third.coef - second.coef),
                    first.intercept + 3 * (third.intercept - second.intercept),
                )
        return self.last.start

    def prospect(self) -> Prospect:
        """At the last model."""
        problem, loss, held = self.problem, self.problem.loss, ~self._unit.free
        theta = problem.from_user(self.last.coef, self.last.intercept)
        sums = problem.sweep(loss, theta)[1]
        deviance = 2 * (sums.loss - problem.summary.perfect_loss)
        curvature = sums.curvature
        if loss.code.width < 1:
            # A kink has no curvature of its own; the spread of its rows gives it some.
            curvature = 1 / loss.smoothed(max(sums.loss, 1e-100)).code.width
        score = np.abs(self._none.subgradient(theta, sums.gradient)).max(axis=1)
        steepest = float((score**2 / problem.spread)[held].max(initial=0))
        if not (gain := steepest / max(curvature, 1e-300)):
            return Prospect(deviance, 0.0, 0.0)
        return Prospect(
            deviance, gain, self._unit.entry_strength(score, _NEARLY_NOTHING * gain)
        )


def _finished(solution: Solution) -> Solution:
    if solution.interrupted:
        raise KeyboardInterrupt
    return solution
