"""What the training loop needs from an update rule and its state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from isgd.common.types import ALL, Array, Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.data.margins import checked_margins
from isgd.exceptions import DivergenceError
from isgd.model.losses import Loss

# Steps have blown up at this multiple of the starting model's loss.
BLOW_UP = 1000
_BLOCK = 2**15


class Learner(ABC):
    """A rule bound to its state, all of which is NumPy arrays."""

    at: ClassVar[dict[str, int]]  # the place of each of `scalars`
    remedy: ClassVar[str]  # what to use if the steps diverge
    sweeps = False  # whether each step touches every column
    stepper: Any  # the kernel, which works on `arrays`

    def __init__(self, loss: Loss, n_columns: int, coef_init: Floats | None) -> None:
        self.loss, self.n_columns = loss, n_columns
        self.coef_init = None if coef_init is None else coef_init.copy()
        self.scalars = np.zeros(len(self.at))

    def scalar(self, name: str) -> float:
        return float(self.scalars[self.at[name]])

    def start_intercept(self, intercept: float) -> None:
        """Before the first row."""
        self.scalars[self.at["intercept"]] = intercept

    def learn(self, batch: Batch, order: Integers | None, start: int, size: int) -> int:
        """Learn rows order[:size], or `size` rows from `start`.

        Returns -1, or a row that was not finite; the state is then spoilt.
        """
        return self.stepper.learn(batch, order, start, size)

    @abstractmethod
    def finish_pass(self, batch: Batch, *, ends_epoch: bool) -> None:
        """Complete a pass over `batch`, and raise if it blew up."""

    def refuse_blow_up(self, batch: Batch) -> None:
        """Compare the model with the start, on this batch and on the rows before."""
        loss = self.mean_deviance(batch, *self.read())
        starts = [None] if self.coef_init is None else [None, self.coef_init]
        usual = max(self.null_loss, *(self.mean_deviance(batch, w) for w in starts))
        # A start that fits every row exactly gives nothing to compare with.
        if not (loss <= BLOW_UP * usual if usual else math.isfinite(loss)):
            raise self.divergence(f"the loss rose from {usual:.3g} to {loss:.3g}")

    @property
    def null_loss(self) -> float:
        """The zero model's mean deviance on the last rows of every pass so far."""
        return self.scalar("null_loss_sum") / self.scalar("null_loss_rows")

    @np.errstate(over="ignore", invalid="ignore")
    def mean_deviance(
        self, batch: Batch, coef: Floats | None, intercept: float = 0.0
    ) -> float:
        """Over the rows of positive weight. No `coef` means the zero model."""
        total = n_rows = 0.0
        for start in range(0, batch.rows.n_rows, _BLOCK):
            rows, y, weight, offset = batch.between(start, start + _BLOCK)
            margins = np.zeros(len(y)) if offset is None else offset.copy()
            if coef is not None:
                margins += rows.product(coef[None], np.array([intercept]))[:, 0]
            weight = np.ones(len(y)) if weight is None else weight
            counted = weight > 0
            deviances = self.loss.half_deviance(y, margins)
            total += float(deviances[counted] @ weight[counted])
            n_rows += counted.sum()
        return float(total / n_rows)

    def divergence(self, symptom: str) -> Exception:
        return DivergenceError(
            f"The steps diverged: {symptom}. Lower learning_rate, scale the columns, "
            f"or use {self.remedy}."
        )

    def overflow_error(self, row: int) -> Exception:
        """Why a row of finite values gave a margin or a step that is not."""
        return self.divergence(f"the step of row {row} overflowed")

    @abstractmethod
    def checkpoint(self, rows: Design) -> Callable[[], None]:
        """A function that undoes a pass over `rows`."""

    @abstractmethod
    def read(self, columns: Integers | slice = ALL) -> tuple[Floats, float]:
        """A copy of these columns' coefficients, and the intercept."""

    def margins(
        self, rows: Design, names: list[object] | None, offset: Floats | None
    ) -> Floats:
        intercept = np.array([self.read(slice(0))[1]])
        return checked_margins(
            rows, lambda columns: self.read(columns)[0], intercept, offset, names
        )

    def coef_blocks(self) -> Iterator[Floats]:
        """All coefficients, in pieces that stay in the cache."""
        for start in range(0, self.n_columns, _BLOCK):
            yield self.read(slice(start, start + _BLOCK))[0]

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """The state itself, by name. Its layout is part of the file format."""

    def check_indices(self) -> None:  # noqa: B027
        """Raise if loaded `arrays` would send a kernel out of bounds."""

    @property
    @abstractmethod
    def rate(self) -> float:
        """That of the last update."""

    @property
    def n_updates(self) -> int:
        return int(self.scalar("n_updates"))

    def clear_tally(self) -> None:
        self.scalars[self.at["loss_sum"]] = self.scalars[self.at["loss_rows"]] = 0


def copy_at(table: Floats, columns: Integers | slice, axis: int = 0) -> Floats:
    """These columns, which lie along `axis`. `take` is quicker than indexing."""
    if isinstance(columns, slice):
        return table[(ALL,) * axis + (columns,)].copy()
    return table.take(columns, axis)
