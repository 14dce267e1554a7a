"""The record of a fit's rounds, and its progress bar."""

from typing import Any

import numpy as np

from isgd._types import Array, Floats

HISTORY = np.dtype(
    [("objective", "f8"), ("gap", "f8"), ("nonzeros", "i8"), ("metric", "U8")]
)


class History:
    def __init__(self, bar: Any) -> None:
        self._bar = bar
        self._rounds: list[list[Any]] = []
        self.objective, self.gap = np.nan, 1.0

    def __len__(self) -> int:
        return len(self._rounds)

    def add(self, objective: float, theta: Floats, metric: str) -> None:
        nonzeros = np.count_nonzero(theta[:-1] != 0)
        self._rounds.append([objective, self.gap, nonzeros, metric])
        self._bar.update()

    def judge(self, objective: float, gap: float) -> None:
        """Say where the last round ended."""
        self.objective, self.gap = objective, gap
        if self._rounds:
            self._rounds[-1][:2] = objective, gap
        self._bar.set_postfix(gap=gap, refresh=False)

    def as_array(self, theta: Floats) -> Array:
        """A start that was already the answer counts as one round."""
        if not self._rounds:
            self.add(self.objective, theta, "diagonal")
        return np.array([tuple(record) for record in self._rounds], HISTORY)
