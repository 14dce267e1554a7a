"""Rules that zero small coefficients after every `period` updates."""

import math
from dataclasses import dataclass

from isgd.common import checks


@dataclass(frozen=True)
class SimpleTruncation:
    """v ← 0 if |v| ≤ threshold.

    >>> from isgd import ImplicitSGD
    >>> rule = SimpleTruncation(0.1)
    >>> model = ImplicitSGD("squared_error", 1.0, truncation=rule, fit_intercept=False)
    >>> model.fit([[1.0, 0.1]], [1.0]).coef_.round(2)
    array([0.5, 0. ])
    """

    threshold: float
    period: int = 1

    def __post_init__(self) -> None:
        checks.number("threshold", self.threshold)
        checks.whole("period", self.period)


@dataclass(frozen=True)
class TruncatedGradient:
    """v ← sgn(v) max(0, |v| − η · period · gravity) if |v| ≤ threshold.

    The rule of Langford, Li and Zhang (2009). With an infinite threshold it is an L1
    penalty of strength `gravity`; with a finite one it is not the lasso. With momentum,
    η / (1 − momentum) stands for η.

    >>> from isgd import ImplicitSGD
    >>> rule = TruncatedGradient(0.1)
    >>> model = ImplicitSGD("squared_error", 1.0, truncation=rule, fit_intercept=False)
    >>> model.fit([[1.0, 0.1]], [1.0]).coef_.round(2)
    array([0.4, 0. ])
    """

    gravity: float
    threshold: float = math.inf
    period: int = 1

    def __post_init__(self) -> None:
        checks.number("gravity", self.gravity)
        checks.number("threshold", self.threshold, ends="[]")
        checks.whole("period", self.period)


Truncation = SimpleTruncation | TruncatedGradient
