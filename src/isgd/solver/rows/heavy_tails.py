"""Columns whose typical values are far closer together than their variance says."""

from typing import NamedTuple

import numpy as np

from isgd._kernels.solver import histogram
from isgd.common.types import SMALLEST, Array, Floats, Integers
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions
from isgd.solver.rows.sampling import probe
from isgd.solver.rows.summary import Summary

_BINS = 2**14  # for all columns together, so that they stay in the cache
COMMON = 0.49  # below this share of non-zeros, a column's median is 0


class HeavyTails(NamedTuple):
    columns: Integers
    median: Floats
    distance: Floats  # the median of the distances from it that are above 0

    @property
    def read(self) -> Integers:
        return self.columns

    @property
    def scales(self) -> Floats:
        return 3 * self.distance

    def tested(self, x: Floats) -> Floats:
        return np.clip(x - self.median, -3 * self.scales, 3 * self.scales)

    def only(self, kept: Array) -> "HeavyTails":
        return HeavyTails(self.columns[kept], self.median[kept], self.distance[kept])


@np.errstate(all="ignore")
def heavy_tails(
    data: Partitions, summary: Summary, limit: Floats, n_probed: int
) -> HeavyTails:
    """The columns whose `distance` is below their `limit`. Medians are lower ones."""
    columns = _suspects(data, summary, limit, n_probed)
    if not len(columns):
        return HeavyTails(columns, np.zeros(0), np.zeros(0))
    median, is_common = np.zeros(len(columns)), summary.density[columns] > COMMON
    median[is_common] = medians(data, summary, columns[is_common])
    distance = medians(data, summary, columns, median, limit[columns])
    is_heavy = distance < limit[columns]
    return HeavyTails(columns[is_heavy], median[is_heavy], distance[is_heavy])


def _suspects(
    data: Partitions, summary: Summary, limit: Floats, n_probed: int
) -> Integers:
    """Rule out most columns by their moments, or by a few rows."""
    density = np.maximum(summary.density, 1e-300)
    # Of the non-zeros. A median is within one standard deviation of the mean.
    mean = np.abs(summary.mean) / density
    deviation = np.sqrt(np.abs(summary.variance / density - (1 - density) * mean**2))
    is_suspect = (mean - deviation < limit) & (limit > 0)
    is_dummy = (deviation < 1e-6 * mean) & (density < 1 - 1e-6)
    if len(common := np.flatnonzero((density > COMMON) & (limit > 0) & ~is_dummy)):
        per_weight = n_probed / summary.total_weight
        values = np.vstack(data.map(probe, common, per_weight)).T.copy()
        values.sort()
        distances = np.abs(values - values[:, values.shape[1] // 2, None])
        n_off, n_far = (distances > 0).sum(1), (distances > limit[common, None]).sum(1)
        # Five standard errors more than a heavy-tailed column would show.
        is_suspect[common] = n_far <= n_off / 2 + 2.5 * np.sqrt(n_off)
    return np.flatnonzero(is_suspect)


def medians(
    data: Partitions,
    summary: Summary,
    columns: Integers,
    centre: Floats | None = None,
    ceiling: Floats | None = None,
) -> Floats:
    """Of the values or, given a `centre`, of their distances above 0; exact, weighted.

    This is radix selection on the bits of a float: each read counts a bracket into
    bins, and the bin that holds the median is the next bracket. No read holds the
    values. A median above its `ceiling` may be returned as any value above that.
    """
    low = np.full(len(columns), -np.inf if centre is None else SMALLEST)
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
        wanted[pending] = np.maximum(rest - (totals - weight)[at], SMALLEST)
        low[pending] = parts[..., 1].min(axis=0)[at]
        high[pending] = parts[..., 2].max(axis=0)[at]
        pending = np.flatnonzero((low < high) & (ceiling is None or low < ceiling))
    return low


def _bins(
    part: Partition, columns: Integers, centre: Floats | None, low: Floats, high: Floats
) -> Floats:
    bins = np.empty((len(columns), min(max(_BINS // len(columns), 32), 4096), 3))
    bins[:], index = (0, np.inf, -np.inf), part.batch.rows.index_of(columns)
    for _, batch in part.blocks():
        histogram.add_non_zeros(batch, index, centre, low, high, bins)
    return bins
