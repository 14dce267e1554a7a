"""What a stream is told and what it remembers; the kernel's state.pxd explains both."""

import math
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from isgd._kernels.stream import stream
from isgd.common import checks
from isgd.common.aligned import aligned_zeros
from isgd.common.types import Floats, Integers
from isgd.data.validation import MAX_COLUMNS
from isgd.model.losses import LossCode
from isgd.saving.checks import require_finite, require_indices, saved_array

# The totals that format version 1 stores under another name.
_STORED = {"log_boost": "caution", "averaging_power": "lateness"}
_TOTALS = list(stream.empty_totals())


class Rule(NamedTuple):
    """The objective. `fading` is alpha="auto"; `scaled` is penalty_factor="scale"."""

    loss: LossCode
    fit_intercept: bool = True
    l1: float = 0.0
    l2: float = 0.0
    fading: bool = False
    scaled: bool = False
    factors: Floats | None = None

    def is_same(self, other: "Rule") -> bool:
        if self.factors is None or other.factors is None or self is other:
            return self[:-1] == other[:-1] and self.factors is other.factors
        return self[:-1] == other[:-1] and np.array_equal(self.factors, other.factors)


class Field(IntEnum):
    """The last axis of `table`. `intercepts` has the first four."""

    DUAL = 0
    DUAL_LAG = 1
    PRECISION = 2
    PRECISION_LAG = 3
    PRESENT = 4
    TOTAL = 5
    SQUARES = 6
    CENTRE = 7


class State:
    def __init__(self, n_columns: int, n_outputs: int) -> None:
        self.table = aligned_zeros(n_columns, n_outputs, len(Field))
        self.intercepts = np.zeros((n_outputs, 4))
        self.centred = np.zeros(n_columns, np.int64)
        self.count = np.zeros(1, np.int64)
        self.scalars = np.zeros(len(_TOTALS))

    @property
    def n_centred(self) -> int:
        return int(self.count[0])

    @n_centred.setter
    def n_centred(self, count: int) -> None:
        self.count[0] = count

    @property
    def totals(self) -> dict[str, float]:
        return dict(zip(_TOTALS, self.scalars.tolist(), strict=True))

    @totals.setter
    def totals(self, totals: dict[str, float]) -> None:
        self.scalars[:] = [totals[name] for name in _TOTALS]

    def widened(self, places: Integers, size: int) -> "State":
        """Its columns at `places`, among others that no row has held."""
        wide = State(size, self.table.shape[1])
        wide.table[places], wide.intercepts[:] = self.table, self.intercepts
        wide.centred[: self.n_centred] = places[self.centred[: self.n_centred]]
        wide.n_centred, wide.totals = self.n_centred, dict(self.totals)
        return wide

    def selected(self, columns: Integers) -> "State":
        """With these columns, in this order. No row has held the others."""
        state = State(len(columns), self.table.shape[1])
        state.table[:], state.intercepts[:] = self.table[columns], self.intercepts
        places = np.zeros(len(self.table), np.int64)
        places[columns] = np.arange(len(columns))
        state.centred[: self.n_centred] = places[self.centred[: self.n_centred]]
        state.n_centred, state.totals = self.n_centred, self.totals
        return state

    def snapshot(self) -> dict[str, Any]:
        """A copy, without the columns that no row has held, whose lines are all 0."""
        seen = self.table[:, 0, Field.PRESENT] != 0
        return {
            "n_columns": len(seen),
            "seen": np.packbits(seen),
            "table": self.table.compress(seen, axis=0),
            "intercepts": self.intercepts.copy(),
            "centred": self.centred[: self.n_centred].copy(),
            "totals": {_STORED.get(key, key): x for key, x in self.totals.items()},
        }

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> Self:
        n_columns = checks.whole("n_columns", snapshot["n_columns"])
        bits = saved_array("seen", snapshot["seen"], (-(-n_columns // 8),), np.uint8)
        seen = np.flatnonzero(np.unpackbits(bits, count=n_columns).view(bool))
        table = saved_array("table", snapshot["table"], (len(seen), None, len(Field)))
        require_finite("table", table)
        if (table[..., Field.PRESENT] < 0).any():
            raise ValueError("table has a negative weight")
        if n_columns * table.shape[1] > MAX_COLUMNS:
            raise ValueError("table is past the limit on coefficients")
        state = cls(n_columns, table.shape[1])
        state.table[seen] = table
        shape = state.intercepts.shape
        state.intercepts[:] = saved_array("intercepts", snapshot["intercepts"], shape)
        require_finite("intercepts", state.intercepts)

        expected = seen[table[:, 0, Field.CENTRE] != 0]
        centred = saved_array("centred", snapshot["centred"], expected.shape, np.int64)
        if not np.array_equal(np.sort(centred), expected):
            raise ValueError("centred does not list the centred columns")
        state.n_centred = len(centred)
        state.centred[: len(centred)] = centred

        kept = snapshot["totals"]
        state.totals = {key: float(kept[_STORED.get(key, key)]) for key in state.totals}
        require_indices("rows", np.array(state.totals["rows"]), 2**53)
        for name, total in state.totals.items():
            if name != "loss" and not math.isfinite(total):
                raise ValueError(f"{name} is not finite")
        return state
