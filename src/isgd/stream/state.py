"""What a stream is told and what it remembers. The kernels say what each field is."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from isgd._kernels.stream import stream
from isgd.common import checks
from isgd.common.aligned import aligned_zeros
from isgd.common.types import Array, Floats, Integers
from isgd.data.validation import MAX_COLUMNS
from isgd.model.losses import LossCode
from isgd.saving.checks import require_finite, require_indices, saved_array

# A column's line in the table holds four scales, and then four sums for each output.
PRESENT, TOTAL, SQUARES, CENTRE = range(4)
PRECISION = 2
# Its line in the tracker holds five moments, and then these for each output.
_MOMENTS, _LEARNERS = 5, 8
_SLOTS = 64

_RECORDS = {
    part: np.dtype([(name, "f8", np.shape(zeros)) for name, zeros in fields.items()])
    for part, fields in stream.layouts().items()
}
# Extreme rows can overflow these sums while the model stays finite.
_MAY_OVERFLOW = {
    *("losses", "block", "means", "excesses", "squares", "skipped", "variances"),
    *("bread", "meat", "inverse", "target", "cross", "present", "scores", "score_sum"),
    "squared_shares",
}
# The struct in hessian.pxd.
_SCALARS = (
    "size rows skipped bandwidth started shares squared_shares growth origin waiting "
    "delay saturation held_weight held_y held_offset other_mass"
)
_VECTORS = "theta target ridge cross present variances scores score_sum held_x"
_HESSIAN = np.dtype(
    [
        *((name, "f8") for name in _SCALARS.split()),
        ("scales", "f8", (_SLOTS // 4, 4, 4)),
        *((name, "f8", _SLOTS) for name in _VECTORS.split()),
        *((name, "f8", (_SLOTS, _SLOTS + 8)) for name in ("bread", "meat", "inverse")),
    ]
)


class Rule(NamedTuple):
    """`scaled` is penalty_factor="scale". A `half_life` of None is "auto"."""

    loss: LossCode
    fit_intercept: bool = True
    l1: float = 0.0
    l2: float = 0.0
    auto_alpha: bool = False
    scaled: bool = False
    half_life: float | None = None
    inference: bool = False
    factors: Floats | None = None

    def is_same(self, other: "Rule") -> bool:
        if self.factors is None or other.factors is None or self is other:
            return self[:-1] == other[:-1] and self.factors is other.factors
        return self[:-1] == other[:-1] and np.array_equal(self.factors, other.factors)


class State:
    def __init__(self, n_columns: int, n_outputs: int) -> None:
        self.table = aligned_zeros(n_columns, 1 + n_outputs, 4)
        self.intercepts = np.zeros((n_outputs, 4))
        self.centred = np.zeros(n_columns, np.int64)
        self.totals: Any = np.zeros((), _RECORDS["totals"])
        self.totals["growth"] = self.totals["emphasis"] = 1
        self.hessian: Any = None
        self.members = np.full(_SLOTS, -1, np.int64)
        self.forget_drift()

    def forget_drift(self) -> None:
        self.watch: Any = np.zeros((), _RECORDS["watch"])
        self.blend: Any = np.zeros((), _RECORDS["blend"])
        self.recent: Floats | None = None

    def start_narrow(self) -> None:
        self.hessian = aligned_zeros(_HESSIAN.itemsize // 8).view(_HESSIAN).reshape(())
        self.hessian["size"] = 1

    def wake(self) -> Floats:
        """Make room for the tracker."""
        width = _MOMENTS + _LEARNERS * len(self.intercepts)
        self.recent = np.zeros((len(self.table) + 1, width))
        return self.recent

    @property
    def n_slots(self) -> int:
        """Of a narrow model; 0 for a wide one."""
        return 0 if self.hessian is None else int(self.hessian["size"])

    def scales(self) -> Floats:
        """Shape (columns, 4)."""
        if not self.n_slots:
            return self.table[:, 0]
        scales = np.zeros((len(self.table), 4))
        scales[self.members[1 : self.n_slots]] = self.slot_scales()[1 : self.n_slots]
        return scales

    def slot_scales(self) -> Floats:
        return np.asarray(self.hessian["scales"].swapaxes(1, 2).reshape(_SLOTS, 4))

    def moved(self, columns: Integers, places: Integers, size: int) -> "State":
        """With `columns` at `places` among `size`. No row has held the others."""
        state = State(size, len(self.intercepts))
        state.table[places], state.intercepts[:] = self.table[columns], self.intercepts
        for part in _RECORDS:
            setattr(state, part, getattr(self, part).copy())
        place_of = np.zeros(len(self.table), np.int64)
        place_of[columns] = places
        centred = self.centred[: int(self.totals["n_centred"])]
        state.centred[: len(centred)] = place_of[centred]
        if self.n_slots:
            state.start_narrow()
            state.hessian[...] = self.hessian
            state.members[1 : self.n_slots] = place_of[self.members[1 : self.n_slots]]
        if self.recent is not None:
            state.wake()[np.append(places, -1)] = self.recent[np.append(columns, -1)]
        return state

    def snapshot(self) -> dict[str, Any]:
        """A copy, without the columns that no row has held, whose lines are all 0."""
        held, size = self.table[:, 0, PRESENT] != 0, self.n_slots
        held[self.members[1:size]] = True
        seen = np.flatnonzero(held)
        saved = {
            "n_columns": len(held),
            "seen": np.packbits(held),
            "table": self.table[seen],
            "intercepts": self.intercepts.copy(),
            "centred": self.centred[: int(self.totals["n_centred"])].copy(),
            "hessian": _plain(_in_use(self.hessian, size)) if size else None,
            "members": self.members[1:size].copy() if size else None,
            "recent": None if self.recent is None else self.recent[np.append(seen, -1)],
        }
        return saved | {part: _plain(_fields(getattr(self, part))) for part in _RECORDS}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        n_columns = checks.whole("n_columns", saved["n_columns"])
        bits = saved_array("seen", saved["seen"], (-(-n_columns // 8),), np.uint8)
        seen = np.flatnonzero(np.unpackbits(bits, count=n_columns).view(bool))
        n_outputs = len(saved_array("intercepts", saved["intercepts"], (None, 4)))
        if n_columns * n_outputs > MAX_COLUMNS:
            raise ValueError("table is past the limit on coefficients")
        table = _finite("table", saved["table"], (len(seen), 1 + n_outputs, 4))
        if (table[:, 0, PRESENT] < 0).any():
            raise ValueError("table has a negative weight")
        state = cls(n_columns, n_outputs)
        state.table[seen] = table
        state.intercepts[:] = _finite("intercepts", saved["intercepts"], (None, 4))
        for part in _RECORDS:
            if part == "totals" or saved[part] is not None:
                _fill(_fields(getattr(state, part)), saved[part])
        require_indices("rows", state.totals["rows"], 2**53)
        require_indices("filled", state.watch["filled"], len(state.watch["block"]))

        expected = seen[table[:, 0, CENTRE] != 0]
        centred = saved_array("centred", saved["centred"], expected.shape, np.int64)
        if not np.array_equal(np.sort(centred), expected):
            raise ValueError("centred does not list the centred columns")
        state.centred[: len(centred)], state.totals["n_centred"] = centred, len(centred)

        if saved["hessian"] is not None:
            members = saved_array("members", saved["members"], seen.shape, np.int64)
            size = len(members) + 1
            if not (
                np.array_equal(np.sort(members), seen)
                and size == saved["hessian"]["size"] <= _SLOTS
                and n_outputs == 1
                and not table.any()
            ):
                raise ValueError("the Hessian belongs to another model")
            state.start_narrow()
            state.members[1:size] = members
            _fill(_in_use(state.hessian, size), saved["hessian"])
        if saved["recent"] is not None:
            recent, lines = state.wake(), np.append(seen, -1)
            recent[lines] = _finite("recent", saved["recent"], recent[lines].shape)
        elif state.blend["following"]:
            raise ValueError("the tracker is missing")
        return state


def _fields(record: Any) -> dict[str, Array]:
    """Views of them."""
    return {name: record[name] for name in record.dtype.names}


def _in_use(hessian: Any, size: int) -> dict[str, Array]:
    fields: dict[str, Any] = _fields(hessian)
    scales = fields.pop("scales")[: -(-size // 4)]
    cut = {name: x[(*[slice(size)] * x.ndim, ...)] for name, x in fields.items()}
    return cut | {"scales": scales}


def _plain(fields: dict[str, Array]) -> dict[str, Any]:
    return {name: copy.copy(x) if x.ndim else float(x) for name, x in fields.items()}


def _fill(fields: dict[str, Array], saved: dict[str, Any]) -> None:
    for name, field in fields.items():
        field[...] = saved_array(name, np.asarray(saved[name], float), field.shape)
        if name not in _MAY_OVERFLOW:
            require_finite(name, field)


def _finite(name: str, value: object, shape: tuple[int | None, ...]) -> Floats:
    require_finite(name, array := saved_array(name, value, shape))
    return array
