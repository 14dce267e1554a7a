"""Losses of counts and amounts, whose mean is μ = eᵘ."""

import sys
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from isgd.common import checks
from isgd.common.types import LARGEST, Array, Floats
from isgd.model.losses.base import Labels, Loss, LossCode, Sums


class LogLinkLoss(Loss):
    label_range: ClassVar[tuple[float, float]] = (0.0, LARGEST)
    label_rule = "finite and at least 0"
    has_log_link = True

    def predict(self, margin: Floats) -> Floats:
        return np.exp(margin)

    def may_be_unexposed(self, y: Floats) -> Array:
        return y == 0

    def learnable(self, train: Floats, test: Floats) -> Array:
        return np.full(len(test), train.any())

    def information(self, mean: Floats) -> Floats:
        """μ² / variance."""
        level, code = max(float(mean[0]), 1e-100), self.code
        return np.array([level ** (2 - code.power) / (1 + code.dispersion * level)])

    def score_variance(self, margin: Floats) -> Floats:
        code = self.code
        spread = 1 + code.dispersion * np.exp(margin) if code.dispersion else 1
        return np.exp((2 - code.power) * margin) / spread

    def relative_variance(self, mean: float, mean_loss: float) -> float:
        """For a loss that is half a deviance, so about ½ (y − μ)² / variance."""
        return 2 * mean_loss / float(self.information(np.array([mean]))[0])

    def _first_constant(self, labels: Labels) -> Floats:
        if not labels.label_mean[0] > 0:
            raise ValueError(
                "y is 0 in every row that has weight, so no mean above 0 fits."
            )
        return np.log(labels.label_mean) - labels.offset_max


class PowerVarianceLoss(LogLinkLoss):
    """The variance is proportional to μ to the power `code.power`."""

    def _constant_step(self, labels: Labels, sums: Sums) -> Floats:
        """Exact: the score is y μ¹⁻ᵖ − μ²⁻ᵖ, and the two terms' ratio goes as 1 / μ."""
        slope = sums.gradient[0]
        second = np.maximum(sums.curvature + (self.code.power - 1) * slope, 1e-300)
        return np.log(np.maximum(1 - slope / second, 1e-12))


@dataclass(frozen=True)
class Poisson(PowerVarianceLoss):
    """ℓ = eᵘ − y u."""

    name = "poisson"
    code = LossCode(family=3, power=1.0)
    has_dispersion = False

    def relative_variance(self, mean: float, mean_loss: float) -> float:
        return 1 / mean


@dataclass(frozen=True)
class Gamma(PowerVarianceLoss):
    """ℓ = y e⁻ᵘ + u."""

    name = "gamma"
    code = LossCode(family=4, power=2.0)
    label_range = (sys.float_info.min, LARGEST)
    label_rule = "finite and above 0"

    def relative_variance(self, mean: float, mean_loss: float) -> float:
        return 1.0


@dataclass(frozen=True)
class Tweedie(PowerVarianceLoss):
    """Half the Tweedie deviance of the mean μ = eᵘ, for a `power` p between 1 and 2.

    ℓ = y²⁻ᵖ / ((1 − p)(2 − p)) − y μ¹⁻ᵖ / (1 − p) + μ²⁻ᵖ / (2 − p)

    >>> Tweedie(1.5)(np.array([0.0, 4.0]), np.zeros(2))
    array([2., 2.])
    """

    power: float = 1.5
    name = "tweedie"
    omits_constant = True

    def __post_init__(self) -> None:
        power = checks.number("power", self.power, 1, 2, "()")
        object.__setattr__(self, "power", power)

    @property
    def code(self) -> LossCode:
        return LossCode(family=5, power=self.power)


@dataclass(frozen=True)
class NegativeBinomial(LogLinkLoss):
    """For counts with mean μ = eᵘ and variance μ + a μ², where a is the `dispersion`.

    ℓ = y log(y / μ) − (y + 1/a) log((1 + a y) / (1 + a μ)), which is half the deviance.

    >>> NegativeBinomial(1.0)(np.array([0.0, 3.0]), np.zeros(2)).round(3)
    array([0.693, 0.523])
    """

    dispersion: float
    name = "negative_binomial"
    has_dispersion = False

    def __post_init__(self) -> None:
        dispersion = checks.number("dispersion", self.dispersion, 1e-50, 1e50, "[]")
        object.__setattr__(self, "dispersion", dispersion)

    @property
    def code(self) -> LossCode:
        return LossCode(family=6, power=1.0, dispersion=self.dispersion)
