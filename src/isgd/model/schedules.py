"""Learning rates that fall with the clock t, which counts updates from 1."""

from dataclasses import dataclass

from isgd.common import checks


@dataclass(frozen=True)
class InverseTime:
    """η = scale / (t + shift).

    >>> InverseTime(2.0, shift=3)(5)
    0.25
    """

    scale: float
    shift: float = 0.0

    def __post_init__(self) -> None:
        checks.positive("scale", self.scale)
        checks.number("shift", self.shift, low=-1, ends="()")

    def __call__(self, t: float) -> float:
        return self.scale / (t + self.shift)


@dataclass(frozen=True)
class InversePower:
    """η = initial / t^power.

    >>> InversePower(1.0, power=0.5)(16)
    0.25
    """

    initial: float
    power: float

    def __post_init__(self) -> None:
        checks.positive("initial", self.initial)
        checks.number("power", self.power)

    def __call__(self, t: float) -> float:
        return float(self.initial * float(t) ** -self.power)


LearningRate = float | InverseTime | InversePower


def rate_terms(learning_rate: object) -> tuple[float, float, float]:
    """Any learning rate as the terms of η = scale / (t + shift)^power."""
    if isinstance(learning_rate, InverseTime):
        return float(learning_rate.scale), float(learning_rate.shift), 1.0
    if isinstance(learning_rate, InversePower):
        return float(learning_rate.initial), 0.0, float(learning_rate.power)
    return checks.positive("learning_rate", learning_rate), 0.0, 0.0
