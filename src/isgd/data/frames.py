"""Data frames and series of any library, through narwhals.

Only input that is no array leads here, so work on arrays never imports narwhals.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pyarrow, is_into_dataframe, is_pandas_dataframe
from scipy import sparse

from isgd._kernels.common import scan
from isgd.common.types import Array, Data, Floats, epsilon_of, float_type
from isgd.data.containers import real_array

# A frame is put in row order in at most 16 blocks, each of at least this many values.
_BLOCK_VALUES = 2**17
_CATEGORICAL = (nw.Categorical, nw.Enum)
# By class. Each call asks several times, and narwhals takes 10 to 60 µs to answer.
_IS_TABLE: dict[tuple[type, type], bool] = {}


def native(data: Data) -> Data:
    """Arrow's single chunks as the tables and series that narwhals knows; no copy."""
    if (arrow := get_pyarrow()) is not None:
        if isinstance(data, arrow.RecordBatch):
            return arrow.Table.from_batches([data])
        if isinstance(data, arrow.Array):
            return arrow.chunked_array([data])
    return data


def _wrapped(data: Data) -> Any:
    return nw.from_native(native(data), pass_through=True, allow_series=True)


def is_table(data: Data) -> bool:
    kind = type(data), data.__class__  # these differ for a proxy, as of formulaic
    if (found := _IS_TABLE.get(kind)) is None:
        is_eager = is_into_dataframe(native(data))
        found = _IS_TABLE[kind] = is_eager or isinstance(_wrapped(data), nw.LazyFrame)
    return found


def column_names(data: Data) -> list[object] | None:
    """None for anything but a table."""
    if is_pandas_dataframe(data):  # whose names may repeat, which narwhals refuses
        return data.columns.tolist()
    frame = _wrapped(data)
    if isinstance(frame, nw.LazyFrame):
        return [*frame.collect_schema()]
    return [*frame.columns] if isinstance(frame, nw.DataFrame) else None


def may_hold_levels(table: Data) -> bool:
    """From the types alone, without a call for each column."""
    if is_pandas_dataframe(table):
        return not all(
            _is_sparse(dtype) or _numpy_type(dtype).kind in "biuf"
            for dtype in set(table.dtypes.tolist())
        )
    types = eager("X", table).schema.values()
    return any(isinstance(dtype, (*_CATEGORICAL, nw.String)) for dtype in types)


def series_values(data: Data) -> Data:
    """A series of categories with None for its nulls. Anything else passes.

    NumPy would read a null in an Arrow dictionary as the last category.
    """
    series = _wrapped(data)
    if not (isinstance(series, nw.Series) and _has_missing_category(series)):
        return data
    values = np.full(len(series), None, object)
    values[~series.is_null().to_numpy()] = series.drop_nulls().to_list()
    return values


def _has_missing_category(series: Any) -> bool:
    return isinstance(series.dtype, _CATEGORICAL) and series.null_count() > 0


def eager(name: str, table: Data) -> Any:
    """The table as a narwhals frame that has its rows."""
    if isinstance(frame := _wrapped(table), nw.LazyFrame):
        raise ValueError(
            f"{name} is a lazy frame, whose rows are not computed yet. Collect it "
            f"first, as with {name}.collect()."
        )
    return frame


def table_values(name: str, table: Data, by_rows: bool) -> tuple[Data, float | Floats]:
    """An array, or CSC if the table stores columns sparsely; and `Design.epsilon`.

    Columns of several types are copied once, in row order if `by_rows`.
    """
    # Whole frames where their library can: a call for each column costs far more.
    if is_pandas_dataframe(table):
        types = table.dtypes.tolist()
        distinct = set(types)
        if any(map(_is_sparse, distinct)):
            return _sparse_values(name, table)
        if all(_numpy_type(dtype).kind in "biuf" for dtype in distinct):
            return _pandas_values(table, types, by_rows)
        arrays = [column_numbers(name, key, one) for key, one in table.items()]
    else:
        frame = eager(name, table)
        if frame.implementation.is_polars():
            first, *others = set(table.dtypes) or [None]
            if not others and first is not None and first.is_float():
                values = frame.to_numpy()
                return values, epsilon_of(values.dtype)
        arrays = [
            column_numbers(name, label, table[label], dtype)
            for label, dtype in frame.schema.items()
        ]
    dtype, epsilon = _common([array.dtype for array in arrays])

    def read(rows: slice) -> Array:
        return np.array([array[rows] for array in arrays], dtype).T

    return _assembled(read, (len(table), len(arrays)), dtype, by_rows), epsilon


