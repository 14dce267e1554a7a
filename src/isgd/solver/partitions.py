"""All rows of a fit, and how calls reach each part of them."""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from isgd._types import Batch, Floats
from isgd.solver.messages import Frame, Sums
from isgd.solver.partition import Partition

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Partitions:
    """All rows of a fit, visited in turn. The solver reaches them only through this.

    Subclasses in isgd/scaling visit them on threads or on a cluster.
    """

    n_threads = 1
    n_sweeps = 0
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
