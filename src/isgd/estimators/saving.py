"""An estimator as plain data, and back."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

import isgd
from isgd.common import checks
from isgd.estimators.labels import outputs_for
from isgd.model.losses import Loss, as_loss, as_option
from isgd.saving.checks import require_finite, saved_array
from isgd.saving.models import Saveable
from isgd.saving.public import public_parameters, publish
from isgd.stream.stream import Stream
from isgd.stream.warm_start import FitSummary

# What the snapshot covers, and a cache. A pickle keeps any other attribute as it is.
_PRIVATE = ("_loss", "_past", "_stream", "_evidence", "_last_options")


class SaveableEstimator(Saveable, BaseEstimator):
    """Saves the parameters, every attribute named like `coef_`, and the stream.

    A subclass with more private state adds its own entries to the snapshot.
    """

    _loss: Loss
    _past: FitSummary
    _stream: Stream
    _last_options: tuple[Any, ...]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.__module__.startswith("isgd.") and cls.__name__ in isgd.__all__:
            publish(cls)

    def _given_options(self) -> dict[str, Any]:
        kept, names = vars(self), public_parameters(type(self))
        return {name: kept[name] for name in names if name in kept}

    def _snapshot(self) -> dict[str, Any]:
        kept = dict(vars(self))
        return {
            "options": self._given_options(),
            "fitted": {name: kept[name] for name in kept if _is_fitted_name(name)},
            "loss": kept.get("_loss"),
            "past": kept["_past"]._asdict() if "_past" in kept else None,
            "stream": kept["_stream"].snapshot() if "_stream" in kept else None,
        }

    def _pickled(self) -> tuple[dict[str, Any], dict[str, Any]]:
        # A pickle can hold any option as it is, a splitter included.
        snapshot = self._snapshot()
        snapshot["options"] = self._given_options()
        if snapshot["loss"] is not None:
            snapshot["loss"] = as_option(snapshot["loss"])
        own = {*_PRIVATE, *snapshot["options"], *snapshot["fitted"]}
        added = {
            name: kept for name, kept in vars(self).copy().items() if name not in own
        }
        return snapshot, added

    @classmethod
    def _unpickled(cls, snapshot: dict[str, Any]) -> dict[str, Any]:
        # Users may assign anything to fitted attributes, so these go unchecked.
        restored = super()._unpickled(snapshot | {"fitted": {}})
        restored.update(snapshot["fitted"])
        return restored

    @classmethod
    def _restore(cls, snapshot: dict[str, Any]) -> Self:
        model = cls._with_options(snapshot["options"])
        if snapshot["loss"] is not None:
            model._loss = as_loss(snapshot["loss"])
        if snapshot["past"] is not None:
            model._past = FitSummary(**snapshot["past"])
        if snapshot["stream"] is not None:
            model._stream = Stream.restore(snapshot["stream"])
            model._last_options = ()  # the next chunk checks the options afresh
        if snapshot["fitted"]:
            model._check_fitted(snapshot["fitted"])
            model.__dict__.update(snapshot["fitted"])
        return model

    def _check_fitted(self, fitted: dict[str, Any]) -> None:
        if not ("_loss" in vars(self) and all(map(_is_fitted_name, fitted))):
            raise ValueError("the loss or an attribute's name is not valid")
        n_columns = checks.whole("n_features_in_", fitted["n_features_in_"])
        n_outputs = _checked_outputs(fitted, n_columns) if is_classifier(self) else 1
        _check_arrays(fitted, n_columns, n_outputs, is_classifier(self))
        if "_past" in vars(self):
            self._past.check(n_columns, n_outputs)
        if (stream := vars(self).get("_stream")) is not None:
            found = (stream.n_columns, stream.n_outputs, stream.rule.loss)
            if found != (n_columns, n_outputs, self._loss.code):
                raise ValueError("the stream belongs to another model")
        elif not {"coef_", "intercept_"} <= fitted.keys():
            raise ValueError("the coefficients are missing")


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _checked_outputs(fitted: dict[str, Any], n_columns: int) -> int:
    classes = fitted["classes_"]
    if classes.ndim != 1 or len(classes) < 2 or classes.dtype.kind in "cV":
        raise ValueError("classes_ has the wrong type or shape")
    return outputs_for(classes, n_columns)


def _check_arrays(
    fitted: dict[str, Any], n_columns: int, n_outputs: int, classifies: bool
) -> None:
    outputs = (n_outputs,) if classifies else ()
    for name, shape in (("coef_", (*outputs, n_columns)), ("intercept_", outputs)):
        if name in fitted:
            require_finite(name, saved_array(name, np.asarray(fitted[name]), shape))
    if "feature_names_in_" in fitted:
        saved_array(
            "feature_names_in_", fitted["feature_names_in_"], (n_columns,), object
        )
    if "history_" in fitted and not (
        fitted["history_"].ndim == 1 and fitted["history_"].dtype.names
    ):
        raise ValueError("history_ is not a vector of records")
