"""Columns that the others all but repeat, as an event's end does its start."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from isgd.common.types import Array, Floats, Integers
from isgd.data.design import Chosen
from isgd.solver.rows.heavy_tails import COMMON
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions
from isgd.solver.rows.sampling import probe
from isgd.solver.rows.summary import Summary

_MOST_COLUMNS = 100  # a few hundred rows can clear this many
_SINGULAR = 1e-13  # of the largest eigenvalue of the correlations: less is rounding
_SPARE = 8  # how far a few rows may overstate a variance


class Collinear(NamedTuple):
    """Each of `columns` leaves the residual (x − mean) weights, from those `read`."""

    columns: Integers
    scales: Floats  # the residuals' standard deviations
    weights: Floats  # a row for each column
    read: Integers
    mean: Floats

    def tested(self, x: Floats) -> Floats:
        return (x - self.mean) @ self.weights.T

    def only(self, kept: Array) -> "Collinear":
        return Collinear(
            self.columns[kept], self.scales[kept], self.weights[kept], *self[3:]
        )


def collinear(
    data: Partitions, summary: Summary, share: float, n_probed: int
) -> Collinear | None:
    """Those that keep less than this `share` of their variance beside the others.

    Only columns that are mostly non-zero count, and exact collinearity is left out.
    """
    read = np.flatnonzero((summary.density > COMMON) & (summary.variance > 0))
    if not 1 < len(read) <= _MOST_COLUMNS:
        return None
    mean, deviation = summary.mean[read], np.sqrt(summary.variance[read])
    few = np.vstack(data.map(probe, read, n_probed / summary.total_weight))
    few = (few - mean) / deviation
    if not dpotrf(few.T @ few / len(few) - _SPARE * share * np.eye(len(read)))[1]:
        return None
    gram = data.total(_gram, read, summary.mean) / summary.total_weight
    values, vectors = np.linalg.eigh(gram / deviation / deviation[:, None])
    kept = values > _SINGULAR * values[-1]
    inverse = vectors[:, kept] / values[kept] @ vectors[:, kept].T
    if not (found := inverse.diagonal() * share > 1).any():
        return None
    scales = deviation[found] / np.sqrt(inverse.diagonal()[found])
    return Collinear(read[found], scales, inverse[found] / deviation, read, mean)


def _gram(part: Partition, columns: Integers, mean: Floats) -> Floats:
    total = np.zeros((len(columns), len(columns)))
    for _, (rows, y, weight, _) in part.blocks():
        counted = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
        weights = np.ones(len(y)) if weight is None else weight[counted]
        total += rows.gram(Chosen(counted, columns, mean), [weights])[0][0, :-1, :-1]
    return total
