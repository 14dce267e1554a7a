"""Proximal Newton on a screened working set, from one alpha to the next.

    predict    θ and the gradient at the new alpha, from the last two
    screen     the working set: the non-zeros, and the zeros that are close to moving
    repeat     minimise a quadratic model on the set, and search along the step
    check      the gradient of all other unknowns; if any would move, screen again

The Hessian and its factor are kept for as long as they serve. F − F* is the lesser of
the penalty's bound and the model's decrease, times a factor for the Hessian's age. A
fit that cannot show its gap so says it, and the loop of fit.py takes over.
"""

import math
from typing import NamedTuple

import numpy as np

from isgd.common.types import Floats, Integers
from isgd.model.penalties import Bounded, Box, ElasticNet, Kinks
from isgd.solver import policy
from isgd.solver.lasso.shared import Costs, Evaluation, Hessian, SharedRows, Steps
from isgd.solver.methods.proximal import Minimum, Plan, minimize
from isgd.solver.null_model import NullModel
from isgd.solver.problem import Problem
from isgd.solver.progress import History
from isgd.solver.stopping import Goal


class Point(NamedTuple):
    """θ has the `chosen` unknowns: the working set."""

    chosen: Integers
    theta: Floats
    value: float
    gradient: Floats  # of the loss and the ridge
    at: Evaluation


class Optimum(NamedTuple):
    """Its arrays have all unknowns."""

    alpha: float
    theta: Floats
    gradient: Floats | None  # of the loss; None if nothing is screened
    loss: float


