"""The losses in plain NumPy, so that no solver is judged by its own code."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, expit, softmax, xlog1py

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Loss:
    """A loss by name, which is 0 where the prediction is perfect.

    `parameter` is Tweedie's power, Huber's delta, a quantile or the dispersion of
    "negative_binomial". A positive `smoothing` rounds the kink of hinge and quantile
    over that width.
    """

    name: str
    parameter: float = 0.0
    smoothing: float = 0.0

    @property
    def classifies(self) -> bool:
        """Whether y holds class labels."""
        return self.name in ("log_loss", "softmax", "hinge")

    @property
    def kinked(self) -> bool:
        """Whether the slope jumps."""
        return self.name in ("hinge", "quantile")

    @property
    def has_log_link(self) -> bool:
        """Whether the mean is exp(u)."""
        return self.name in ("poisson", "gamma", "tweedie", "negative_binomial")

    @property
    def has_identity_link(self) -> bool:
        """Whether u is in the units of y."""
        return self.name in ("squared_error", "huber", "quantile")

    def value(self, y: Array, u: Array) -> Array:
        """Each row's loss at margin u, less that of predicting its y exactly."""
        a = self.parameter
        if self.has_log_link:
            return self._half_deviance(y, u)
        match self.name:
            case "squared_error":
                return 0.5 * (y - u) ** 2
            case "log_loss":
                cross = y * np.logaddexp(0, -u) + (1 - y) * np.logaddexp(0, u)
                return cross - entr(y) - entr(1 - y)
            case "softmax":
                own = u[np.arange(len(y)), y.astype(int)]
                return np.asarray(np.logaddexp.reduce(u - own[:, None], axis=1))
            case "huber":
                clipped = np.clip(y - u, -a, a)
                return clipped * (y - u - clipped / 2)
            case "quantile":
                return a * (y - u) + self._ramp(u - y)
            case "hinge":
                losses = self._ramp(1 - _signs(y, u) * u)
                return np.asarray(losses.reshape(len(y), -1).sum(axis=1))
        raise ValueError(f"unknown loss {self.name}")

    def derivatives(self, y: Array, u: Array) -> tuple[Array, Array]:
        """Each row's slope and curvature in u; for softmax, slope and probabilities."""
        a, width = self.parameter, self.smoothing
        match self.name:
            case "squared_error":
                return u - y, np.ones_like(u)
            case "log_loss":
                high, low = expit(u), expit(-u)
                return (1 - y) * high - y * low, high * low
            case "softmax":
                probability = softmax(u, axis=1)
                is_own = y[:, None] == np.arange(u.shape[1])
                others = probability * ~is_own  # their sum keeps the digits of 1 - p
                return others - is_own * others.sum(axis=1)[:, None], probability
            case "poisson":
                return np.exp(u) - y, np.exp(u)
            case "gamma":
                return 1 - y * np.exp(-u), y * np.exp(-u)
            case "tweedie":
                rising = np.exp((2 - a) * u)
                falling = y * np.exp((1 - a) * u * (y > 0))
                return rising - falling, (2 - a) * rising + (a - 1) * falling
            case "negative_binomial":
                high, low = expit(u + np.log(a)), expit(-u - np.log(a))
                return high / a - y * low, (y + 1 / a) * high * low
            case "huber":
                size = np.maximum(np.abs(y - u) / a, 1)
                return np.clip(u - y, -a, a), np.where(size > 1, 1e-6 / size, 1.0)
            case "quantile":
                slope, curvature = _ramp_derivatives(u - y, width)
                return slope - a, curvature
            case "hinge":
                slope, curvature = _ramp_derivatives(1 - _signs(y, u) * u, width)
                return -_signs(y, u) * slope, curvature
        raise ValueError(f"unknown loss {self.name}")

    def _half_deviance(self, y: Array, u: Array) -> Array:
        """In terms of d = log(mean / y), so that large counts keep their digits."""
        a, d = self.parameter, u - np.log(np.where(y > 0, y, 1))
        match self.name:
            case "poisson":
                return np.where(y > 0, y * (np.expm1(d) - d), np.exp(u))
            case "gamma":
                return np.expm1(-d) + d
            case "tweedie":
                both = np.expm1((2 - a) * d) / (2 - a) - np.expm1((1 - a) * d) / (1 - a)
                at_zero = np.exp((2 - a) * u) / (2 - a)
                return np.where(y > 0, y ** (2 - a) * both, at_zero)
            case "negative_binomial":
                # The loss is linear far out, where exp(d) would overflow.
                near = np.clip(d, -600, 600)
                rising = np.log1p(a * y * np.expm1(near) / (1 + a * y)) / a
                rising += np.maximum(d - near, 0) / a
                falling = xlog1py(y, np.expm1(-near) / (1 + a * y))
                falling += y * np.maximum(near - d, 0)
                at_zero = np.logaddexp(0, u + np.log(a)) / a
                return np.where(y > 0, rising + falling, at_zero)
        raise ValueError(f"unknown loss {self.name}")

    def _ramp(self, z: Array) -> Array:
        return (z + np.hypot(z, self.smoothing)) / 2


def _signs(y: Array, u: Array) -> Array:
    """±1 for each margin; with several, each class stands against the rest."""
    return 2.0 * (y if u.ndim == 1 else y[:, None] == np.arange(u.shape[1])) - 1


def _ramp_derivatives(z: Array, width: float) -> tuple[Array, Array]:
    radius = np.hypot(z, width)
    return (1 + z / radius) / 2, width**2 / (2 * radius**3)
