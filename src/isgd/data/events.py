"""One event as users send it, as a dictionary of plain keys, numbers and levels."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from isgd.common.types import Data
from isgd.data.codes import plain_level
from isgd.data.containers import is_missing, is_table, unspelled_array
from isgd.data.factors import unlike_error
from isgd.data.validation import as_rows, require_same_columns
from isgd.data.vocabulary import Vocabulary


def as_dictionary(x: Data) -> dict[Any, Any] | None:
    """From a mapping, a pandas Series or a frame of one row; None for a vector."""
    if isinstance(x, Mapping):
        return dict(x)
    if isinstance(x, np.ndarray | list | tuple) or sparse.issparse(x):
        return None
    if is_table(x):
        from isgd.data.frames import eager

        _require_one_row((frame := eager("x", x)).shape)
        return dict(zip(frame.columns, frame.row(0), strict=True))
    if not hasattr(x, "items"):
        return None
    if len(event := dict(x.items())) < len(x):
        raise ValueError("x has the same key twice.")
    return event


def as_one_row(x: Data) -> Data:
    """A vector or a sparse row, with the shape (1, columns)."""
    row = x if sparse.issparse(x) else unspelled_array(x)
    _require_one_row(row.shape if row.ndim != 1 else (1, 0))
    return row.reshape(1, -1) if row.ndim == 1 else row


def keyed_row(x: Data, vocabulary: Vocabulary) -> dict[Any, Any]:
    """A vector or a sparse row, as the event with the fields in that order."""
    row, keys = as_one_row(x), [*vocabulary.fields]
    require_same_columns(row.shape[1], None, len(keys), None)
    if vocabulary.is_open:
        require_positions(keys)
    if not sparse.issparse(row):
        return dict(zip(keys, row[0], strict=True))
    if not vocabulary.is_plain:
        raise ValueError("x is sparse, but the model has levels or interactions.")
    found: Any = as_rows(row)
    return {keys[j]: one for j, one in zip(found.columns, found.values, strict=True)}


def require_positions(keys: list[Any]) -> None:
    """Integer keys came in any order, so an array's columns need not be theirs."""
    if keys and not isinstance(keys[0], str) and keys != [*range(len(keys))]:
        raise ValueError(
            f"The model's keys are {str(keys[:3])[1:-1]} and so on, which are not the "
            "positions of an array's columns. Pass dictionaries or a data frame."
        )


def require_keys(keys: list[Any], vocabulary: Vocabulary) -> None:
    """Of a frame whose columns are matched by name."""
    if len(set(keys)) < len(keys):
        raise ValueError("X has two columns of the same name.")
    for key in keys:
        if key not in vocabulary.fields:
            _new_key(key, next(iter(vocabulary.fields or keys)), vocabulary)


def _require_one_row(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != 1:
        raise ValueError(
            f"x must be a dictionary or one row, but its shape is {shape}."
        )


def plain_event(x: dict[Any, Any], vocabulary: Vocabulary) -> dict[Any, Any]:
    """Or an error that names the key."""
    event: dict[Any, Any] = {}
    fields = vocabulary.fields
    for key, value in x.items():
        if (field := fields.get(key)) is None:
            key = _new_key(key, next(iter(fields or event), key), vocabulary)
        if isinstance(value, np.ndarray) and not value.ndim:
            value = None if np.ma.is_masked(value) else value[()]
        if isinstance(value, str):
            value = str.__str__(value)  # for an Enum, its value and not its name
        if field is None:
            is_factor = isinstance(value, str) or key in vocabulary.listed
        else:
            is_factor = field.index is not None
        if is_factor:
            event[key] = _level(key, value)
            if field is not None and not field.is_like(event[key]):
                raise unlike_error(f"x's key {key!r}", value, field.levels)
        elif field is not None or not is_missing(value):
            event[key] = _number(key, value)
    return event


def _new_key(key: object, other: object, vocabulary: Vocabulary) -> object:
    if not vocabulary.is_named:
        raise ValueError(
            f"x has the key {key!r}, but the model was trained on columns without "
            f"names. Use their positions, from 0 to {len(vocabulary.fields) - 1}."
        )
    if isinstance(key, bool) or not isinstance(key, str | Integral):
        raise ValueError(f"x has the key {key!r}, which is no string or integer.")
    if isinstance(key, str) != isinstance(other, str):
        raise ValueError(
            f"x has the key {key!r}, but others are like {other!r}. Keys must be all "
            "strings or all integers."
        )
    return str.__str__(key) if isinstance(key, str) else int(key)


def _level(key: object, value: Any) -> object:
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        raise ValueError(
            f"x's key {key!r} has a {type(value).__name__}, which is not one level. "
            "Give each item a key of its own."
        )
    return plain_level(value)


def _number(key: object, value: Any) -> float:
    is_real = isinstance(value, Real | Decimal | np.bool_)
    if is_missing(value):
        remedy = "Fill it in, or leave the key out for 0."
    elif isinstance(value, str):
        remedy = (
            "Earlier it had numbers. Convert it; or, if all are levels, list it in "
            "categorical_features and start again."
        )
    elif not is_real or isinstance(value, np.timedelta64):
        remedy = (
            f"A {type(value).__name__} is neither a number nor a string. Convert it, "
            "or list its key in categorical_features."
        )
    else:
        with suppress(OverflowError):
            if math.isfinite(number := float(value)):
                return number
        remedy = "A number must be finite."
    raise ValueError(f"x's key {key!r} has {value!r}. {remedy}")
