"""X coef' + intercept + offset, by the quickest route for X's layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isgd import _validation
from isgd._conversion import as_matrix, place
from isgd._kernels import evaluate, scan
from isgd._maps import Unconverted
from isgd._types import Floats, Rows

# From this many outputs on, a matrix product beats a dot product for each.
_MANY_OUTPUTS = 8
# Dense rows go to BLAS in blocks, which bounds the copy that float32 needs.
_BLOCK_VALUES = 2**18
_LEAST_BLOCK_ROWS = 2048


def checked_margins(
    rows: Rows,
    coef: Floats,
    intercept: Floats,
    offset: Floats | None = None,
    names: Sequence[object] | None = None,
) -> Floats:
    """With a column for each output if there are many. `rows` may be unconverted."""
    n_outputs, coef = len(intercept), coef.reshape(len(intercept), -1)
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
