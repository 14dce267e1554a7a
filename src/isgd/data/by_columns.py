"""Numbers in column order that are too large to copy."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from isgd._kernels.common import scan
from isgd._kernels.solver import table_sweep
from isgd.common.types import Array, Floats, Integers
from isgd.data.containers import c_ordered_floats
from isgd.data.storages import Dense
from isgd.data.table import Term

# A piece costs a call for each column, which this many rows outweigh.
_PIECE_ROWS = 4096
# Wider rows would make a block shorter than that.
MOST_COLUMNS = 1024


class ByColumns(Dense):
    """An array for each column. Like a memory map, it is read in `loaded` blocks.

    A sweep reads their columns in place. Only a kernel that needs rows gets a copy.
    """

    sweep_kernel = staticmethod(table_sweep.accumulate)

    def __init__(
        self,
        arrays: Sequence[Array],
        dtype: type,
        epsilon: float | Floats,
        is_mapped: bool = True,
    ) -> None:
        self._arrays, self._dtype = arrays, dtype
        self.n_rows, self.n_columns = len(arrays[0]), len(arrays)
        self.epsilon, self.is_mapped = epsilon, is_mapped

    @property
    def n_stored(self) -> int:
        return self.n_rows * self.n_columns

    @cached_property
    def terms(self) -> list[Term]:
        """Kept, as the kernel borrows the columns that are converted here."""
        columns = map(c_ordered_floats, self._arrays)
        return [Term(j, 1, None, values) for j, values in enumerate(columns)]

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        values: Array = np.empty((self.n_rows, self.n_columns), self._dtype)
        for start in range(0, self.n_rows, _PIECE_ROWS):
            rows = slice(start, start + _PIECE_ROWS)
            piece: Array = np.array(
                [array[rows] for array in self._arrays], self._dtype
            )
            scan.copy_by_tiles(piece.T, values[rows])
        return values

    def _at(self, rows: Integers | slice, is_mapped: bool) -> Self:
        arrays = [array[rows] for array in self._arrays]
        return type(self)(arrays, self._dtype, self.epsilon, is_mapped)

    def between(self, start: int, stop: int) -> Self:
        return self._at(slice(start, stop), self.is_mapped)

    def take(self, rows: Integers) -> Self:
        return self._at(rows, is_mapped=False)

    def loaded(self) -> Self:
        return self._at(slice(None), is_mapped=False) if self.is_mapped else self

    def page_in(self) -> None:
        """Copying a block reads it in order."""
