"""All rows of a fit, and how calls reach each part of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from isgd.data.batch import Batch
from isgd.model.losses.base import Sums
from isgd.solver.rows.partition import Partition, Snapshot, Sweep, added

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# A map that returns a list, and may use threads.
Each = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


def in_turn(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    return [*map(function, items)]


class Partitions:
    """Visited in turn. Subclasses in parallel/ use threads or a cluster."""

    n_threads = 1
    # Nanoseconds of work that each visit to all partitions loses besides, and that
    # each number costs which all partitions receive or return.
    call_cost = number_cost = 0.0

    def __init__(self, partitions: Sequence[Partition]) -> None:
        self.partitions, self.names = partitions, partitions[0].names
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
        return in_turn(function, items)

    def map(
        self,
        function: Callable[Concatenate[Partition, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        """`function` of each partition, always in the same order."""
        return self.each(lambda part: function(part, *args, **kwargs), self.partitions)

    def total(
        self,
        function: Callable[Concatenate[Partition, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """The sum of what `map` returns, which a cluster forms on its workers."""
        return added(self.map(function, *args, **kwargs))

    def sweep(self, sweep: Sweep) -> Sums:
        return self.total(Partition.sweep, sweep)

    def importance(self, snapshot: Snapshot, floor: float) -> float:
        return self.total(Partition.importance, snapshot, floor)

    def of_class(self, k: int | None) -> "Partitions":
        """Class k against the rest, or for None these rows as they are."""
        return self if k is None else self.derived(partial(Batch.against_rest, k=k))

    def derived(self, change: Callable[[Batch], Batch]) -> "Partitions":
        """The same rows, each batch changed into one with a single output."""
        return Partitions([derived(part, change) for part in self.partitions])


def derived(part: Partition, change: Callable[[Batch], Batch]) -> Partition:
    return Partition(change(part.batch), 1, part.names, part.first_row)
