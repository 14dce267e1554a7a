"""The exact minimum of a quadratic plus an L1 term, for a diagonal of about 1.

Coordinate descent finds the support and signs. It crawls on correlated columns, so
it alternates with exact solves on that support.
"""

import numpy as np
from scipy.linalg import blas, lapack

from isgd._kernels import coordinates
from isgd._types import Floats

# Keeps tied columns solvable; the outer rounds remove its bias.
_DAMPING = 1e-12


def minimize_lasso(
    matrix: Floats, l1: Floats, start: Floats, gradient: Floats, enough: float
) -> tuple[Floats, float]:
    """The minimum and its gain over `start`, to about `enough`."""
    point, moved_gradient = start.copy(), gradient.copy()
    n_sweeps = 4 + len(point) // 16
    coordinates.descend(matrix, l1, point, moved_gradient, 1, enough)
    gain = -_change(l1, start, point, gradient, moved_gradient)
    last = coordinates.descend(matrix, l1, point, moved_gradient, n_sweeps, 1e-4 * gain)
    gain = -_change(l1, start, point, gradient, moved_gradient)
    # Far from the optimum a quick descent will do. Near it, the gain must be right.
    if last <= 1e-4 * gain and gain > 1e3 * enough:
        return point, gain
    for _ in range(len(point) + 10):
        while not _solve_on_support(matrix, l1, point, moved_gradient):
            pass  # the support has shrunk, so this ends
        before, gain = gain, -_change(l1, start, point, gradient, moved_gradient)
        signs = np.sign(point)
        coordinates.descend(matrix, l1, point, moved_gradient, n_sweeps, enough)
        if gain - before <= 0.01 * gain + enough or (np.sign(point) == signs).all():
            break
    return point, -_change(l1, start, point, gradient, moved_gradient)


def uncouple_last(matrix: Floats) -> Floats:
    """Let the last, free unknown follow the others, which centres their columns.

    Changes `matrix` in place, and returns how far it falls for each one's rise.
    """
    lean = np.append(matrix[-1, :-1], 0.0)
    blas.dger(-1.0, lean, lean, a=matrix.T, overwrite_a=True)
    matrix[-1, :-1] = matrix[:-1, -1] = 0
    np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), _DAMPING))
    return lean


def _solve_on_support(
    matrix: Floats, l1: Floats, point: Floats, gradient: Floats
) -> bool:
    """Move `point` and `gradient` in place. False if a coefficient was stopped at 0."""
    support = np.flatnonzero((point != 0) | (l1 == 0))
    if not len(support):
        return True
    lines, l1, start = matrix[support], l1[support], point[support]
    inner = lines.take(support, axis=1)
    damped = inner.copy()
    damped.flat[:: len(support) + 1] += _DAMPING
    slope = gradient[support] + l1 * np.sign(start)
    _, step, failed = lapack.dposv(damped.T, -slope, overwrite_a=True)
    if failed:
        return True
    moved = start + step
    crossing = (moved * start < 0) & (l1 > 0)
    if crossing.any():
        # Try stopping many at zero; stopping only the first always gains.
        reach = np.full(len(support), np.inf)
        reach[crossing] = -start[crossing] / step[crossing]
        before, best = gradient[support], np.inf
        for length in reach.min() ** np.array([0, 0.25, 0.5, 1]):
            trial = np.where(reach <= length * (1 + 1e-12), 0, start + length * step)
            change = _change(l1, start, trial, before, before + inner @ (trial - start))
            if change < best:
                moved, best = trial, change
    point[support] = moved
    gradient += (moved - start) @ lines
    return not crossing.any()


def _change(
    l1: Floats, start: Floats, end: Floats, first: Floats, last: Floats
) -> float:
    return float(
        (first + last) @ (end - start) / 2 + l1 @ (np.abs(end) - np.abs(start))
    )
