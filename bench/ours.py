"""A problem in isgd's terms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import isgd
from bench.losses import Loss
from bench.problem import Problem

OPTIONS = (
    "alpha",
    "l1_ratio",
    "penalty_factor",
    "fit_intercept",
    "class_weight",
    "bounds",
)


def loss_argument(loss: Loss) -> Any:
    """What to pass as `loss=`."""
    if loss.parameter:
        return getattr(isgd, loss.name.title().replace("_", ""))(loss.parameter)
    return "log_loss" if loss.name == "softmax" else loss.name


def fit_call(problem: Problem, **options: Any) -> Callable[[], Any]:
    """The matching estimator's fit, at its defaults but for the problem's options."""
    kind: Any = isgd.ISGDClassifier if problem.loss.classifies else isgd.ISGDRegressor
    given = {name: getattr(problem, name) for name in OPTIONS}
    given = {name: value for name, value in given.items() if value is not None}
    estimator = kind(loss_argument(problem.loss), **given | options)
    rows = {"sample_weight": problem.weight, "offset": problem.offset}
    return partial(estimator.fit, problem.X, problem.y, **rows)


def fit_estimator(problem: Problem, **options: Any) -> Any:
    """The matching estimator, fitted."""
    return fit_call(problem, **options)()
