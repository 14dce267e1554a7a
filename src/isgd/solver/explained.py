"""The share of the deviance that a model explains."""

import math

import numpy as np

from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.storages import Dense
from isgd.model.losses import Loss
from isgd.solver.null_model import NullModel
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition, Sweep
from isgd.solver.rows.partitions import Partitions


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


def in_memory(batch: Batch) -> Partitions:
    return Partitions([Partition(batch, 1)])


def _constant_deviance(data: Partitions, loss: Loss) -> float:
    blank = data.derived(_without_margins)
    null = NullModel(Problem(blank, loss, fit_intercept=True))
    return blank.total(_null_deviance, loss, null.snapshot.sweep)


def _ranges(part: Partition) -> tuple[list[float], list[float]]:
    """The least label and offset of the rows that have weight, and the largest."""
    _, y, weight, offset = part.batch
    counted = slice(None) if weight is None else weight > 0
    both = y[counted], np.zeros(1) if offset is None else offset[counted]
    lows = [values.min(initial=math.inf) for values in both]
    return lows, [values.max(initial=-math.inf) for values in both]


def _without_margins(batch: Batch) -> Batch:
    return batch._replace(rows=Dense.of(np.zeros((len(batch.y), 1), np.float32)))


def _own_deviance(part: Partition, loss: Loss) -> float:
    return _deviance(part.batch, loss, part.batch.rows.values[:, 0])


def _null_deviance(part: Partition, loss: Loss, sweep: Sweep) -> float:
    return _deviance(part.batch, loss, part.margins_at(sweep))


def _deviance(batch: Batch, loss: Loss, margins: Floats) -> float:
    return batch.weighted_sum(loss.half_deviance(batch.y, margins))
