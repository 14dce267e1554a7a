"""What the rounds so far achieved, and what that suggests about the rest."""

import math

import numpy as np

from isgd.losses import SquaredError
from isgd.solver.objective import Objective, Point
from isgd.solver.secants import Secants

# Rounds that each leave less than this share of the gap need no better metric.
FAST = 0.05
# Rounds over which progress is judged.
_WINDOW = 4
# A move that errs from a quadratic by this share outdates the earlier ones.
_OUTDATING = 0.1


class Progress:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.is_quadratic = isinstance(objective.problem.loss, SquaredError)
        self.secants = Secants()
        self.bent = not self.is_quadratic  # the last move changed the curvature
        self.falls: list[float] = []  # of the objective, in each round
        self.gains: list[float] = []  # as each move predicted
        self.spent = 0.0  # since the matrix was built, or before the first

    def forget(self) -> None:
        self.secants.clear()
        self.falls.clear()
        self.gains.clear()
        self.bent = True

    def note_fall(self, fall: float) -> None:
        self.falls.append(max(fall, 1e-300))

    def note_round(self, start: Point, end: Point) -> None:
        objective, step = self._objective, end.theta - start.theta
        first, last = np.vdot(start.gradient, step), np.vdot(end.gradient, step)
        kink = objective.penalty.l1_change(start.theta, end.theta)
        fall = -float(first + last) / 2 - kink
        rows = slice(None if objective.problem.fit_intercept else -1)
        length = np.vdot(step[rows], objective.metric[rows, None] * step[rows])
        self.secants.slowest = max(float((last - first) / length), 1e-12)
        # The trapezoid rule is exact on a quadratic.
        error = abs(start.value - end.value - fall) - 1e-12 * abs(end.value)
        self.bent = not self.is_quadratic and error > 1e-3 * (last - first)
        if self.bent and error > 1e-2 * (last - first):
            fall = start.value - end.value
        if self.bent and error > _OUTDATING * (last - first):
            self.secants.clear()
        else:
            self.secants.add(start, end)
        self.note_fall(fall)

    def forecast(self, point: Point) -> tuple[float, float]:
        """The likely gap, and the share of it that a round without a matrix leaves."""
        metric = self._objective.metric[:, None]
        seen = 0.5 * float(np.vdot(point.slope, point.slope / metric))
        if not self.falls:
            return seen, 0.0
        falls = self.falls[-_WINDOW:]
        rate = seen / falls[-1]
        if len(falls) > 1:
            trend = (falls[-1] / falls[0]) ** (1 / (len(falls) - 1))
            rate = max(min(rate, 2 * trend), min(trend, falls[-1] / falls[-2]) / 2)
        # Progress picks up once the curvature settles.
        slowest = 0.4 if self.bent and len(self.falls) < 8 else 0.9
        rate = min(max(rate, 1e-6), slowest if len(self.falls) < 16 else 0.98)
        return max(rate * falls[-1] / (1 - rate), min(seen, falls[-1])), rate

    def recent_fall(self) -> float:
        """The mean of the last few rounds; infinite until there have been more."""
        if len(self.falls) <= _WINDOW:
            return math.inf
        return sum(self.falls[-_WINDOW:]) / _WINDOW
