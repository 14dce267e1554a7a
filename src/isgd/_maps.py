"""Rows in a memory map, which are read in blocks and never converted whole."""

import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np

from isgd._conversion import c_ordered_floats
from isgd._types import Array, Rows

# A block has about this many values. A smaller map counts as an ordinary array.
BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Unconverted:
    """Values of another type or order. No kernel takes it for an array."""

    source: Array

    def __getitem__(self, rows: slice) -> "Unconverted":
        return Unconverted(self.source[rows])


def is_mapped(values: Any) -> bool:
    if isinstance(values, Unconverted):
        return True
    if values.size <= BLOCK_VALUES:
        return False
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


def block_rows(rows: Rows) -> int:
    """A row's labels and temporaries count as 16 values."""
    return BLOCK_VALUES // (rows.n_stored // max(rows.n_rows, 1) + 16) + 1


def floats_or_unconverted(values: Array) -> Any:
    """`c_ordered_floats`, unless that would load a map."""
    if is_mapped(values):
        floats = values.dtype in (np.float64, np.float32)
        if not (floats and values.flags.c_contiguous and values.flags.aligned):
            return Unconverted(values)
    return c_ordered_floats(values)


def readable(block: Rows) -> Rows:
    """A block of mapped rows as the kernels take it."""
    values: Any = block.values
    if not isinstance(values, Unconverted):
        return block
    if block.starts is None or block.columns is None:
        return block._replace(values=c_ordered_floats(values.source))
    stored = slice(block.starts[0], block.starts[-1])
    return block._replace(
        values=c_ordered_floats(values.source[stored]),
        columns=block.columns[stored],
        starts=block.starts - block.starts[0],
    )


def page_in(block: Rows) -> None:
    """Touch each page in order, so that the system reads ahead and does not seek."""
    arrays = [block.values.reshape(-1)]
    if block.starts is not None and block.columns is not None:
        stored = slice(block.starts[0], block.starts[-1])
        arrays = [block.values[stored], block.columns[stored]]
    for array in arrays:
        np.count_nonzero(array[:: mmap.PAGESIZE // array.itemsize])
