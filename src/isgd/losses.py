"""The losses ℓ(y, u) of a label y and a margin u."""

import sys
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np
from scipy.special import expit

from isgd import _options
from isgd._kernels import evaluate
from isgd._types import Floats, LossCode

_LARGEST = sys.float_info.max


class Family(IntEnum):
    RESIDUAL = 0
    HINGE = 1
    LOGISTIC = 2
    POISSON = 3
    GAMMA = 4
    TWEEDIE = 5


class Loss:
    """What every loss offers. Pass a name or one of the classes below as `loss=`."""

    name: ClassVar[str]
    label_range: ClassVar[tuple[float, float]] = (-_LARGEST, _LARGEST)
    label_rule: ClassVar[str] = "finite"

    @property
    def code(self) -> LossCode:
        raise NotImplementedError

    def predict(self, margin: Floats) -> Floats:
        """The prediction that a margin stands for."""
        return margin

    def __call__(self, y: Floats, margin: Floats) -> Floats:
        """Each row's loss, from two float64 vectors."""
        values = np.empty(len(y))
        evaluate.losses(self.code, y, margin, values)
        return values

    def half_deviance(self, y: Floats, margin: Floats) -> Floats:
        """Each row's loss, less the least that its label allows."""
        values = np.empty(len(y))
        evaluate.half_deviances(self.code, y, margin, values)
        return values


@dataclass(frozen=True)
class SquaredError(Loss):
    """ℓ = ½ (y − u)²."""

    name = "squared_error"
    code = LossCode(Family.RESIDUAL)


@dataclass(frozen=True)
class Huber(Loss):
    """ℓ = ½ r² if |r| ≤ δ, else δ (|r| − δ/2), with r = y − u and δ in y's units.

    >>> Huber(1.0)(np.array([0.5, 3.0]), np.zeros(2))
    array([0.125, 2.5  ])
    """

    delta: float = 1.0
    name = "huber"

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", _options.positive("delta", self.delta))

    @property
    def code(self) -> LossCode:
        return LossCode(Family.RESIDUAL, lower=-self.delta, upper=self.delta)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss ℓ = max(τ r, (τ − 1) r), with r = y − u and τ = `level`.

    >>> Quantile(0.75)(np.array([1.0, -1.0]), np.zeros(2))
    array([0.75, 0.25])
    """

    level: float = 0.5
    name = "quantile"

    def __post_init__(self) -> None:
        level = _options.number("level", self.level, 0, 1, "()")
        object.__setattr__(self, "level", level)

    @property
    def code(self) -> LossCode:
        return LossCode(Family.RESIDUAL, 0.0, self.level - 1, self.level, width=0.0)


@dataclass(frozen=True)
class Hinge(Loss):
    """ℓ = max(0, 1 − (2y − 1) u)."""

    name = "hinge"
    code = LossCode(Family.HINGE, width=0.0)
    label_range = (0.0, 1.0)
    label_rule = "0 or 1"

    def predict(self, margin: Floats) -> Floats:
        return (margin > 0).astype(np.float64)


@dataclass(frozen=True)
class LogLoss(Loss):
    """ℓ = log(1 + eᵘ) − y u."""

    name = "log_loss"
    code = LossCode(Family.LOGISTIC)
    label_range = (0.0, 1.0)
    label_rule = "between 0 and 1"

    def predict(self, margin: Floats) -> Floats:
        probability: Floats = expit(margin)
        return probability


class LogLinkLoss(Loss):
    label_range: ClassVar[tuple[float, float]] = (0.0, _LARGEST)
    label_rule = "finite and at least 0"

    def predict(self, margin: Floats) -> Floats:
        return np.exp(margin)


@dataclass(frozen=True)
class Poisson(LogLinkLoss):
    """ℓ = eᵘ − y u."""

    name = "poisson"
    code = LossCode(Family.POISSON, power=1.0)


@dataclass(frozen=True)
class Gamma(LogLinkLoss):
    """ℓ = y e⁻ᵘ + u."""

    name = "gamma"
    code = LossCode(Family.GAMMA, power=2.0)
    label_range = (sys.float_info.min, _LARGEST)
    label_rule = "finite and above 0"


@dataclass(frozen=True)
class Tweedie(LogLinkLoss):
    """Half the Tweedie deviance of the mean μ = eᵘ, for a `power` p between 1 and 2.

    ℓ = y²⁻ᵖ / ((1 − p)(2 − p)) − y μ¹⁻ᵖ / (1 − p) + μ²⁻ᵖ / (2 − p)

    >>> Tweedie(1.5)(np.array([0.0, 4.0]), np.zeros(2))
    array([2., 2.])
    """

    power: float = 1.5
    name = "tweedie"

    def __post_init__(self) -> None:
        power = _options.number("power", self.power, 1, 2, "()")
        object.__setattr__(self, "power", power)

    @property
    def code(self) -> LossCode:
        return LossCode(Family.TWEEDIE, power=self.power)


_NAMED = {
    loss.name: loss for loss in (SquaredError(), LogLoss(), Poisson(), Gamma(), Hinge())
}


def as_loss(loss: object) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in _NAMED:
        return _NAMED[loss]
    raise ValueError(
        f"loss must be one of {list(_NAMED)}, or isgd.Huber(delta), "
        f"isgd.Quantile(level) or isgd.Tweedie(power); got {loss!r}."
    )


def as_option(loss: Loss) -> Loss | str:
    """The reverse of `as_loss`: what a user passes for this loss."""
    return loss.name if loss in _NAMED.values() else loss
