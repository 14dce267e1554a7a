"""An estimator as plain data, and back."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from isgd import _options
from isgd.estimators.labels import outputs_for
from isgd.losses import Loss
from isgd.saving.checks import require_finite, saved_array
from isgd.saving.models import Saveable
from isgd.stream.learner import Stream
from isgd.stream.sequel import Past


class SaveableEstimator(Saveable, BaseEstimator):
    """Saves the parameters, every attribute named like `coef_`, and the stream.

    A subclass with more private state adds its own entries to the snapshot.
    """

    def _snapshot(self) -> dict[str, Any]:
        kept = vars(self)
        return {
            "options": self.get_params(deep=False),
            "fitted": {name: kept[name] for name in kept if _is_fitted_name(name)},
            "loss": kept.get("_loss"),
            "past": kept["_past"]._asdict() if "_past" in kept else None,
            "stream": kept["_stream"].snapshot() if "_stream" in kept else None,
        }

    @classmethod
    def _restore(cls, snapshot: dict[str, Any]) -> Self:
        model, fitted, loss = (
            cls(**snapshot["options"]),
            snapshot["fitted"],
            snapshot["loss"],
        )
        if not fitted:
            return model
        if not (isinstance(loss, Loss) and all(map(_is_fitted_name, fitted))):
            raise ValueError("the loss or an attribute's name is not valid")
        n_columns = _options.whole("n_features_in_", fitted["n_features_in_"])
        n_outputs = _checked_outputs(fitted, n_columns) if is_classifier(model) else 1
        _check_arrays(fitted, n_columns, n_outputs, is_classifier(model))
        model.__dict__.update(fitted, _loss=loss)
        if snapshot["past"] is not None:
            model._past = Past.restore(snapshot["past"], n_columns, n_outputs)
        if snapshot["stream"] is not None:
            model._stream = stream = Stream.restore(snapshot["stream"])
            found = (stream.n_columns, stream.n_outputs, stream.rule.loss)
            if found != (n_columns, n_outputs, loss.code):
                raise ValueError("the stream belongs to another model")
        elif not {"coef_", "intercept_"} <= fitted.keys():
            raise ValueError("the coefficients are missing")
        return model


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
