"""The losses in plain NumPy, so that no solver is judged by its own code."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logsumexp, softmax

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Loss:
    """A loss by name. `parameter` is Tweedie's power, Huber's delta or a quantile.

    A positive `smoothing` rounds the kink of hinge and quantile over that width.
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

    def value(self, y: Array, u: Array) -> Array:
        """Each row's loss at margin u."""
        a = self.parameter
        match self.name:
            case "squared_error":
                return 0.5 * (y - u) ** 2
            case "log_loss":
                return np.logaddexp(0, u) - y * u
            case "softmax":
                return np.asarray(
                    logsumexp(u, axis=1) - u[np.arange(len(y)), y.astype(int)]
                )
            case "poisson":
                return np.exp(u) - y * u
            case "gamma":
                return y * np.exp(-u) + u
            case "tweedie":
                return np.exp((2 - a) * u) / (2 - a) - y * np.exp((1 - a) * u) / (1 - a)
            case "huber":
                clipped = np.clip(y - u, -a, a)
                return clipped * (y - u - clipped / 2)
            case "quantile":
                return a * (y - u) + self._ramp(u - y)
            case "hinge":
                return self._ramp(1 - (2 * y - 1) * u)
        raise ValueError(f"unknown loss {self.name}")

    def derivatives(self, y: Array, u: Array) -> tuple[Array, Array]:
        """Each row's slope and curvature in u; for softmax, slope and probabilities."""
        a, width = self.parameter, self.smoothing
        match self.name:
            case "squared_error":
                return u - y, np.ones_like(u)
            case "log_loss":
                return expit(u) - y, expit(u) * expit(-u)
            case "softmax":
                probability = softmax(u, axis=1)
                return probability - (y[:, None] == np.arange(u.shape[1])), probability
            case "poisson":
                return np.exp(u) - y, np.exp(u)
            case "gamma":
                return 1 - y * np.exp(-u), y * np.exp(-u)
            case "tweedie":
                rising, falling = np.exp((2 - a) * u), y * np.exp((1 - a) * u)
                return rising - falling, (2 - a) * rising + (a - 1) * falling
            case "huber":
                return np.clip(u - y, -a, a), np.where(np.abs(y - u) <= a, 1.0, 1e-6)
            case "quantile":
                slope, curvature = _ramp_derivatives(u - y, width)
                return slope - a, curvature
            case "hinge":
                slope, curvature = _ramp_derivatives(1 - (2 * y - 1) * u, width)
                return (1 - 2 * y) * slope, curvature
        raise ValueError(f"unknown loss {self.name}")

    def _ramp(self, z: Array) -> Array:
        return (z + np.hypot(z, self.smoothing)) / 2


def _ramp_derivatives(z: Array, width: float) -> tuple[Array, Array]:
    radius = np.hypot(z, width)
    return (1 + z / radius) / 2, width**2 / (2 * radius**3)
