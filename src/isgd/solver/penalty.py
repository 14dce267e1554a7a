"""The penalty Σ l1ⱼ |θⱼ| + ½ l2ⱼ θⱼ², and what it proves about the gap."""

import math

import numpy as np

from isgd._types import Floats


class Penalty:
    """`l1` and `l2` have a row for each row of θ. Without L1, `l1` is None."""

    def __init__(self, l1: Floats | None, l2: Floats) -> None:
        self.l1 = None if l1 is None or not l1.any() else l1[:, None]
        self.l2 = l2[:, None]
        self.free = (l2 if l1 is None else l1 + l2) == 0  # the intercept always is
        self.n_free = int(np.count_nonzero(self.free)) - 1
        self.is_zero = self.n_free == len(l2) - 1

    def l1_value(self, theta: Floats) -> float:
        return 0.0 if self.l1 is None else float((self.l1 * np.abs(theta)).sum())

    def l1_change(self, theta: Floats, moved: Floats) -> float:
        if self.l1 is None:
            return 0.0
        return float((self.l1 * (np.abs(moved) - np.abs(theta))).sum())

    def levelled(self, theta: Floats) -> Floats:
        """Shift each column's classes together, which softmax ignores, to cost least.

        The shift is the median of the kinks and of each linear piece's own optimum.
        """
        if self.l1 is None or (n_classes := theta.shape[1]) == 1:
            return theta
        rows = np.flatnonzero(theta.any(axis=1) & (self.l1[:, 0] > 0))
        values, balance = theta[rows], np.linspace(-1, 1, n_classes + 1)
        reach = np.minimum(self.l1[rows] / self.l2[rows], 1e300)
        optima = values.mean(axis=1, keepdims=True) + reach * balance
        shift = np.sort(np.hstack([values, optima]), axis=1)[:, n_classes, None]
        theta[rows] = values - shift
        return theta

    def slope(self, theta: Floats, gradient: Floats) -> Floats:
        """The least subgradient of the objective, from its smooth part's gradient."""
        if self.l1 is None:
            return gradient
        pushed = np.minimum(np.maximum(-gradient, -self.l1), self.l1)
        slope: Floats = gradient + np.where(theta, np.copysign(self.l1, theta), pushed)
        return slope

    def gap_bound(self, theta: Floats, slope: Floats, most_l1: float) -> float:
        """How far the objective can fall through the penalised coefficients.

        By convexity each gives at most slope² / (2 l2), or |slope| times its distance
        from the optimum. `most_l1` caps the L1 term there, and so the distance.
        """
        penalised = ~self.free if self.n_free else slice(-1)
        slope, l2 = slope[penalised], self.l2[penalised]
        by_l2 = by_l1 = math.inf
        if l2.all():
            by_l2 = 0.5 * float(np.vdot(slope, slope / l2))
        if self.l1 is not None and (l1 := self.l1[penalised]).all():
            size = np.abs(slope)
            by_l1 = float(np.vdot(size, np.abs(theta[penalised])))
            by_l1 += float((size / l1).max()) * most_l1
        return min(by_l2, by_l1)
