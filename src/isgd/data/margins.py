"""X coef' + intercept + offset, with a column for each output if there are several."""

from collections.abc import Callable, Sequence

import numpy as np

from isgd._kernels.common import scan
from isgd.common.types import LARGEST, Floats, Integers
from isgd.data import validation
from isgd.data.containers import place
from isgd.data.design import Design


def checked_margins(
    rows: Design,
    coef: Floats | Callable[[Integers | slice], Floats],
    intercept: Floats,
    offset: Floats | None = None,
    names: Sequence[object] | None = None,
) -> Floats:
    """If `coef` reads chosen columns, few sparse rows cost only their non-zeros."""
    n_outputs = len(intercept)
    if callable(coef):
        pieces = [
            piece.product(coef(columns).reshape(n_outputs, -1), intercept)
            for columns, piece in rows.compacted()
        ]
        margins = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    else:
        margins = rows.product(coef.reshape(n_outputs, -1), intercept)
    if (bad := scan.first_outside(margins, -LARGEST, LARGEST)) >= 0:
        validation.refuse_non_finite(rows, names)
        where = place([bad // n_outputs])
        raise ValueError(f"X's {where} is so large that its margin overflows.")
    margins = margins if n_outputs > 1 else margins[:, 0]
    if offset is not None:
        margins += offset
    return margins
