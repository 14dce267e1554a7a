"""Least squares sees rows only through their means and covariances.

So a path, which sweeps its rows hundreds of times, can use a few made-up rows that
have the same ones.
"""

import numpy as np

from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.design import Chosen
from isgd.data.storages import Dense
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions

# Eigenvalues of correlations: below the first a tie, below the second too imprecise.
_TIED, _MURKY = 1e-14, 1e-9


def condensed(problem: Problem, batch: Batch) -> Problem:
    """A problem with the same objective and few rows, or else `problem` itself."""
    summary, squared_width = problem.summary, (problem.n_columns + 1) ** 2
    row_size = summary.n_stored / summary.n_counted
    if (
        not problem.loss.is_quadratic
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
    rows = Batch(Dense.of(table[:, :-1].copy()), table[:, -1].copy(), None, None)
    small = Problem(
        Partitions([Partition(rows, 1)]), problem.loss, problem.fit_intercept
    )
    # penalty_factor="scale" depends on the real rows' share of non-zeros.
    small.summary = small.summary._replace(density=summary.density)
    return small


def _scatter(batch: Batch, mean: Floats, per_weight: float) -> Floats:
    """The weighted mean of d d', for d = (x, y − offset) − `mean`."""
    rows, y, weight, offset = batch
    counted = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
    share = per_weight * (np.ones(len(y)) if weight is None else weight[counted])
    label = (y if offset is None else y - offset)[counted] - mean[-1]
    chosen = Chosen(counted, None, mean[:-1])
    (total,), (cross,) = rows.gram(chosen, [share], (share * label)[None])
    cross[-1] = share @ label**2
    total[-1] = total[:, -1] = cross  # in the intercept's place
    return total
