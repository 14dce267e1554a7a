"""Proximal Newton on a screened working set, from one alpha to the next.

    predict    θ and the gradient at the new alpha, from the last two
    screen     the working set
    repeat     minimise a quadratic model on the set, and search along the step
    check      the gradient of all other unknowns; if any would move, screen again

A fit that cannot show its gap says so, and the loop of fit.py takes over.
"""

import math
from typing import NamedTuple

import numpy as np

from isgd._kernels.solver import working_set as kernel
from isgd.common.types import Floats, Integers, widened
from isgd.model.penalties import ElasticNet
from isgd.solver.lasso.model import Model, Point
from isgd.solver.lasso.shared import Evaluation, SharedRows, Steps
from isgd.solver.lasso.working_set import WorkingSet
from isgd.solver.methods.proximal import Minimum
from isgd.solver.null_model import NullModel
from isgd.solver.policy import tuning
from isgd.solver.problem import Problem
from isgd.solver.progress import History
from isgd.solver.stopping import Goal


class Optimum(NamedTuple):
    """Its arrays have all unknowns."""

    alpha: float
    theta: Floats
    gradient: Floats  # of the loss
    loss: float


class Descent:
    """The penalty is alpha times `unit`."""

    def __init__(
        self, rows: SharedRows, problem: Problem, null: NullModel, unit: ElasticNet
    ) -> None:
        self._rows, self._problem, self._null, self.unit = rows, problem, null, unit
        self._n_outputs, summary = problem.n_outputs, problem.summary
        assert problem.data.whole
        self._share = share = rows.share_of(problem.data.whole.batch.weight)
        squares = summary.variance + (summary.mean - rows.centre) ** 2
        extent = np.sqrt(squares / share[share > 0].min())
        self._set = WorkingSet(rows, problem, unit, extent)
        # A column far from its centre is nearly collinear with the intercept.
        is_far = squares > tuning.OFF_CENTRE * summary.variance
        is_centred = not (problem.fit_intercept and summary.variance[is_far].any())
        self._model = Model(rows, problem, share, self._set, is_centred)

    def restart(self, coef: Floats, intercept: Floats) -> None:
        """The next fit starts from this model. The first one needs that."""
        intercept = intercept + coef @ self._rows.centre
        if self._set.base is not None:
            intercept -= intercept[self._set.base]
        theta = self._set.bounds.clip(np.concatenate([coef.ravel(), intercept]))
        self._latest: tuple[Integers | None, Floats] = None, theta
        self._recent: list[Optimum] = []
        self._model.hessian = None

    def model(self) -> tuple[Floats, Floats]:
        """The latest coefficients and intercepts."""
        n_outputs = self._n_outputs
        coef = self._theta[:-n_outputs].reshape(n_outputs, -1)
        intercept = self._theta[-n_outputs:] - coef @ self._rows.centre
        if n_outputs > 1 and self.unit.n_free:
            theta = self.unit.centred(self._problem.from_user(coef, intercept))
            return self._problem.to_user(theta)
        return coef, intercept

    def solve(
        self, alpha: float, tol: float, max_rounds: int, history: History
    ) -> Steps[bool]:
        """Whether it has shown that the gap is within `tol`."""
        working, model = self._set, self._model
        working.alpha = alpha
        model.begin(is_on_path=bool(self._recent))
        point = yield from self._predicted()
        max_rounds = min(max_rounds, tuning.MOST_LASSO_ROUNDS)
        n_rounds, gained, gap = 0, 0.0, math.inf
        last = math.inf if self._recent else 0.0
        checked, is_complete = None, not working.is_screened
        while math.isfinite(point.value):
            self._keep(point.theta)
            is_due = gap <= tol or (not is_complete and self._is_due(last, gained))
            if is_due and point.at.whole is None:
                whole = yield from self._rows.whole_gradient(point.at.slopes)
                point = point._replace(at=point.at._replace(whole=whole))
            if point.at.whole is not checked and point.at.whole is not None:
                checked, is_complete = point.at.whole, True
                if larger := self._admitted(point):
                    point, last, gained, gap = larger, math.inf, 0.0, math.inf
                    is_complete = False
            if gap > tol:
                goal, target = self._goal(point, tol)
                excess, step, may_end = model.assess(point, target, last, n_rounds)
                gap = goal.gap(excess)
                if gap <= tol and working.is_screened and point.at.whole is None:
                    continue
            gap = 1.0 if working.is_crowded else gap
            if gap <= tol:
                self._finish(point, step if may_end else None, n_rounds, gap, history)
                return True
            self._record(point.value, point.theta, n_rounds, gap, history)
            if step is None or n_rounds >= max_rounds:
                break
            if (end := (yield from self._searched(point, step))) is None:
                if not model.hessian or model.hessian.curvature is point.at.curvature:
                    break
                model.hessian, end = None, point
            point, last, gained = end, step.decrease, gained + step.decrease
            n_rounds += 1
        return False

    def _is_due(self, last: float, gained: float) -> bool:
        """Whether to check a set before it is solved, given its steps' decreases.

        That pays where it likely lacks some, and where sweeps find the last digits.
        """
        if self._recent and self._model.hessian and not self._set.is_crowded:
            return False
        is_solved = self._problem.loss.is_quadratic and self._model.hessian
        return last <= gained * (1 if is_solved else tuning.ROUGH)

    def _keep(self, theta: Floats) -> None:
        self._latest = self._set.chosen if self._set.is_screened else None, theta

    @property
    def _theta(self) -> Floats:
        """With all unknowns."""
        chosen, theta = self._latest
        if chosen is not None:
            theta = widened(theta, chosen, len(self._set.bounds.low))
            self._latest = None, theta
        return theta

    def _record(
        self, value: float, theta: Floats, n_rounds: int, gap: float, history: History
    ) -> None:
        if n_rounds:
            metric = "matrix" if self._model.hessian else "diagonal"
            history.add(value, theta[: -self._n_outputs], metric)
        history.judge(value, gap)

    def _finish(
        self,
        point: Point,
        step: Minimum | None,
        n_rounds: int,
        gap: float,
        history: History,
    ) -> None:
        """Take the last `step`, which needs no evaluation."""
        value, theta, whole = point.value, point.theta, self._theta
        if step and step.decrease:
            value, theta = value - step.decrease, step.point
            self._keep(theta)
        self._record(value, theta, n_rounds or 1, gap, history)
        # Without columns the next prediction solves from this θ and its own gradient.
        whole = self._theta if self._rows.has_columns else whole
        gradient = point.at.gradient if point.at.whole is None else point.at.whole
        found = Optimum(self._set.alpha, whole, gradient, point.at.loss)
        self._recent = [*self._recent[-1:], found]

    def _goal(self, point: Point, tol: float) -> tuple[Goal, float]:
        """And the F − F* that would do."""
        null, value = self._null, point.value
        explained, perfect = null.loss - value, self._problem.summary.perfect_loss
        # The null model may be the optimum.
        rounding = 1e-15 * abs(value) * (explained < 1e-14 * abs(value))
        goal = Goal(value, explained, value - perfect, null.floor, rounding)
        return goal, goal.allowed(tol) + rounding

    def _predicted(self) -> Steps[Point]:
        """The first point, with its working set."""
        working, alpha = self._set, self._set.alpha
        if not self._recent:
            working.begin(self._theta)
            return (yield from self._at(self._theta[working.chosen]))
        before, last, ahead = self._recent[0], self._recent[-1], 0.0
        if before.alpha > last.alpha > alpha:
            ahead = (last.alpha - alpha) / (before.alpha - last.alpha)
            ahead = min(ahead, tuning.MOST_AHEAD)
        if working.is_screened:
            margin = tuning.SCREEN_MARGIN * abs(last.alpha / alpha - 1)
            nearness = max(1 - margin, tuning.NEARNESS)
            self._screen(last.theta, last.gradient, before.gradient, ahead, nearness)
        theta = last.theta[chosen := working.chosen]
        if ahead:
            table, earlier, step = working.table, before.theta[chosen], None
            if self._model.hessian and not self._rows.has_columns:  # to spare a read
                guess = working.kinks.bounds.clip(theta + ahead * (theta - earlier))
                slope = last.gradient[chosen]
                slope += ahead * (slope - before.gradient[chosen])
                kernel.penalty(table, guess, alpha, slope)
                step = self._model.step(guess, slope, 0.0, False)
            if step:
                guess = step.point
            else:
                guess = kernel.extrapolated(table, theta, earlier, ahead)
            point = yield from self._at(guess)
            if point.value <= last.loss + kernel.penalty(table, theta, alpha):
                return point
        return (yield from self._at(theta))

    def _screen(
        self,
        theta: Floats,
        gradient: Floats,
        earlier: Floats,
        ahead: float,
        nearness: float,
    ) -> None:
        factor = hessian.factor if (hessian := self._model.hessian) else None
        self._set.screen(theta, gradient, earlier, ahead, nearness, factor)

    def _admitted(self, point: Point) -> Point | None:
        """The point on a new set, if an unknown outside this one would move."""
        working, whole = self._set, point.at.whole
        assert whole is not None
        working.is_crowded = False
        if not (working.is_screened and working.would_move(self._theta, whole)):
            return None
        self._screen(theta := self._theta, whole, whole, 0.0, tuning.NEARNESS)
        at = point.at._replace(gradient=whole[working.chosen])
        return self._penalised(theta[working.chosen], at)

    def _at(self, theta: Floats, margins: Floats | None = None) -> Steps[Point]:
        at = yield from self._rows.evaluate(
            self._share, self._set.chosen, self._set.unknowns, theta, margins
        )
        return self._penalised(theta, at)

    def _penalised(self, theta: Floats, at: Evaluation) -> Point:
        gradient = at.gradient.copy()
        penalty = kernel.penalty(self._set.table, theta, self._set.alpha, gradient)
        return Point(theta, at.loss + penalty, gradient, at)

    def _searched(self, start: Point, step: Minimum) -> Steps[Point | None]:
        """By backtracking. Where values cannot tell, the slope at the end does."""
        theta, moved, length = step.point, step.moved, 1.0
        for _ in range(tuning.LASSO_TRIALS):
            margins = start.at.margins + moved if self._rows.has_columns else None
            end = yield from self._at(theta, margins)
            change = end.value - start.value
            if abs(change) < 1e-12 * abs(start.value):
                smooth = (start.gradient + end.gradient) @ (theta - start.theta) / 2
                sizes = np.abs(theta) - np.abs(start.theta)
                change = float(smooth + self._set.kinks.l1 @ sizes)
            if change < -tuning.SUFFICIENT_DECREASE * length * step.decrease:
                return end
            length, moved = length * tuning.BACKTRACK, moved * tuning.BACKTRACK
            theta = start.theta + length * (step.point - start.theta)
        return None
