"""Tiny random problems, the forms in which users hold them, and ways to spoil them."""

from typing import NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from samples import LAYOUTS, misaligned, read_only, targets
from scipy import sparse

import isgd

DTYPES = ["f8", "f4", "f2", "g", ">f8", ">f4", "i8", "i4", ">i2", "i1", "u1", "?", "O"]
EXTREMES = [5e-324, 1e-300, 1e-160, 1e-90, 1e-30, 1e-8, 1e8, 1e30, 1e90, 1e160, 1e300]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


class Sample(NamedTuple):
    """Clean, C-ordered float64 arrays, named as the arguments of `fit` are."""

    X: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray | None
    offset: np.ndarray | None

    def take(self, rows):
        return Sample(*(None if part is None else part[rows] for part in self))


def draw_sample(rng, loss, n_classes=0, least_rows=1):
    """Widths straddle the vector lanes. Narrower types hold the values exactly."""
    n = least_rows + pick(rng, 0, 1, 2, 4, 7, 15, 16, 32, 69)
    p = pick(rng, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 150)
    X = rng.integers(pick(rng, -8, -8, 0), 9, (n, p)) / 8
    X *= rng.random((n, p)) < min(pick(rng, 1, 1, 0.5, 0.1), pick(rng, 3, 40) / p)
    if rng.random() < 0.3:
        X = np.sign(X)
    if rng.random() < 0.3:
        X[:, rng.integers(p)] = pick(rng, 0, 1, X[:, 0])
    margins = np.tanh(X @ rng.uniform(-1, 1, p))
    y = targets(loss, margins, rng)
    if n_classes:
        y = np.floor((margins + rng.uniform(1, 4, n)) * n_classes) % n_classes
        y[:n_classes] = np.arange(n_classes)[:n]
    elif rng.random() < 0.05:
        y[:] = y[0]
    weight = offset = None
    if rng.random() < 0.4:
        weight = rng.integers(0, 5, n) / 2
        weight[: max(n_classes, 1)] = 1
    if rng.random() < 0.3:
        offset = rng.uniform(-0.3, 0.3, (n, n_classes) if n_classes > 2 else n)
    return Sample(X, y, weight, offset)


def with_raw_faults(rng, sample, loss, n_classes):
    """Heavy tails, a sentinel value, or a signal up to 1e6 times the noise."""
    X, y, weight, offset = sample
    n, p = X.shape
    column = rng.integers(p)
    fault = pick(rng, "tail", "sentinel", "signal", "signal")
    if fault == "sentinel":
        X[rng.integers(n), column] = pick(rng, -999, 9999, 999_999)
    elif fault == "tail":
        X[:, column] = np.ceil(8 * rng.lognormal(0, pick(rng, 2, 3), n)) / 8
    if fault != "signal" and loss != "squared_error":
        if n_classes and rng.random() < 0.5:  # its typical values then clearly matter
            y[n_classes:] = (X[:, column] > np.median(X[:, column]))[n_classes:]
    elif not n_classes and loss != "log_loss":
        ratio = 10 ** rng.uniform(1, 6)
        signal = X[:, column] / max(np.abs(X[:, column]).max(), 1)
        if loss in ("poisson", "gamma") or isinstance(
            loss, isgd.Tweedie | isgd.NegativeBinomial
        ):
            y = targets(loss, np.log(ratio) * (1 + signal), rng)
        else:
            y = y + ratio * signal
    return Sample(X, y, weight, offset)


def with_no_exposure(rng, sample):
    """Some rows without events get an offset of -inf. Also the equivalent sample."""
    X, y, weight, offset = sample
    weight = np.ones(len(y)) if weight is None else weight
    offset = np.zeros(len(y)) if offset is None else offset
    is_unseen = (y * weight == 0) & (rng.random(len(y)) < 0.5)
    is_unseen[0] = False
    given = sample._replace(offset=np.where(is_unseen, -np.inf, offset))
    return given, Sample(X, y, weight * ~is_unseen, offset)


def with_extremes(rng, sample, scales_y):
    """Whole arrays, columns, rows or single entries at the ends of the float range."""
    parts = [sample.X, sample.X, sample.sample_weight, sample.offset]
    parts = [part for part in parts + [sample.y] * scales_y if part is not None]
    for _ in range(pick(rng, 1, 1, 2, 3)):
        part = pick(rng, *parts)
        entry = tuple(rng.integers(part.shape))
        where = pick(rng, ..., entry, entry[0], (..., entry[-1]))
        with np.errstate(over="ignore"):
            part[where] = np.clip(part[where] * pick(rng, *EXTREMES), -1e308, 1e308)
    return sample


def _retyped(rng, array):
    with np.errstate(all="ignore"):
        cast = array.astype(pick(rng, *DTYPES))
        return cast if np.array_equal(cast, array) else array.copy()


def _columns(X):
    native = X.astype(float) if X.dtype.char in "gO" or not X.dtype.isnative else X
    native = native.astype("f4") if X.dtype.char == "e" else native
    return {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(native.T)}


def _with_byte_order(array):
    """The order is spelt out even if it is native, as in arrays from h5py."""
    return (
        array.view(array.dtype.newbyteorder("<"))
        if array.dtype in ("f4", "f8")
        else array
    )


def _through_ctypes(array):
    if array.dtype not in ("f4", "f8"):
        return array
    return np.asarray(np.ctypeslib.as_ctypes(array.copy()))


def _csr_with_byte_order(X):
    X = sparse.csr_array(X.astype("f4"))
    X.data = _with_byte_order(X.data)
    return X


def _chunked(table):
    cut = len(table) // 2
    return pa.concat_tables([table[:cut], table[cut:cut], table[cut:]])


