"""From a user's X to a design matrix, and the columns that later calls must repeat."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from isgd.common.types import Array, Data
from isgd.data.containers import column_names, common_container
from isgd.data.design import Design
from isgd.data.validation import as_rows, require_same_columns

Names: TypeAlias = list[object] | None
Use: TypeAlias = dict[str, bool]  # keywords of `as_rows`


@dataclass(slots=True)
class Columns:
    """The fields after `owner` are kept as fitted attributes, which users may assign.

    Every X of an estimator passes through here.
    """

    owner: str  # the estimator's class, for messages
    n_features_in_: int
    feature_names_in_: Array | None  # only if all are strings, as in scikit-learn
    column_labels_: Array | None  # other names, as text so that any can be saved

    @classmethod
    def learn(cls, model: Any, X: Data, how: Use) -> tuple[Self, Design, Names]:
        """From the first rows of training."""
        rows, names = as_rows(X, **how), column_names(X)
        return cls.declared(model, X, rows.n_columns, names), rows, names

    @classmethod
    def declared(cls, model: Any, X: Data, n_columns: int, names: Names) -> Self:
        """From X's header alone, as for a Dask collection."""
        columns = cls(type(model).__name__, n_columns, None, None)
        if names is None:
            return columns
        columns.feature_names_in_ = columns._validated_names(X, reset=True)
        if columns.feature_names_in_ is None:
            columns.column_labels_ = np.array([*map(str, names)], object)
        return columns

    @classmethod
    def of(cls, model: Any) -> Self:
        kept = model.__dict__
        names, labels = kept.get("feature_names_in_"), kept.get("column_labels_")
        return cls(type(model).__name__, kept["n_features_in_"], names, labels)

    def record_in(self, model: Any) -> None:
        for name in ("n_features_in_", "feature_names_in_", "column_labels_"):
            if (value := getattr(self, name)) is None:
                model.__dict__.pop(name, None)
            else:
                setattr(model, name, value)

    def read(self, X: Data, how: Use) -> tuple[Design, Names]:
        """Later rows, which must have these columns."""
        rows, names = self.convert(X, how), column_names(X)
        self.require_same(X, rows.n_columns, names)
        return rows, names

    def convert(self, X: Data, how: Use) -> Design:
        """Without that check, for a block of a collection that has passed it."""
        return as_rows(X, **how)

    def require_same(self, X: Data, n_columns: int, names: Names) -> None:
        known, labels = self.feature_names_in_, self.column_labels_
        if names != (None if known is None else known.tolist()):
            self._validated_names(X, reset=False)
        if n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {n_columns} features, but {self.owner} is expecting "
                f"{self.n_features_in_} features as input."
            )
        # scikit-learn has warned if the names are now strings.
        if names and labels is not None and not isinstance(names[0], str):
            require_same_columns(n_columns, [*map(str, names)], len(labels), [*labels])

    def coefficient_names(self) -> list[str]:
        if self.feature_names_in_ is None:
            return [f"x{j}" for j in range(self.n_features_in_)]
        return [*self.feature_names_in_]

    def _validated_names(self, X: Data, *, reset: bool) -> Array | None:
        """scikit-learn's rules and messages, without a change to the real estimator."""
        proxy, X = _estimator_named(self.owner)(), common_container(X)
        proxy.feature_names_in_ = self.feature_names_in_
        # Names only, as scikit-learn miscounts the columns of some Arrow batches.
        validate_data(proxy, X, skip_check_array=True, reset=reset, ensure_2d=False)
        return getattr(proxy, "feature_names_in_", None)


@cache
def _estimator_named(name: str) -> type:
    return type(name, (BaseEstimator,), {})
