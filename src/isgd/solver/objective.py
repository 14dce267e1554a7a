"""The penalised objective, and the search along a move."""

import math
from typing import NamedTuple

import numpy as np

from isgd._types import Floats, LossCode
from isgd.losses import Family, SquaredError
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem

EPSILON = np.finfo(np.float64).eps
# Under L1, at most this many zeros, or as many as are non-zero, start to move at once.
NEWCOMERS = 100


def curvature_floor(mean_curvature: float) -> float:
    """Steps also reach rows that are flat now, so each gets this much curvature."""
    return max(0.05 * mean_curvature, 1e-100)


class Point(NamedTuple):
    theta: Floats
    value: float
    loss: float  # its part without the penalty
    gradient: Floats  # of the loss and the L2 term
    slope: Floats  # the least subgradient, L1 included
    curvature: float  # the mean over rows


class Move(NamedTuple):
    step: Floats
    gain: float  # the fall of the objective that it predicts
    signs: Floats | None = None  # where not 0, a coefficient may not cross zero


class Objective:
    """It also tracks the diagonal metric, as of the last sweep that took a profile."""

    def __init__(
        self, problem: Problem, penalty: Penalty, code: LossCode, curvature: float
    ) -> None:
        self.problem, self.penalty, self.code = problem, penalty, code
        self._sizes = np.sqrt(problem.spread) + np.abs(problem.centre)
        self._set_metric(curvature * problem.spread, curvature)

    def _set_metric(self, diagonal: Floats, curvature: float) -> None:
        self.diagonal = diagonal
        metric = diagonal.copy()
        if not isinstance(self.problem.loss, SquaredError):  # which has no flat rows
            metric += curvature_floor(curvature) * self.problem.spread
        if self.problem.n_outputs > 1:
            metric /= self.problem.n_outputs - 1
        self.metric = metric + self.penalty.l2[:, 0]
        if not self.problem.fit_intercept:
            self.metric[-1] = math.inf

    def at(self, theta: Floats, *, profile: bool, ceiling: float = math.inf) -> Point:
        """Sweep the rows. Only a point below `ceiling` may change the metric."""
        metric = self._metric_for_norms(theta) if profile else None
        sums = self.problem.sweep(theta, self.code, metric)
        point = self._penalised(theta, sums.loss, sums.gradient, sums.curvature)
        if sums.diagonal is not None and point.value < ceiling:
            self._set_metric(sums.diagonal, sums.curvature)
        return point

    def _metric_for_norms(self, theta: Floats) -> Floats:
        """Under L1 few zeros will move, so together they count as only that many."""
        if self.penalty.l1 is None:
            return self.metric
        resting = ~(theta.any(axis=1) | self.penalty.free)
        n_resting = int(np.count_nonzero(resting))
        discount = max(n_resting / max(NEWCOMERS, len(theta) - n_resting), 1)
        return np.where(resting, discount * self.metric, self.metric)

    def _penalised(
        self, theta: Floats, loss: float, gradient: Floats, curvature: float
    ) -> Point:
        value = loss
        if not self.penalty.is_zero:
            pull = self.penalty.l2 * theta
            gradient += pull
            value += 0.5 * float(np.vdot(pull, theta)) + self.penalty.l1_value(theta)
        slope = self.penalty.slope(theta, gradient)
        return Point(theta, value, loss, gradient, slope, curvature)

    def adopt(self, other: "Objective", point: Point) -> Point:
        """Take over a point and its metric from another penalty, without a sweep."""
        self.code = other.code
        self._set_metric(other.diagonal, point.curvature)
        gradient = point.gradient - other.penalty.l2 * point.theta
        return self._penalised(point.theta, point.loss, gradient, point.curvature)

    def rounding(self, point: Point, theta: Floats | None = None) -> float:
        """The gap that rounding of the margins and the pulls alone accounts for."""
        theta = point.theta if theta is None else theta
        margin = float((self._sizes @ np.abs(theta)).max())
        if self.code.family != Family.RESIDUAL:
            margin += 1
        return 16 * EPSILON**2 * (point.curvature * margin * margin + abs(point.value))

    def search(self, start: Point, move: Move, *, profile: bool) -> Point | None:
        """A lower point along the move, or None. The rows are left at the result."""
        noise = 1e-10 * abs(start.value) + 1e6 * self.rounding(start)
        length, best, best_length = 1.0, start, 0.0
        for attempt in range(40):
            theta = start.theta + length * move.step
            if move.signs is not None:
                theta[theta * move.signs < 0] = 0
            theta = self.penalty.levelled(theta)
            step = theta - start.theta
            kink = self.penalty.l1_change(start.theta, theta)
            first = float(np.vdot(start.gradient, step)) + kink
            if not first < 0:
                if best_length or move.signs is None:
                    break
                length *= 0.25  # zeroing some coefficients spoilt the move
                continue
            point = self.at(theta, profile=profile, ceiling=best.value + noise)
            last = float(np.vdot(point.gradient, step)) + kink
            change = point.value - start.value
            if abs(change) < noise:
                change = (first + last) / 2  # gradients resolve what values cannot
            if best_length and not point.value < best.value:
                break
            if change <= 1e-4 * first:
                if (
                    last > 0.7 * first
                    or length > 1e6
                    or (length < 1 and not best_length)
                ):
                    return point
                best, best_length = point, length
                length *= min(first / min(first - last, 0.1 * first), 10)
            elif best_length:
                break
            else:
                shrink = first / (2 * (first - change)) if math.isfinite(change) else 0
                # Where all rows are flat, a move can be too long by any factor.
                length *= min(max(shrink, 0.1), 0.5) ** (1 + attempt // 4)
        point = self.at(best.theta, profile=profile)
        return point if best_length else None
