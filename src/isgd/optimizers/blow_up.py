"""The measure by which explicit steps are found to have blown up."""

import numpy as np

from isgd._kernels.common import evaluate
from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.model.losses import Loss

# Steps have blown up at this multiple of the starting model's loss.
BLOW_UP = 1000
_BLOCK_ROWS = 16384


def mean_deviance(
    loss: Loss, batch: Batch, coef: Floats | None, intercept: float
) -> float:
    """Over the rows of positive weight. No `coef` means the zero model."""
    total = n_rows = 0.0
    for start in range(0, batch.rows.n_rows, _BLOCK_ROWS):
        rows, y, weight, offset = batch.between(start, start + _BLOCK_ROWS)
        margins = np.zeros(len(y))
        if coef is not None:
            evaluate.margins(rows, coef, np.array([intercept]), margins)
        if offset is not None:
            margins += offset
        weight = np.ones(len(y)) if weight is None else weight
        counted = weight > 0
        with np.errstate(over="ignore", invalid="ignore"):
            total += float(loss.half_deviance(y, margins)[counted] @ weight[counted])
        n_rows += counted.sum()
    return float(total / n_rows)
