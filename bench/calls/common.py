"""What all cells share."""

from collections.abc import Callable
from typing import Any

from sklearn import linear_model

from bench.problem import Problem

Call = Callable[[], Any]
# A name, our call, the peers' calls, and the problem on which their models are scored.
Cell = tuple[str, Call, list[Call], Problem | None]

RATE, ALPHA = 0.003, 1e-4


def their_sgd(loss: str = "log_loss", **options: Any) -> Any:
    """One epoch of scikit-learn's SGD at our rate and penalty."""
    kind = linear_model.SGDClassifier
    if loss in ("squared_error", "huber"):
        kind = linear_model.SGDRegressor
    fixed = {"learning_rate": "constant", "eta0": RATE, "max_iter": 1, "tol": None}
    return kind(loss, **fixed | {"alpha": ALPHA} | options)


def scaled(learn: Any, scaler: Any, X: Any) -> Any:
    """Learn a chunk behind a running scaler."""
    return learn(scaler.partial_fit(X).transform(X))
