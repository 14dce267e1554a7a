"""What the training loop needs from an update rule and its state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from isgd.common.types import ALL, Array, Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Design

_BLOCK = 2**15


class Learner(ABC):
    """A rule bound to its state, all of which is NumPy arrays."""

    n_columns: int
    coef_init: Floats | None
    sweeps = False  # whether each step visits every column

    @abstractmethod
    def learn(self, batch: Batch, order: Integers | None, start: int, size: int) -> int:
        """Learn rows order[:size], or `size` rows from `start`.

        Returns -1, or a row that was not finite; the state is then spoilt.
        """

    @abstractmethod
    def learn_one(self, x: object, y: float) -> bool:
        """Learn a plain float64 row. On anything unusual, do nothing and say False."""

    @abstractmethod
    def finish_pass(self, batch: Batch, *, ends_epoch: bool) -> None:
        """Complete a pass over `batch`, and raise if it blew up."""

    @abstractmethod
    def overflow_error(self, row: int) -> Exception:
        """Why a row of finite values gave a margin or a step that is not."""

    @abstractmethod
    def checkpoint(self, rows: Design) -> Callable[[], None]:
        """A function that undoes a pass over `rows`."""

    @abstractmethod
    def read(self, columns: Integers | slice = ALL) -> tuple[Floats, float]:
        """A copy of these columns' coefficients, and the intercept."""

    def coef_blocks(self) -> Iterator[Floats]:
        """All coefficients, in pieces that stay in the cache."""
        for start in range(0, self.n_columns, _BLOCK):
            yield self.read(slice(start, start + _BLOCK))[0]

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """The state itself, by name. Its layout is part of the file format."""

    @abstractmethod
    def check_indices(self) -> None:
        """Raise if loaded `arrays` would send a kernel out of bounds."""

    @property
    @abstractmethod
    def n_updates(self) -> int: ...

    @abstractmethod
    def tally(self) -> tuple[float, float] | None:
        """The mean loss since `clear_tally` and the last rate, or None if no rows."""

    @abstractmethod
    def clear_tally(self) -> None: ...


def copy_at(table: Floats, columns: Integers | slice, axis: int = 0) -> Floats:
    """These columns, which lie along `axis`. `take` is quicker than indexing."""
    if isinstance(columns, slice):
        return table[(ALL,) * axis + (columns,)].copy()
    return table.take(columns, axis)
