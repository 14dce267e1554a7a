"""The columns that an estimator was trained on, which later calls must repeat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from isgd.common.types import Data
from isgd.data.containers import common_container
from isgd.data.validation import require_same_columns


def note_columns(
    model: Any, X: Data, n_columns: int, names: Sequence[object] | None, *, reset: bool
) -> None:
    """Record X's width and names, or check them against the record.

    scikit-learn keeps `feature_names_in_` only if all are strings. Other names, such
    as integers, are kept in `column_labels_`, as text so that any can be saved.
    """
    kept = vars(model)
    known = kept.get("feature_names_in_")
    known = None if known is None else known.tolist()
    if names != known or (reset and names is not None):
        # Names only, as scikit-learn miscounts the columns of some Arrow batches.
        X = common_container(X)
        validate_data(model, X, skip_check_array=True, reset=reset, ensure_2d=False)
    if reset:
        model.n_features_in_ = n_columns
        kept.pop("column_labels_", None)
        if names is not None and "feature_names_in_" not in kept:
            model.column_labels_ = np.array([*map(str, names)], object)
    elif n_columns != model.n_features_in_:
        raise ValueError(
            f"X has {n_columns} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input."
        )
    elif names is not None and "column_labels_" in kept:
        labels = model.column_labels_.tolist()
        if not isinstance(names[0], str):  # scikit-learn has warned of those
            require_same_columns(n_columns, [*map(str, names)], len(labels), labels)
