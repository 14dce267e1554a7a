"""When a fit is done: gap = (F − F*) / min(F₀ − F*, F* − F_perfect) is within tol.

F − F* is judged from gradients, so a tol below the rounding of F still has a meaning.
The least of these counts:

    the penalty's bound     by convexity, if no coefficient is free
    the method's own        a duality gap, which is a bound, or a Newton decrement

An estimate stands only once the safeguard finds nothing that it overlooked. A piecewise
loss adds the slack of its smoothed version.
"""

import math
from typing import NamedTuple

import numpy as np

from isgd.model.losses import Loss
from isgd.solver.methods.base import Estimate, Method, Setting
from isgd.solver.objective import Point
from isgd.solver.outliers import Safeguard
from isgd.solver.policy import tuning
from isgd.solver.progress import Progress
from isgd.solver.rows.partition import Partition, Sweep


def _beyond_kinks(excess: float, overrun: float) -> float:
    """Past a kink the curvature ends, so a gradient may run on for a distance R.

    That is a further fall of √(2 excess · curvature) R; `overrun` is 2 curvature R².
    """
    return excess + math.sqrt(excess * overrun) if overrun else excess


class Goal(NamedTuple):
    """A point's place in the true problem, and how closely to solve the smooth one."""

    value: float  # the true objective F
    explained: float  # F₀ − F
    remaining: float  # F − F_perfect
    floor: float  # on the remaining loss
    rounding: float = 0.0  # the part of F − F* that float64 accounts for
    target: float = 0.0  # for the smooth objective's F − F*
    slack: float = 0.0  # the duality gap that smoothing leaves
    overrun: float = 0.0  # see `_beyond_kinks`
    is_final: bool = True  # whether the slack is small enough

    def allowed(self, tol: float) -> float:
        """The F − F* that would be a gap of `tol`."""
        remaining = max(self.remaining / (1 + tol), self.floor)
        return tol * min(max(self.explained, 0), remaining)

    def gap(self, excess: float) -> float:
        """Given how far the smooth objective can fall."""
        excess = _beyond_kinks(excess, self.overrun) + self.slack - self.rounding
        if excess <= 0:
            return 0.0
        scale = min(
            excess + max(self.explained, 0), max(self.remaining - excess, self.floor)
        )
        return excess / scale if excess < scale else 1.0


class Stop:
    def __init__(self, setting: Setting, safeguard: Safeguard) -> None:
        self._null, self._tol, self._safeguard = setting.null, setting.tol, safeguard
        # At a kink the null model is often the optimum, so a lesser decrease is none.
        null = setting.null
        self._nothing = tuning.NOTHING * null.typical_loss + 1e-15 * null.loss

    def goal(self, point: Point, *, of_true_loss: bool = False) -> Goal:
        problem, null = point.objective.problem, self._null
        value, slack = point.value, 0.0
        if point.objective.loss is not problem.loss:
            true_loss, slack = problem.data.total(
                _loss_and_slack, point.sweep, problem.loss
            )
            value += true_loss - point.loss
        goal = Goal(
            value, null.loss - value, value - problem.summary.perfect_loss, null.floor
        )
        if problem.loss.is_piecewise and not of_true_loss:
            return self._smoothed_goal(point, goal._replace(slack=slack))
        rounding = self._rounding(point, goal)
        if problem.loss.has_kink and goal.explained <= self._nothing:
            rounding += self._nothing
        return goal._replace(
            rounding=rounding, target=goal.allowed(self._tol) + rounding
        )

    def _rounding(self, point: Point, goal: Goal) -> float:
        # Huge coefficients that cancel are no excuse for a gap.
        at_null = point.rounding_at(self._null.theta)
        rounding = min(point.rounding, at_null + 1e-9 * max(goal.explained, 0))
        most = _beyond_kinks(at_null, goal.overrun) + goal.allowed(tuning.MOST_ROUNDING)
        rounding = min(_beyond_kinks(rounding, goal.overrun), most)
        is_null = goal.explained < 1e-14 * abs(goal.value)  # it may be optimal
        return rounding + is_null * 1e-15 * abs(goal.value)

    def _smoothed_goal(self, point: Point, goal: Goal) -> Goal:
        null, slack, nothing = self._null, goal.slack, self._nothing
        if goal.explained <= nothing:
            rounding = self._rounding(point, goal) + nothing
            # The answer is then the null model, which is that much nearer the bound.
            left = max(slack + min(goal.explained, 0), 0)
            is_final = left < rounding / 2
            target = tuning.NULL_STAGE * (rounding if is_final else slack)
            goal = goal._replace(slack=left, is_final=is_final)
            return goal._replace(rounding=rounding, target=target)
        typical = min(null.typical_loss, max(goal.remaining, null.floor))
        reach = point.objective.problem.loss.margin_scale(typical)
        goal = goal._replace(
            overrun=tuning.KINK_REACH * point.curvature * reach * reach
        )
        rounding = self._rounding(point, goal) + 1e-11 * typical
        # Added to a like allowance, it would excuse a slack that narrowing can remove.
        rounding = max(rounding - (allowed := goal.allowed(self._tol)), 0)
        room = allowed + rounding - slack
        if room <= tuning.LEAST_ROOM * slack:
            return goal._replace(rounding=rounding, target=slack / 2, is_final=False)
        # Each term of `_beyond_kinks` gets half of the room.
        target = min(room / 2, room * room / (4 * goal.overrun + 1e-300))
        return goal._replace(rounding=rounding, target=target)

    def estimate(
        self, point: Point, goal: Goal, bound: float, method: Method, progress: Progress
    ) -> Estimate:
        """Of F − F* for the smooth objective. `bound` is the penalty's."""
        own = method.assess(point, progress, goal.target)
        found = own or Estimate(math.inf)
        seems_done = found.excess <= goal.target or goal.gap(found.excess) <= self._tol
        if seems_done and bound > goal.target and not method.is_dual:
            found = self._safeguard.check(point, found, goal.target)
        return found._replace(excess=min(found.excess, bound))


def penalty_bound(point: Point) -> float:
    """The most that the objective can fall, as far as the penalty shows it."""
    penalty = point.objective.penalty
    most = point.value - point.objective.problem.summary.perfect_loss
    most += 1e-15 * abs(point.value)  # the rounding of that difference
    if penalty.n_free:
        return most
    # The intercept is free, so its part is an estimate.
    by_intercept = float(point.subgradient[-1] @ point.subgradient[-1]) / (
        2 * point.preconditioner[-1, 0]
    )
    by_penalty = penalty.decrease_bound(point.theta, point.subgradient, most)
    return min(most, by_penalty + tuning.CAUTION * by_intercept)


def _loss_and_slack(part: Partition, sweep: Sweep, loss: Loss) -> tuple[float, float]:
    totals, margins = np.zeros(2), part.margins_at(sweep)
    for place, batch in part.blocks(read_x=False):
        values = loss(batch.y, margins[place])
        slack = values - loss.dual_value(sweep.context.loss, batch.y, margins[place])
        totals += batch.weighted_sum(values), batch.weighted_sum(slack)
    return totals[0] * sweep.context.per_weight, totals[1] * sweep.context.per_weight
