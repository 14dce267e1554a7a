"""How far a point may still be from the optimum."""

import math
from typing import NamedTuple

import numpy as np

from isgd.solver import smoothing
from isgd.solver.objective import Objective, Point

# A part of the gap that nothing bounds is taken to be this many times its estimate.
CAUTION = 1e3


def relative_gap(left: float, explained: float) -> float:
    """(F − F*) / (F₀ − F*), from F − F* and F₀ − F."""
    if not left < math.inf:
        return 1.0
    return left / (left + max(explained, 0)) if left > 0 else 0.0


class Standing(NamedTuple):
    """A point's place in the true problem, when a smooth one stands in for it."""

    value: float  # the true objective
    explained: float  # how much lower it is than the null model's
    slack: float  # see smoothing.py
    rounding: float
    target: float  # how closely the smooth problem should now be solved

    def gap(self, left: float) -> float:
        """The gap of the better of this point and the null model."""
        left += self.slack + min(self.explained, 0) - self.rounding
        return relative_gap(left, self.explained)


def standing(
    objective: Objective, point: Point, null_loss: float, tol: float
) -> Standing:
    """The rows must be at `point`."""
    problem, value, slack = objective.problem, point.value, 0.0
    rounding = objective.rounding(point)
    if is_smoothed := objective.code != problem.loss.code:
        true_loss, slack = smoothing.true_loss_and_slack(problem, objective.code)
        value += true_loss - point.loss
        # The slack falls only in step with the width, and never to rounding.
        rounding += 1e-10 * null_loss
    explained = null_loss - value if is_smoothed else max(null_loss - value, 0)
    target = tol * max(explained, 0) + rounding
    if is_smoothed:
        target = max(target, slack) / 2
    return Standing(value, explained, slack, rounding, target)


def proven_fall(objective: Objective, point: Point) -> float:
    """The most that the objective can fall, as far as the penalty shows it."""
    penalty, bound = objective.penalty, math.inf
    if penalty.l1 is not None or penalty.n_free:
        bound = point.value - objective.problem.least_loss
    if penalty.n_free:
        return bound
    through_intercept = float(np.vdot(point.slope[-1], point.slope[-1]))
    through_intercept *= CAUTION / (2 * objective.metric[-1])
    by_penalty = penalty.gap_bound(point.theta, point.slope, most_l1=bound)
    return min(bound, by_penalty + through_intercept)
