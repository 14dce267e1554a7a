"""Type aliases, and facts about floats."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
# Whatever users hold: arrays, lists, SciPy sparse matrices, frames and series.
Data: TypeAlias = Any

ALL = slice(None)
LARGEST = sys.float_info.max
# Some libraries, once imported, make the whole process take anything smaller for 0.
SMALLEST = sys.float_info.min
EPSILON = float(np.finfo(np.float64).eps)
_EPSILONS = {code: float(np.finfo(code).eps) for code in "ef"}


def epsilon_of(dtype: np.dtype[Any]) -> float:
    """The relative rounding of such values, once they are float64 or float32."""
    return _EPSILONS.get(dtype.char, EPSILON)


def float_type(dtype: np.dtype[Any]) -> type:
    """float32 if that holds such values exactly, or else float64."""
    small = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return np.float32 if small else np.float64


def widened(values: Floats, places: Integers, size: int) -> Floats:
    """With its last axis at `places` among `size` zeros."""
    wide = np.zeros((*values.shape[:-1], size))
    wide[..., places] = values
    return wide
