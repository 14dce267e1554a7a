"""A categorical column as integer codes, whatever held it."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isgd._kernels.solver import levels as kernel
from isgd.common.types import Array, Floats, Integers
from isgd.data.containers import is_missing

# The most levels of one column, or pairs of one interaction.
MAX_LEVELS = 2**24
# Sets of these types need no second look.
_PLAIN = {str, int, bool, bytes}
LEVEL_TYPES = (*_PLAIN, float, date, Decimal, type(None))


class Coded(NamedTuple):
    """Each row's code, from −1 for a missing value to `size` − 1.

    `values(codes)` gives what some codes stand for. Not every code need occur.
    """

    codes: Array
    size: int
    values: Callable[[Integers], Any]
    is_ordered: bool = False  # whether the codes follow an order that the user gave
    ranks: Integers | None = None  # their places in that order, if not the codes
    is_plain: bool = False  # whether the values are distinct, plain and in their order

    def compacted(self) -> "Coded":
        """So that a few rows of a dtype with many categories cost only O(rows)."""
        if self.size < 32 * len(self.codes) + 4096:
            return self
        used, codes = np.unique(np.append(self.codes, [-1]), return_inverse=True)
        return Coded(
            codes[:-1] - 1,
            len(used) - 1,
            lambda at: self.values(used[at + 1]),
            self.is_ordered,
            used[1:],
            self.is_plain,
        )

    def totals(self, name: str, weight: Floats | None) -> tuple[Integers, Floats]:
        """The codes that have weight, −1 last, and their weights."""
        totals = kernel.totals(self.codes, self.size, weight)
        used = np.flatnonzero(totals)
        require_few(name, len(used))
        if len(used) and used[0] == 0:
            used = np.roll(used, -1)
        return used - 1, totals[used]

    def candidates(self) -> Integers:
        """At least the codes that occur, −1 last, at a cost that the rows justify."""
        if self.size <= len(self.codes) // 64:
            return np.append(np.arange(self.size), -1)
        counts = kernel.totals(self.codes, self.size, None)
        return np.append(np.flatnonzero(counts[1:]), -1)

    def levels(self, codes: Integers) -> list[Any]:
        """As plain values, with None for a last code of −1."""
        found = self.values(known := codes[codes >= 0])
        if not (self.is_plain or set(map(type, found)) <= _PLAIN):
            found = [*map(plain_level, found)]
        return found + [None] * (len(codes) - len(known))

    def recoded(self, old: Integers, new: Array) -> Array:
        """Each row's `new` code, or −1 if its own is not among the `old` ones."""
        lookup = np.full(self.size + 1, -1, np.int32)
        lookup[old + 1] = new
        return kernel.translated(self.codes, lookup)


def require_few(name: str, n_levels: int) -> None:
    if n_levels > MAX_LEVELS:
        raise ValueError(
            f"{name} has {n_levels:,} levels; the limit is {MAX_LEVELS:,}. Group its "
            "rare levels, or hash them with FeatureHasher."
        )


def plain_level(value: Any) -> Any:
    """As it is matched, named and saved: 2.0 is 2, and an interval is its text."""
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, LEVEL_TYPES) else str(value)


def of_integers(numbers: Array) -> Coded:
    """Without sorting, if their range is no wider than they are many."""
    low, high = (int(numbers.min()), int(numbers.max())) if len(numbers) else (0, 0)
    if high - low > 2 * len(numbers) + 1024 or high >= 2**63:
        distinct, codes = np.unique(numbers, return_inverse=True)
        return Coded(codes, len(distinct), distinct.take)
    return Coded(
        np.subtract(numbers, low, dtype=np.int64), high - low + 1, partial(np.add, low)
    )


def of_array(array: Array) -> Coded:
    """Of numbers, text or objects."""
    if np.ma.is_masked(array):
        array = np.where(np.ma.getmaskarray(array), None, array)  # type: ignore[call-overload]
    array = np.asarray(array)
    if array.dtype.kind in "iu":
        coded = of_integers(array)._replace(is_plain=True)
    elif array.dtype.kind == "O":
        index: dict[object, int] = {}
        rows = (index.setdefault(entry, len(index)) for entry in array)
        codes = np.fromiter(rows, np.int64, len(array))
        coded = Coded(codes, len(index), np.fromiter(index, object).take)
    else:
        distinct, codes = np.unique(array, return_inverse=True)
        distinct = distinct.astype("M8[us]") if array.dtype.kind == "M" else distinct
        coded = Coded(codes, len(distinct), distinct.take)
    return coded._replace(values=lambda codes: coded.values(codes).tolist())