class Descent:
    """The penalty is alpha times `unit`."""

    def __init__(
        self,
        rows: SharedRows,
        problem: Problem,
        null: NullModel,
        unit: ElasticNet,
    ) -> None:
        self._rows, self._problem, self._null = rows, problem, null
        assert problem.data.whole
        self._share = rows.share_of(problem.data.whole.batch.weight)
        self.unit, self._n_outputs = unit, problem.n_outputs
        n_outputs, summary = problem.n_outputs, problem.summary
        shape = (problem.n_coefficients, n_outputs)

        def flat(values: Floats) -> Floats:
            """From θ's shape. Constant columns get 0, so their bounds hold them."""
            values = problem.to_x(np.broadcast_to(values, shape))
            return np.concatenate([values[:-1].T.ravel(), values[-1]])

        self._l1, self._l2 = flat(unit.l1), flat(unit.l2)
        low, high = self._bounds = Box(
            *map(flat, unit.edges(np.arange(shape[0]), n_outputs))
        )
        if not problem.fit_intercept:
            low[-n_outputs:] = high[-n_outputs:] = 0
        elif n_outputs > 1:  # softmax ignores a shift of all classes
            self._base = int(summary.label_mean.argmax())
            low[self._base - n_outputs] = high[self._base - n_outputs] = 0
        self._per_l1 = np.divide(1, self._l1, np.zeros(len(low)), where=self._l1 > 0)
        self._sides = None
        if isinstance(unit, Bounded):
            self._sides = Box(
                np.where(high > 0, -np.inf, 0), np.where(low < 0, np.inf, 0)
            )
        always = (self._l1 == 0) & (low < high)
        always[-n_outputs:] = True
        if len(always) <= policy.UNSCREENED:
            always |= low < high
        self._always = always.nonzero()[0]
        self._is_screened = bool(((low < high) & ~always).any())
        # No row is further from a column's centre than this.
        squares = summary.variance + (summary.mean - rows.centre) ** 2
        least_share = self._share.min(where=self._share > 0, initial=1)
        self._extent = np.zeros(len(low))
        self._extent[:-n_outputs] = np.tile(np.sqrt(squares / least_share), n_outputs)
        # A column far from its centre is tied with the intercept.
        self._is_centred = not problem.fit_intercept or not np.any(
            (squares > policy.OFF_CENTRE * summary.variance) & (summary.variance > 0)
        )
        self._hessian: Hessian | None = None
        self._swept_cost = 0.0  # of the last fit that took sweeps
        self._credit = 0.0  # what rounds have cost that a new Hessian might have saved
        self.restart(*problem.to_user(null.theta))

    def restart(self, coef: Floats, intercept: Floats) -> None:
        """The next fit starts from this model."""
        theta = np.concatenate([coef.ravel(), intercept + coef @ self._rows.centre])
        if self._n_outputs > 1 and self._problem.fit_intercept:
            theta[-self._n_outputs :] -= theta[self._base - self._n_outputs]
        self._start = self._bounds.clip(theta)
        self._recent: list[Optimum] = []
        self._hessian = None
        self._point: Point | None = None

    def model(self) -> tuple[Floats, Floats]:
        """The latest coefficients and intercepts."""
        theta, n_outputs = self._whole_theta(), self._n_outputs
        coef = theta[:-n_outputs].reshape(n_outputs, -1)
        coef, intercept = coef.copy(), theta[-n_outputs:] - coef @ self._rows.centre
        if n_outputs > 1 and self.unit.n_free:
            theta = self.unit.centred(self._problem.from_user(coef, intercept))
            return self._problem.to_user(theta)
        return coef, intercept

    def _whole_theta(self) -> Floats:
        if self._point is None:
            return self._start
        theta = np.zeros(len(self._start))
        theta[self._point.chosen] = self._point.theta
        return theta

    def solve(
        self, alpha: float, tol: float, max_rounds: int, history: History
    ) -> Steps[bool]:
        """Whether it has shown that the gap is within `tol`."""
        self._alpha, self._spent, self._n_rounds = alpha, 0.0, 0
        self._is_rough = False
        point = yield from self._predicted()
        max_rounds = min(max_rounds, policy.MOST_LASSO_ROUNDS)
        last, gained, whole = math.inf, 0.0, None
        while math.isfinite(point.value):
            self._point = point
            if point.at.whole is not None and point.at.whole is not whole:
                whole, chosen, point = (
                    point.at.whole,
                    point.chosen,
                    self._admitted(point),
                )
                last = last if point.chosen is chosen else math.inf
            goal = self._goal(point, tol)
            excess, step = self._assess(point, goal.target, last)
            gap = goal.gap(excess)
            will_do = (
                self._is_rough and step and step.decrease <= policy.ROUGH_SHARE * gained
            )
            if (gap <= tol or will_do) and point.at.whole is None and self._is_screened:
                whole = yield from self._rows.whole_gradient(point.at.slopes)
                chosen, point = (
                    point.chosen,
                    point._replace(at=point.at._replace(whole=whole)),
                )
                point = self._admitted(point)
                if point.chosen is not chosen or gap > tol:
                    last, gained = math.inf, 0.0
                    continue
            gap = 1.0 if self._is_crowded else gap
            history.judge(point.value, gap)
            if gap <= tol:
                self._finish(point, step, history)
                return True
            if step is None or len(history) >= max_rounds:
                break
            if (end := (yield from self._searched(point, step))) is None:
                if (
                    self._hessian is None
                    or self._hessian.curvature is point.at.curvature
                ):
                    break
                self._hessian, end = None, point
            point, last, gained = end, step.decrease, gained + step.decrease
            self._n_rounds += 1
            self._record(point, history)
        return False

    def _record(self, point: Point, history: History) -> None:
        coefficients = point.theta[: -self._n_outputs]
        history.add(
            point.value, coefficients, "matrix" if self._hessian else "diagonal"
        )

    def _finish(self, point: Point, step: Minimum | None, history: History) -> None:
        if step and step.decrease > 0 and self._problem.loss.is_quadratic:
            # The model is at or above the objective, so its step needs no check.
            is_exact = self._hessian and self._hessian.alpha >= self._alpha
            point = point._replace(theta=step.point) if is_exact else point
        if not len(history):
            self._record(point, history)
        self._point = point
        self._start = theta = self._whole_theta()
        self._point = None
        found = Optimum(self._alpha, theta, point.at.whole, point.at.loss)
        self._recent = [*self._recent[-1:], found]

    # The working set.

    def _predicted(self) -> Steps[Point]:
        """The first point, with its working set."""
        alpha, self._is_crowded = self._alpha, False
        if not self._recent:
            self._choose(self._start.nonzero()[0])
            return (yield from self._at(self._start[self._chosen]))
        before, last = self._recent[0], self._recent[-1]
        ahead = 0.0
        if before.alpha > last.alpha > alpha:
            ahead = min((last.alpha - alpha) / (before.alpha - last.alpha), 1.5)
        if last.gradient is not None:
            gradient = last.gradient + ahead * (last.gradient - before.gradient)
        if self._is_screened:
            margin = min(policy.SCREEN_MARGIN * abs(last.alpha / alpha - 1), 0.1)
            self._screen(last.theta, self._pressure(gradient), 1 - margin)
        else:
            self._choose(self._always)
        theta = last.theta[self._chosen]
        if ahead:
            guess = theta + ahead * (theta - before.theta[self._chosen])
            guess, step = self._box.clip(guess), None
            if self._hessian and not self._rows.has_columns:  # this may spare a read
                slope = gradient[self._chosen] + self._l2_now * guess
                step = self._exact(guess, slope, 0.0)
            if step is None:
                guess[(guess * theta <= 0) & (self._l1_now > 0)] = 0
            point = yield from self._at(step.point if step else self._box.clip(guess))
            if point.value <= last.loss + self._penalty_at(theta):
                return point
        return (yield from self._at(theta))

    def _admitted(self, point: Point) -> Point:
        """Screen again if an unknown outside the set would move."""
        whole = point.at.whole
        assert whole is not None
        pressure = self._pressure(whole)
        would_move = pressure > self._alpha * (1 + 1e-11)
        would_move[self._chosen] = self._is_crowded = self._is_rough = False
        if would_move.any():
            self._screen(theta := self._whole_theta(), pressure, policy.RESCREEN)
            at = point.at._replace(gradient=whole[self._chosen])
            self._point = point = self._penalised(theta[self._chosen], at)
        return point

    def _pressure(self, gradient: Floats) -> Floats:
        """The alpha below which each zero would move."""
        pressure = np.abs(self._sides.clip(gradient) if self._sides else gradient)
        pressure *= self._per_l1
        return pressure

    def _screen(self, theta: Floats, sizes: Floats, nearness: float) -> None:
        moving = (theta != 0).nonzero()[0]
        sizes[moving] = 0
        near = (sizes > nearness * self._alpha).nonzero()[0]
        sizes, self._is_crowded = sizes[near], False
        if len(near) > (room := max(policy.NEWCOMERS, len(moving))):
            order = np.argpartition(-sizes, room)
            near, self._is_crowded = (
                near[order[:room]],
                sizes[order[room]] > self._alpha,
            )
        self._is_rough = self._is_crowded and self._rows.has_columns
        self._choose(np.concatenate([moving, near]))

    def _choose(self, wanted: Integers) -> None:
        """The set is those, the free unknowns, and what the factor holds."""
        if self._is_screened or not self._recent:
            factor = self._hessian and self._hessian.factor
            held = self._chosen[factor.basis[: factor.size]] if factor else wanted[:0]
            chosen = np.concatenate([wanted, self._always, held])
            chosen.sort()
            self._chosen = chosen = chosen[np.append(True, chosen[1:] != chosen[:-1])]
            if factor:
                factor.basis[: factor.size] = chosen.searchsorted(held)
            self._unknowns = self._rows.unknowns(chosen)
            self._box = Box(self._bounds.low[chosen], self._bounds.high[chosen])
            self._units = self._l1[chosen], self._l2[chosen]
        self._l1_now, self._l2_now = (self._alpha * unit for unit in self._units)

    # Points.

    def _at(self, theta: Floats, margins: Floats | None = None) -> Steps[Point]:
        at = yield from self._rows.evaluate(
            self._share, self._chosen, self._unknowns, theta, margins
        )
        return self._penalised(theta, at)

    def _penalised(self, theta: Floats, at: Evaluation) -> Point:
        value = at.loss + self._penalty_at(theta)
        return Point(self._chosen, theta, value, at.gradient + self._l2_now * theta, at)

    def _penalty_at(self, theta: Floats) -> float:
        return float(self._l1_now @ np.abs(theta) + (self._l2_now * theta) @ theta / 2)

    def _searched(self, start: Point, step: Minimum) -> Steps[Point | None]:
        """By backtracking. Where values cannot tell, the slope at the end does."""
        theta, moved, length = step.point, step.moved, 1.0
        for _ in range(policy.LASSO_TRIALS):
            margins = start.at.margins + moved if self._rows.has_columns else None
            end = yield from self._at(theta, margins)
            change = end.value - start.value
            if abs(change) < 1e-12 * abs(start.value):
                change = (start.gradient + end.gradient) @ (theta - start.theta) / 2
                change += self._l1_now @ (np.abs(theta) - np.abs(start.theta))
            if change < -policy.SUFFICIENT_DECREASE * length * step.decrease:
                return end
            length, moved = length * 0.3, moved * 0.3
            theta = start.theta + length * (step.point - start.theta)
        return None

    # The gap.

    def _goal(self, point: Point, tol: float) -> Goal:
        null, value = self._null, point.value
        explained, perfect = null.loss - value, self._problem.summary.perfect_loss
        # The null model may be the optimum.
        rounding = 1e-15 * abs(value) * (explained < 1e-14 * abs(value))
        goal = Goal(value, explained, value - perfect, null.floor, rounding)
        return goal._replace(target=goal.allowed(tol) + rounding)

    def _assess(
        self, point: Point, target: float, last: float
    ) -> tuple[float, Minimum | None]:
        """F − F* within the set, and a step. `last` is the decrease of the last one."""
        costs = self._rows.costs(self._unknowns, point.theta)
        self._spent += costs.round
        self._credit += costs.round * (1 if self._n_rounds > 1 else policy.EARLY_ROUNDS)
        latest = self._rows.latest(self._share, self._hessian)
        if latest is not self._hessian:
            self._hessian, self._credit, last = latest, 0.0, math.inf
        if self._sweeps_pay(costs):
            self._hessian = None
            bound = self._bound(point)
            return bound, None if bound <= target else self._swept(point, costs)
        step = None
        if not self._is_stale(point, costs):
            step = self._exact(point.theta, point.gradient, target)
        if step is None or (
            step.decrease > policy.SLOW_LASSO * last and self._ageing(point) > 1.2
        ):
            needed, self._credit = self._needed(point), 0.0
            self._hessian = self._rows.hessian(
                self._share, point.at, needed, self._alpha
            )
            step = self._exact(point.theta, point.gradient, target)
        if step is None or not step.decrease >= 0:
            return math.inf, None
        if policy.LASSO_CAUTION * step.decrease > target:
            return policy.LASSO_CAUTION * step.decrease, step
        # The true Hessian is at least this one over its ageing.
        ageing = self._ageing(point)
        excess = policy.LASSO_CAUTION * ageing * step.decrease if step.decrease else 0.0
        reach = 0.0
        if not self._problem.loss.is_quadratic:
            # A row far out in some column hides the others' gain, but moves a long way.
            reach = (
                np.abs(step.point - point.theta) * self._extent[self._chosen]
            ).max()
        is_sure = step.is_exact and self._is_centred and reach * ageing < policy.REACH
        if is_sure and excess <= target:
            return excess, step
        return min(excess if is_sure else math.inf, self._bound(point)), step

    def _bound(self, point: Point) -> float:
        """As `stopping.penalty_bound`, with all intercepts in the last place."""
        n_outputs, size = self._n_outputs, len(point.theta) + 1 - self._n_outputs
        penalty = Bounded(self._l2_now, self._l1_now, self._box)
        slope = penalty.subgradient(point.theta, point.gradient)
        most = point.value - self._problem.summary.perfect_loss
        curvature = np.maximum(point.at.curvature.sum(axis=1), 1e-300)
        bound = policy.CAUTION * float((slope[-n_outputs:] ** 2 / curvature).sum()) / 2
        if size > 1:
            penalty = ElasticNet(self._l2_now[:size], self._l1_now[:size])
            bound += penalty.decrease_bound(point.theta[:size], slope[:size], most)
        return bound

    # The model.

    def _sweeps_pay(self, costs: Costs) -> bool:
        """Until they have cost as much as a factor would, as in ski rental."""
        if len(self._chosen) > policy.HESSIAN_LIMIT and self._rows.has_columns:
            return True
        if self._is_rough:
            return self._spent < costs.form
        # Along a path, one factor serves several alphas.
        share = policy.FACTOR_SHARE if self._recent else 1
        return costs.is_thin and max(self._spent, self._swept_cost) < share * costs.form

    def _swept(self, point: Point, costs: Costs) -> Minimum:
        hessian = self._rows.hessian(self._share, point.at, self._chosen, self._alpha)
        form = hessian.form(self._chosen, self._unknowns, self._l2_now)
        assert form
        plan = Plan(*policy.ROUGH_SWEEPS if self._is_rough else policy.FINE_SWEEPS)
        step = minimize(form, self._kinks, point.theta, point.gradient, None, plan)
        self._spent += step.n_sweeps * costs.round * policy.SWEEP_SHARE
        self._swept_cost = self._spent
        return step

    @property
    def _kinks(self) -> Kinks:
        return Kinks(self._l1_now, self._box)

    def _exact(self, theta: Floats, gradient: Floats, target: float) -> Minimum | None:
        """None if the Hessian lacks some of the set."""
        hessian = self._hessian
        assert hessian
        ridge = hessian.alpha * self._units[1]
        if (form := hessian.form(self._chosen, self._unknowns, ridge)) is None:
            return None
        progress = 0.0 if self._problem.loss.is_quadratic else policy.LASSO_PROGRESS
        plan = Plan(
            0,
            0.0,
            policy.LASSO_FAR * target,
            policy.INNER_TOL * target,
            progress,
            self._n_rounds >= policy.EAGER,
        )
        return minimize(form, self._kinks, theta, gradient, hessian.factor, plan)

    def _is_stale(self, point: Point, costs: Costs) -> bool:
        if self._hessian is None:
            return True
        return self._credit > costs.form and self._ageing(point) > 1.02

    def _ageing(self, point: Point) -> float:
        """The most by which a row's curvature, or the ridge, has fallen."""
        hessian = self._hessian
        assert hessian
        ageing = max(hessian.alpha / self._alpha, 1) if self._units[1].any() else 1.0
        if self._problem.loss.is_quadratic:
            return ageing
        ratios = (hessian.curvature / point.at.curvature).ravel()
        return float(np.fmax.reduce(ratios, initial=ageing))

    def _needed(self, point: Point) -> Integers:
        """The set, and where that is known, as many of those that will join it next."""
        if point.at.whole is None:
            return self._chosen
        sizes = self._pressure(point.at.whole)
        room = 2 * len(self._chosen) + policy.NEWCOMERS // 2
        return np.append(self._chosen, np.argsort(-sizes)[:room])
