"""The columns that an estimator was trained on, which later calls must repeat."""

from collections.abc import Sequence
from typing import Any

from sklearn.utils.validation import validate_data

from isgd._types import Data


def note_columns(
    model: Any, X: Data, n_columns: int, names: Sequence[object] | None, *, reset: bool
) -> None:
    """Record X's width and names, or check them against the record."""
    if names is not None or "feature_names_in_" in vars(model):
        # Names only, as scikit-learn miscounts the columns of some Arrow batches.
        validate_data(model, X, skip_check_array=True, reset=reset, ensure_2d=False)
    if reset:
        model.n_features_in_ = n_columns
    elif n_columns != model.n_features_in_:
        raise ValueError(
            f"X has {n_columns} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input."
        )