def columns_in_place(
    name: str, table: Data, least: int, widest: int
) -> tuple[list[Array], float | Floats] | None:
    """Of a dense table in column order, if a copy would take over `least` bytes.

    With `Design.epsilon`. None beyond `widest`.
    """
    n_rows, n_columns = getattr(table, "shape", None) or eager(name, table).shape
    if 8 * n_rows * n_columns <= least or n_columns > widest:
        return None
    if not is_pandas_dataframe(table):
        items = ((key, table[key]) for key in eager(name, table).columns)
    elif any(map(_is_sparse, table.dtypes)):
        return None
    else:
        items = table.items()
    arrays = [column_numbers(name, key, one) for key, one in items]
    if not any(array.flags.c_contiguous for array in arrays):
        return None
    return arrays, _common([array.dtype for array in arrays])[1]


def column_numbers(name: str, label: object, column: Data, dtype: Any = None) -> Array:
    """One column. Its narwhals `dtype`, if known, spares wrapping it."""
    name = f"{name}'s column {label!r}"
    dtype = _wrapped(column).dtype if dtype is None else dtype
    if dtype.is_nested():
        raise ValueError(
            f"{name} holds several values in each row ({dtype}). Give each its own "
            "column, as polars does with to_struct() and unnest()."
        )
    if isinstance(dtype, _CATEGORICAL):
        missing = ", with missing values" if _wrapped(column).null_count() else ""
        raise ValueError(
            f"{name} is categorical{missing}, but this model needs numbers there. "
            "ISGDRegressor and ISGDClassifier can be trained on such columns as they "
            "are. Or encode it, as with OneHotEncoder, or cast it to numbers."
        )
    return real_array(name, np.asarray(column))


def _numpy_type(dtype: Any) -> np.dtype[Any]:
    """Of a pandas column's values, nullable or not."""
    found = getattr(dtype, "numpy_dtype", dtype)
    return found if isinstance(found, np.dtype) else np.dtype(object)


def _common(types: Sequence[Any]) -> tuple[type, float | Floats]:
    """The smaller float type that holds such columns, and their epsilon."""
    plain = {dtype: _numpy_type(dtype) for dtype in set(types)}
    single = all(float_type(dtype) is np.float32 for dtype in plain.values())
    epsilons = {dtype: epsilon_of(plain[dtype]) for dtype in plain}
    common = np.float32 if single else np.float64
    if len(distinct := set(epsilons.values())) == 1:
        return common, distinct.pop()
    return common, np.array([epsilons[dtype] for dtype in types])


def _pandas_values(
    table: Data, types: list[Any], by_rows: bool
) -> tuple[Array, float | Floats]:
    (dtype, epsilon), distinct = _common(types), set(types)
    plain = all(isinstance(one, np.dtype) for one in distinct)
    if plain and len(distinct) == 1:
        return table.to_numpy(), epsilon
    # pandas 2 would not turn a nullable column's NA into NaN by itself.
    missing = {} if plain else {"na_value": np.nan}

    def read(rows: slice) -> Array:
        block = table if rows.stop is None else table.iloc[rows]
        return block.to_numpy(dtype, **missing)

    return _assembled(read, table.shape, dtype, by_rows), epsilon


def _assembled(
    read: Callable[[slice], Array], shape: tuple[int, int], dtype: type, by_rows: bool
) -> Array:
    """`read` gives rows in column order. Blocks of them spare a second whole copy."""
    n_rows, n_columns = shape
    if not by_rows or n_rows * n_columns <= _BLOCK_VALUES:
        return read(slice(None)).reshape(shape)
    # Each block also costs a call for each column, which 4,096 rows outweigh.
    size = max(_BLOCK_VALUES // n_columns, n_rows // 16, 4096) + 1
    values: Array = np.empty(shape, dtype)
    for start in range(0, n_rows, size):
        rows = slice(start, start + size)
        scan.copy_by_tiles(read(rows), values[rows])
    return values


def _is_sparse(dtype: Any) -> bool:
    """Whether a pandas column leaves out zeros, and not some other value."""
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, int | float | np.number | np.bool_) and bool(fill == 0)


def _sparse_values(name: str, table: Data) -> tuple[Data, float | Floats]:
    def stored() -> Iterator[tuple[Array, Array]]:
        for label, column in table.items():
            if _is_sparse(column.dtype):
                held = column.array
                values = real_array(f"{name}'s column {label!r}", held.sp_values)
                yield held.sp_index.to_int_index().indices, values
            else:
                values = column_numbers(name, label, column)
                yield np.flatnonzero(values).astype(np.int32), values[values != 0]

    rows, values = zip(*stored(), strict=True)
    dtype, epsilon = _common([part.dtype for part in values])
    starts = np.cumsum([0, *map(len, rows)])
    arrays: Any = (np.concatenate(values, dtype=dtype), np.concatenate(rows), starts)
    return sparse.csc_matrix(arrays, table.shape), epsilon
