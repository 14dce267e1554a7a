"""Whether the fitted attributes in a file belong to one model."""

from typing import Any

import numpy as np

from isgd.common import checks
from isgd.data.encoding import Encoding
from isgd.estimators.labels import outputs_for
from isgd.estimators.state import State, Streaming, vocabulary_of
from isgd.saving.checks import require_finite, saved_array


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def check_fitted(
    fitted: dict[str, Any], state: State, encoding: Encoding | None, classifies: bool
) -> None:
    if state is None or not all(map(is_fitted_name, fitted)):
        raise ValueError("the loss or an attribute's name is not valid")
    n_outputs, vocabulary = 1, vocabulary_of(state)
    if vocabulary is None:
        n_inputs = checks.whole("n_features_in_", fitted["n_features_in_"])
        n_columns = encoding.n_columns if encoding else n_inputs
    else:
        n_inputs, n_columns = len(vocabulary.fields), vocabulary.size
    if encoding and (vocabulary or encoding.n_inputs != n_inputs):
        raise ValueError("the encoding belongs to another model")
    if classifies:
        classes = fitted["classes_"]
        if classes.ndim != 1 or len(classes) < 2 or classes.dtype.kind in "cV":
            raise ValueError("classes_ has the wrong type or shape")
        n_outputs = outputs_for(classes, n_columns)
    outputs = (n_outputs,) if classifies else ()
    for name, shape in (("coef_", (*outputs, n_columns)), ("intercept_", outputs)):
        if name in fitted:
            require_finite(name, saved_array(name, np.asarray(fitted[name]), shape))
    if (names := fitted.get("feature_names_in_")) is not None:
        saved_array("feature_names_in_", names, (n_inputs,), object)
    history = fitted.get("history_")
    if history is not None and not (history.ndim == 1 and history.dtype.names):
        raise ValueError("history_ is not a vector of records")
    state.inference.check(n_columns)
    if isinstance(state, Streaming):
        width = n_columns if vocabulary else state.stream.n_columns
        found = (width, state.stream.n_outputs, state.stream.rule.loss)
        if found != (n_columns, n_outputs, state.loss.code):
            raise ValueError("the stream belongs to another model")
    elif not {"coef_", "intercept_"} <= fitted.keys():
        raise ValueError("the coefficients are missing")
    elif state.past is not None:
        state.past.check(n_columns, n_outputs)
