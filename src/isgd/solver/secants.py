"""What earlier rounds showed about the curvature, as limited-memory BFGS keeps it."""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy

from isgd._types import Floats, Integers
from isgd.solver.objective import Point

DEPTH = 10


class Secants:
    def __init__(self) -> None:
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=DEPTH)
        self.slowest = 2.0  # the curvature along the last move, in the diagonal metric

    def __len__(self) -> int:
        return len(self._pairs)

    def clear(self) -> None:
        self._pairs.clear()

    def add(self, before: Point, after: Point) -> None:
        step = (after.theta - before.theta).ravel()
        change = (after.gradient - before.gradient).ravel()
        if (bend := float(step @ change)) > 0:
            self._pairs.append((step, change, bend))

    def correct(
        self,
        slope: Floats,
        respond: Callable[[Floats], Floats],
        entries: Integers | None = None,
    ) -> Floats:
        """A step from `respond`, made conjugate to the remembered ones.

        `respond` maps a gradient to a step. Given flat `entries`, only they move.
        """
        pairs = list(self._pairs)
        if entries is not None:
            cut = [(step[entries], change[entries]) for step, change, _ in pairs]
            pairs = [(s, y, bend) for s, y in cut if (bend := float(s @ y)) > 0]
        rest = slope.flatten() if entries is None else slope.ravel()[entries]
        lengths = []
        for step, change, bend in reversed(pairs):
            lengths.append(float(step @ rest) / bend)
            rest = daxpy(change, rest, a=-lengths[-1])
        move = respond(_filled(rest, entries, slope.shape)).ravel()
        move = move if entries is None else move[entries]
        for step, change, bend in pairs:
            move = daxpy(step, move, a=-lengths.pop() - float(change @ move) / bend)
        return _filled(move, entries, slope.shape)


def _filled(values: Floats, entries: Integers | None, shape: tuple[int, ...]) -> Floats:
    if entries is None:
        return values.reshape(shape)
    filled = np.zeros(shape)
    filled.ravel()[entries] = values
    return filled
