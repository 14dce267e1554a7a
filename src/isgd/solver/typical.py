"""What each column looks like without its wild values."""

from typing import NamedTuple

import numpy as np

from isgd._kernels import deviations, gram
from isgd._types import Floats, Integers
from isgd.solver.messages import Summary
from isgd.solver.partition import Partition
from isgd.solver.partitions import Partitions

_PROBE_ROWS = 40
# Fewer probed rows than this off the middle say too little about a column.
_LEAST_STRAYS = 5
# Up to this many dominating rows in a column with a level get a closer look.
_FEW = 30


class Typical(NamedTuple):
    middle: Floats
    spread: Floats  # a robust mean square about the middle; 0 if nothing is amiss


def typical_of(data: Partitions, summary: Summary) -> Typical:
    """A few rows show a common column. A rare one is read whole, if it is suspect."""
    middle, spread = np.zeros((2, data.n_columns))
    if len(common := np.flatnonzero(summary.density > 0.25)):
        middle[common], spread[common] = _from_probe(data, common)
    # The share of equal values off the middle that would give the same two moments.
    shift = (summary.mean - middle) ** 2
    dominating = shift / np.maximum(shift + summary.variance, 1e-300)
    expected = np.where(middle == 0, summary.density / 2, _FEW / summary.n_counted)
    is_suspect = (spread == 0) & (summary.variance > 0) & (dominating < 1.1 * expected)
    if len(suspects := np.flatnonzero(is_suspect)):
        shares, logs = data.total(_log_sums, 1 / summary.total_weight, middle, suspects)
        spread[suspects] = shares * np.exp(2 * logs / np.maximum(shares, 1e-300))
    return Typical(middle, spread)


def _from_probe(data: Partitions, columns: Integers) -> tuple[Floats, Floats]:
    size = -(-_PROBE_ROWS // len(data))
    probe = np.vstack(data.map(_probe, columns, size))[:, :-1]
    probe.sort(axis=0)
    middle = probe[len(probe) // 2]
    distances = np.abs(probe - middle)
    n_strays = np.count_nonzero(distances, axis=0)
    distances.sort(axis=0)
    # The lower quartile of the distances above 0.
    rank = np.minimum(len(probe) - (3 * n_strays + 3) // 4, len(probe) - 1)
    share = np.where(n_strays < _LEAST_STRAYS, 0, n_strays / len(probe))
    return middle, share * distances[rank, np.arange(len(columns))] ** 2


def _probe(part: Partition, columns: Integers, size: int) -> Floats:
    """Evenly spaced rows of the first block with weight, and a 1 for the intercept."""
    batch, rows = part.batch, np.arange(0)
    for batch, _ in part.blocks():
        weight = batch.weight
        rows = np.arange(len(batch.y)) if weight is None else np.flatnonzero(weight)
        if len(rows):
            break
    rows = rows[:: len(rows) // size + 1].copy()
    probe, index = np.empty((len(rows), len(columns) + 1)), part.index_of(columns)
    gram.collect(
        batch, None, index, rows, np.ones(len(rows)), part.scratch, probe, False
    )
    return probe


def _log_sums(
    part: Partition, per_weight: float, middle: Floats, columns: Integers
) -> Floats:
    sums, index = np.zeros((2, len(columns))), part.index_of(columns)
    for batch, _ in part.blocks():
        deviations.accumulate(batch, per_weight, middle, index, part.scratch, *sums)
    return sums
