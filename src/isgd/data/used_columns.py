"""Hashed features leave most columns empty. A fit need not carry those along."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from isgd.common.types import Floats, Integers, widened
from isgd.data.batch import Batch

Values = TypeVar("Values")

_LEAST_COLUMNS = 2**12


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
        wanted = wanted and rows.n_columns >= _LEAST_COLUMNS
        if wanted and (found := rows.without_empty_columns()):
            self._used, rows = found
            self.batch, self.names = batch._replace(rows=rows), self._used.data

    def narrowed(self, values: Values) -> Values:
        """From an array's last axis, drop the empty columns. Anything else passes."""
        if self._used is None or not isinstance(values, np.ndarray):
            return values
        return values.take(self._used, axis=-1)  # type: ignore[return-value]

    def widened(self, values: Floats) -> Floats:
        """The reverse, with zeros for the empty columns."""
        if self._used is None:
            return values
        return widened(values, self._used, self._n_columns)
