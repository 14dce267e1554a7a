"""Single columns of a data frame. Like frames.py, arrays never lead here."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, is_pandas_dataframe

from isgd.common.types import Array, Data
from isgd.data import codes, frames
from isgd.data.codes import Coded


def split(table: Data) -> list[Data]:
    """Its columns, as its own library holds them."""
    if is_pandas_dataframe(table):  # whose names may repeat, which narwhals refuses
        return [column for _, column in table.items()]
    frame = frames.eager("X", table)
    return [column.to_native() for column in frame.iter_columns()]


def _series(column: Data) -> Any:
    return nw.from_native(column, series_only=True)


def _holds_plain_numbers(column: Data) -> bool:
    """Those need no narwhals, which would be most of the cost of a small call."""
    dtype = getattr(column, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def kind(column: Data) -> str:
    """One of "category", "text" and "other"."""
    if _holds_plain_numbers(column):
        return "other"
    dtype = _series(column).dtype
    if isinstance(dtype, nw.Categorical | nw.Enum):
        return "category"
    if dtype == nw.Object and hasattr(column, "iloc"):  # narwhals reads only 100 rows
        is_text = get_pandas().api.types.infer_dtype(column) == "string"
        return "text" if is_text else "other"
    return "text" if dtype == nw.String else "other"


def numbers(label: object, column: Data) -> Array:
    if _holds_plain_numbers(column):
        return column.to_numpy()
    return frames.column_numbers("X", label, column)


def coded(column: Data) -> Coded:
    """narwhals gives no codes, so each library is asked for its own."""
    series = _series(column)
    if series.dtype.is_integer() and not series.null_count():
        return codes.of_array(series.to_numpy())
    if series.implementation.is_polars():
        return _of_polars(column)
    if series.implementation.is_pyarrow():
        return _of_arrow(column)
    if isinstance(column.dtype, get_pandas().ArrowDtype):
        return _of_arrow(column.array.__arrow_array__())
    if is_ordered := isinstance(series.dtype, nw.Categorical | nw.Enum):
        found, values = column.array.codes, column.array.categories
    else:
        found, values = column.factorize()
    is_plain = is_ordered and values.inferred_type in ("integer", "string")
    return Coded(
        found,
        len(values),
        lambda at: values.take(at).to_numpy(None if is_plain else object).tolist(),
        is_ordered,
        is_plain=is_plain,
    )


def _of_polars(column: Data) -> Coded:
    """Only an Enum has an order: a Categorical's codes are those of first sight."""
    polars = get_polars()
    if is_ordered := column.dtype == polars.Enum:
        values = column.dtype.categories
        found = column.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
    elif column.dtype == polars.Categorical:
        values = column.unique().drop_nulls()
        own = values.to_physical().to_numpy()
        lookup = np.full(int(own.max(initial=0)) + 2, -1, np.int32)
        lookup[own] = np.arange(len(own))
        found = lookup[column.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()]
    else:
        values = column.unique().drop_nulls()
        found = np.full(len(column), -1)
        if len(values):
            places = column.replace_strict(values, np.arange(len(values)), default=-1)
            found = places.to_numpy()
    return Coded(found, len(values), lambda at: values.gather(at).to_list(), is_ordered)


def _of_arrow(column: Data) -> Coded:
    is_ordered = hasattr(column.type, "index_type")
    array = column.dictionary_encode().combine_chunks()
    found = array.indices.cast("int32").fill_null(-1).to_numpy()
    values = array.dictionary
    return Coded(found, len(values), lambda at: values.take(at).to_pylist(), is_ordered)
