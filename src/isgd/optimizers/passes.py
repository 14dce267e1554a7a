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
    arrange: Callable[..., None] | None = None,
    key: int = 0,
    advance: Callable[[int], object] | None = None,
) -> None:
    rows = batch.rows
    width = rows.n_columns if learner.sweeps else rows.row_size
    stride = _VALUES_A_CALL // (width + 256) + 1
    order = None if arrange is None else np.empty(min(stride, rows.n_rows), np.int64)
    for start in range(0, rows.n_rows, stride):
        size = min(stride, rows.n_rows - start)
        if arrange is not None and order is not None:
            arrange(rows.n_rows, key, start, order[:size])
        if (bad_row := learner.learn(batch, order, start, size)) >= 0:
            validation.refuse_non_finite(rows, names)
            raise learner.overflow_error(bad_row)
        if advance is not None:
            advance(size)
