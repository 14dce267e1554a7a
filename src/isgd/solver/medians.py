"""Exact weighted medians of some columns, in a few reads and without holding them.

This is radix selection on the bits of a float: each read counts a bracket of values
into bins, and the bin that holds the median is the next bracket.
"""

import math

import numpy as np

from isgd._kernels import histogram
from isgd._types import Floats, Integers
from isgd.solver.messages import Summary
from isgd.solver.partition import Partition
from isgd.solver.partitions import Partitions

_BINS = 2**14  # for all columns together, so that they stay in the cache


def medians(
    data: Partitions, summary: Summary, columns: Integers, centre: Floats | None = None
) -> Floats:
    """Each column's lower median; with a `centre`, that of its distances above 0."""
    low = np.full(len(columns), -np.inf if centre is None else math.ulp(0))
    high = np.full(len(columns), np.inf)
    zeros = 1 - summary.density[columns]
    zeros = np.where(zeros < 1e-12, 0, zeros * summary.total_weight)
    # The weight between each bracket's low end and its median.
    wanted, pending = None, np.arange(len(columns))
    while len(pending):
        about = None if centre is None else centre[pending]
        bracket = about, low[pending], high[pending]
        parts = np.array(data.map(_bins, columns[pending], *bracket))
        histogram.add_zeros(zeros[pending], *bracket, parts[0])
        weight = parts[..., 0].sum(axis=0)
        totals = weight.cumsum(axis=1)
        if wanted is None:  # a hair less, so that rounding never decides an even split
            wanted = totals[:, -1] * (0.5 - 1e-10)
        rest = np.minimum(wanted[pending], totals[:, -1])
        at = np.arange(len(pending)), (totals >= rest[:, None]).argmax(axis=1)
        wanted[pending] = np.maximum(rest - (totals - weight)[at], math.ulp(0))
        low[pending] = parts[..., 1].min(axis=0)[at]
        high[pending] = parts[..., 2].max(axis=0)[at]
        pending = np.flatnonzero(low < high)
    return low


def _bins(
    part: Partition, columns: Integers, centre: Floats | None, low: Floats, high: Floats
) -> Floats:
    bins = np.empty((len(columns), min(max(_BINS // len(columns), 32), 4096), 3))
    bins[:], index = (0, np.inf, -np.inf), part.index_of(columns)
    for batch, _ in part.blocks():
        histogram.add_non_zeros(batch, index, centre, low, high, bins)
    return bins
