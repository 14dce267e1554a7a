"""Losses whose score is a clipped residual r: q = clip(r / width, lower, upper).

A width of 0 is a kink. The solver reaches such a loss through ever narrower smoothed
versions (Nesterov 2005). Their scores are feasible duals of the true loss, so each
smoothed optimum carries its own bound, through `dual_value`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from isgd.common import checks
from isgd.common.types import SMALLEST, Array, Floats
from isgd.model.losses.base import Labels, Loss, LossCode, Sums
from isgd.model.losses.logistic import ClassIndexLoss, LogLoss


class ResidualLoss(Loss):
    has_units = True

    def perfect_total(self, y: Floats, weight: Floats | None) -> float:
        return 0.0

    def learnable(self, train: Floats, test: Floats) -> Array:
        return np.ones(len(test), bool)

    def information(self, mean: Floats) -> Floats:
        return np.ones(1)

    def margin_scale(self, mean_loss: float) -> float:
        """A typical residual."""
        return math.sqrt(2 * mean_loss) * math.sqrt(self.smoothed(mean_loss).code.width)


@dataclass(frozen=True)
class SquaredError(ResidualLoss):
    """ℓ = ½ (y − u)²."""

    name = "squared_error"
    code = LossCode(family=0)
    is_quadratic = True

    def best_constant(self, labels: Labels, at: Callable[[Floats], Sums]) -> Floats:
        return labels.label_mean - labels.offset_mean


class ClippedLoss(ResidualLoss):
    is_piecewise = True

    def ramp(self, y: Floats) -> tuple[Floats, Floats]:
        """The margins at which the residuals are 0, and the scores' two bounds."""
        return y, np.broadcast_to([[self.code.lower], [self.code.upper]], (2, len(y)))

    def _with_width(self, width: float) -> Loss:
        if width < 2 * self.code.width:
            return self
        return Smoothed(self, max(width, 1e-290))

    def smoothed(self, mean_loss: float) -> Loss:
        """Its quadratic zone holds about a typical residual."""
        return self._with_width(mean_loss / (-2 * self.code.lower * self.code.upper))

    def narrowed(self, smooth: Loss, factor: float) -> Loss:
        return self._with_width(factor * smooth.code.width)

    def dual_value(self, smooth: Loss, y: Floats, margin: Floats) -> Floats:
        q = smooth.derivatives(y, margin)[0]
        return q * (self.ramp(y)[0] - margin - self.code.width / 2 * q)

    def best_constant(self, labels: Labels, at: Callable[[Floats], Sums]) -> Floats:
        """Kelley's cutting planes: cut a bracket where its ends' tangents meet."""

        def tangent(point: float) -> tuple[float, float, float]:
            sums = at(np.array([point]))
            return point, sums.loss, float(sums.gradient[0, 0])

        low = high = tangent(float(labels.label_mean[0]) - labels.offset_mean)
        stride = (
            low[1] / min(-self.code.lower, self.code.upper) if self.has_units else 1
        )
        while low[2] > 0 or high[2] < 0:
            if low[2] > 0:
                low, high = tangent(low[0] - stride), low
            else:
                low, high = high, tangent(high[0] + stride)
            stride = 4 * stride + max(math.ulp(low[0]), SMALLEST)
        for _ in range(200):
            (left, left_loss, fall), (right, right_loss, rise) = low, high
            if fall == 0 or rise == 0:
                break
            reach = (left_loss - right_loss + rise * (right - left)) / (rise - fall)
            best, cut = min(left_loss, right_loss), left + reach
            if not left < cut < right or best - left_loss - fall * reach < 1e-14 * best:
                break
            middle = tangent(cut)
            low, high = (middle, high) if middle[2] < 0 else (low, middle)
        return np.array([low[0] if low[1] <= high[1] else high[0]])


@dataclass(frozen=True)
class Huber(ClippedLoss):
    """ℓ = ½ r² if |r| ≤ δ, else δ (|r| − δ/2), with r = y − u and δ in y's units.

    >>> Huber(1.0)(np.array([0.5, 3.0]), np.zeros(2))
    array([0.125, 2.5  ])
    """

    delta: float = 1.0
    name = "huber"

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", checks.positive("delta", self.delta))

    @property
    def code(self) -> LossCode:
        return LossCode(family=0, lower=-self.delta, upper=self.delta)


