"""Generalized linear models by implicit stochastic gradient descent."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isgd.exceptions import (
    DivergenceError,
    DriftWarning,
    InferenceError,
    NotTrainedError,
)
from isgd.model.losses.log_link import NegativeBinomial, Tweedie
from isgd.model.losses.piecewise import Huber, Quantile
from isgd.model.schedules import InversePower, InverseTime
from isgd.model.truncation import SimpleTruncation, TruncatedGradient
from isgd.optimizers.explicit import SGD, GradientDescent
from isgd.optimizers.ftrl import FTRL
from isgd.optimizers.implicit import ImplicitSGD
from isgd.saving.migration import answer_for_old_names as _answer_for_old_names
from isgd.saving.models import load
from isgd.saving.public import publish as _publish

if TYPE_CHECKING:
    from isgd.estimators.classifier import ISGDClassifier
    from isgd.estimators.cv import ISGDClassifierCV, ISGDRegressorCV
    from isgd.estimators.regressor import ISGDRegressor

# Imported on first use, so that the optimizers do not pay for scikit-learn.
_LAZY = {
    "ISGDClassifier": "isgd.estimators.classifier",
    "ISGDClassifierCV": "isgd.estimators.cv",
    "ISGDRegressor": "isgd.estimators.regressor",
    "ISGDRegressorCV": "isgd.estimators.cv",
}

__all__ = [
    "FTRL",
    "SGD",
    "DivergenceError",
    "DriftWarning",
    "GradientDescent",
    "Huber",
    "ISGDClassifier",
    "ISGDClassifierCV",
    "ISGDRegressor",
    "ISGDRegressorCV",
    "ImplicitSGD",
    "InferenceError",
    "InversePower",
    "InverseTime",
    "NegativeBinomial",
    "NotTrainedError",
    "Quantile",
    "SimpleTruncation",
    "TruncatedGradient",
    "Tweedie",
    "load",
]

# The estimators publish themselves, as they are defined.
for _name in set(__all__) - _LAZY.keys():
    _publish(globals()[_name])
_answer_for_old_names()


def __getattr__(name: str) -> Any:
    if name == "plot":  # not in __all__, as it needs matplotlib
        return import_module("isgd.plot")
    if name == "__version__":
        return import_module("importlib.metadata").version("implicit-sgd")
    if name not in _LAZY:
        raise AttributeError(f"module 'isgd' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(_LAZY[name]), name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
