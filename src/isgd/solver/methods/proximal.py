"""The exact minimum of a quadratic plus a penalty's kinks.

Coordinate descent (Friedman, Hastie and Tibshirani 2010) finds which unknowns sit at a
kink. It crawls on correlated columns, so it alternates with exact solves for the
others, as an active set method does.
"""

from functools import partial

import numpy as np
from scipy.linalg import blas, lapack

from isgd.common.types import Floats
from isgd.model.penalties import ElasticNet
from isgd.solver import policy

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
        matrix, penalty, n_sweeps = (
            self._matrix,
            self._penalty,
            policy.n_sweeps(len(start)),
        )
        point, gradient = start.copy(), gradient - self._coupling * gradient[-1]
        descend = partial(penalty.proximal_sweeps, matrix, point, gradient, n_sweeps)
        total, is_settled = descend(0.0, policy.QUICK_DESCENT)
        # Far from the optimum that will do. Near it, the decrease must be right.
        is_settled = is_settled and total * policy.INNER_TOL > enough
        for _ in range(0 if is_settled else len(point) + 10):
            gain, is_stopped = 0.0, True
            while is_stopped:  # one more unknown is at a kink each time, so this ends
                decrease, is_stopped = self._solve_off_kinks(point, gradient)
                gain += decrease
            pattern = np.sign(point) * penalty.off_kinks(point)
            gain += descend(enough, 0.0)[0]
            total += gain
            is_same = (np.sign(point) * penalty.off_kinks(point) == pattern).all()
            if is_same or gain <= policy.INNER_PROGRESS * total + enough:
                break
        point[-1] -= self._coupling @ (point - start)
        return point, total

    def _solve_off_kinks(self, point: Floats, gradient: Floats) -> tuple[float, bool]:
        """Move both in place. Returns the decrease, and whether a kink stopped one."""
        if not len(free := self._penalty.off_kinks(point).nonzero()[0]):
            return 0.0, False
        slope = self._penalty.subgradient(point, gradient)
        box = self._penalty.orthant(point, slope)
        lines, start, slope = self._matrix[free], point[free], slope[free]
        inner = lines.take(free, axis=1)
        damped = inner.copy()
        damped.flat[:: len(free) + 1] += _DAMPING
        _, step, failed = lapack.dposv(damped.T, -slope, overwrite_a=True)
        if failed:
            return 0.0, False
        edge = np.where(step < 0, box.low[free], box.high[free])
        reach = np.where(step, (edge - start) / step, np.inf)
        # Try stopping many at their kinks; stopping only the first always gains.
        first, best, moved = min(reach.min(), 1), -np.inf, start
        for length in {first**power for power in (0, 0.25, 0.5, 1)}:
            trial = np.where(reach <= length * (1 + 1e-12), edge, start + length * step)
            change = trial - start
            if (decrease := -float((slope + inner @ change / 2) @ change)) > best:
                moved, best = trial, decrease
        point[free] = moved
        gradient += (moved - start) @ lines
        return max(best, 0), first < 1 and best > -np.inf
