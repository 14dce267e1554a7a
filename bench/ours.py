"""A problem in isgd's terms."""

from typing import Any

import isgd
from bench.losses import Loss
from bench.problem import Problem


def loss_argument(loss: Loss) -> Any:
    """What to pass as `loss=`."""
    with_parameter = {
        "tweedie": isgd.Tweedie,
        "huber": isgd.Huber,
        "quantile": isgd.Quantile,
    }
    if loss.name in with_parameter:
        return with_parameter[loss.name](loss.parameter)
    return "log_loss" if loss.name == "softmax" else loss.name


def fit_estimator(problem: Problem, **options: Any) -> Any:
    """Fit the matching estimator, at its defaults but for the problem's penalty."""
    kind: Any = isgd.ISGDClassifier if problem.loss.classifies else isgd.ISGDRegressor
    penalty = {"alpha": problem.alpha, "l1_ratio": problem.l1_ratio}
    estimator = kind(loss_argument(problem.loss), **penalty, **options)
    return estimator.fit(
        problem.X, problem.y, sample_weight=problem.weight, offset=problem.offset
    )
