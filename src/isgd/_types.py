"""The plain data that passes from Python to the kernels."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
# Whatever users hold: arrays, lists, SciPy sparse matrices, frames and series.
Data: TypeAlias = Any

ALL = slice(None)
EPSILON = float(np.finfo(np.float64).eps)
_EPSILONS = {code: float(np.finfo(code).eps) for code in "ef"}


def epsilon_of(dtype: np.dtype[Any]) -> float:
    """The relative rounding of such values, once they are float64 or float32."""
    return _EPSILONS.get(dtype.char, EPSILON)


def float_type(dtype: np.dtype[Any]) -> type:
    """float32 if that holds such values exactly, or else float64."""
    small = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return np.float32 if small else np.float64


def are_few(n_values: int, n_columns: int) -> bool:
    """Whether to copy the column of each stored value, and not all columns."""
    return n_values < n_columns // 4


class Rows(NamedTuple):
    """X as the kernels read it: a C-ordered array, or the three arrays of CSR."""

    values: Array
    columns: Array | None
    starts: Array | None
    n_rows: int
    n_columns: int
    # The machine epsilon of the type in which the user held X, whatever `values` is
    # now. One for each column if a frame mixes types. Integers count as float64.
    epsilon: float | Floats = EPSILON

    @property
    def n_stored(self) -> int:
        if self.starts is None:
            return self.n_rows * self.n_columns
        return int(self.starts[-1] - self.starts[0])

    @property
    def stored_columns(self) -> Integers:
        """Of sparse rows, the column of each stored value."""
        assert self.columns is not None and self.starts is not None
        return self.columns[self.starts[0] : self.starts[-1]].astype(np.int64)

    def between(self, start: int, stop: int) -> "Rows":
        """A view of rows `start` to `stop`."""
        stop = min(stop, self.n_rows)
        if self.starts is None:
            return self._replace(values=self.values[start:stop], n_rows=stop - start)
        return self._replace(starts=self.starts[start : stop + 1], n_rows=stop - start)


class Batch(NamedTuple):
    """Rows with their labels. No `weight` means 1, and no `offset` means 0."""

    rows: Rows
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

    def weighted_sum(self, values: Floats) -> float:
        """Of a value for each row. A row of weight 0 may hold anything."""
        if self.weight is None:
            return float(values.sum())
        return float(np.where(self.weight > 0, values, 0) @ self.weight)


class LossCode(NamedTuple):
    """A loss as the kernels know it; see losses.pxd."""

    family: int
    power: float = 0.0
    lower: float = -np.inf
    upper: float = np.inf
    width: float = 1.0
