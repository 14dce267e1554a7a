"""The arrays of a user's sparse matrix, checked before a kernel indexes by them."""

import numpy as np
from scipy import sparse

from isgd._kernels.common import scan
from isgd.common.types import Array, Data
from isgd.data.containers import c_ordered_floats, contiguous, place, real_array

_SHORT = (np.dtype("<i4"), np.dtype(">i4"))


def csr_arrays(X: Data) -> tuple[Array, Array, Array]:
    """Values, columns and the rows' starts, with no column twice in a row."""
    # SciPy's conversions trust the indices, so those are checked first.
    if X.format == "csc":
        checked_indices(X, "column")
    elif X.format == "coo":
        X = sparse.coo_array((X.data, (X.row, X.col)), shape=X.shape)
    elif X.format == "bsr":
        X.copy().check_format()
    X = X.tocsr()
    columns, starts, ascending = checked_indices(X, "row")
    # What lies past the last row's end is spare room, and was not checked.
    columns, values = columns[: starts[-1]], real_array("X", X.data)[: starts[-1]]
    n_columns = X.shape[1]
    # A row's norm needs repeated entries summed. A few rows are quicker to sort.
    if not ascending and (
        len(columns) < n_columns // 8
        or scan.repeats_column(columns, starts, np.zeros(n_columns, np.int64))
    ):
        values = c_ordered_floats(values)
        X = sparse.csr_array((values, columns, starts), shape=X.shape, copy=True)
        X.sum_duplicates()
        values, columns, starts = X.data, X.indices, X.indptr
    return values, columns, starts


def checked_indices(X: Data, line: str) -> tuple[Array, Array, bool]:
    """Of CSR or CSC, by `line`: indices, starts, and whether each line ascends."""
    indices, starts = np.asarray(X.indices), np.asarray(X.indptr)
    n_lines, line_length = X.shape if line == "row" else X.shape[::-1]
    if (
        starts.shape != (n_lines + 1,)
        or indices.ndim != 1
        or indices.shape != np.shape(X.data)
        or not {indices.dtype.kind, starts.dtype.kind} <= {"i", "u"}
        or starts[0] != 0
    ):
        raise ValueError("X is a broken sparse matrix: its three arrays do not match.")
    is_short = indices.dtype in _SHORT and starts.dtype in _SHORT
    index_type = np.int32 if is_short else np.int64
    indices, starts = contiguous(indices, index_type), contiguous(starts, index_type)
    bad_line, ascending = scan.inspect_csr(indices, starts, line_length, line == "row")
    if bad_line >= 0:
        where = place([bad_line]) if line == "row" else f"column {bad_line}"
        raise ValueError(
            f"X is a broken sparse matrix: {where} has indices out of range."
        )
    return indices, starts, ascending
