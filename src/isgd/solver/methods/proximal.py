"""The exact minimum of a quadratic plus a penalty's kinks.

Coordinate descent (Friedman, Hastie and Tibshirani 2010) finds which unknowns sit at a
kink. It crawls on correlated columns, so it alternates with exact solves for the
others, as an active set method does.
"""

import numpy as np
from scipy.linalg import blas, lapack

from isgd.common.types import Floats
from isgd.model.penalties import ElasticNet

# Keeps tied columns solvable; the outer rounds remove its bias.
_DAMPING = 1e-12


class ProximalSolver:
    """`matrix` has a diagonal of about 1, and is changed in place.

    If it `ends_free`, the last unknown is eliminated, which centres the other columns.
    """

    def __init__(self, matrix: Floats, penalty: ElasticNet, ends_free: bool) -> None:
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 1))
        self._matrix, self._penalty = matrix, penalty
        self._coupling = np.zeros(
            len(matrix)
        )  # the last one's fall for each one's rise
        if ends_free:
            self._coupling[:-1] = matrix[-1, :-1]
            blas.dger(
                -1.0, self._coupling, self._coupling, a=matrix.T, overwrite_a=True
            )
            matrix[-1, :-1] = matrix[:-1, -1] = 0
            np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), _DAMPING))

    def minimize(
        self, start: Floats, gradient: Floats, enough: float
    ) -> tuple[Floats, float]:
        """The minimum and its decrease from `start`, to about `enough`."""
        first = gradient - self._coupling * gradient[-1]
        point, gradient, n_sweeps = start.copy(), first.copy(), 4 + len(start) // 16

        def descend(count: int, enough: float) -> float:
            return self._penalty.proximal_sweeps(
                self._matrix, point, gradient, count, enough
            )

        def decrease() -> float:
            return -self._change(self._penalty, start, point, first + gradient)

        descend(1, enough)
        last, gain = descend(n_sweeps, 1e-4 * decrease()), decrease()
        # Far from the optimum a quick descent will do. Near it, the gain must be right.
        is_settled = last <= 1e-4 * gain and gain > 1e3 * enough
        for _ in range(0 if is_settled else len(point) + 10):
            while not self._solve_off_kinks(point, gradient):
                pass  # one more unknown is at a kink, so this ends
            before, gain = gain, decrease()
            pattern = np.sign(point) * self._penalty.off_kinks(point)
            descend(n_sweeps, enough)
            is_same = (np.sign(point) * self._penalty.off_kinks(point) == pattern).all()
            if gain - before <= 0.01 * gain + enough or is_same:
                break
        gain = decrease()
        point[-1] -= self._coupling @ (point - start)
        return point, gain

    @staticmethod
    def _change(
        penalty: ElasticNet, start: Floats, end: Floats, gradients: Floats
    ) -> float:
        """By the trapezoid rule, from the sum of both ends' gradients."""
        return float(gradients @ (end - start)) / 2 + penalty.kink_change(start, end)

    def _solve_off_kinks(self, point: Floats, gradient: Floats) -> bool:
        """Move `point` and `gradient` in place. False if a kink stopped an unknown."""
        if not len(free := np.flatnonzero(self._penalty.off_kinks(point))):
            return True
        lines, start = self._matrix[free], point[free]
        slope = self._penalty.subgradient(point, gradient)
        low, high = (end[free] for end in self._penalty.orthant(point, slope))
        damped = lines.take(free, axis=1)
        damped.flat[:: len(free) + 1] += _DAMPING
        _, step, failed = lapack.dposv(damped.T, -slope[free], overwrite_a=True)
        if failed:
            return True
        edge = np.where(step < 0, low, high)
        reach = np.where(step, (edge - start) / step, np.inf)
        moved, best = start + step, np.inf
        # Try stopping many at their kinks; stopping only the first always gains.
        for length in (
            reach.min() ** np.array([0, 0.25, 0.5, 1]) if reach.min() < 1 else ()
        ):
            trial = np.where(reach <= length * (1 + 1e-12), edge, start + length * step)
            rise = ((trial - start) @ lines)[free]
            if (change := float((slope[free] + rise / 2) @ (trial - start))) < best:
                moved, best = trial, change
        point[free] = moved
        gradient += (moved - start) @ lines
        return not reach.min() < 1
