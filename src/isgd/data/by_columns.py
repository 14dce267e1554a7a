"""Numbers in column order, read in place."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from isgd._kernels.solver import table_rows, table_sweep
from isgd.common.types import Array, Floats, Integers
from isgd.data.containers import c_ordered_floats, is_kernel_ready
from isgd.data.design import Chosen, cached_rows
from isgd.data.storages import Dense
from isgd.data.table import Term

# A kernel looks up each column of a block. Wider rows would make it too short for that.
MOST_COLUMNS = 1024


class ByColumns(Dense):
    """An array for each column. Like a memory map, it is read in `loaded` blocks.

    A sweep reads their columns in place. Only rows that are drawn, or a block whose
    `values` a kernel asks for, are copied to row order.
    """

    value_cost, row_cost = 0.5, 0.7
    sweep_kernel = staticmethod(table_sweep.accumulate)
    moments_kernel = staticmethod(table_sweep.add_moments)
    gram_product_kernel = staticmethod(table_sweep.add_gram_product)

    def __init__(self, arrays: Sequence[Array], epsilon: float | Floats) -> None:
        self.n_rows, self.n_columns = len(arrays[0]), len(arrays)
        self.first_row, self.epsilon, self.is_mapped = 0, epsilon, True
        self._whole = [Term(j, 1, None, array) for j, array in enumerate(arrays)]
        self._unready = {j: a for j, a in enumerate(arrays) if not is_kernel_ready(a)}

    @property
    def n_stored(self) -> int:
        return self.n_rows * self.n_columns

    @cached_property
    def terms(self) -> list[Term]:
        """Of a block. Kept, as the kernel borrows the columns that are converted."""
        terms = [*self._whole]
        rows = slice(self.first_row, self.first_row + self.n_rows)
        for j, array in self._unready.items():
            terms[j] = Term(j, 1, None, c_ordered_floats(array[rows]))
        return terms

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        return self.take(np.arange(self.n_rows)).values

    def between(self, start: int, stop: int) -> Self:
        """It shares the whole columns, so it costs nothing for each."""
        block, rows = copy.copy(self), range(self.n_rows)[start:stop]
        block.first_row, block.n_rows = self.first_row + rows.start, len(rows)
        for name in ("terms", "values"):
            vars(block).pop(name, None)
        return block

    def loaded(self) -> Self:
        block = self.between(0, self.n_rows) if self.is_mapped else self
        block.is_mapped = False
        return block

    def page_in(self) -> None:
        """Copying a block reads it in order."""

    def take(self, rows: Integers) -> Dense:  # type: ignore[override]
        values = np.empty((len(rows), self.n_columns))
        table_rows.gather(self, self.terms, None, rows, values)
        return Dense(values, values.shape, self.epsilon)

    def dense_blocks(
        self, chosen: Chosen, factors: Floats | None = None, n_outputs: int = 1
    ) -> Iterator[tuple[slice, Floats]]:
        width, (rows, columns, centre) = self.width(chosen), chosen
        size = cached_rows(width * n_outputs)
        room = np.empty((min(size, len(rows)), width))
        terms = self.terms if columns is None else [self.terms[j] for j in columns]
        for start in range(0, len(rows), size):
            place, z = slice(start, start + size), room[: len(rows) - start]
            table_rows.gather(self, terms, centre, rows[place], z)
            if factors is not None:
                z *= factors[place, None]
            yield place, z
