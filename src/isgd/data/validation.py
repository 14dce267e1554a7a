"""The one door for arrays.

Entries of X are not checked here, which would cost a sweep of memory. A kernel
notices a row whose margin is not finite, and `refuse_non_finite` then names the entry.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from isgd._kernels.common import scan
from isgd.common.types import LARGEST, Array, Data, Floats, epsilon_of, float_type
from isgd.data.batch import Batch
from isgd.data.by_columns import MOST_COLUMNS, ByColumns
from isgd.data.containers import (
    MISSING_REMEDY,
    c_ordered_floats,
    columns_in_place,
    contiguous,
    is_kernel_ready,
    is_lazy,
    is_table,
    place,
    real_array,
    table_values,
)
from isgd.data.design import Design, lies_in_map
from isgd.data.sparse_input import checked_indices, csr_arrays
from isgd.data.storages import Csc, Csr, Dense
from isgd.model.losses import Loss

MAX_COLUMNS = 2**28
# A fit reads columns in place unless a copy in row order has at most so many bytes.
MOST_TRANSPOSED = 2**25
# Converting other input at each read, or columns in the many passes that a kink needs,
# is about three times as slow as one copy. So only a larger copy than this is avoided.
MOST_COPIED = 2**30


def as_rows(
    X: Data,
    *,
    allow_empty: bool = False,
    in_blocks: bool = False,
    often: bool = False,
    to_predict: bool = False,
) -> Design:
    """C-ordered floats and CSR are viewed in place; other input is converted once.

    A caller that reads `in_blocks` gets a memory map unconverted, and whatever is too
    large to copy, which is less unless it reads `often`. One that only wants
    `to_predict` also gets Fortran order and CSC unconverted.
    """
    is_sparse, epsilon = False, None
    if not isinstance(X, np.ndarray):
        if is_lazy(X):
            raise ValueError(
                "X is a Dask collection, which only ISGDRegressor's and "
                "ISGDClassifier's fit can train on. Pass X.compute(), or its blocks "
                "one by one."
            )
        if is_table(X):
            if in_blocks and not to_predict:
                most = _most_copied(X, often)
                if found := columns_in_place("X", X, most, MOST_COLUMNS):
                    return ByColumns(*found)
            X, epsilon = table_values("X", X, by_rows=not to_predict)
        is_sparse = sparse.issparse(X)
    if not is_sparse:
        X = real_array("X", X)
    if X.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but its shape is {X.shape}. Reshape your "
            "data with X.reshape(-1, 1) for one column or X.reshape(1, -1) for one row."
        )
    n_rows, n_columns = X.shape
    if n_columns == 0 or (n_rows == 0 and not allow_empty):
        lacking = "feature" if n_columns == 0 else "sample"
        raise ValueError(
            f"X has 0 {lacking}(s) (shape={X.shape}) while a minimum of 1 is required."
        )
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"X has {n_columns} columns; the limit is {MAX_COLUMNS}.")
    if to_predict and _is_by_columns(X, is_sparse):
        if is_sparse:
            return Csc(X, X.shape)
        return Dense(X, X.shape, is_mapped=lies_in_map(X))
    if epsilon is None:
        epsilon = epsilon_of(X.dtype)
    values, *indices = csr_arrays(X) if is_sparse else (X,)
    if (
        in_blocks
        and not (to_predict or is_sparse)
        and values.strides[0] == values.itemsize
        and 1 < n_columns <= MOST_COLUMNS
        and (8 * values.size > _most_copied(values, often) or lies_in_map(values))
    ):
        return ByColumns([*values.T], epsilon)
    is_mapped = in_blocks and (lies_in_map(values) or _is_too_large_to_copy(values))
    if not is_mapped:
        values = c_ordered_floats(values)
    if is_sparse:
        return Csr(values, indices[0], indices[1], n_columns, epsilon, is_mapped)
    return Dense(values, X.shape, epsilon, is_mapped)


def _most_copied(X: Data, often: bool) -> int:
    """In place, each column costs a fixed time that some 50,000 rows repay."""
    n_columns = getattr(X, "shape", (0,))[-1]  # a lazy frame has none, and is refused
    return MOST_COPIED if often else MOST_TRANSPOSED * max(n_columns, 80) // 80


def _is_too_large_to_copy(values: Array) -> bool:
    if values.ndim != 2 or 8 * values.size <= MOST_COPIED:
        return False
    n_bytes = np.dtype(float_type(values.dtype)).itemsize * values.size
    return n_bytes > MOST_COPIED and not is_kernel_ready(values)


def _is_by_columns(X: Data, is_sparse: bool) -> bool:
    if X.dtype not in (np.float64, np.float32):
        return False
    if not is_sparse:
        return X.flags.f_contiguous and not X.flags.c_contiguous
    if X.format == "csc":
        checked_indices(X, "column")
    return X.format == "csc"


def as_vector(
    name: str,
    data: Data,
    length: int,
    bounds: tuple[float, float] = (-LARGEST, LARGEST),
    rule: str = "finite",
    entry: str = "row",
) -> Floats:
    """One float64 for each of X's rows (or columns), within `bounds`."""
    array = real_array(name, data)
    if array.shape not in ((length,), (length, 1)):
        raise ValueError(
            f"{name} must have one value for each of X's {length} {entry}s, "
            f"but its shape is {array.shape}."
        )
    vector = contiguous(array.reshape(length), np.float64)
    if (bad := scan.first_outside(vector, *bounds)) >= 0:
        where = place([bad]) if entry == "row" else f"{entry} {bad}"
        raise ValueError(
            f"{name} must be {rule}, but {where} is {_spelled(vector[bad])}."
        )
    return vector


