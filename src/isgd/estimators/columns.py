"""From a user's X to a design matrix, and the columns that later calls must repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from isgd.common.types import Array, Data, Floats
from isgd.data.columns import ColumnReader
from isgd.data.containers import (
    column_names,
    common_container,
    is_lazy,
    is_table,
    may_hold_levels,
)
from isgd.data.design import Design
from isgd.data.encoding import Encoding
from isgd.data.events import require_positions
from isgd.data.storages import Dense
from isgd.data.unseen import Unseen
from isgd.data.validation import as_rows, require_same_columns
from isgd.data.vocabulary import Vocabulary
from isgd.estimators.state import vocabulary_of

Names: TypeAlias = Sequence[object] | None
Use: TypeAlias = dict[str, bool]  # keywords of `as_rows`

KEPT = ("n_features_in_", "feature_names_in_", "column_labels_", "_encoding")


def may_be_table(model: Any, X: Data) -> bool:
    """Whether X's types or the model's options could ask for an encoding."""
    return lists_terms(model) or may_hold_levels(X)


def lists_terms(model: Any) -> bool:
    listed, crossed = model.categorical_features, model.interactions
    return not (
        (_is_empty(listed) or (isinstance(listed, str) and listed == "from_dtype"))
        and (crossed is None or _is_empty(crossed))
    )


def _is_empty(value: object) -> bool:
    return isinstance(value, list | tuple) and not value


def no_columns(n_rows: int) -> Design:
    """To read labels and weights by, as the levels depend on those."""
    return Dense.of(np.empty((n_rows, 0)))


def source_of(X: Data, how: Use) -> ColumnReader:
    if is_lazy(X):
        as_rows(X)  # which refuses it
    source = ColumnReader.of(X)
    if not (source.n_rows or how.get("allow_empty")):
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    return source


@dataclass(slots=True)
class Columns:
    """The fields after `owner` are kept as attributes, which users may assign.

    Every X of an estimator passes through here.
    """

    owner: str  # the estimator's class, for messages
    n_features_in_: int
    feature_names_in_: Array | None = None  # if all are strings, as in scikit-learn
    column_labels_: Array | None = None  # other names, as text so that any can be saved
    encoding: Encoding | None = None  # None if the design is just X's numbers
    is_open: bool = False  # whether it has learned a dictionary; this is not kept

    @classmethod
    def declared(cls, model: Any, X: Data, n_columns: int) -> Self:
        """From X's header alone."""
        columns = cls(type(model).__name__, n_columns)
        if (names := column_names(X)) is None:
            return columns
        if _are_strings(names) and len(set(names)) == len(names) and is_table(X):
            # scikit-learn's answer, which it takes a tenth of a small fit to give.
            columns.feature_names_in_ = np.array(names, object)
        else:
            columns.feature_names_in_ = columns._validated_names(X, reset=True)
        if columns.feature_names_in_ is None:
            columns.column_labels_ = np.array([*map(str, names)], object)
        return columns

    @classmethod
    def of(cls, model: Any) -> Self:
        if (vocabulary := vocabulary_of(model._state)) is None:
            return cls(type(model).__name__, *map(model.__dict__.get, KEPT))
        return replace(cls.named(model, vocabulary), encoding=model._state.encoding)

    @classmethod
    def named(cls, model: Any, vocabulary: Vocabulary) -> Self:
        """Without the encoding, and so at no cost for the levels."""
        columns = cls(type(model).__name__, len(vocabulary.fields))
        columns.is_open, names = vocabulary.is_open, vocabulary.names
        if names and _are_strings(names):
            columns.feature_names_in_ = np.array(names, object)
        elif names:
            columns.column_labels_ = np.array([*map(str, names)], object)
        return columns

    def vocabulary(self) -> Vocabulary:
        """A new one, in the order of the coefficients."""
        if self.encoding is not None:
            return Vocabulary.of(self.encoding)
        names = self._keys()
        return Vocabulary.of(Encoding(names, self.n_features_in_, [], {}, {}, [], 1))

    def _keys(self) -> list[Any] | None:
        if self.feature_names_in_ is not None:
            return self.feature_names_in_.tolist()
        if (labels := self.column_labels_) is None:
            return None if self.n_features_in_ else []
        are_integers = all(label.removeprefix("-").isdecimal() for label in labels)
        return [*map(int, labels)] if are_integers else labels.tolist()

    def by_name(self, X: Data) -> Data:
        """Keys come in any order, so after a dictionary a frame's columns may too."""
        if not self.is_open or (keys := self._keys()) is None:
            return X
        if not is_table(X):
            require_positions(keys)
            return X
        from isgd.data.frames import eager

        places = {name: j for j, name in enumerate(column_names(X) or ())}
        if lacking := [key for key in keys if key not in places]:
            raise ValueError(f"X lacks the column {lacking[0]!r}, which is a key.")
        if not keys or [*places] == keys:
            return X
        return eager("X", X)[:, [places[key] for key in keys]].to_native()

    def record_in(self, model: Any) -> None:
        values = self.n_features_in_, self.feature_names_in_, self.column_labels_
        for name, value in zip(KEPT, (*values, self.encoding), strict=True):
            if value is None:
                model.__dict__.pop(name, None)
            else:
                setattr(model, name, value)

    def encoded(self, encoding: Encoding) -> Self:
        """With the levels of the first rows of training."""
        if encoding.is_plain:
            return self
        if not encoding.n_rows:
            raise ValueError("sample_weight is zero for every row.")
        encoding.refuse_ambiguous()
        return replace(self, encoding=encoding)

    def with_bases(self, alpha: object, factor: Data, fit_intercept: bool) -> Self:
        """Base levels for the columns that this penalty leaves alone."""
        if self.encoding is None:
            return self
        is_free = np.full(self.n_coefficients, alpha == 0)
        if isinstance(factor, np.ndarray):
            is_free |= factor == 0
        return replace(self, encoding=self.encoding.with_bases(is_free, fit_intercept))

    def free_bases(self, bounds: Floats | None) -> Floats | None:
        """A base is 0 whatever its column's bounds, which count from it."""
        if bounds is None or self.encoding is None:
            return bounds
        bounds = np.where(self.encoding.is_base, [[[-np.inf]], [[np.inf]]], bounds)
        return bounds if np.isfinite(bounds).any() else None

    def to_train(self, X: Data, how: Use) -> Design:
        """Of rows that these columns were learned from. Base levels have no entries."""
        if (encoding := self.encoding) is None:
            return as_rows(X, **how)
        return encoding.apply(X, encoding.is_base)[0]

    def read(self, X: Data, how: Use) -> tuple[Design, Names, Unseen | None]:
        """Later rows, which must have these columns."""
        if self.encoding is not None:
            return self.convert(self.checked_source(X, how), how)
        rows, names = as_rows(X := self.by_name(X), **how), column_names(X)
        self.require_same(X, rows.n_columns, names)
        return rows, names, None

    def checked_source(self, X: Data, how: Use) -> ColumnReader:
        source = source_of(X := self.by_name(X), how)
        self.require_same(X, source.n_columns, source.names)
        return source

    def convert(self, X: Data, how: Use) -> tuple[Design, Names, Unseen | None]:
        """Without that check, for a block of a collection that has passed it."""
        if self.encoding is None:
            return as_rows(X, **how), column_names(X), None
        rows, unseen = self.encoding.apply(X)
        return rows, self.encoding.feature_names, unseen

    def require_same(self, X: Data, n_columns: int, names: Names) -> None:
        known, labels = self.feature_names_in_, self.column_labels_
        if names != (None if known is None else known.tolist()):
            self._validated_names(X, reset=False)
        if n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {n_columns} features, but {self.owner} is expecting "
                f"{self.n_features_in_} features as input."
            )
        # scikit-learn has warned if a frame's names are now strings.
        if (
            names
            and labels is not None
            and not (isinstance(names[0], str) and is_table(X))
        ):
            require_same_columns(n_columns, [*map(str, names)], len(labels), [*labels])

    @property
    def n_coefficients(self) -> int:
        """For each output."""
        return self.encoding.n_columns if self.encoding else self.n_features_in_

    def design_names(self, X: Data = None) -> Names:
        """What messages call the design's columns."""
        if self.encoding is not None:
            return self.encoding.feature_names
        known = self.feature_names_in_
        return column_names(X) if known is None else known.tolist()

    def spans(self) -> dict[object, slice]:
        """The coefficients of each column and interaction, by name and by position."""
        encoding, known = self.encoding, self._input_names()
        spans: dict[object, slice] = {}
        own: Sequence[Any] = range(self.n_features_in_)
        if self.is_open and self.column_labels_ is not None:
            own = self._keys() or own  # integer keys are not positions
        for j, key in enumerate(own):
            spans[key] = encoding.span(j) if encoding else slice(j, j + 1)
            spans[known[j]] = spans[key]
        for k, pair in enumerate(encoding.interactions if encoding else ()):
            assert encoding is not None
            names = tuple(known[j] for j in pair)
            given = tuple(own[j] for j in pair)
            keys = given, given[::-1], names, names[::-1]
            for key in (*keys, ":".join(names), ":".join(names[::-1])):
                spans.setdefault(key, encoding.span(encoding.n_inputs + k))
        return spans

    def coefficient_names(self) -> list[str]:
        if self.encoding is not None:
            return self.encoding.all_names.tolist()
        return self._input_names()

    def _input_names(self) -> list[str]:
        if self.feature_names_in_ is not None:
            return [*self.feature_names_in_]
        if (labels := self.column_labels_) is None or all(map(str.isdigit, labels)):
            return [f"x{j}" for j in range(self.n_features_in_)]
        return [*labels]

    def _validated_names(self, X: Data, *, reset: bool) -> Array | None:
        """scikit-learn's rules and messages, without a change to the real estimator."""
        proxy, X = _estimator_named(self.owner)(), common_container(X)
        proxy.feature_names_in_ = self.feature_names_in_
        # Names only, as scikit-learn miscounts the columns of some Arrow batches.
        validate_data(proxy, X, skip_check_array=True, reset=reset, ensure_2d=False)
        return getattr(proxy, "feature_names_in_", None)


def _are_strings(names: list[object]) -> bool:
    return set(map(type, names)) == {str}


@cache
def _estimator_named(name: str) -> type:
    return type(name, (BaseEstimator,), {})
