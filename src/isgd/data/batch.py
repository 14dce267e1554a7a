"""Rows with their labels."""

from typing import NamedTuple

import numpy as np

from isgd.common.types import Floats, Integers
from isgd.data.design import Design


class Batch(NamedTuple):
    """No `weight` means 1, and no `offset` means 0."""

    rows: Design
    y: Floats
    weight: Floats | None
    offset: Floats | None

    def between(self, start: int, stop: int) -> "Batch":
        """A view of rows `start` to `stop`."""
        return Batch(
            self.rows.between(start, stop),
            self.y[start:stop],
            None if self.weight is None else self.weight[start:stop],
            None if self.offset is None else self.offset[start:stop],
        )

    def take(self, rows: Integers) -> "Batch":
        """A loaded copy of some rows."""
        weight, offset = (None if one is None else one[rows] for one in self[2:])
        return Batch(self.rows.take(rows), self.y[rows], weight, offset)

    def weighted_sum(self, values: Floats) -> float:
        """Of a value for each row. A row of weight 0 may hold anything."""
        if self.weight is None:
            return float(values.sum())
        return float(np.where(self.weight > 0, values, 0) @ self.weight)

    def against_rest(self, k: int) -> "Batch":
        """From class indices to the binary problem of class k."""
        offset = None if self.offset is None else self.offset[:, k].copy()
        return Batch(self.rows, (self.y == k) * 1.0, self.weight, offset)
