"""The share of the deviance that a model explains."""

import math

import numpy as np

from isgd._types import Batch, Floats, Rows
from isgd.losses import Loss
from isgd.solver.null_model import NullModel
from isgd.solver.partition import Partition, Partitions
from isgd.solver.problem import Problem


def explained_deviance(data: Partitions, loss: Loss) -> float:
    """D² of the margins that `data` holds as its only column, offsets included."""
    lows, highs, offsets = zip(*data.map(_label_range), strict=True)
    if min(lows) > max(highs):
        raise ValueError("sample_weight is zero for every row.")
    own, constant = data.total(_own_deviance, loss), 0.0
    if min(lows) < max(highs) or (any(offsets) and max(highs) != 0):
        blank = data.derived(_without_margins)
        NullModel(Problem(blank, loss, 1, fit_intercept=True))
        constant = blank.total(_kept_deviance, loss)
    # As scikit-learn's R² treats a constant y.
    return 1 - own / constant if constant > 0 else float(own <= 0)


def _label_range(part: Partition) -> tuple[float, float, bool]:
    """Of the rows that have weight; and whether there are offsets."""
    _, y, weight, offset = part.batch
    y = y if weight is None else y[weight > 0]
    return y.min(initial=math.inf), y.max(initial=-math.inf), offset is not None


def _without_margins(batch: Batch) -> Batch:
    n_rows = len(batch.y)
    zeros = Rows(np.zeros((n_rows, 1), np.float32), None, None, n_rows, 1)
    return batch._replace(rows=zeros)


def _own_deviance(part: Partition, loss: Loss) -> float:
    return _deviance(part.batch, loss, part.batch.rows.values[:, 0])


def _kept_deviance(part: Partition, loss: Loss) -> float:
    return _deviance(part.batch, loss, part.kept.margins)


def _deviance(batch: Batch, loss: Loss, margins: Floats) -> float:
    return batch.weighted_sum(loss.half_deviance(batch.y, margins))
