"""When a fit is done: gap = (F − F*) / min(F₀ − F*, F* − F_perfect) is within tol.

F − F* is judged from gradients, so a tol below the rounding of F still has a meaning.
The least of these counts:

    the penalty's bound     by convexity, if no coefficient is free
    the method's own        a duality gap, which is a bound, or a Newton decrement
    recent progress         an estimate, where the method has none

An estimate stands only once the safeguard finds nothing that it overlooked. A piecewise
loss adds the slack of its smoothed version.
"""

import math
from typing import NamedTuple

import numpy as np

from isgd.model.losses import Loss
from isgd.solver import policy
from isgd.solver.methods.base import Estimate, Method, Setting
from isgd.solver.objective import Point
from isgd.solver.progress import Progress
from isgd.solver.rows.partition import Partition, Sweep
from isgd.solver.safeguard import Safeguard


def _beyond_kinks(left: float, leverage: float) -> float:
    """Past a kink the curvature ends, so a gradient may run on for a distance R.

    That is a further fall of √(2 left · curvature) R; `leverage` is 2 curvature R².
    """
    return left + math.sqrt(left * leverage) if leverage else left


class Goal(NamedTuple):
    """A point's place in the true problem, and how closely to solve the smooth one."""

    value: float  # the true objective F
    explained: float  # F₀ − F
    remaining: float  # F − F_perfect
    floor: float  # on the remaining loss
    rounding: float  # the part of F − F* that float64 accounts for
    target: float
    slack: float = 0.0  # the duality gap that smoothing leaves
    leverage: float = 0.0  # see `_beyond_kinks`
    is_final: bool = True  # whether the slack is small enough

    def gap(self, left: float) -> float:
        """Given how far the smooth objective can fall."""
        left = _beyond_kinks(left, self.leverage) + self.slack - self.rounding
        if left <= 0:
            return 0.0
        scale = min(
            left + max(self.explained, 0), max(self.remaining - left, self.floor)
        )
        return left / scale if left < scale else 1.0


class Stop:
    def __init__(
        self, setting: Setting, safeguard: Safeguard, awaits_hessian: bool
    ) -> None:
        self._null, self._tol = setting.null, setting.tol
        self.safeguard, self._awaits_hessian = safeguard, awaits_hessian

    def goal(self, point: Point, *, of_true_loss: bool = False) -> Goal:
        problem, null, tol = point.objective.problem, self._null, self._tol
        value, slack = point.value, 0.0
        if point.objective.loss is not problem.loss:
            true_loss, slack = problem.data.total(
                _loss_and_slack, point.sweep, problem.loss
            )
            value += true_loss - point.loss
        explained, remaining = null.loss - value, value - problem.summary.perfect_loss
        scale = min(max(explained, 0), max(remaining / (1 + tol), null.floor))
        is_smoothed = problem.loss.is_piecewise and not of_true_loss
        typical, leverage = min(null.typical_loss, max(remaining, null.floor)), 0.0
        if is_smoothed:
            reach = problem.loss.margin_scale(typical)
            leverage = policy.KINK_REACH * point.curvature * reach * reach
        rounding = _beyond_kinks(point.rounding, leverage)
        if rounding > (excuse := min(1e-9 * max(explained, 0), 1e-3 * scale)):
            # Huge coefficients that cancel are no excuse for a gap.
            at_null = _beyond_kinks(point.rounding_at(null.theta), leverage)
            rounding = min(rounding, excuse + at_null)
        if explained < 1e-14 * abs(value):
            rounding += 1e-15 * abs(value)  # the null model may be optimal to rounding
        place = value, explained, remaining, null.floor
        if not is_smoothed:
            return Goal(*place, rounding, tol * scale + rounding)
        # At a kink the null model is often the optimum, and only narrowing shows it.
        nothing = policy.NOTHING * null.typical_loss + 1e-15 * null.loss
        if explained <= nothing:
            is_final = slack < (rounding := rounding + nothing) / 2
            target = (rounding if is_final else slack) / 20
            return Goal(*place, rounding, target, slack, 0.0, is_final)
        rounding += 1e-11 * typical
        # Each term of `_beyond_kinks` gets half of the room that the slack leaves.
        is_final = (room := tol * scale + rounding - slack) > 0.4 * slack
        target = min(room / 2, room * room / (4 * leverage + 1e-300))
        return Goal(
            *place,
            rounding,
            target if is_final else slack / 2,
            slack,
            leverage,
            is_final,
        )

    def estimate(
        self, point: Point, goal: Goal, bound: float, method: Method, progress: Progress
    ) -> Estimate:
        """Of F − F* for the smooth objective. `bound` is the penalty's."""
        own = method.estimate(point, progress, goal.target)
        found = own or Estimate(self._from_progress(point, progress))
        seems_done = found.left <= goal.target or goal.gap(found.left) <= self._tol
        is_unproven = bound > goal.target and not method.is_dual
        if is_unproven and (seems_done or (not own and self.safeguard.is_busy)):
            found = self.safeguard.check(
                point, found, goal.target, has_hessian=bool(own)
            )
        return found._replace(left=min(found.left, bound))

    def _from_progress(self, point: Point, progress: Progress) -> float:
        """A penalty's bound is trusted over this, unless it is hopelessly loose."""
        if self._awaits_hessian:
            return math.inf
        n_cautions = 1 if point.objective.penalty.n_free else 2
        return policy.CAUTION**n_cautions * progress.recent_decrease()


def penalty_bound(point: Point) -> float:
    """The most that the objective can fall, as far as the penalty shows it."""
    penalty = point.objective.penalty
    most = point.value - point.objective.problem.summary.perfect_loss
    most += 1e-15 * abs(point.value)  # the rounding of that difference
    if penalty.n_free:
        return most
    # The intercept is free, so its part is an estimate.
    by_intercept = float(point.slope[-1] @ point.slope[-1]) / (
        2 * point.preconditioner[-1, 0]
    )
    by_penalty = penalty.decrease_bound(point.theta, point.slope, most)
    return min(most, by_penalty + policy.CAUTION * by_intercept)


def _loss_and_slack(part: Partition, sweep: Sweep, loss: Loss) -> tuple[float, float]:
    totals, margins = np.zeros(2), part.margins_at(sweep)
    for place, batch in part.blocks(read_x=False):
        values = loss(batch.y, margins[place])
        slack = values - loss.dual_value(sweep.context.loss, batch.y, margins[place])
        totals += batch.weighted_sum(values), batch.weighted_sum(slack)
    return totals[0] * sweep.context.per_weight, totals[1] * sweep.context.per_weight
