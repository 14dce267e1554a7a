"""Hashed features leave most columns empty. A fit need not carry those along."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from isgd import _maps
from isgd._types import Batch, Floats, Integers

Values = TypeVar("Values")

_LEAST_COLUMNS = 2**12
# With more values a column, their new indices would outweigh what the solver saves.
_MOST_VALUES_A_COLUMN = 4


class UsedColumns:
    """`batch` without its empty columns, or as it was if that gains little.

    Its `names` let messages speak of the original columns.
    """

    def __init__(
        self, batch: Batch, names: Sequence[object] | None, *, wanted: bool = True
    ) -> None:
        self.batch, self.names, rows = batch, names, batch.rows
        self._n_columns = rows.n_columns
        self._used: Integers | None = None
        if (
            not wanted
            or rows.columns is None
            or rows.n_columns < _LEAST_COLUMNS
            or not 0 < len(rows.columns) < _MOST_VALUES_A_COLUMN * rows.n_columns
            or _maps.is_mapped(rows.values)
        ):
            return
        is_used = np.zeros(rows.n_columns, bool)
        is_used[rows.columns] = True
        if len(used := np.flatnonzero(is_used)) > rows.n_columns // 2:
            return
        place = np.empty(rows.n_columns, rows.columns.dtype)
        place[used] = np.arange(len(used))
        rows = rows._replace(columns=place.take(rows.columns), n_columns=len(used))
        self.names, self._used = used.data, used
        rows = rows._replace(epsilon=self.narrowed(rows.epsilon))
        self.batch = batch._replace(rows=rows)

    def narrowed(self, values: Values) -> Values:
        """From an array's last axis, drop the empty columns. Anything else passes."""
        if self._used is None or not isinstance(values, np.ndarray):
            return values
        return values.take(self._used, axis=-1)  # type: ignore[return-value]

    def widened(self, values: Floats) -> Floats:
        """The reverse, with zeros for the empty columns."""
        if self._used is None:
            return values
        wide = np.zeros((*values.shape[:-1], self._n_columns))
        wide[..., self._used] = values
        return wide
