"""Some rows, and their state at a point.

A partition caches the state of its last sweep. Whoever needs row state says at which
`Snapshot`, and a partition that holds another one sweeps again first.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from isgd._kernels.solver import sampling
from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.storages import Dense
from isgd.model.losses.base import Loss, LossCode, Sums

# What one step of the counter adds to a key; see hashing.pxd.
_KEY_STRIDE = 0x9E3779B97F4A7C15


class Context(NamedTuple):
    """What is the same for all rows."""

    loss: Loss
    per_weight: float  # 1 / the total weight of all partitions
    centre: Floats | None

    @property
    def code(self) -> LossCode:
        return self.loss.code

    @property
    def n_outputs(self) -> int:
        return self.loss.n_outputs


class Sweep(NamedTuple):
    """One read of the rows at θ, which has a row for each column and the intercept.

    With the intercept's row alone, X is not read. A sweep that has the inverse of a
    preconditioner also takes the *profile*: the Hessian's diagonal and row norms.
    """

    number: int  # never used twice
    context: Context
    theta: Floats
    inverse: Floats | None


class Snapshot(NamedTuple):
    """Row state: margins and curvatures from one sweep, and norms from one."""

    sweep: Sweep
    profile: Sweep | None


class RowState(NamedTuple):
    margins: Floats
    curvatures: Floats
    norms: Floats  # x' M⁻¹ x for the preconditioner M; 1 if there is no profile

    def at(self, place: slice) -> "RowState":
        if place.stop - place.start == len(self.norms):
            return self
        return RowState(self.margins[place], self.curvatures[place], self.norms[place])

    def evened(self, curvature: float) -> "RowState":
        """As if all rows had this curvature, and all classes the same probability."""
        curvatures = np.full(len(self.norms), curvature)
        return RowState(np.zeros(self.margins.shape), curvatures, self.norms)


class Partition:
    """Its rows may be a memory map, so they are read through `blocks` or `paged_in`."""

    def __init__(
        self,
        batch: Batch,
        n_outputs: int,
        names: Sequence[object] | None = None,
        first_row: int = 0,
    ) -> None:
        self.batch, self.n_outputs, self.names = batch, n_outputs, names
        self.first_row, self.block_rows = first_row, batch.rows.block_rows(n_outputs)
        n_rows = len(batch.y)
        margins = np.empty(n_rows if n_outputs == 1 else (n_rows, n_outputs))
        self.state = RowState(margins, np.empty(n_rows), np.empty(n_rows))
        self.diagonal: Floats | None = None  # this partition's part, at its profile
        # The numbers of the sweeps that `state` is from. 0 is no profile.
        self._swept = self._profiled = -1

    def between(self, start: int, stop: int) -> Self:
        batch = self.batch.between(start, stop)
        return type(self)(batch, self.n_outputs, self.names, self.first_row + start)

    def key_at(self, key: int, row: int = 0) -> int:
        """The random stream of `key`, from this row's place among all rows on."""
        return (key + (self.first_row + row) * _KEY_STRIDE) % 2**64

    def blocks(self, *, read_x: bool = True) -> Iterator[tuple[slice, Batch]]:
        if len(self.batch.y) <= self.block_rows and not self.batch.rows.is_mapped:
            yield slice(0, len(self.batch.y)), self.batch
            return
        for start in range(0, len(self.batch.y), self.block_rows):
            batch = self.batch.between(start, start + self.block_rows)
            if read_x:
                batch = batch._replace(rows=batch.rows.loaded())
            yield slice(start, start + len(batch.y)), batch

    def paged_in(self, start: int) -> Batch:
        """The block from row `start` on, ready to be visited in any order."""
        batch = self.batch.between(start, start + self.block_rows)
        (rows := batch.rows.loaded()).page_in()
        return batch._replace(rows=rows)

    def shuffled_blocks(self, key: int) -> list[int]:
        """Their first rows."""
        starts = np.arange(0, len(self.batch.y), self.block_rows)
        return np.random.default_rng(self.key_at(key)).permutation(starts).tolist()

    def sweep(self, sweep: Sweep) -> Sums:
        number, context, theta, inverse = sweep
        self._swept, total = -1, None
        if inverse is not None:
            self._profiled = -1
        for place, batch in self.blocks(read_x=len(theta) > 1):
            if len(theta) == 1:
                batch = Batch(Dense.of(np.empty((len(batch.y), 0))), *batch[1:])
            sums = context.loss.sweep(
                batch, context, theta, inverse, self.state.at(place)
            )
            total = sums if total is None else added([total, sums])
        assert total is not None
        self._swept = number
        if total.diagonal is not None:
            total.diagonal[-1] = total.curvature
            self.diagonal, self._profiled = total.diagonal, number
        return total

    def state_at(self, snapshot: Snapshot) -> RowState:
        """Valid until the next call."""
        sweep, profile = snapshot
        if self._profiled != (profile.number if profile else 0):
            if profile:
                self.sweep(profile)
            else:
                self.state.norms[:], self.diagonal, self._profiled = 1, None, 0
        if self._swept != sweep.number:
            self.sweep(sweep)
        return self.state

    def margins_at(self, sweep: Sweep) -> Floats:
        if self._swept != sweep.number:
            self.sweep(sweep)
        return self.state.margins

    def importance(self, snapshot: Snapshot, floor: float) -> float:
        """The weighted sum of (curvature + floor) · norm over the rows."""
        per_weight, state = snapshot.sweep.context.per_weight, self.state_at(snapshot)
        return sampling.total_importance(self.batch.weight, per_weight, state, floor)


def added(terms: Sequence[Any]) -> Any:
    """The sum of numbers, arrays, or tuples of them, in order."""
    first = terms[0]
    if len(terms) == 1 or first is None:
        return first
    if not isinstance(first, tuple):
        return sum(terms[1:], first)
    fields = [added(field) for field in zip(*terms, strict=True)]
    return first._make(fields) if hasattr(first, "_make") else tuple(fields)
