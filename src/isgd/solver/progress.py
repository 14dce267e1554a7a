"""What the rounds so far achieved, and what that suggests about the rest."""

import math
from typing import Any

import numpy as np

from isgd.common.progress import SILENT
from isgd.common.types import Array, Floats
from isgd.solver.objective import Point
from isgd.solver.policy import tuning

HISTORY = np.dtype(
    [("objective", "f8"), ("gap", "f8"), ("nonzeros", "i8"), ("metric", "U8")]
)


class Progress:
    """Of one smooth objective. The loop writes it; methods and the policy read it."""

    def __init__(self, is_quadratic: bool) -> None:
        self._is_quadratic = is_quadratic
        self.decreases: list[float] = []  # of the objective, in each round
        self.predicted = 0.0  # for the last one
        # How far the last round was from a parabola, over its second-order term.
        self.misfit = 0.0 if is_quadratic else math.inf

    @property
    def is_curving(self) -> bool:
        """Whether the last round changed the curvature."""
        return self.misfit > tuning.BENT

    def record_opening(self, decrease: float) -> None:
        self.decreases.append(decrease)

    def record(self, start: Point, end: Point, predicted: float) -> None:
        step = end.theta - start.theta
        first = float(np.vdot(start.gradient, step))
        last = float(np.vdot(end.gradient, step))
        # The trapezoid rule is exact on a parabola, and keeps more digits than values.
        kink = start.objective.penalty.kink_change(start.theta, end.theta)
        decrease = -(first + last) / 2 - kink
        if not self._is_quadratic:
            error = abs(start.value - end.value - decrease) - 1e-12 * abs(end.value)
            self.misfit = error / max(last - first, 1e-300)
        if self.misfit > tuning.NOT_A_PARABOLA:
            decrease = start.value - end.value
        self.decreases.append(max(decrease, 1e-300))
        self.predicted = predicted

    def forecast(self, point: Point) -> tuple[float, float]:
        """The likely F − F*, and the share of it that a first-order round leaves."""
        seen = 0.5 * float(
            np.vdot(point.subgradient, point.subgradient / point.preconditioner)
        )
        if not (recent := self.decreases[-tuning.WINDOW :]):
            return seen, 0.0
        rate = seen / recent[-1]
        if len(recent) > 1:
            trend = (recent[-1] / recent[0]) ** (1 / (len(recent) - 1))
            rate = max(min(rate, 2 * trend), min(trend, recent[-1] / recent[-2]) / 2)
        rate = min(
            max(rate, 1e-6), tuning.slowest_rate(len(self.decreases), self.is_curving)
        )
        return max(rate * recent[-1] / (1 - rate), min(seen, recent[-1])), rate

    def recent_decrease(self) -> float:
        """The mean of the last few rounds; infinite until there have been more."""
        if len(self.decreases) <= tuning.WINDOW:
            return math.inf
        return sum(self.decreases[-tuning.WINDOW :]) / tuning.WINDOW


class History:
    """`history_`, and the progress bar."""

    def __init__(self, bar: Any = SILENT) -> None:
        self._bar = bar
        self._rounds: list[list[Any]] = []
        self.objective, self.gap = np.nan, 1.0

    def __len__(self) -> int:
        return len(self._rounds)

    def add(self, objective: float, coef: Floats, metric: str) -> None:
        nonzeros = np.count_nonzero(coef != 0)
        self._rounds.append([objective, self.gap, nonzeros, metric])
        self._bar.update()

    def judge(self, objective: float, gap: float) -> None:
        """Say where the last round ended."""
        self.objective, self.gap = objective, gap
        if self._rounds:
            self._rounds[-1][:2] = objective, gap
        self._bar.set_postfix(gap=gap, refresh=False)

    def as_array(self, coef: Floats) -> Array:
        """A start that was already the answer counts as one round."""
        if not self._rounds:
            self.add(self.objective, coef, "diagonal")
        return np.array([tuple(record) for record in self._rounds], HISTORY)
