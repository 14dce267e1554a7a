"""The share of the deviance that a model explains."""

import math

import numpy as np

from isgd._types import Batch, Floats, Rows
from isgd.losses import Loss
from isgd.solver.null_model import NullModel
from isgd.solver.partition import Partition
from isgd.solver.partitions import Partitions
from isgd.solver.problem import Problem


def explained_deviance(data: Partitions, loss: Loss) -> float:
    """D² of the margins that `data` holds as its only column, offsets included."""
    lows, highs = zip(*data.map(_ranges), strict=True)
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    if low[0] > high[0]:
        raise ValueError("sample_weight is zero for every row.")
    own, constant = data.total(_own_deviance, loss), 0.0
    labels_vary, offsets_vary = low < high
    # At an end of its range, y is matched by an infinite intercept at any offsets.
    if labels_vary or (offsets_vary and low[0] not in loss.label_range):
        constant = _constant_deviance(data, loss)
    # As scikit-learn's R² treats a constant y.
    return 1 - own / constant if constant > 0 else float(own <= 0)


def _constant_deviance(data: Partitions, loss: Loss) -> float:
    blank = data.derived(_without_margins)
    _move_to_best_constant(blank, loss)
    return blank.total(_kept_deviance, loss)


def _move_to_best_constant(data: Partitions, loss: Loss) -> None:
    """Leave that model's margins in each partition's `kept`."""
    NullModel(Problem(data, loss, 1, fit_intercept=True))


def _ranges(part: Partition) -> tuple[list[float], list[float]]:
    """The least label and offset of the rows that have weight, and the largest."""
    _, y, weight, offset = part.batch
    counted = slice(None) if weight is None else weight > 0
    both = y[counted], np.zeros(1) if offset is None else offset[counted]
    lows = [values.min(initial=math.inf) for values in both]
    return lows, [values.max(initial=-math.inf) for values in both]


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
