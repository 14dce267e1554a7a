"""The levels of a categorical column, and the pairs of levels of two. Neither changes.

Each has `totals`, the weight of the training rows at each level or pair.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np

from isgd.common.types import Array, Floats, Integers
from isgd.data.codes import Coded, of_integers, require_few

# A pair's key is its first level times this, plus its second.
RADIX = 2**32


def _sorted_order(levels: list[Any]) -> list[int]:
    """A missing value is last, and values that do not compare go by type."""
    places = [k for k, level in enumerate(levels) if level is not None]
    missing = [levels.index(None)] if len(places) < len(levels) else []
    try:
        return sorted(places, key=levels.__getitem__) + missing
    except TypeError:
        keys = [(type(level).__name__, str(level)) for level in levels]
        return sorted(places, key=keys.__getitem__) + missing


def unlike_error(name: str, level: object, levels: list[Any]) -> ValueError:
    known = next(one for one in levels if one is not None)
    return ValueError(
        f"{name} has the level {level!r}, of type {type(level).__name__}, but in "
        f"training it had levels such as {known!r}. Convert it."
    )


@dataclass(frozen=True, eq=False)
class Factor:
    """`levels` are distinct plain values, with None for missing.

    `ranks` are their places among the dtype's categories, if it has any.
    """

    levels: list[Any]
    totals: Floats
    ranks: Integers | None = None

    def __len__(self) -> int:
        return len(self.levels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Factor, (self.levels, self.totals, self.ranks)

    @classmethod
    def of(cls, name: str, column: Coded, weight: Floats | None) -> "Factor":
        """The levels that have weight, in the dtype's order or else sorted."""
        used, totals = column.totals(name, weight)
        levels = column.levels(used)
        ranks = used if column.is_ordered else None
        if column.is_ordered and column.ranks is not None:
            ranks = np.append(column.ranks, [-1])[used]
        if not column.is_plain:
            return cls._distinct(levels, totals, ranks)._ordered()
        factor = cls(levels, totals, ranks)
        # The rows that it is learned from then need no level looked up.
        vars(factor)["_source"] = weakref.ref(column.values), used
        return factor

    @classmethod
    def merged(cls, name: str, parts: Sequence["Factor"]) -> "Factor":
        """Blocks whose dtypes disagree on the order give sorted levels."""
        parts = [part for part in parts if len(part)] or parts[:1]
        levels = [level for part in parts for level in part.levels]
        ranks = [part.ranks for part in parts if part.ranks is not None]
        whole = cls._distinct(
            levels,
            np.concatenate([part.totals for part in parts]),
            np.concatenate(ranks) if len(ranks) == len(parts) else None,
        )
        require_few(name, len(whole))
        return whole._ordered()

    @classmethod
    def _distinct(
        cls, levels: list[Any], totals: Floats, ranks: Integers | None
    ) -> "Factor":
        """In order of first appearance. It keeps ranks that match levels one to one."""
        if ranks is not None and None in levels:
            ranks = np.where([level is None for level in levels], -1, ranks)
        if len(set(levels)) < len(levels):
            distinct = cls([*dict.fromkeys(levels)], totals)
            places, levels = distinct.find(levels), distinct.levels
            totals = np.bincount(places, totals).astype(float)
            if (given := ranks) is not None:
                ranks = np.empty(len(levels), np.int64)
                ranks[places] = given
                ranks = ranks if (ranks[places] == given).all() else None
        if ranks is not None and not np.diff(np.sort(ranks)).all():
            ranks = None
        return cls(levels, totals, ranks)

    def _ordered(self) -> "Factor":
        if self.ranks is None:
            order = _sorted_order(self.levels)
        else:
            order = np.argsort(self.ranks.astype(np.uint64), kind="stable").tolist()
        ranks = None if self.ranks is None else self.ranks[order]
        return Factor([self.levels[k] for k in order], self.totals[order], ranks)

    @classmethod
    def indexed(cls, levels: list[Any], totals: Floats, index: Any) -> "Factor":
        """`index` gives each level's place. A stream may add later levels to it."""
        factor = cls(levels, totals)
        vars(factor)["_index"] = index
        return factor

    @cached_property
    def _index(self) -> dict[Any, int]:
        return dict(zip(self.levels, range(len(self)), strict=True))

    def find(self, levels: list[Any]) -> Array:
        """Each one's place, or −1."""
        if levels == self.levels:
            return np.arange(len(self), dtype=np.int32)
        places = map(self._index.get, levels, repeat(-1))
        found = np.fromiter(places, np.int32, len(levels))
        found[found >= len(self)] = -1
        return found

    def codes(self, name: str, column: Coded) -> Array:
        """Each row's level, or −1 for an unseen one."""
        source, used = vars(self).get("_source", (None, None))
        if source and source() is column.values:
            return column.recoded(used, np.arange(len(used), dtype=np.int32))
        own = column.candidates()
        levels = column.levels(own[:-1])
        places = self.find(levels)
        if len(unseen := np.flatnonzero(places < 0)):
            self._require_like(name, [levels[k] for k in unseen[:2]])
        has_missing = (column.codes < 0).any()
        missing = self.find([None])[0] if has_missing else -1
        return column.recoded(own, np.append(places, [missing]))

    def _require_like(self, name: str, unseen: list[Any]) -> None:
        """Text where there was none, or the reverse, is a misread column."""
        has_known = any(one is not None for one in self.levels[:2])
        for level in unseen:
            known = (isinstance(one, str) for one in self.levels if one is not None)
            if has_known and level is not None and isinstance(level, str) not in known:
                raise unlike_error(name, level, self.levels)

    def base(self) -> int:
        """The first level; a missing value only if there is no other."""
        return int(len(self) > 1 and self.levels[0] is None)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The pairs that occur, as places among the levels of two factors."""

    left: Integers
    right: Integers
    totals: Floats

    def __len__(self) -> int:
        return len(self.totals)

    @classmethod
    def of(cls, name: str, left: Array, right: Array, weight: Floats | None) -> Self:
        """From rows' levels, in order. Only rows without weight may have a −1."""
        column, radix = _joint(left, right)
        used, totals = column.totals(name, weight)
        first, second = np.divmod(column.values(used), radix)
        return cls(first - 1, second - 1, totals)

    @staticmethod
    def coded(left: Array, right: Array) -> Coded:
        """Rows' pairs of levels, as a column of the pairs' keys."""
        column, radix = _joint(left, right)

        def keys(codes: Integers) -> list[int]:
            first, second = np.divmod(column.values(codes), radix)
            return ((first - 1) * RADIX + second - 1).tolist()

        return column._replace(values=keys)

    @cached_property
    def _sorted(self) -> tuple[Integers, Integers]:
        """Keys and places, each with a last one that stands for no pair."""
        order = np.argsort(keys := self.left * RADIX + self.right, kind="stable")
        return np.append(keys[order], RADIX**2 // 4), np.append(order, -1)

    def _find(self, left: Integers, right: Integers) -> Integers:
        (keys, places), wanted = self._sorted, left * RADIX + right
        at = keys.searchsorted(wanted)
        return np.where(keys[at] == wanted, places[at], -1)

    def codes(self, left: Array, right: Array) -> Array:
        """Each row's pair, or −1 for an unseen one."""
        column, radix = _joint(left, right)
        first, second = np.divmod(column.values(own := column.candidates()[:-1]), radix)
        return column.recoded(own, self._find(first - 1, second - 1))


def _joint(left: Array, right: Array) -> tuple[Coded, int]:
    """The numbers (left + 1) · radix + right + 1, and the radix."""
    radix = int(right.max(initial=0)) + 2
    keys = np.multiply(left, radix, dtype=np.int64)
    keys += right
    keys += radix + 1
    return of_integers(keys), radix
