"""Least squares sees rows only through their means and covariances.

So a path, which sweeps its rows hundreds of times, can use a few made-up rows that
have the same ones.
"""

import math

import numpy as np
from scipy import sparse

from isgd._conversion import as_matrix
from isgd._types import Batch, Floats, Rows
from isgd.losses import SquaredError
from isgd.solver.partition import Partition
from isgd.solver.partitions import Partitions
from isgd.solver.problem import Problem

_BLOCK_VALUES = 2**16
# Eigenvalues of correlations: below the first a tie, below the second too imprecise.
_TIED, _MURKY = 1e-14, 1e-9


def condensed(problem: Problem, batch: Batch) -> Problem:
    """A problem with the same objective and few rows, or else `problem` itself."""
    summary, squared_width = problem.summary, (problem.n_columns + 1) ** 2
    row_size = summary.n_stored / summary.n_counted
    if (
        not isinstance(problem.loss, SquaredError)
        or summary.n_stored < max(20 * squared_width, 1e5)
        or squared_width > 1000 * row_size
    ):
        return problem
    mean = np.append(summary.mean, summary.label_mean - summary.offset_mean)
    covariance = _scatter(batch, mean, 1 / summary.total_weight)
    sizes = np.sqrt(covariance.diagonal()) * np.append(summary.variance > 0, True)
    units = np.where(sizes > 0, sizes, np.inf)
    spreads, axes = np.linalg.eigh(covariance / units / units[:, None])
    kept = spreads > _TIED * len(mean)
    if not kept.any() or spreads[kept].min() < _MURKY:
        return problem
    arms = (axes[:, kept] * np.sqrt(kept.sum() * spreads[kept])).T * sizes
    table = np.vstack([mean + arms, mean - arms])
    rows = Rows(table[:, :-1].copy(), None, None, len(table), problem.n_columns)
    data = Partitions([Partition(Batch(rows, table[:, -1].copy(), None, None), 1)])
    small = Problem(data, problem.loss, 1, problem.fit_intercept)
    # penalty_factor="scale" depends on the real rows' share of non-zeros.
    small.summary = small.summary._replace(density=summary.density)
    return small


def _scatter(batch: Batch, mean: Floats, per_weight: float) -> Floats:
    """The weighted mean of d d', for d = (x, y − offset) − `mean`."""
    rows, y, weight, offset = batch
    counted = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
    matrix, total = as_matrix(rows), np.zeros((len(mean), len(mean)))
    size = max(_BLOCK_VALUES // len(mean), 384)
    for chosen in np.array_split(counted, math.ceil(len(counted) / size)):
        X, block = matrix[chosen], np.empty((len(chosen), len(mean)))
        block[:, :-1] = X.toarray() if sparse.issparse(X) else X
        block[:, -1] = y[chosen] if offset is None else y[chosen] - offset[chosen]
        block -= mean
        block *= np.sqrt(per_weight * (1 if weight is None else weight[chosen, None]))
        total += block.T @ block
    return total
