"""What an optimizer notes as it trains."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Self

import numpy as np

from isgd.common.types import Array
from isgd.optimizers.learner import Learner
from isgd.saving.checks import saved_records

BY_EPOCH = np.dtype([("loss", "f8"), ("rate", "f8"), ("nonzeros", "i8")])
DETAILED = np.dtype([*BY_EPOCH.descr, ("epoch", "f8"), ("objective", "f8")])
TRACE = np.dtype([("epoch", "f8"), ("loss", "f8")])
# A short fit notes its loss this often for the plot, if that costs next to nothing.
_TRACED_POINTS, _TRACED_ROWS = 32, 200


class History:
    """With an `objective`, each piece of an epoch gets a record; else each epoch."""

    def __init__(self, objective: Callable[[], float] | None = None) -> None:
        self.objective, self.dtype = objective, DETAILED if objective else BY_EPOCH
        self.records: list[tuple[float, ...]] = []
        self.trace: list[tuple[float, float]] = []
        self._tallied = 0.0, 0.0

    def note(self, learner: Learner, epoch: float, *, ends_epoch: bool) -> None:
        """After a piece. `epoch` counts the passes so far, with their fraction."""
        total, n_rows = learner.scalar("loss_sum"), learner.scalar("loss_rows")
        if n_new := n_rows - self._tallied[1]:
            loss = (total - self._tallied[0]) / n_new
            self.trace.append((epoch, loss))
            if self.objective:
                self.records.append((loss, *_state(learner), epoch, self.objective()))
        self._tallied = total, n_rows
        if ends_epoch:
            self.records += [] if self.objective else self._open_record(learner)
            learner.clear_tally()
            self._tallied = 0.0, 0.0

    def as_array(self, learner: Learner) -> Array:
        """With one more record for the rows since the last whole epoch."""
        return np.array(self.records + self._open_record(learner), self.dtype)

    def _open_record(self, learner: Learner) -> list[tuple[float, ...]]:
        if not (n_rows := learner.scalar("loss_rows")):
            return []
        unknown = (math.nan, math.nan) if self.dtype == DETAILED else ()
        return [(learner.scalar("loss_sum") / n_rows, *_state(learner), *unknown)]

    def snapshot(self) -> dict[str, Array]:
        return {
            "history": np.array(self.records, self.dtype),
            "trace": np.array(self.trace, TRACE),
        }

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> Self:
        history, records = cls(), snapshot["history"]
        history.dtype = DETAILED if records.dtype == DETAILED else BY_EPOCH
        history.records = saved_records("history", records, history.dtype).tolist()
        trace = snapshot.get("trace", np.zeros(0, TRACE))
        history.trace = saved_records("trace", trace, TRACE).tolist()
        return history


def pieces(n_rows: int, epochs: int, n_records: int | None) -> list[tuple[int, int]]:
    """Each one's first row, and the next one's."""
    n_traced = max(min(_TRACED_POINTS // epochs, n_rows // _TRACED_ROWS), 1)
    count = min(n_records or n_traced, n_rows)
    return [*pairwise(k * n_rows // count for k in range(count + 1))]


def _state(learner: Learner) -> tuple[float, int]:
    counts = (int(np.count_nonzero(coef != 0)) for coef in learner.coef_blocks())
    return learner.rate, sum(counts)
