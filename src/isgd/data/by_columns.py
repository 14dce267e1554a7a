"""A frame of numbers that is too large to copy."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from isgd._kernels.common import scan
from isgd.common.types import Array, Floats, Integers
from isgd.data.design import cached_rows
from isgd.data.storages import Dense


class ByColumns(Dense):
    """An array for each column. Like a memory map, it is read in `loaded` blocks."""

    def __init__(
        self, arrays: Sequence[Array], dtype: type, epsilon: float | Floats
    ) -> None:
        shape = len(arrays[0]), len(arrays)
        super().__init__(np.empty(0, dtype), shape, epsilon, is_mapped=True)
        self._arrays = arrays

    @property
    def n_stored(self) -> int:
        return self.n_rows * self.n_columns

    def _at(self, rows: Integers | slice) -> Self:
        arrays = [array[rows] for array in self._arrays]
        return type(self)(arrays, self.values.dtype.type, self.epsilon)

    def between(self, start: int, stop: int) -> Self:
        return self._at(slice(start, stop))

    def take(self, rows: Integers) -> Dense:  # type: ignore[override]
        return self._at(rows).loaded()

    def loaded(self) -> Dense:  # type: ignore[override]
        values = np.empty((self.n_rows, self.n_columns), self.values.dtype)
        # Each piece costs a call for each column, which 4,096 rows outweigh.
        size = max(cached_rows(self.n_columns), 4096)
        for rows in (slice(k, k + size) for k in range(0, self.n_rows, size)):
            piece = np.array([array[rows] for array in self._arrays], values.dtype)
            scan.copy_by_tiles(piece.T, values[rows])
        return Dense(values, values.shape, self.epsilon)
