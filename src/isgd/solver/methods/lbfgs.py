"""The L-BFGS memory (Liu and Nocedal 1989), around any approximate inverse Hessian."""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy

from isgd.common.types import Floats, Integers
from isgd.solver.objective import Point
from isgd.solver.policy import tuning
from isgd.solver.progress import Progress


class Memory:
    def __init__(self) -> None:
        # Each round's step s, its change of gradient y, and s·y.
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(
            maxlen=tuning.LBFGS_DEPTH
        )

    def __len__(self) -> int:
        return len(self._pairs)

    def clear(self) -> None:
        self._pairs.clear()

    def observe(self, start: Point, end: Point, progress: Progress) -> None:
        s = (end.theta - start.theta).ravel()
        y = (end.gradient - start.gradient).ravel()
        if progress.misfit > tuning.OUTDATING:
            self.clear()
        elif (sy := float(s @ y)) > 0:
            self._pairs.append((s, y, sy))

    def step(
        self,
        gradient: Floats,
        first_step: Callable[[Floats], Floats],
        entries: Integers | None = None,
    ) -> Floats:
        """The two-loop recursion around `first_step`, which maps g to about −H⁻¹ g.

        Given flat `entries`, only they move.
        """
        pairs = list(self._pairs)
        if entries is not None:
            cut = [(s[entries], y[entries]) for s, y, _ in pairs]
            pairs = [(s, y, sy) for s, y in cut if (sy := float(s @ y)) > 0]
        rest = gradient.flatten() if entries is None else gradient.ravel()[entries]
        lengths = []
        for s, y, sy in reversed(pairs):
            lengths.append(float(s @ rest) / sy)
            rest = daxpy(y, rest, a=-lengths[-1])
        step = first_step(_filled(rest, entries, gradient.shape)).ravel()
        step = step if entries is None else step[entries]
        for s, y, sy in pairs:
            step = daxpy(s, step, a=-lengths.pop() - float(y @ step) / sy)
        return _filled(step, entries, gradient.shape)


def _filled(values: Floats, entries: Integers | None, shape: tuple[int, ...]) -> Floats:
    if entries is None:
        return values.reshape(shape)
    filled = np.zeros(shape)
    filled.ravel()[entries] = values
    return filled
