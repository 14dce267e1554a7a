"""An encoding as plain data: its levels and their total weights, never rows."""

from typing import Any

import numpy as np

from isgd.common.types import Floats
from isgd.data.codes import LEVEL_TYPES, require_few
from isgd.data.encoding import Encoding
from isgd.data.factors import Factor, Pairs
from isgd.saving.checks import require_indices, saved_array, saved_names


def to_plain(encoding: Encoding) -> dict[str, Any]:
    return {
        "names": encoding.names,
        "n_inputs": encoding.n_inputs,
        "interactions": encoding.interactions,
        "factors": {j: (f.levels, f.totals) for j, f in encoding.factors.items()},
        "pairs": {k: (p.left, p.right, p.totals) for k, p in encoding.pairs.items()},
        "unlisted": encoding.unlisted,
        "n_rows": encoding.n_rows,
        "based": encoding.based,
        "host": encoding.host,
        "gaps": encoding.gaps,
    }


def from_plain(saved: dict[str, Any]) -> Encoding:
    """Raises a ValueError, KeyError or TypeError for anything but an encoding."""
    n_inputs, n_rows = saved["n_inputs"], saved["n_rows"]
    if not (
        type(n_inputs) is type(n_rows) is int and 0 <= n_inputs <= 2**24 and n_rows >= 0
    ):
        raise ValueError("the encoding's size is out of range")
    factors = {j: _factor(*fields) for j, fields in saved["factors"].items()}
    interactions = [(a, b) for a, b in saved["interactions"]]
    used = [*factors, *(j for pair in interactions for j in pair)]
    crossed = [pair for pair in interactions if set(pair) <= factors.keys()]
    if not (
        all(type(j) is int and 0 <= j < n_inputs for j in used)
        and {*saved["unlisted"], *saved["gaps"]} <= factors.keys()
        and [*saved["pairs"]] == crossed
    ):
        raise ValueError("the encoding's terms do not match its columns")
    pairs = {
        (a, b): _pairs(factors[a], factors[b], *saved["pairs"][a, b])
        for a, b in crossed
    }
    names = saved_names(saved["names"], n_inputs)
    based, host = tuple(saved["based"]), saved["host"]
    if not (
        all(type(k) is int and 0 <= k < n_inputs + len(interactions) for k in based)
        and (host is None or host in factors)
    ):
        raise ValueError("the encoding's base levels do not match its terms")
    rest = [*saved["unlisted"]], n_rows, based, host, tuple(saved["gaps"])
    return Encoding(names, n_inputs, interactions, factors, pairs, *rest)


def _totals(value: object, size: int | None) -> Floats:
    totals = saved_array("the levels' weights", value, (size,))
    if not (len(totals) and totals.min() > 0 and np.isfinite(totals.sum())):
        raise ValueError("the levels' weights are out of range")
    require_few("a saved column", len(totals))
    return totals


def _factor(levels: object, totals: object) -> Factor:
    if not (
        isinstance(levels, list)
        and all(issubclass(kind, LEVEL_TYPES) for kind in set(map(type, levels)))
        and len(set(levels)) == len(levels)
    ):
        raise ValueError("the levels are not distinct plain values")
    return Factor(levels, _totals(totals, len(levels)))


def _pairs(first: Factor, second: Factor, left: Any, right: Any, totals: Any) -> Pairs:
    totals = _totals(totals, None)
    for places, factor in (left, first), (right, second):
        saved_array("the pairs", places, totals.shape, np.int64)
        require_indices("a pair of levels", places, len(factor))
    if not np.diff(np.sort(left * len(second) + right)).all():
        raise ValueError("the pairs of levels are not distinct")
    return Pairs(left, right, totals)
