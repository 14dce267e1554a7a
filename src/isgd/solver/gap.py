"""How far a point may still be from the optimum."""

import math
from typing import NamedTuple

import numpy as np

from isgd.solver import smoothing
from isgd.solver.null_model import NullModel
from isgd.solver.objective import Objective, Point

# A part of the gap that nothing bounds is taken to be this many times its estimate.
CAUTION = 1e3
# For a loss with kinks, a gain below this share of a typical loss counts as none.
_NOTHING = 1e-8


def relative_gap(
    left: float, explained: float, remaining: float, floor: float
) -> float:
    """(F − F*) / min(F₀ − F*, F* − F_perfect), given F − F* as `left`."""
    if not left > 0:
        return 0.0 if left <= 0 else 1.0
    scale = min(left + max(explained, 0), max(remaining - left, floor))
    return left / scale if left < scale else 1.0


class Standing(NamedTuple):
    """A point's place in the true problem, when a smooth one stands in for it."""

    value: float  # the true objective
    explained: float  # how much lower it is than the null model's
    remaining: float  # how much higher it is than a perfect fit's
    floor: float  # on the remaining loss
    slack: float  # see smoothing.py
    rounding: float
    target: float  # how closely the smooth problem should now be solved
    leverage: float  # see `gap`; 0 for a smooth loss
    is_last: bool  # whether the slack is small enough

    def gap(self, left: float) -> float:
        """The gap, given how far the smooth objective can fall.

        Beyond a kink the curvature ends, so a gradient may run on for a part R of a
        typical residual. That is a fall of sqrt(2 * left * curvature) * R.
        """
        if self.leverage:
            left += math.sqrt(left * self.leverage)
        return relative_gap(left + self.slack - self.rounding, *self[1:4])


def standing(
    objective: Objective, point: Point, null: NullModel, tol: float
) -> Standing:
    """The rows must be at `point`."""
    problem, rounding = objective.problem, objective.rounding(point)
    value, slack = point.value, 0.0
    if objective.code != problem.loss.code:
        true_loss, slack = smoothing.true_loss_and_slack(problem, objective.code)
        value += true_loss - point.loss
    explained, remaining = null.loss - value, value - problem.least_loss
    scale = min(max(explained, 0), max(remaining / (1 + tol), null.floor))
    if rounding > (excuse := min(1e-9 * max(explained, 0), 1e-3 * scale)):
        # Huge coefficients that cancel are no excuse for a gap.
        rounding = min(rounding, excuse + objective.rounding(point, null.theta))
    if explained < 1e-14 * abs(value):
        rounding += 1e-15 * abs(value)  # the null model may be optimal to rounding
    if not smoothing.has_ramps(objective.code):
        place = value, max(explained, 0), remaining, null.floor
        return Standing(*place, 0, rounding, tol * scale + rounding, 0, True)
    place = value, explained, remaining, null.floor
    # At a kink the null model is often the optimum, and only narrowing shows it.
    nothing = _NOTHING * null.typical_loss + 1e-15 * null.loss
    if explained <= nothing:
        rounding += nothing
        is_last = slack < rounding / 2
        target = (rounding if is_last else slack) / 20
        return Standing(*place, slack, rounding, target, 0, is_last)
    typical = min(null.typical_loss, max(remaining, null.floor))
    reach = smoothing.margin_scale(problem.loss.code, typical)
    leverage = 0.1 * point.curvature * reach * reach
    rounding += 1e-11 * typical + math.sqrt(rounding * leverage)
    room = tol * scale + rounding - slack
    is_last = room > 0.4 * slack
    target = (
        min(room / 2, room * room / (4 * leverage + 1e-300)) if is_last else slack / 2
    )
    return Standing(*place, slack, rounding, target, leverage, is_last)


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
