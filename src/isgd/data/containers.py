"""From the containers that users hold to arrays of real numbers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from isgd._kernels.common import scan
from isgd.common.types import Array, Data, Floats, float_type

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_PLAIN = (np.ndarray, list, tuple, range, float, int, type(None))
_MAY_BE_NAN = (float, np.floating, np.datetime64, np.timedelta64, Decimal)
MISSING_REMEDY = "Drop or impute missing values first."
_FIRST_ROW = ContextVar("first_row", default=0)


def is_lazy(data: Data) -> bool:
    """Whether it is a Dask collection, without importing Dask."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def _is_plain(data: Data) -> bool:
    """Whether NumPy or SciPy knows all that there is to know about it."""
    if isinstance(data, _PLAIN):
        return True
    # A frame would look for a column of that name, which is slow.
    dtype = None if hasattr(type(data), "columns") else getattr(data, "dtype", None)
    return isinstance(dtype, np.dtype)


@cache
def _reader() -> Any:
    """Imported on first use, so that arrays need only NumPy and SciPy."""
    from isgd.data import frames

    return frames


def is_table(data: Data) -> bool:
    """Whether it is a data frame of any library, lazy or not."""
    if _is_plain(data):
        return False
    return data.ndim == 2 if is_lazy(data) else _reader().is_table(data)


def column_names(X: Data) -> list[object] | None:
    """The column labels of a table or a formulaic matrix; None for anything else."""
    if not _is_plain(X):
        return _reader().column_names(X)
    spec = getattr(X, "model_spec", None)
    return None if spec is None else [*spec.column_names]


def may_hold_levels(X: Data) -> bool:
    """Whether it is a frame with a column that could be of categories or text."""
    return is_table(X) and not is_lazy(X) and _reader().may_hold_levels(X)


def common_container(data: Data) -> Data:
    """The same data, in a container that scikit-learn can name and index."""
    return data if _is_plain(data) else _reader().native(data)


def table_values(
    name: str, table: Data, *, by_rows: bool = False
) -> tuple[Data, float | Floats]:
    """A table's numbers, dense or sparse as it holds them, and `Design.epsilon`."""
    return _reader().table_values(name, table, by_rows)


def columns_in_place(
    name: str, table: Data, least: int, widest: int
) -> tuple[list[Array], float | Floats] | None:
    """A table's own columns, if a copy of them would take over `least` bytes."""
    return _reader().columns_in_place(name, table, least, widest)


@contextmanager
def counting_from(first_row: int) -> Iterator[None]:
    """Within it, messages number a part's rows by their place among all rows."""
    token = _FIRST_ROW.set(first_row)
    try:
        yield
    finally:
        _FIRST_ROW.reset(token)


def place(index: Sequence[int], names: Sequence[object] | None = None) -> str:
    """An entry's position in words."""
    row = f"row {index[0] + _FIRST_ROW.get()}"
    if len(index) == 1:
        return row
    column = index[1] if names is None else repr(names[index[1]])
    return f"{row}, column {column}"


def is_missing(entry: object) -> bool:
    """None, NaN, NaT, or one of pandas' markers."""
    marked = entry is None or type(entry).__name__ in ("NAType", "NaTType")
    return marked or (isinstance(entry, _MAY_BE_NAN) and bool(entry != entry))


def unspelled_array(data: Data) -> Array:
    """As NumPy makes it, but a NaN or a number among strings does not become one.

    Nor does a null among categories become a category.
    """
    if not _is_plain(data):
        data = _reader().series_values(data)
    array = np.asanyarray(data)
    if array.dtype.kind in "US" and isinstance(data, list | tuple):
        objects = np.array(data, object)
        text = str if array.dtype.kind == "U" else bytes
        if not all(isinstance(entry, text) for entry in objects.flat):
            return objects
    return array


def real_array(name: str, data: Data) -> Array:
    """`data` with a boolean, integer or floating type, copied only if it must be."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        where = place(np.argwhere(np.atleast_1d(data.mask))[0])
        raise ValueError(f"{name} has a masked value at {where}. {MISSING_REMEDY}")
    if not isinstance(data, np.ndarray):
        data = data.compute() if is_lazy(data) else data
        if is_table(data):
            data, _ = table_values(name, data)
            data = data.toarray() if sparse.issparse(data) else data
        elif not _is_plain(data):
            data = _reader().series_values(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths.") from error
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    return _from_objects(name, array)


def contiguous(array: Array, dtype: type) -> Array:
    """Aligned, native and C-ordered."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def is_kernel_ready(array: Array) -> bool:
    """Whether `c_ordered_floats` needs no copy."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype in _FLOATS


def c_ordered_floats(array: Array) -> Array:
    """Aligned, native, C-ordered float64 or float32."""
    if array.dtype not in _FLOATS or not array.flags.aligned:
        array = array.astype(float_type(array.dtype), order="K")
    if array.flags.c_contiguous or array.ndim != 2:
        return np.ascontiguousarray(array)
    copy = np.empty(array.shape, array.dtype)
    scan.copy_by_tiles(array, copy)
    return copy


def _from_objects(name: str, array: Array) -> Array:
    remedy = "Encode text, categories and dates as numbers first."
    has_keys = array.ndim < 2 and isinstance(next(array.flat, None), Mapping)
    if has_keys or array.dtype.names:
        raise NotNumberError(f"{name} has named fields. Make a data frame of it first.")
    if array.dtype.kind not in "OUST":
        raise ValueError(f"{name} holds {array.dtype}, not numbers. {remedy}")
    values = np.empty(array.shape)
    for index, entry in np.ndenumerate(array):
        is_located = 0 < array.ndim < 3 and not isinstance(entry, float | int)
        where = f" at {place(index)}" if is_located else ""
        if is_missing(entry):
            raise ValueError(f"{name} has a missing value{where}. {MISSING_REMEDY}")
        if isinstance(entry, str | bytes) or hasattr(entry, "isoformat"):
            raise ValueError(f"{name} has {str(entry)!r}{where}. {remedy}")
        try:
            values[index] = float(entry)
        except (TypeError, OverflowError) as error:
            raise NotNumberError(f"{name} has no number{where}: {error}") from error
    return values


class NotNumberError(ValueError, TypeError):
    """Bad input is a ValueError here, and scikit-learn expects a TypeError."""
