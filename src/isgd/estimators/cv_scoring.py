"""scikit-learn's scorers on held-out rows, with the weights and offsets of those."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from numbers import Real
from typing import Any

import numpy as np
from narwhals.dependencies import is_pyarrow_chunked_array, is_pyarrow_table
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, indexable

from isgd.common.types import Array, Data, Floats, Integers
from isgd.data.containers import common_container, is_lazy

_TAKE_OFFSETS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score",
)


class Scoring:
    """X and y are as the user gave them, which is what a scorer expects."""

    def __init__(
        self,
        scoring: object,
        X: Data,
        y: Data,
        weight: Floats | None,
        offset: Floats | None,
        classes: Array | None,
    ) -> None:
        if not (isinstance(scoring, str) or callable(scoring)):
            raise ValueError(
                f"scoring must be None, a scorer's name or a callable, got {scoring!r}."
            )
        self._scorer = _told_of(classes, get_scorer(scoring))
        y = y.compute() if is_lazy(y) else y
        self._X, self._y = indexable(common_container(X), common_container(y))
        self._offset, self._passed = offset, {}
        for name, values in (("sample_weight", weight), ("offset", offset)):
            if values is not None and _takes(self._scorer, name):
                self._passed[name] = values
        if weight is not None and "sample_weight" not in self._passed:
            warnings.warn(
                f"{scoring!r} takes no sample_weight, so held-out rows count alike.",
                stacklevel=3,
            )

    def require_suits(self, model: object) -> None:
        names = _responses(self._scorer)
        if names and not any(hasattr(model, name) for name in names):
            raise ValueError(
                f"scoring needs {' or '.join(names)}, which {model!r} does not have. "
                "Use another scoring or loss."
            )

    def scores(self, rows: Integers, models: Iterable[Any]) -> Floats:
        """Each model is for this use alone, and may be changed."""
        X, y = _taken(self._X, rows), _taken(self._y, rows)
        passed = {name: values[rows] for name, values in self._passed.items()}
        scores = []
        for model in models:
            if self._offset is not None and "offset" not in passed:
                _bind_offset(model, self._offset[rows])
            scores.append(self._scorer(model, X, y, **passed))
        if not all(isinstance(score, Real) for score in scores):
            raise ValueError(f"scoring must return one number, got {scores[0]!r}.")
        return np.array(scores, np.float64)


def _taken(data: Data, rows: Integers) -> Data:
    """Before version 1.7, scikit-learn cannot index Arrow's containers."""
    if is_pyarrow_table(data) or is_pyarrow_chunked_array(data):
        return data.take(rows)
    return _safe_indexing(data, rows)


def _responses(scorer: object) -> list[str]:
    """A scikit-learn scorer calls the first of these methods that a model has."""
    names = getattr(scorer, "_response_method", ())
    return [names] if isinstance(names, str) else list(names)


def _told_of(classes: Array | None, scorer: Any) -> Any:
    """A metric of each class's probability or margin needs the names of the classes.

    It would otherwise read them from the held-out rows, which may lack one.
    """
    if (
        classes is None
        or not set(_responses(scorer)) - {"predict"}
        or "labels" not in inspect.signature(scorer._score_func).parameters
    ):
        return scorer
    scorer = copy.copy(scorer)
    scorer._kwargs = {"labels": classes} | scorer._kwargs
    return scorer


def _takes(scorer: Callable[..., Any], name: str) -> bool:
    if hasattr(scorer, "get_metadata_routing"):
        requests = scorer.get_metadata_routing().score.requests
        if name in requests or name != "sample_weight":
            return requests.get(name, False) is not False
        # Older scikit-learn lists only what was requested, not what the metric takes.
        scorer = getattr(scorer, "_score_func", scorer)
    parameters = inspect.signature(scorer).parameters
    return name in parameters or (
        name == "sample_weight"
        and any(one.kind == one.VAR_KEYWORD for one in parameters.values())
    )


def _bind_offset(model: Any, offset: Floats) -> None:
    """A scorer calls `predict(X)`, so these rows' offsets become the default."""
    for name in _TAKE_OFFSETS:
        if method := getattr(model, name, None):
            setattr(model, name, update_wrapper(partial(method, offset=offset), method))
