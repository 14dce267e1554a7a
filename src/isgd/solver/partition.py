"""Some rows, and the means to visit them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from isgd._kernels import evaluate, sweep, visits
from isgd._types import Array, Batch, Floats, Integers, Rows
from isgd.solver.messages import Frame, Kept, Sample, Sums, lane_width

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A kernel call reads about this many values, so that Ctrl-C is seen soon.
VALUES_A_CALL = 2**24


class Partition:
    """A batch, with what its last sweep found."""

    def __init__(
        self, batch: Batch, n_outputs: int, names: Sequence[object] | None = None
    ) -> None:
        self.batch, self.n_outputs, self.names = batch, n_outputs, names
        rows = batch.rows
        n_rows, self.is_dense = rows.n_rows, rows.columns is None
        self.kept = Kept(
            np.empty(n_rows if n_outputs == 1 else (n_rows, n_outputs)),
            np.empty(n_rows),
            np.ones(n_rows, np.float32),
        )
        self.diagonal: Floats | None = None  # this partition's part; intercept last
        self.scratch = np.empty(2 * rows.n_columns + 8)
        self.row_size = rows.n_stored // max(n_rows, 1) + 1
        self.rows_a_call = VALUES_A_CALL // ((self.row_size + 16) * n_outputs) + 1

    def blocks(self) -> Iterator[tuple[Batch, Kept]]:
        n_rows = self.batch.rows.n_rows
        if n_rows <= self.rows_a_call:
            yield self.batch, self.kept
            return
        for start in range(0, n_rows, self.rows_a_call):
            stop = start + self.rows_a_call
            yield self.batch.between(start, stop), self.kept.between(start, stop)

    def index_of(self, columns: Integers | None) -> Array | None:
        """Chosen columns as the kernels take them; see centred.pxd."""
        if columns is None or self.is_dense:
            return None if columns is None else columns.astype(np.int32)
        slot = np.full(self.batch.rows.n_columns, -1, np.int32)
        slot[columns] = np.arange(len(columns))
        return slot

    def sweep(self, frame: Frame, theta: Floats, inverse_metric: Floats | None) -> Sums:
        """`theta` has a row for each column of X, or only the intercept's row."""
        n_outputs = self.n_outputs
        by_column = n_outputs > 1 and not self.is_dense and len(theta) > 1
        if by_column:
            coef = np.zeros((len(theta), lane_width(n_outputs)))
            coef[:, :n_outputs] = theta
        else:
            coef = theta.T.copy()
            if frame.centre is not None:
                coef[:, -1] -= coef[:, :-1] @ frame.centre
        gradient = np.zeros(coef.shape)
        diagonal = None if inverse_metric is None else np.zeros(len(theta))
        loss = curvature = 0.0
        for batch, kept in self.blocks():
            if len(theta) == 1:
                no_columns = Rows(batch.y, None, None, len(batch.y), 0)
                batch = Batch(no_columns, *batch[1:])
            block_loss, block_curvature = sweep.accumulate(
                batch,
                frame,
                coef,
                inverse_metric,
                gradient,
                diagonal,
                kept,
                self.scratch,
            )
            loss += block_loss
            curvature += block_curvature
        if diagonal is not None:
            diagonal[-1] = curvature
            self.diagonal = diagonal
        gradient = gradient[:, :n_outputs] if by_column else gradient.T
        return Sums(loss, curvature, np.ascontiguousarray(gradient), diagonal)

    def least_loss(self, frame: Frame) -> float:
        """This partition's term of the mean loss if each row had its own margin."""
        total = 0.0
        for (_, y, weight, _), _ in self.blocks():
            values = np.empty(len(y))
            evaluate.least_losses(frame.code, y, values)
            total += float(values.sum() if weight is None else values @ weight)
        return total * frame.per_weight

    def load(self, frame: Frame, floor: float) -> float:
        """The weighted sum of (curvature + floor) * norm over the rows."""
        return visits.total_load(self.batch.weight, frame.per_weight, self.kept, floor)

    def visits(
        self, frame: Frame, sample: Sample, load: float, *, split: bool
    ) -> tuple[Integers, Floats]:
        """Rows to visit, in order, and the share of all weight that each stands for."""
        expected = sample.size * load / sample.load if load else 0.0
        room = expected + 6 * math.sqrt(expected) + 16
        room = int(room if split else min(room, self.batch.rows.n_rows)) + 1
        rows, shares = np.empty(room, np.int64), np.empty(room)
        size = visits.choose(
            self.batch.weight,
            frame.per_weight,
            self.kept,
            sample.floor,
            sample.size / sample.load,
            split,
            sample.key,
            rows,
            shares,
        )
        return rows[:size], shares[:size]


class Partitions:
    """All rows of a fit. The solver reaches them only through `map`."""

    def __init__(self, partitions: Sequence[Partition]) -> None:
        self.partitions = partitions

    def __len__(self) -> int:
        return len(self.partitions)

    def map(
        self,
        function: Callable[Concatenate[Partition, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        """`function` of each partition, always in the same order."""
        return [function(part, *args, **kwargs) for part in self.partitions]