@dataclass(frozen=True)
class Quantile(ClippedLoss):
    """The pinball loss ℓ = max(τ r, (τ − 1) r), with r = y − u and τ = `level`.

    >>> Quantile(0.75)(np.array([1.0, -1.0]), np.zeros(2))
    array([0.75, 0.25])
    """

    level: float = 0.5
    name = "quantile"

    def __post_init__(self) -> None:
        level = checks.number("level", self.level, 0, 1, "()")
        object.__setattr__(self, "level", level)

    @property
    def code(self) -> LossCode:
        return LossCode(family=0, lower=self.level - 1, upper=self.level, width=0.0)

    def with_density(self, y: Floats, margin: Floats) -> Loss:
        """Hall and Sheather's bandwidth (1988), in y's units as in Koenker (2005)."""
        level, z = self.level, ndtri(self.level)
        shape = 1.5 * math.exp(-z * z) / (2 * math.pi) / (2 * z * z + 1)
        reach = (ndtri(0.975) ** 2 * shape / len(y)) ** (1 / 3)
        reach = min(reach, 0.9 * level, 0.9 * (1 - level))
        low, high = np.quantile(y - margin, [0.25, 0.75])
        scale = min(y.std(), (high - low) / 1.34)
        return KernelQuantile(
            self, scale * (ndtri(level + reach) - ndtri(level - reach))
        )


@dataclass(frozen=True)
class KernelQuantile(ClippedLoss):
    """Its curvature is Epanechnikov's kernel of the residual (Powell 1991)."""

    loss: Quantile
    bandwidth: float

    @property
    def code(self) -> LossCode:
        return self.loss.code

    def derivatives(self, y: Floats, margin: Floats) -> tuple[Floats, Floats]:
        kernel = 0.75 * np.maximum(1 - ((y - margin) / self.bandwidth) ** 2, 0)
        return self.loss.level - (y < margin).astype(float), kernel / self.bandwidth


@dataclass(frozen=True)
class Hinge(ClippedLoss):
    """ℓ = max(0, 1 − (2y − 1) u)."""

    name = "hinge"
    code = LossCode(family=1, width=0.0)
    label_range = (0.0, 1.0)
    label_rule = "0 or 1"
    takes_classes, needs_classes, has_units = True, True, False
    learnable, margin_scale = Loss.learnable, Loss.margin_scale

    def predict(self, margin: Floats) -> Floats:
        return (margin > 0).astype(np.float64)

    def information(self, mean: Floats) -> Floats:
        return LogLoss().information(mean)

    def invalid_labels(self, y: Floats) -> Array:
        return (y > 0) & (y < 1)

    def for_classes(self, n_classes: int) -> Loss:
        return OneVsRest(n_classes) if n_classes > 2 else self

    def smoothed(self, mean_loss: float) -> Loss:
        return self._with_width(1.0)

    def ramp(self, y: Floats) -> tuple[Floats, Floats]:
        return 2 * y - 1, np.array([y - 1, y])


@dataclass(frozen=True)
class OneVsRest(ClassIndexLoss, Hinge):
    """The sum over classes of the hinge of that class against the rest."""

    n_outputs: int

    def __call__(self, y: Floats, margin: Floats) -> Floats:
        signs = np.where(self._indicators(y), 1.0, -1.0)
        return np.maximum(1 - signs * margin, 0).sum(axis=1)

    def parts(self) -> list[tuple[Loss, int | None]]:
        return [(Hinge(), k) for k in range(self.n_outputs)]


class Smoothed(ClippedLoss):
    """`loss`, with a quadratic zone of this width."""

    def __init__(self, loss: ClippedLoss, width: float) -> None:
        self._loss, self._code = loss, loss.code._replace(width=width)
        self.takes_classes, self.has_units = loss.takes_classes, loss.has_units

    @property
    def code(self) -> LossCode:
        return self._code

    def smoothed(self, mean_loss: float) -> Loss:
        return self._with_width(self._loss.smoothed(mean_loss).code.width)

    def margin_scale(self, mean_loss: float) -> float:
        return self._loss.margin_scale(mean_loss)

    def ramp(self, y: Floats) -> tuple[Floats, Floats]:
        return self._loss.ramp(y)
