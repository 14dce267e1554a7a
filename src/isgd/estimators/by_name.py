"""Options with an entry for each column, as options for each coefficient."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from isgd.common.types import Data, Floats
from isgd.data import validation
from isgd.data.containers import real_array
from isgd.data.vocabulary import Vocabulary
from isgd.estimators.columns import Columns


def penalty_factors(given: Data, columns: Columns) -> Floats:
    name, rule = "penalty_factor", "finite and not negative"
    if not (columns.n_features_in_ or isinstance(given, Mapping)):
        raise ValueError(f"Events have no positions, so give {name} by key, in a dict.")
    values = _by_coefficient(name, given, 1.0, columns)
    size = columns.n_coefficients
    return validation.as_vector(name, values, size, (0.0, 1e100), rule, "column")


def new_penalty_factors(given: Data, vocabulary: Vocabulary, start: int) -> Floats:
    """Of a stream's columns from `start` on, once `penalty_factors` has passed."""
    owners = vocabulary.owners[start:]
    if not isinstance(given, Mapping):
        terms, values = vocabulary.terms, real_array("penalty_factor", given).ravel()
        if owners and len(values) != len(terms):
            raise ValueError(
                f"penalty_factor has no entry for {vocabulary[start]!r}, which is new. "
                "Give a dictionary by column name."
            )
        return values[[*map(terms.index, owners)]]
    of_term = {
        term: next(
            (given[key] for key in _spellings(term, vocabulary) if key in given), 1
        )
        for term in set(owners)
    }
    found = (
        given.get(vocabulary[j], of_term[term]) for j, term in enumerate(owners, start)
    )
    return np.array([1.0 if factor is None else float(factor) for factor in found])


def _spellings(term: Any, vocabulary: Vocabulary) -> Iterator[object]:
    """Its keys in `Columns.spans`."""
    fields = vocabulary.fields_of(term)
    for order in fields, fields[::-1]:
        names = [*map(vocabulary.name_of, order)]
        numbers = [one.key if type(one.key) is int else one.position for one in order]
        yield from (
            ":".join(names),
            (*names,),
            (*numbers,) if order[1:] else numbers[0],
        )


def bounds(given: Data, n_outputs: int, columns: Columns) -> Floats | None:
    """Of shape (2, outputs, coefficients), or None if nothing is bounded.

    From (lower, upper), each of which may be a dictionary, or from one of pairs.
    """
    if given is None:
        return None
    if isinstance(given, Mapping):
        for key, pair in given.items():
            _require_pair(f"bounds for {key!r}", pair)
        given = [{key: pair[side] for key, pair in given.items()} for side in (0, 1)]
    _require_pair("bounds", given)
    low, high = found = np.empty((2, n_outputs, size := columns.n_coefficients))
    for side, own, unbounded in zip(found, given, (-np.inf, np.inf), strict=True):
        own = _by_coefficient("bounds", own, unbounded, columns)
        array = real_array("bounds", unbounded if own is None else own)
        if array.shape not in ((), side.shape[1:], side.shape):
            raise ValueError(
                f"A bound must be a number, or have an entry for each of X's {size} "
                f"columns or each coefficient; its shape is {array.shape}."
            )
        side[:] = array
    is_valid = ((low <= high) & (low < np.inf) & (high > -np.inf)).all(axis=0)
    if not is_valid.all():
        column = (columns.design_names() or range(size))[int(is_valid.argmin())]
        raise ValueError(f"bounds leave no value for column {column!r}.")
    return found if np.isfinite(found).any() else None


def _require_pair(name: str, given: object) -> None:
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise ValueError(f"{name} must be a pair (lower, upper), got {given!r}.")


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
    # A dictionary may yet bring any key.
    if (unknown := [key for key in given if key not in spans]) and not columns.is_open:
        raise ValueError(
            f"{option} names {unknown[0]!r}, which is no column of X, interaction or "
            "coefficient."
        )
    spans |= dict.fromkeys(unknown, slice(0, 0))
    for key in sorted(given, key=lambda key: spans[key].start - spans[key].stop):
        name, value = f"{option} for {key!r}", given[key]
        number = real_array(name, default if value is None else value)
        is_factor = option == "penalty_factor"
        if number.ndim or np.isnan(number) or (is_factor and not 0 <= number < 1e100):
            rule = "a number" + ", finite and not negative" * is_factor
            raise ValueError(f"{name} must be {rule}, got {value!r}.")
        values[spans[key]] = number
    return values
