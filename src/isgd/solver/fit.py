"""The loop of a fit: evaluate, stop?, propose, search."""

import numpy as np

from isgd.common.types import Floats
from isgd.solver.line_search import line_search
from isgd.solver.linear.diagonal import diagonal_solver
from isgd.solver.methods.base import Method, Setting
from isgd.solver.methods.quadratic import Hessian
from isgd.solver.methods.quasi_newton import QuasiNewton
from isgd.solver.objective import Direction, Objective, Point
from isgd.solver.outliers import Outliers, Safeguard
from isgd.solver.policy import tuning
from isgd.solver.policy.choice import Policy
from isgd.solver.progress import History, Progress
from isgd.solver.stopping import Stop, penalty_bound


class Fit:
    """One run of the loop. `point` is always the latest."""

    def __init__(
        self,
        setting: Setting,
        outliers: Outliers,
        history: History,
        hessian: Hessian | None = None,
    ) -> None:
        """`hessian` is a warm start's."""
        self._setting, self._history = setting, history
        self._policy = Policy(setting, hessian)
        self.methods = self._policy.methods
        self._stop = Stop(setting, Safeguard(outliers))
        self._progress = Progress(setting.objective.loss.is_quadratic)
        self._method: Method | None = None
        self._last_optimum: Floats | None = None  # under the smoothed loss before this
        self.point: Point | None = None
        self.is_stalled = False

    def run(self, point: Point, max_rounds: int) -> Floats:
        """The answer. The history says whether its gap is within tol."""
        history, stop, metric = self._history, self._stop, QuasiNewton.metric
        while True:
            self.point = point
            # Choose.
            if method := self._policy.dual(point):
                goal, bound = stop.goal(point, of_true_loss=True), np.inf
            else:
                goal, bound = stop.goal(point), penalty_bound(point)
                method = self._policy.choose(point, self._progress, bound, goal.target)
            self._method = method
            # Stop?
            estimate = stop.estimate(point, goal, bound, method, self._progress)
            history.judge(
                goal.value + min(goal.explained, 0), goal.gap(estimate.excess)
            )
            is_done = history.gap <= self._setting.tol
            if is_done or self.is_stalled or len(history) >= max_rounds:
                if goal.explained < 0:
                    return self._setting.null.theta
                spare = max(goal.target - estimate.excess, 0) if is_done else None
                return method.finish(point, estimate, spare)
            # Propose and search, which evaluates the next point.
            if estimate.excess <= goal.target and not goal.is_final:
                point = self._narrowed(point)
            else:
                direction = estimate.direction or method.propose(point, self._progress)
                self._policy.observe(method, point)
                point, metric = self._searched(point, direction, method), method.metric
                if estimate.from_safeguard:  # earlier progress no longer applies
                    self._forget()
            history.add(point.value, point.theta[:-1], metric)

    def start(self, theta: Floats | None) -> Point:
        """At `theta` or else after an opening, unless the null model is better."""
        objective, null = self._setting.objective, self._setting.null
        profile = self._setting.first_profile()
        self._method = opener = self._policy.opener() if theta is None else None
        theta = opener.opening() if opener else theta
        if theta is not None:
            theta = objective.penalty.feasible(theta)
            is_dual = opener and opener.is_dual
            point = objective.at(theta, profile, renew=not is_dual)
            if point.value < null.loss:
                if opener:
                    self._history.add(point.value, theta[:-1], opener.metric)
                if opener and not is_dual:
                    self._progress.record_opening(null.loss - point.value)
                return point
        return objective.at(null.theta, profile, renew=self._policy.needs_norms)

    def interrupted(self) -> Floats | None:
        """After Ctrl-C: the best θ so far, if it beats the null model."""
        objective, null = self._setting.objective, self._setting.null
        points = [self.point] if self.point else []
        if self._method and (theta := self._method.interrupted()) is not None:
            profile = objective.profile(objective.problem.spread, 1.0)
            points.append(objective.at(theta, profile, renew=False))
        best = min(points, key=lambda point: point.value, default=None)
        if best is None:
            return None
        return best.theta if best.value <= null.loss else null.theta

    def _searched(self, start: Point, direction: Direction, method: Method) -> Point:
        if method.is_dual:
            return start.objective.at(
                start.theta + direction.step, start.profile, renew=False
            )
        # Rows' norms count the working set, so they change with it and the curvature.
        joins = direction.box is not None and direction.step[start.theta == 0].any()
        lacks_norms = self._policy.needs_norms and start.profile.sweep is None
        renew = self._progress.is_curving or bool(joins) or lacks_norms
        if (end := line_search(start, direction, renew=renew)) is None:
            self._forget()
            steepest = diagonal_solver(start)(-start.subgradient)
            direction = _within_orthant(start, steepest)
            if (end := line_search(start, direction, renew=True)) is None:
                self.is_stalled = True
                return start
        self._progress.record(start, end, direction.decrease)
        method.observe(start, end, self._progress)
        return end

    def _narrowed(self, point: Point) -> Point:
        """Go on under a narrower smoothed loss."""
        old, theta, last = point.objective, point.theta, self._last_optimum
        loss = old.problem.loss.narrowed(old.loss, tuning.NARROWING)
        point = Objective(old.problem, loss, old.penalty).at(
            theta, point.profile, renew=True
        )
        self._last_optimum = theta
        self._forget()
        if last is None:
            return point
        # The optimum moves almost linearly with the width.
        step = tuning.NARROWING * (theta - last) * (theta != 0)
        return line_search(point, _within_orthant(point, step), renew=True) or point

    def _forget(self) -> None:
        self._progress = Progress(self._setting.objective.loss.is_quadratic)
        for method in self.methods:
            method.forget()


def _within_orthant(point: Point, step: Floats) -> Direction:
    return Direction(
        step, 0.0, point.objective.penalty.orthant(point.theta, point.subgradient)
    )
