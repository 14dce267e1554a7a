"""One pass of a learner over rows, in kernel calls short enough to interrupt."""

from collections.abc import Callable

import numpy as np

from isgd.data import validation
from isgd.data.batch import Batch
from isgd.optimizers.learner import Learner

# A kernel call touches about this many values, so Ctrl-C is seen within milliseconds.
_VALUES_A_CALL = 2**23


def run_pass(
    learner: Learner,
    batch: Batch,
    names: list[object] | None,
    span: tuple[int, int],
    arrange: Callable[..., None] | None = None,
    key: int = 0,
    advance: Callable[[int], object] | None = None,
) -> None:
    """Over the steps from span[0] to span[1]."""
    rows, (first, last) = batch.rows, span
    width = rows.n_columns if learner.sweeps else rows.row_size
    stride = _VALUES_A_CALL // (width + 256) + 1
    order = None if arrange is None else np.empty(min(stride, last - first), np.int64)
    for start in range(first, last, stride):
        size = min(stride, last - start)
        if arrange is not None and order is not None:
            arrange(rows.n_rows, key, start, order[:size])
        if (bad_row := learner.learn(batch, order, start, size)) >= 0:
            validation.refuse_non_finite(rows, names)
            raise learner.overflow_error(bad_row)
        if advance is not None:
            advance(size)