def as_labels(y: Data, n_rows: int, loss: Loss) -> Floats:
    if y is None:
        raise ValueError("This call requires y to be passed, but the target y is None.")
    rule = f"{loss.label_rule} for the {loss.name} loss"
    labels = as_vector("y", y, n_rows, loss.label_range, rule)
    if (invalid := loss.invalid_labels(labels)) is not None and invalid.any():
        bad = int(invalid.argmax())
        raise ValueError(f"y must be {rule}, but {place([bad])} is {labels[bad]:g}.")
    return labels


def as_weights(sample_weight: Data, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    rule = "finite and not negative"
    return as_vector("sample_weight", sample_weight, n_rows, (0.0, LARGEST), rule)


def as_offsets(
    offset: Data, n_rows: int, n_outputs: int = 1, loss: Loss | None = None
) -> Floats | None:
    """To predict: shape (rows,) for one output, and (rows, outputs) for more.

    -inf, the log of no exposure, passes where `loss` predicts 0 from it.
    """
    if offset is None:
        return None
    offsets, unexposed = _read_offsets(offset, n_rows, n_outputs)
    if unexposed is not None and (
        n_outputs > 1 or loss is None or loss.predict(np.array([-np.inf]))[0] != 0
    ):
        raise ValueError(
            f"offset must be finite for this model to predict, but "
            f"{place([int(unexposed.argmax())])} is -inf."
        )
    return offsets


def weights_and_offsets(
    loss: Loss, y: Floats, weight: Floats | None, offset: Data, n_outputs: int = 1
) -> tuple[Floats | None, Floats | None]:
    """To train or score. A row of no exposure gets weight 0, and an offset of 0.

    Under a log link, a row with y = 0 and offset -inf has loss 0 in every model.
    """
    if offset is None:
        return weight, None
    offsets, unexposed = _read_offsets(offset, len(y), n_outputs)
    if unexposed is None:
        return weight, offsets
    weight = np.ones(len(y)) if weight is None else weight
    counts = unexposed & (weight > 0) & ~loss.may_be_unexposed(y)
    if counts.any():
        raise ValueError(
            f"offset is -inf at {place([int(counts.argmax())])}. An exposure of 0 "
            "needs a sample_weight of 0, or y = 0 under a log link. Drop that row, or "
            "correct its exposure."
        )
    return np.where(unexposed, 0.0, weight), np.nan_to_num(offsets, neginf=0.0)


def _read_offsets(
    offset: Data, n_rows: int, n_outputs: int
) -> tuple[Floats, Array | None]:
    """The offsets, and which rows have one of -inf, if any has."""
    if n_outputs == 1:
        offset = np.full(n_rows, offset) if np.isscalar(offset) else offset
        offsets = as_vector("offset", offset, n_rows, (-np.inf, LARGEST))
    else:
        offsets = contiguous(real_array("offset", offset), np.float64)
        if offsets.shape != (n_rows, n_outputs):
            raise ValueError(
                f"offset must have shape (rows, classes) = {(n_rows, n_outputs)}, "
                f"but its shape is {offsets.shape}."
            )
    if scan.first_outside(offsets, -LARGEST, LARGEST) < 0:
        return offsets, None
    table = offsets.reshape(n_rows, n_outputs)
    lowest = np.isneginf(table)
    others = Dense.of(np.where(lowest, 0.0, table))
    refuse_non_finite(others, name="offset")
    return offsets, np.asarray(lowest.any(axis=1))


def as_batch(
    X: Data,
    y: Data,
    sample_weight: Data,
    offset: Data,
    loss: Loss,
    *,
    allow_empty: bool = False,
    in_blocks: bool = False,
) -> Batch:
    rows = as_rows(X, allow_empty=allow_empty, in_blocks=in_blocks)
    labels = as_labels(y, rows.n_rows, loss)
    weight = as_weights(sample_weight, rows.n_rows)
    return Batch(rows, labels, *weights_and_offsets(loss, labels, weight, offset))


def require_same_columns(
    n_columns: int,
    names: Sequence[object] | None,
    n_expected: int,
    expected_names: Sequence[object] | None,
) -> None:
    if n_columns != n_expected:
        raise ValueError(f"X has {n_columns} columns, but the model has {n_expected}.")
    if names is None or expected_names is None:
        return
    for j, (name, expected) in enumerate(zip(names, expected_names, strict=True)):
        if name != expected:
            raise ValueError(
                f"X's column {j} is {name!r}, but the model was trained with "
                f"{expected!r} there. Pass the same columns in the same order."
            )


def refuse_non_finite(
    rows: Design, names: Sequence[object] | None = None, name: str = "X"
) -> None:
    """Raise a ValueError that names the first NaN or infinity, if there is one."""
    if found := rows.first_outside(LARGEST):
        remedy = f" {MISSING_REMEDY}" if np.isnan(value := found[2]) else ""
        where = place(found[:2], names)
        raise ValueError(f"{name} has {_spelled(value)} at {where}.{remedy}")


def _spelled(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:g}"
