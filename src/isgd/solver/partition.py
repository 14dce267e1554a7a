"""Some rows, and a sweep over them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from isgd import _maps
from isgd._aligned import aligned_zeros
from isgd._kernels import class_sweep, evaluate, sweep, visits
from isgd._types import Array, Batch, Floats, Integers, Rows
from isgd.solver.messages import Frame, Kept, Sums

# A kernel call reads about this many values, so that Ctrl-C is seen soon.
VALUES_A_CALL = 2**24
# What one step of the counter adds to a key; see hashing.pxd.
_KEY_STRIDE = 0x9E3779B97F4A7C15


class Partition:
    """A batch, with what its last sweep found.

    Its rows may be a memory map, so they are read through `blocks` or `runs`.
    """

    def __init__(
        self,
        batch: Batch,
        n_outputs: int,
        names: Sequence[object] | None = None,
        first_row: int = 0,
    ) -> None:
        self.batch, self.n_outputs, self.names = batch, n_outputs, names
        self.first_row = first_row
        rows = batch.rows
        n_rows, self.is_dense = rows.n_rows, rows.columns is None
        self.kept = Kept(
            np.empty(n_rows if n_outputs == 1 else (n_rows, n_outputs)),
            np.empty(n_rows),
            np.ones(n_rows),
        )
        self.diagonal: Floats | None = None  # this partition's part; intercept last
        self.scratch = aligned_zeros(2 * rows.n_columns + 8)
        self.row_size = rows.n_stored // max(n_rows, 1) + 1
        self.rows_a_call = VALUES_A_CALL // ((self.row_size + 16) * n_outputs) + 1
        self.is_mapped = _maps.is_mapped(rows.values)
        if self.is_mapped:
            self.rows_a_call = _maps.block_rows(rows)

    def between(self, start: int, stop: int) -> Self:
        """Some of the rows, which share their memory with these."""
        part = copy.copy(self)
        part.batch = self.batch.between(start, stop)
        part.kept = self.kept.between(start, stop)
        part.first_row += start
        part.scratch = aligned_zeros(len(self.scratch))
        return part

    def key_at(self, key: int, row: int = 0) -> int:
        """The random stream of `key`, from this row's place among all rows on."""
        return (key + (self.first_row + row) * _KEY_STRIDE) % 2**64

    def blocks(self, *, read_x: bool = True) -> Iterator[tuple[Batch, Kept]]:
        n_rows = self.batch.rows.n_rows
        if n_rows <= self.rows_a_call and not self.is_mapped:
            yield self.batch, self.kept
            return
        for start in range(0, n_rows, self.rows_a_call):
            yield self._block(start, read_x)

    def _block(self, start: int, read_x: bool = True) -> tuple[Batch, Kept]:
        stop = start + self.rows_a_call
        batch = self.batch.between(start, stop)
        if read_x and self.is_mapped:
            batch = batch._replace(rows=_maps.readable(batch.rows))
        return batch, self.kept.between(start, stop)

    def paged_in(self, start: int) -> tuple[Batch, Kept]:
        """The block from row `start` on, ready to be visited in any order."""
        batch, kept = self._block(start)
        _maps.page_in(batch.rows)
        return batch, kept

    def index_of(self, columns: Integers | None) -> Array | None:
        """Chosen columns as the kernels take them; see centred.pxd."""
        if columns is None or self.is_dense:
            return None if columns is None else columns.astype(np.int32)
        slot = np.full(self.batch.rows.n_columns, -1, np.int32)
        slot[columns] = np.arange(len(columns))
        return slot

    def sweep(self, frame: Frame, theta: Floats, inverse_metric: Floats | None) -> Sums:
        """`theta` has a row for each column of X, or only the intercept's row."""
        accumulate: Callable[..., tuple[float, float]] = sweep.accumulate
        used = slice(len(theta)), slice(self.n_outputs)
        if self.n_outputs > 1:
            accumulate = partial(class_sweep.accumulate, scratch=self.scratch)
            coef = class_sweep.padded_table(len(theta) - 1, self.n_outputs)
            gradient = class_sweep.padded_table(len(theta) - 1, self.n_outputs)
            coef[used] = theta
        else:
            coef, gradient = theta.copy(), np.zeros(theta.shape)
            if frame.centre is not None:
                coef[-1] -= frame.centre @ coef[:-1]
        diagonal = None if inverse_metric is None else np.zeros(len(theta))
        loss = curvature = 0.0
        for batch, kept in self.blocks(read_x=len(theta) > 1):
            if len(theta) == 1:
                no_columns = Rows(batch.y, None, None, len(batch.y), 0)
                batch = Batch(no_columns, *batch[1:])
            block_loss, block_curvature = accumulate(
                batch, frame, coef, inverse_metric, gradient, diagonal, kept
            )
            loss += block_loss
            curvature += block_curvature
        if diagonal is not None:
            diagonal[-1] = curvature
            self.diagonal = diagonal
        return Sums(loss, curvature, np.ascontiguousarray(gradient[used]), diagonal)

    def least_loss(self, frame: Frame) -> float:
        """This partition's term of the mean loss if each row had its own margin."""
        total = 0.0
        for (_, y, weight, _), _ in self.blocks(read_x=False):
            values = np.zeros(len(y))
            evaluate.add_least_losses(frame.code, y, values)
            total += float(values.sum() if weight is None else values @ weight)
        return total * frame.per_weight

    def load(self, frame: Frame, floor: float) -> float:
        """The weighted sum of (curvature + floor) * norm over the rows."""
        return visits.total_load(self.batch.weight, frame.per_weight, self.kept, floor)

    def shuffled_blocks(self, key: int) -> list[int]:
        """Their first rows."""
        starts = np.arange(0, len(self.batch.y), self.rows_a_call)
        return np.random.default_rng(self.key_at(key)).permutation(starts).tolist()
