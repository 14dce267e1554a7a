"""Options with an entry for each column, as options for each coefficient."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from isgd.common.types import Data, Floats
from isgd.data import validation
from isgd.data.containers import real_array
from isgd.estimators.columns import Columns


def penalty_factors(given: Data, columns: Columns) -> Floats:
    name, rule = "penalty_factor", "finite and not negative"
    values = _by_coefficient(name, given, 1.0, columns)
    size = columns.n_coefficients
    return validation.as_vector(name, values, size, (0.0, 1e100), rule, "column")


def bounds(given: Data, n_outputs: int, columns: Columns) -> Floats | None:
    """From (lower, upper), each of which may be a dictionary, or from one of pairs."""
    if isinstance(given, Mapping):
        for key, pair in given.items():
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise ValueError(
                    f"bounds for {key!r} must be a pair (lower, upper), got {pair!r}."
                )
        given = [{key: pair[side] for key, pair in given.items()} for side in (0, 1)]
    if isinstance(given, tuple | list) and len(given) == 2:
        given = [
            _by_coefficient("bounds", side, unbounded, columns)
            for side, unbounded in zip(given, (-np.inf, np.inf), strict=True)
        ]
    names = None if given is None else columns.design_names()
    return validation.as_bounds(given, n_outputs, columns.n_coefficients, names)


def _by_coefficient(option: str, given: Data, default: float, columns: Columns) -> Data:
    if isinstance(given, Mapping):
        return _from_names(option, given, default, columns)
    if (encoding := columns.encoding) is None or given is None:
        return given
    values, widths = real_array(option, given), np.diff(encoding.starts)
    if values.shape[-1:] == widths.shape:
        return values.repeat(widths, axis=-1)
    if values.ndim and values.shape[-1] != encoding.n_columns:
        raise ValueError(
            f"{option} has the shape {values.shape}. It needs an entry for each of the "
            f"{len(widths)} columns and interactions, or for each of the "
            f"{encoding.n_columns} coefficients. Or give a dictionary by column name."
        )
    return values


def _from_names(
    option: str, given: Mapping[Any, Any], default: float, columns: Columns
) -> Floats:
    """The name of one coefficient overrides that of its column."""
    values, spans = np.full(columns.n_coefficients, default), columns.spans()
    if not given.keys() <= spans.keys():
        names = enumerate(columns.coefficient_names())
        spans = {name: slice(j, j + 1) for j, name in names} | spans
    if unknown := [key for key in given if key not in spans]:
        raise ValueError(
            f"{option} names {unknown[0]!r}, which is no column of X, interaction or "
            "coefficient."
        )
    for key in sorted(given, key=lambda key: spans[key].start - spans[key].stop):
        name, value = f"{option} for {key!r}", given[key]
        number = real_array(name, default if value is None else value)
        if (
            number.ndim
            or np.isnan(number)
            or (default == 1 and not 0 <= number < 1e100)
        ):
            rule = "a number" + ", finite and not negative" * (default == 1)
            raise ValueError(f"{name} must be {rule}, got {value!r}.")
        values[spans[key]] = number
    return values
