"""X coef' + intercept + offset, by the quickest route for X's layout."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from isgd import _validation
from isgd._conversion import as_matrix, counting_from, place
from isgd._kernels import evaluate, scan
from isgd._maps import Unconverted
from isgd._types import ALL, Floats, Integers, Rows, are_few

# From this many outputs on, a matrix product beats a dot product for each.
_MANY_OUTPUTS = 8
# Dense rows go to BLAS in blocks, which bounds the copy that float32 needs.
_BLOCK_VALUES = 2**18
_LEAST_BLOCK_ROWS = 2048
_GATHERED_VALUES = 2**15


def margins_by_need(
    rows: Rows,
    read: Callable[[Integers | slice], Floats],
    intercept: Floats,
    offset: Floats | None,
    names: Sequence[object] | None,
) -> Floats:
    """`checked_margins`, with coefficients from `read`.

    Few sparse rows cost their non-zeros, however wide the model.
    """
    source: Any = getattr(rows.values, "source", None)
    if (
        rows.columns is not None
        and rows.n_stored
        and are_few(rows.n_stored, rows.n_columns)
    ):
        _validation.refuse_non_finite(rows, names)
        size = _GATHERED_VALUES * rows.n_rows // rows.n_stored + 1
        pieces = []
        for start in range(0, rows.n_rows, size):
            block = rows.between(start, start + size)
            coef = read(block.stored_columns)
            with counting_from(start):
                pieces.append(checked_margins(_own_columns(block), coef, intercept))
        margins = np.concatenate(pieces)
    elif (
        sparse.issparse(source)
        and source.nnz
        and are_few(source.nnz, rows.n_columns)
        and np.isfinite(source.data).all()
    ):
        filled, narrow = _filled_columns(source)
        rows = rows._replace(values=Unconverted(narrow), n_columns=len(filled))  # type: ignore[arg-type]
        margins = checked_margins(rows, read(filled), intercept)
    else:
        return checked_margins(rows, read(ALL), intercept, offset, names)
    return margins if offset is None else margins + offset


def _own_columns(rows: Rows) -> Rows:
    """Sparse rows in which the k-th stored value has column k."""
    assert rows.starts is not None
    first, size = rows.starts[0], rows.n_stored
    values, own = rows.values[first:], np.arange(size, dtype=rows.starts.dtype)
    return Rows(values, own, rows.starts - first, rows.n_rows, size)


def _filled_columns(X: Any) -> tuple[Integers, Any]:
    """The columns of a CSC matrix that store anything, and a view of only those."""
    filled = np.flatnonzero(X.indptr[1:] != X.indptr[:-1])
    starts = np.append(X.indptr.take(filled), X.indptr[-1])
    shape = (X.shape[0], len(filled))
    return filled, sparse.csc_array((X.data, X.indices, starts), shape)


def checked_margins(
    rows: Rows,
    coef: Floats,
    intercept: Floats,
    offset: Floats | None = None,
    names: Sequence[object] | None = None,
) -> Floats:
    """With a column for each output if there are many. `rows` may be unconverted."""
    n_outputs, coef = len(intercept), coef.reshape(len(intercept), rows.n_columns)
    values: Any = rows.values
    if isinstance(values, Unconverted):
        margins = _product(values.source, coef, intercept)
    elif n_outputs >= _MANY_OUTPUTS and rows.n_stored > 8 * rows.n_columns:
        margins = _product(as_matrix(rows), coef, intercept)
    else:
        margins = np.empty((rows.n_rows, n_outputs))
        evaluate.margins(rows, coef, intercept, margins)
    if (
        bad := scan.first_outside(margins, -_validation.LARGEST, _validation.LARGEST)
    ) >= 0:
        if isinstance(values, Unconverted):
            rows = _validation.as_rows(values.source)
        _validation.refuse_non_finite(rows, names)
        where = place([bad // n_outputs])
        raise ValueError(f"X's {where} is so large that its margin overflows.")
    margins = margins if n_outputs > 1 else margins[:, 0]
    if offset is not None:
        margins += offset
    return margins


def _product(X: Any, coef: Floats, intercept: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        if not isinstance(X, np.ndarray):
            margins = (X @ coef[0])[:, None] if len(coef) == 1 else X @ coef.T
            margins += intercept
            return margins
        margins = np.empty((len(X), len(coef)))
        size = max(_BLOCK_VALUES // X.shape[1], _LEAST_BLOCK_ROWS)
        for start in range(0, len(X), size):
            block = margins[start : start + size]
            np.matmul(X[start : start + size], coef.T, out=block)
            block += intercept
    return margins
