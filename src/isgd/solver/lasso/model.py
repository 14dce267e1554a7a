"""The quadratic model on a working set: its step, and what it says of F − F*.

The Hessian and its factor are kept, from round to round and from alpha to alpha, for
as long as they serve. Where a factor is dear, sweeps of coordinate descent come first.
"""

import math
from typing import NamedTuple

import numpy as np

from isgd._kernels.solver import working_set as kernel
from isgd.common.types import Floats
from isgd.model.penalties import Bounded, ElasticNet
from isgd.solver.lasso.shared import Costs, Evaluation, Hessian, SharedRows
from isgd.solver.lasso.working_set import WorkingSet
from isgd.solver.methods.proximal import Minimum, Plan, minimize
from isgd.solver.policy import tuning
from isgd.solver.policy.prices import LASSO_ROUND
from isgd.solver.problem import Problem


class Point(NamedTuple):
    """In the unknowns of the working set."""

    theta: Floats
    value: float
    gradient: Floats  # of the loss and the ridge
    at: Evaluation


class Assessment(NamedTuple):
    excess: float  # F − F* within the set
    step: Minimum | None
    may_end: bool = False  # whether the step keeps F − F* within the target, unchecked


class Model:
    def __init__(
        self,
        rows: SharedRows,
        problem: Problem,
        share: Floats,
        working: WorkingSet,
        is_centred: bool,
    ) -> None:
        """Unless the rows are `is_centred`, no decrease stands as an estimate."""
        self._rows, self._problem, self._share = rows, problem, share
        self._set, self._is_centred = working, is_centred
        self._is_quadratic = problem.loss.is_quadratic
        self.hessian: Hessian | None = None
        self._swept_cost = 0.0  # of the last fit that took sweeps
        self._credit = 0.0  # what rounds have cost that a new Hessian might have saved
        self.begin(is_on_path=False)

    def begin(self, *, is_on_path: bool) -> None:
        """The fit of the next alpha."""
        self._spent, self._is_on_path = 0.0, is_on_path

    @property
    def is_rough(self) -> bool:
        """Whether to hurry, as others wait to join the set."""
        return self._set.is_crowded and self._rows.has_columns

    def assess(
        self, point: Point, target: float, last: float, n_rounds: int
    ) -> Assessment:
        """`last` is the decrease of the last step, or infinite on a new set."""
        # Off a path, most of the set's zeros are about to move.
        moving = point.theta if self._is_on_path else np.ones(len(point.theta))
        costs = self._rows.costs(self._set.unknowns, moving)
        self._credit += costs.round * (1 if n_rounds > 1 else tuning.EARLY_ROUNDS)
        latest = self._rows.latest(self._share, self.hessian)
        if latest is not self.hessian:
            self.hessian, self._credit, last = latest, 0.0, math.inf
        if self._sweeps_pay(costs):
            self.hessian = None
            return self._by_sweeps(point, target, costs)
        step, (fall, rise) = None, self._drift(point)
        if self.hessian and (self._credit <= costs.form or fall <= tuning.FRESH):
            step = self.step(point.theta, point.gradient, target, n_rounds > 0)
        is_slow = step and step.decrease > tuning.SLOW_LASSO * last
        if not step or (is_slow and fall > tuning.AGED):
            self._renew(point)
            fall = rise = 1.0
            step = self.step(point.theta, point.gradient, target, n_rounds > 0)
        if not (step and step.decrease >= 0):
            return Assessment(math.inf, None)
        if (excess := tuning.LASSO_CAUTION * step.decrease) > target:
            return Assessment(excess, step)
        # The true Hessian is at least this one over `fall`.
        excess, reach = excess and excess * fall, 0.0
        if not self._is_quadratic:
            # A row far out in some column hides the others' decrease, but moves far.
            reach = kernel.reach(self._set.table, point.theta, step.point) * fall
        if not (step.is_exact and self._is_centred and reach < tuning.REACH):
            return Assessment(self._bound(point), step)
        # Along the step it is at most this one times 2 `rise`, so the step may lose.
        excess += 2 * (rise - 1) * step.decrease if step.decrease else 0.0
        return Assessment(excess, step, may_end=True)

    def step(
        self, theta: Floats, gradient: Floats, target: float, is_eager: bool
    ) -> Minimum | None:
        """By the factor. None if the Hessian lacks some of the set."""
        hessian, working = self.hessian, self._set
        assert hessian
        form = hessian.form(
            working.chosen, working.unknowns, hessian.alpha * working.l2
        )
        if form is None:
            return None
        # Far from the optimum one solve will do, unless the model is the objective.
        progress = 0.0 if self._is_quadratic and not self.is_rough else 1.0
        plan = Plan(0, 0.0, target, tuning.INNER_TOL * target, progress, is_eager)
        return minimize(form, working.kinks, theta, gradient, hessian.factor, plan)

    def _renew(self, point: Point) -> None:
        working, needed = self._set, self._set.chosen
        if not self._rows.has_columns and point.at.whole is not None:
            needed = working.with_next(point.at.whole)
        self.hessian = self._rows.hessian(self._share, point.at, needed, working.alpha)
        self._credit = 0.0

    def _drift(self, point: Point) -> tuple[float, float]:
        """The most by which a row's curvature, or the ridge, has fallen and risen."""
        fall = rise = 1.0
        if self.hessian and not self._is_quadratic:
            fall, rise = kernel.drift(self.hessian.curvature, point.at.curvature)
        if self.hessian and self._set.has_ridge:
            ratio = self.hessian.alpha / self._set.alpha
            return max(fall, ratio), max(rise, 1 / ratio)
        return fall, rise

    def _sweeps_pay(self, costs: Costs) -> bool:
        """Until they have cost as much as a factor would, as in ski rental."""
        if len(self._set.chosen) > tuning.HESSIAN_LIMIT and self._rows.has_columns:
            return True
        if self.is_rough or not self._is_on_path:
            return self._spent + tuning.LEAST_SWEEPS * costs.sweep < costs.form
        spent = max(self._spent, self._swept_cost)  # one factor serves several alphas
        return costs.is_thin and spent < tuning.FACTOR_SHARE * costs.form

    def _by_sweeps(self, point: Point, target: float, costs: Costs) -> Assessment:
        working, alpha, bound = self._set, self._set.alpha, self._bound(point)
        # A ridge's bound is tight, so there the last step still adds digits.
        is_done = bound <= target
        if is_done and not (working.has_ridge and bound > target / 100):
            return Assessment(bound, None)
        hessian = self._rows.hessian(self._share, point.at, working.chosen, alpha)
        form = hessian.form(working.chosen, working.unknowns, alpha * working.l2)
        assert form
        plan = tuning.ROUGH_SWEEPS if self.is_rough else tuning.FINE_SWEEPS
        plan = tuning.LAST_SWEEPS if is_done else plan
        step = minimize(
            form, working.kinks, point.theta, point.gradient, None, Plan(*plan)
        )
        self._spent += 2 * LASSO_ROUND + (step.n_sweeps + 2) * costs.sweep
        self._swept_cost = self._spent
        if not is_done:
            return Assessment(bound, step)
        # The step descends even if the curvature along it is 1.5 times the model's.
        error = np.vdot(point.at.curvature * step.moved, step.moved) / 2
        is_near = np.abs(step.moved).max() < tuning.REACH / 4
        return Assessment(bound, step, is_near and error / 2 <= step.decrease)

    def _bound(self, point: Point) -> float:
        """As `stopping.penalty_bound`, with all intercepts in the last place."""
        n_outputs, (l1, box) = self._problem.n_outputs, self._set.kinks
        l2, size = self._set.alpha * self._set.l2, len(point.theta) + 1 - n_outputs
        slope = Bounded(l2, l1, box).subgradient(point.theta, point.gradient)
        most = point.value - self._problem.summary.perfect_loss
        curvature = np.maximum(point.at.curvature.sum(axis=1), 1e-300)
        bound = tuning.CAUTION * float((slope[-n_outputs:] ** 2 / curvature).sum()) / 2
        # A constant column has no penalty and no slope.
        counted = np.append((box.low < box.high)[: size - 1].nonzero()[0], size - 1)
        if len(counted) > 1:
            penalty = ElasticNet(l2[counted], l1[counted])
            bound += penalty.decrease_bound(point.theta[counted], slope[counted], most)
        return bound
