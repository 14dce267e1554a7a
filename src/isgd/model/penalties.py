"""The penalties Σ ½ l2ⱼ θⱼ² + l1ⱼ |θⱼ|, with or without bounds on θ.

θ has a row for each coefficient and a last one for the intercept, which is free, and a
column for each output. A penalty's arrays broadcast against it.
"""

import copy
import math
from typing import NamedTuple

import numpy as np

from isgd.common.types import Array, Floats, Integers


class Box(NamedTuple):
    low: Floats
    high: Floats

    def clip(self, theta: Floats) -> Floats:
        return np.minimum(np.maximum(theta, self.low), self.high)


class Kinks(NamedTuple):
    """The L1 term and bounds of a flat vector."""

    l1: Floats
    bounds: Box


def penalty_of(l1: Floats, l2: Floats, bounds: Box | None = None) -> "Penalty":
    """From a strength for each row of θ."""
    if bounds is not None:
        return Bounded(l2[:, None], l1[:, None], bounds)
    return ElasticNet(l2[:, None], l1[:, None]) if l1.any() else Penalty(l2[:, None])


class Penalty:
    """A ridge, or with l2 = 0 none. Subclasses add a part that has kinks."""

    is_smooth = True
    selects = False  # whether it holds most coefficients at 0

    def __init__(self, l2: Floats) -> None:
        self.l2 = l2
        self.free = (self.strength == 0).ravel()
        self.n_free = int(np.count_nonzero(self.free)) - 1  # besides the intercept
        self.is_zero = self.is_smooth and self.n_free == len(l2) - 1

    @property
    def strength(self) -> Floats:
        """How firmly each row is held; 0 is not at all."""
        return self.l2

    def value(self, theta: Floats) -> float:
        return 0.5 * float(np.vdot(self.l2 * theta, theta))

    def gradient(self, theta: Floats) -> Floats:
        """Of the smooth part."""
        return self.l2 * theta

    def kink_change(self, theta: Floats, moved: Floats) -> float:
        """The change in the rest."""
        return 0.0

    def subgradient(self, theta: Floats, gradient: Floats) -> Floats:
        """The objective's least, given its smooth part's. It is 0 at the optimum."""
        return gradient

    def orthant(self, theta: Floats, subgradient: Floats) -> Box | None:
        """Where the penalty stays smooth for a descent from θ. None is everywhere."""
        return None

    def working_set(
        self, theta: Floats, gradient: Floats, scale: Floats, least_room: float
    ) -> Array | None:
        """Which entries of θ may move next. None is all."""
        return None

    def feasible(self, theta: Floats) -> Floats:
        """The nearest point at which the penalty is finite."""
        return theta

    def levelled(self, theta: Floats) -> Floats:
        """After a step: shift each row's classes together, if that costs less."""
        return theta

    @property
    def ignores_shift(self) -> Array:
        """The rows in which it is blind to such a shift, as softmax is."""
        return self.free

    def centred(self, theta: Floats) -> Floats:
        """With a mean of 0 over classes in those rows."""
        if theta.shape[1] == 1:
            return theta
        return theta - self.ignores_shift[:, None] * theta.mean(axis=1, keepdims=True)

    def decrease_bound(self, theta: Floats, subgradient: Floats, most: float) -> float:
        """How far the objective can fall through θ but the intercept, if none is free.

        It is known to fall by at most `most`. By strong convexity it is Σ g² / (2 l2).
        """
        if not (l2 := self.l2[:-1]).all():
            return math.inf
        return 0.5 * float(np.vdot(subgradient[:-1], subgradient[:-1] / l2))

    def entry_strength(self, score: Floats, gain: float) -> float:
        """The multiple of it from which on the penalised rows do next to nothing.

        A strong ridge takes Σ score² / l2 off the deviance; that may be `gain`.
        """
        return float((score[~self.free] ** 2 / self.l2[~self.free, 0]).sum() / gain)

    def kinks(self, rows: Integers, scale: Floats) -> Kinks:
        """Its part with kinks, for the flat vector θ[rows] / scale."""
        raise NotImplementedError


