"""Least squares sees rows only through their means and covariances.

So a path, which sweeps its rows hundreds of times, can use a few made-up rows that
have the same ones.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Chosen
from isgd.data.storages import Dense
from isgd.solver.problem import Problem
from isgd.solver.rows.overlap import Overlap
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Each, Partitions

# Squared pivots of correlations: below the first 0, below the second too imprecise.
_SINGULAR, _IMPRECISE = 1e-14, 1e-9


def condensed(problems: Sequence[Problem], each: Each) -> list[Problem]:
    """For each, one with the same objective and few rows, or else itself.

    The problems differ only in their weights.
    """
    first = problems[0]
    summary, squared_width = first.summary, (first.n_columns + 1) ** 2
    # It pays if the new rows are far fewer values, and the real ones not too sparse.
    if (
        not first.loss.is_quadratic
        or summary.n_stored < max(10 * squared_width, 1e5)
        or squared_width > 1000 * summary.n_stored / summary.n_counted
    ):
        return [*problems]
    batches = [problem.data.partitions[0].batch for problem in problems]
    rows, y, _, offset = batches[0]
    centre = _mean(first)
    label = (y if offset is None else y - offset) - centre[-1]

    def scatter(counted: Integers, weight: Floats) -> Floats:
        """Σ share d d' for d = (x, y − offset) − centre."""
        share = weight / summary.total_weight
        chosen, own = Chosen(counted, None, centre[:-1]), label[counted]
        (total,), (cross,) = rows.gram(chosen, [share], (share * own)[None])
        cross[-1] = share @ own**2
        total[-1] = total[:, -1] = cross  # in the intercept's place
        return total

    ones = np.broadcast_to(1.0, len(y))
    weights = [ones if batch.weight is None else batch.weight for batch in batches]
    found = []
    for problem, total in zip(
        problems, Overlap(weights).totals(scatter, each), strict=True
    ):
        total *= summary.total_weight / problem.summary.total_weight
        shift = _mean(problem) - centre
        varies = np.append(problem.summary.variance > 0, True)
        if problem is not first and (2 * shift**2 > total.diagonal())[varies].any():
            found += condensed([problem], each)  # about its own mean, to keep digits
        else:
            found.append(
                _with_few_rows(problem, total - np.outer(shift, shift), varies)
            )
    return found


def _mean(problem: Problem) -> Floats:
    summary = problem.summary
    return np.append(summary.mean, summary.label_mean - summary.offset_mean)


def _with_few_rows(problem: Problem, covariance: Floats, varies: Floats) -> Problem:
    """The mean plus each row of a Cholesky factor, and one more row to balance them."""
    mean = _mean(problem)
    sizes = np.sqrt(covariance.diagonal() * varies)
    units = np.where(sizes > 0, sizes, np.inf)
    correlation = covariance / units / units[:, None]
    upper, order, rank, _ = lapack.dpstrf(correlation, tol=_SINGULAR * len(mean))
    if not rank or upper[rank - 1, rank - 1] ** 2 < _IMPRECISE:
        return problem
    arms = np.zeros((rank + 1, len(mean)))
    arms[:rank, order - 1] = np.triu(upper[:rank])
    # A Householder reflection keeps their products, and takes their sum to 0.
    normal = np.full(rank + 1, (rank + 1) ** -0.5)
    normal[-1] += 1
    arms -= np.outer(normal / normal[-1], normal @ arms)
    table = mean + arms * (np.sqrt(rank + 1) * sizes)
    rows = Batch(Dense.of(table[:, :-1].copy()), table[:, -1].copy(), None, None)
    small = Problem(
        Partitions([Partition(rows, 1)]), problem.loss, problem.fit_intercept
    )
    # penalty_factor="scale" depends on the real rows' share of non-zeros.
    small.summary = small.summary._replace(density=problem.summary.density)
    return small
