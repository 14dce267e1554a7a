"""Some rows, and the means to visit them."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np

from isgd import _maps
from isgd._aligned import aligned_zeros
from isgd._kernels import class_sweep, evaluate, sweep, visits
from isgd._types import Array, Batch, Floats, Integers, Rows
from isgd.solver.messages import Frame, Kept, Sample, Sums

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A kernel call reads about this many values, so that Ctrl-C is seen soon.
VALUES_A_CALL = 2**24
# What one step of the counter adds to a key; see hashing.pxd.
_KEY_STRIDE = 0x9E3779B97F4A7C15


class Run(NamedTuple):
    """Consecutive visits that one kernel call can make."""

    batch: Batch
    kept: Kept
    rows: Integers  # in `batch`
    place: slice  # among all visits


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

    def runs(self, rows: Integers, most: int) -> Iterator["Run"]:
        """Cut visits after every `most`, and where they leave a block of a map."""
        block, start = (self.batch, self.kept), None
        for done in range(0, len(rows), most):
            some = rows[done : done + most]
            if not self.is_mapped:
                yield Run(*block, some, slice(done, done + len(some)))
                continue
            for low, high in pairwise(self._block_ends(some)):
                if start != (first := int(some[low] - some[low] % self.rows_a_call)):
                    block, start = self.paged_in(first), first
                yield Run(
                    *block, some[low:high] - first, slice(done + low, done + high)
                )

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

    def visits(
        self, frame: Frame, sample: Sample, load: float
    ) -> tuple[Integers, Floats]:
        """Rows to visit, and the share of all weight that each stands for.

        They come in row order, but a memory map's blocks come in random order.
        """
        rows, shares = _room(sample, load, math.inf)
        size, step = 0, self.rows_a_call if self.is_mapped else len(self.batch.y) + 1
        for start in self.shuffled_blocks(sample.key) if self.is_mapped else [0]:
            room = rows[size:], shares[size:]
            count = self._choose(frame, sample, start, start + step, *room, split=True)
            rows[size : size + count] += start
            size += count
        return rows[:size], shares[:size]

    def shuffled_blocks(self, key: int) -> list[int]:
        """Their first rows."""
        starts = np.arange(0, len(self.batch.y), self.rows_a_call)
        return np.random.default_rng(self.key_at(key)).permutation(starts).tolist()

    def shuffle(self, rows: Integers, shares: Floats, key: int) -> None:
        """Shuffle visits; in a memory map, only within its blocks."""
        ends = self._block_ends(rows) if self.is_mapped else [0, len(rows)]
        for low, high in pairwise(ends):
            visits.shuffle(rows[low:high], shares[low:high], self.key_at(key, low))

    def _block_ends(self, rows: Integers) -> list[int]:
        """Where visits begin, leave one block for another, and end."""
        ends, size = [0], self.rows_a_call
        for start in range(0, len(rows), size):
            blocks = rows[start : start + size + 1] // size
            ends += (start + 1 + np.flatnonzero(np.diff(blocks))).tolist()
        return [*ends, len(rows)]

    def sampled(
        self, frame: Frame, sample: Sample
    ) -> Iterator[tuple[Batch, Kept, Integers, Floats]]:
        """Visits block by block, in row order, and with no row twice."""
        for k, (batch, kept) in enumerate(self.blocks()):
            load = visits.total_load(batch.weight, frame.per_weight, kept, sample.floor)
            rows, shares = _room(sample, load, len(batch.y))
            ends = k * self.rows_a_call, k * self.rows_a_call + len(batch.y)
            count = self._choose(frame, sample, *ends, rows, shares, split=False)
            yield batch, kept, rows[:count], shares[:count]

    def _choose(
        self,
        frame: Frame,
        sample: Sample,
        start: int,
        stop: int,
        rows: Integers,
        shares: Floats,
        *,
        split: bool,
    ) -> int:
        weight = self.batch.weight
        return visits.choose(
            None if weight is None else weight[start:stop],
            frame.per_weight,
            self.kept.between(start, stop),
            sample.floor,
            sample.size / sample.load,
            split,
            self.key_at(sample.key, start),
            rows,
            shares,
        )


def _room(sample: Sample, load: float, most: float) -> tuple[Integers, Floats]:
    """For the visits to rows that have this `load`."""
    expected = sample.size * load / sample.load if load else 0.0
    room = int(min(expected + 6 * math.sqrt(expected) + 16, most)) + 1
    return np.empty(room, np.int64), np.empty(room)


class Partitions:
    """All rows of a fit, visited in turn. The solver reaches them only through this.

    Subclasses in isgd/scaling visit them on threads or on a cluster.
    """

    n_threads = 1
    # Nanoseconds of work that each visit to all partitions loses besides, and that
    # each number costs which all partitions receive or return.
    call_cost = number_cost = 0.0

    def __init__(self, partitions: Sequence[Partition]) -> None:
        self.partitions, self.names = partitions, partitions[0].names
        self.n_columns = partitions[0].batch.rows.n_columns
        # All rows as one partition, where they share one memory.
        self.whole = partitions[0] if len(partitions) == 1 else None

    def __len__(self) -> int:
        return len(self.partitions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Subclasses let go of their workers here."""

    def each(
        self, function: Callable[[Any], Result], items: Sequence[Any]
    ) -> list[Result]:
        """`function` of each item, on the threads of this process if it has any."""
        return [function(item) for item in items]

    def map(
        self,
        function: Callable[Concatenate[Partition, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        """`function` of each partition, always in the same order."""
        if self.n_threads == 1:
            return [function(part, *args, **kwargs) for part in self.partitions]
        return self.each(lambda part: function(part, *args, **kwargs), self.partitions)

    def total(
        self,
        function: Callable[Concatenate[Partition, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """The sum of what `map` returns, which a cluster forms on its workers."""
        return added(self.map(function, *args, **kwargs))

    def sweep(self, frame: Frame, theta: Floats, inverse_metric: Floats | None) -> Sums:
        """The only call that may change what a partition keeps."""
        return self.total(Partition.sweep, frame, theta, inverse_metric)

    def load(self, frame: Frame, floor: float) -> float:
        return self.total(Partition.load, frame, floor)

    def derived(self, change: Callable[[Batch], Batch]) -> "Partitions":
        """The same rows, each batch changed into one with a single output."""
        return Partitions([derived(part, change) for part in self.partitions])


def derived(part: Partition, change: Callable[[Batch], Batch]) -> Partition:
    return Partition(change(part.batch), 1, part.names, part.first_row)


def added(terms: Sequence[Any]) -> Any:
    """The sum of numbers, arrays, or tuples of them, in order."""
    first = terms[0]
    if len(terms) == 1 or first is None:
        return first
    if not isinstance(first, tuple):
        return sum(terms[1:], first)
    fields = [added(field) for field in zip(*terms, strict=True)]
    return first._make(fields) if hasattr(first, "_make") else tuple(fields)
