"""Generalized linear models by implicit stochastic gradient descent."""

from isgd.exceptions import DivergenceError
from isgd.losses import Huber, Quantile, Tweedie
from isgd.optimizers.explicit import SGD, GradientDescent
from isgd.optimizers.ftrl import FTRL
from isgd.optimizers.implicit import ImplicitSGD
from isgd.saving.models import load
from isgd.schedules import InversePower, InverseTime
from isgd.truncation import SimpleTruncation, TruncatedGradient

__all__ = [
    "FTRL",
    "SGD",
    "DivergenceError",
    "GradientDescent",
    "Huber",
    "ImplicitSGD",
    "InversePower",
    "InverseTime",
    "Quantile",
    "SimpleTruncation",
    "TruncatedGradient",
    "Tweedie",
    "load",
]
