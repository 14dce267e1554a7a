"""The model that a path starts from, and what a penalty holds back."""

from typing import NamedTuple

import numpy as np

from isgd.selection.task import Task
from isgd.solver import smoothing
from isgd.solver.fit import Solution, Solver
from isgd.solver.history import HISTORY
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem

# A ridge zeroes nothing; its path starts at this share of one column's gain.
_NEARLY_NOTHING = 1e-2


class Prospect(NamedTuple):
    deviance: float
    gain: float  # the most that freeing one column would take off it, roughly
    largest_alpha: float  # at the outset: the least that keeps the penalised at 0


def outset(task: Task, solver: Solver) -> Solution:
    """The best model of the intercept and the unpenalised columns."""
    problem = solver.problem
    unit = task.penalty(problem, 1.0)
    if not unit.n_free:
        history = np.zeros(1, HISTORY)
        history["objective"], history["metric"] = solver.null.loss, "diagonal"
        return Solution(*problem.to_user(solver.null.theta), history, None)
    wall = Penalty(np.where(unit.free, 0.0, 1e150), np.zeros(len(unit.free)))
    tol = min(task.tol or 1, 1e-14 if task.loss.code.width else 1e-4)
    found = solver.solve(wall, tol=tol, max_iter=task.max_iter)
    if found.interrupted:
        raise KeyboardInterrupt
    return found


def prospect(task: Task, problem: Problem, solution: Solution) -> Prospect:
    theta = problem.from_user(solution.coef, solution.intercept)
    code, unit = problem.loss.code, task.penalty(problem, 1.0)
    sums = problem.sweep(theta, code, None)
    deviance, curvature = 2 * (sums.loss - problem.least_loss), sums.curvature
    if code.width < 1:
        # A kink has no curvature of its own; the spread of its rows gives it some.
        curvature = 1 / smoothing.widest(code, max(sums.loss, 1e-100)).width
    pull = np.abs(sums.gradient).max(axis=1)[~unit.free]
    steepest = float((pull**2 / problem.spread[~unit.free]).max(initial=0))
    if not (gain := steepest / max(curvature, 1e-300)):
        return Prospect(deviance, 0.0, 0.0)
    if unit.l1 is not None:
        alpha = (pull / unit.l1[~unit.free, 0]).max()
    else:
        # A strong ridge takes Σ pull² / (alpha l2) off the deviance.
        alpha = (pull**2 / unit.l2[~unit.free, 0]).sum() / (_NEARLY_NOTHING * gain)
    return Prospect(deviance, gain, float(alpha))