class ElasticNet(Penalty):
    is_smooth, selects = False, True

    def __init__(self, l2: Floats, l1: Floats) -> None:
        self.l1 = l1
        super().__init__(l2)

    @property
    def strength(self) -> Floats:
        return self.l2 + self.l1

    def value(self, theta: Floats) -> float:
        return super().value(theta) + self._l1_norm(np.abs(theta))

    def times(self, factor: float) -> "ElasticNet":
        other = copy.copy(self)
        other.l1, other.l2 = factor * self.l1, factor * self.l2
        return other

    def _l1_norm(self, sizes: Floats) -> float:
        return sum((self.l1[:, 0] @ sizes).tolist())

    def kink_change(self, theta: Floats, moved: Floats) -> float:
        return self._l1_norm(np.abs(moved) - np.abs(theta))

    def subgradient(self, theta: Floats, gradient: Floats) -> Floats:
        at_zero = np.minimum(np.maximum(-gradient, -self.l1), self.l1)
        return gradient + np.where(theta, np.copysign(self.l1, theta), at_zero)

    def orthant(self, theta: Floats, subgradient: Floats) -> Box:
        side, smooth = np.where(theta, theta, -subgradient), self.l1 == 0
        low = np.where(smooth | (side < 0), -np.inf, 0.0)
        return Box(low, np.where(smooth | (side > 0), np.inf, 0.0))

    def off_kinks(self, theta: Floats) -> Array:
        return (theta != 0) | (self.l1 == 0)

    def working_set(
        self, theta: Floats, gradient: Floats, scale: Floats, least_room: float
    ) -> Array:
        """The non-zeros, and at most as many zeros: those furthest from optimal."""
        moving = (theta != 0) | self.off_kinks(theta)
        violation = np.abs(self.subgradient(theta, gradient)) / scale
        violation[moving] = 0
        waiting = violation[violation > 0]
        if len(waiting) <= (room := max(least_room, int(np.count_nonzero(moving)))):
            return moving | (violation > 0)
        return moving | (violation >= np.partition(waiting, k := -int(room) - 1)[k])

    def levelled(self, theta: Floats) -> Floats:
        if theta.shape[1] == 1:
            return theta
        rows = np.flatnonzero(theta.any(axis=1) & (self.l1[:, 0] > 0))
        theta[rows] -= self._best_shift(theta[rows], rows)
        return theta

    def _best_shift(self, values: Floats, rows: Integers) -> Floats:
        """The median of the kinks and of each smooth piece's own optimum."""
        n_classes = values.shape[1]
        reach = np.minimum(self.l1[rows] / self.l2[rows], 1e300)
        optima = values.mean(axis=1, keepdims=True)
        optima = optima + reach * np.linspace(-1, 1, n_classes + 1)
        return np.sort(np.hstack([values, optima]), axis=1)[:, n_classes, None]

    def decrease_bound(self, theta: Floats, subgradient: Floats, most: float) -> float:
        """By convexity, also |g|·|θ − θ*|; and the L1 term at θ* is at most `most`."""
        bound = super().decrease_bound(theta, subgradient, most)
        if not (l1 := self.l1[:-1]).all():
            return bound
        size = np.abs(subgradient[:-1])
        by_l1 = np.vdot(size, np.abs(theta[:-1])) + (size / l1).max() * most
        return min(bound, float(by_l1))

    def entry_strength(self, score: Floats, gain: float) -> float:
        return float((score[~self.free] / self.l1[~self.free, 0]).max())

    def edges(self, rows: Integers, n_outputs: int) -> Box:
        """The bounds on θ[rows]."""
        far = np.full((len(rows), n_outputs), np.inf)
        return Box(-far, far)

    def kinks(self, rows: Integers, scale: Floats) -> Kinks:
        l1 = self.l1[rows].repeat(n_outputs := len(scale) // len(rows)) * scale
        box = Box(*(edge.ravel() / scale for edge in self.edges(rows, n_outputs)))
        return Kinks(l1, box)


class Bounded(ElasticNet):
    """Infinite outside a box, whose edges are further kinks."""

    def __init__(self, l2: Floats, l1: Floats, bounds: Box) -> None:
        super().__init__(l2, l1)
        self.bounds, self.selects = bounds, bool(l1.any())

    def subgradient(self, theta: Floats, gradient: Floats) -> Floats:
        low, high = self.bounds
        found = super().subgradient(theta, gradient)
        return np.where(np.where(found > 0, theta <= low, theta >= high), 0.0, found)

    def orthant(self, theta: Floats, subgradient: Floats) -> Box:
        return Box(*map(self.bounds.clip, super().orthant(theta, subgradient)))

    def off_kinks(self, theta: Floats) -> Array:
        is_inside = (self.bounds.low < theta) & (theta < self.bounds.high)
        return super().off_kinks(theta) & is_inside

    def feasible(self, theta: Floats) -> Floats:
        """A step to an edge may round to just inside it, so that counts as on it."""
        theta = self.bounds.clip(theta)
        for edge in self.bounds:
            theta = np.where(np.abs(theta - edge) < 1e-13 * np.abs(theta), edge, theta)
        return theta

    def _best_shift(self, values: Floats, rows: Integers) -> Floats:
        least = (values - self.bounds.high[rows]).max(axis=1, keepdims=True)
        most = (values - self.bounds.low[rows]).min(axis=1, keepdims=True)
        return Box(least, most).clip(super()._best_shift(values, rows))

    @property
    def ignores_shift(self) -> Array:
        return self.free & np.isinf(self.bounds).all(axis=(0, 2))

    def edges(self, rows: Integers, n_outputs: int) -> Box:
        return Box(*(edge[rows] for edge in self.bounds))