def _narrowed(X):
    """Each column as bool or float32, if that holds it."""
    columns = {}
    with np.errstate(all="ignore"):
        for name, column in _columns(X).items():
            casts = (column.astype(dtype) for dtype in ("?", "f4", "f8"))
            columns[name] = next(
                (c for c in casts if np.array_equal(c, column)), column
            )
    return columns


def _sparse_frame(X):
    columns = _columns(X.astype(float)).items()
    return pd.DataFrame({k: pd.arrays.SparseArray(v, fill_value=0) for k, v in columns})


_DENSE = [
    np.array,
    np.asfortranarray,
    read_only,
    np.ma.masked_array,
    np.ndarray.tolist,
    _with_byte_order,
    _through_ctypes,
    lambda X: np.repeat(X, 2, axis=-1)[..., ::2],
    lambda X: np.flip(np.flip(X).copy()),
    lambda X: misaligned(X.astype(float)),
]
_FRAMES = [
    lambda X: pd.DataFrame(_columns(X)),
    lambda X: _with_nullable_column(pd.DataFrame(_columns(X))),
    lambda X: pl.DataFrame(_columns(X)),
    lambda X: pa.table(_columns(X)),
    lambda X: pa.record_batch(_columns(X)),
    lambda X: _chunked(pa.table(_columns(X))),
    lambda X: pd.DataFrame(_narrowed(X)),
    lambda X: pl.DataFrame(_narrowed(X)),
    _sparse_frame,
]
_SPARSE = [layout for name, layout in LAYOUTS.items() if name.startswith("c")]
_SPARSE += [sparse.lil_array, sparse.dok_array, sparse.bsr_array, _csr_with_byte_order]


@np.errstate(invalid="ignore")  # pandas 2.2 tries huge values as integers
def _with_nullable_column(frame):
    return frame.assign(x0=frame["x0"].convert_dtypes())


def _matrix(rng, X, in_frame):
    if in_frame == "numbered":
        return pd.DataFrame(dict(enumerate(_columns(_retyped(rng, X)).values())))
    if in_frame:
        return pick(rng, *_FRAMES)(_retyped(rng, X))
    if rng.random() < 0.5:
        return pick(rng, *_DENSE)(_retyped(rng, X))
    with np.errstate(all="ignore"):
        stored = pick(rng, *_SPARSE)(X)
        return stored if np.array_equal(stored.toarray(), X) else sparse.csr_array(X)


def _vector(rng, values):
    if values is None:
        return None
    if values.ndim == 1 and rng.random() < 0.1:
        in_chunks = pa.chunked_array([values[:1], values[1:]])
        return pick(rng, pd.Series, pl.Series, pa.array, lambda _: in_chunks)(
            values.copy()
        )
    return pick(rng, *_DENSE)(_retyped(rng, values))


def disguised(rng, sample, in_frame):
    """The same numbers in random types, layouts and containers.

    `in_frame` is False, "named" or "numbered": a model insists on its columns' names.
    """
    vectors = (_vector(rng, part) for part in sample[1:])
    return Sample(_matrix(rng, sample.X, in_frame), *vectors)


def in_dask(rng, sample, in_frame):
    """Arrays that are cut unlike each other, or columns of one shuffled frame."""
    n = len(sample.y)
    if not in_frame:
        cuts = n // rng.integers(1, 4, 4) + 1
        return Sample(
            *(
                None if part is None else da.from_array(part, (cut, *part.shape[1:]))
                for part, cut in zip(sample, cuts, strict=True)
            )
        )
    columns = _columns(sample.X)
    rest = {k: v for k, v in sample._asdict().items() if k != "X" and v is not None}
    frame = dd.from_pandas(pd.DataFrame(columns | rest | {"id": rng.permutation(n)}), 3)
    frame = frame.set_index("id") if rng.random() < 0.5 else frame.shuffle("id")
    vectors = (frame[name] if name in rest else None for name in Sample._fields[1:])
    return Sample(frame[list(columns)], *vectors)


def spoiled(rng, sample):
    """Arguments that no call may accept. The fault is in a row that has weight."""
    X, y, weight, offset = sample.take(np.arange(len(sample.y)))
    row, column = rng.integers(X.shape)
    if weight is not None:
        weight[row] = 1
    not_finite = pick(rng, np.nan, np.inf, -np.inf)
    match rng.integers(10):
        case 0 | 1 | 2:
            X[row, column] = not_finite
            X = pick(rng, np.array, np.asfortranarray, sparse.csr_array)(X)
        case 3:
            y[row] = not_finite
        case 4:
            weight = np.ones(len(y))
            weight[row] = pick(rng, -1, not_finite)
        case 5:
            offset = np.zeros(len(y)) if offset is None else offset
            # An exposure of 0 is fine for a count of 0.
            offset[row] = not_finite if y[row] else abs(not_finite)
        case 6:
            y = pick(rng, y[1:], np.tile(y, 2), np.column_stack([y, y]), None)
        case 7:
            X = X.astype(object)
            X[row, column] = pick(rng, None, "7", pd.NA, pd.Timestamp(0), [1], 1j)
        case 8:
            masked = np.ma.masked_equal(X, X[row, 0])
            X = pick(rng, X[None], X[:, :0], X + 1j, masked, pl.LazyFrame(_columns(X)))
        case 9:
            X = pick(rng, sparse.csr_array, sparse.csc_array)(np.ones(X.shape))
            indices = pick(rng, X.indices, X.indptr)
            indices[rng.integers(len(indices))] = pick(rng, -1, 10**5, 2**31 - 1)
    return Sample(X, y, weight, offset)
