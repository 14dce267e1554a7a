"""The columns' scales, by which alpha="auto" and penalty_factor="scale" divide.

A column's plain scale is s = √(variance / share of non-zeros). Under a heavy tail or a
sentinel value it says nothing of the other rows, and the penalty would erase what they
show. A robust scale for every such column would set heavy-tailed noise free. So, with
N the larger of the total weight and the number of rows that have any:

1. m is a column's lower weighted median, and r is 3 times the lower median of its
   distances from m that are above 0. It is heavy-tailed if s > r max(2, (N / 1000)^¼)
   and N times its share of non-zeros exceeds 16.
2. A reference fit has the ridge c s² / N, where c is 1 for classes and proportions,
   and else the null model's mean curvature. Its loss is the first smoothed one.
3. Let q be each row's score there, and z = clip(x − m, ±3r), centred with weights q².
   A heavy-tailed column takes the scale r if N mean(q z)² / mean(q² z²) > 16 for some
   class. If any does, steps 2 and 3 are repeated for the rest.

Least squares keeps s: no row is ever flat, so the variance is the curvature.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from isgd.common.types import Floats
from isgd.data.design import Chosen
from isgd.data.margins import checked_margins
from isgd.model.penalties import Penalty
from isgd.solver.problem import Problem
from isgd.solver.rows.heavy_tails import HeavyTails, heavy_tails
from isgd.solver.rows.partition import Context, Partition
from isgd.solver.solver import Solution, Solver

_CLEAR = 16  # a score statistic of four standard errors
_PROBE_ROWS = 256


def column_scales(solver: Solver) -> Floats:
    problem, null = solver.problem, solver.null
    scales, heavy = _plain_scales(problem)
    if len(heavy.columns):
        smooth = problem.with_loss(null.smooth)
        unit = 1 if problem.loss.takes_classes else null.curvature
        if _free_columns(
            smooth, Solver(smooth, 0).solve, unit, scales, heavy
        ).interrupted:
            raise KeyboardInterrupt
    return scales


def weak_ridge_fit(problem: Problem, solve: Callable[..., Solution]) -> Solution:
    """Smooth classes with alpha="auto", which are their own reference fit."""
    return _free_columns(problem, solve, 1, *_plain_scales(problem))


@np.errstate(all="ignore")
def _plain_scales(problem: Problem) -> tuple[Floats, HeavyTails]:
    summary, n_rows = problem.summary, problem.summary.n_effective
    scales = np.sqrt(summary.variance / np.maximum(summary.density, 1e-300))
    limit = scales / (3 * max(2, (n_rows / 1000) ** 0.25))
    limit *= (n_rows * summary.density > _CLEAR + 1e-6) & (
        not problem.loss.is_quadratic
    )
    return scales, heavy_tails(problem.data, summary, limit, _PROBE_ROWS)


@np.errstate(all="ignore")
def _free_columns(
    problem: Problem,
    solve: Callable[..., Solution],
    unit: float,
    scales: Floats,
    heavy: HeavyTails,
) -> Solution:
    """Change `scales` in place, and return the reference fit under the last ones."""
    n_rows, histories = problem.summary.n_effective, []
    while True:
        found = solve(Penalty(problem.from_x(unit / n_rows * scales**2, 0)[:, None]))
        histories.append(found.history)
        if found.interrupted or not len(heavy.columns):
            break
        context, model = problem.context(problem.loss), (found.coef, found.intercept)
        q, qq, qz, qqz, qqzz = problem.data.total(_score_sums, context, *model, heavy)
        centre = qqz / qq
        is_clear = n_rows * (qz - centre * q) ** 2 > _CLEAR * (qqzz - centre * qqz)
        if not (freed := is_clear.any(axis=1)).any():
            break
        scales[heavy.columns[freed]] = 3 * heavy.distance[freed]
        heavy = HeavyTails(*(field[~freed] for field in heavy))
        solve = partial(solve, start=model)
    return found._replace(history=np.concatenate(histories))


def _score_sums(
    part: Partition,
    context: Context,
    coef: Floats,
    intercept: Floats,
    heavy: HeavyTails,
) -> Floats:
    """Means of q, q², q z, q² z and q² z², by column and class."""
    columns, median, distance = heavy
    sums = np.zeros((5, len(columns), context.n_outputs))
    for _, (rows, y, weight, offset) in part.blocks():
        margins = checked_margins(rows, coef, intercept, offset)
        scores = context.loss.derivatives(y, margins)[0].reshape(len(y), -1)
        counted = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
        for place, x in rows.dense_blocks(Chosen(counted, columns)):
            z = np.clip(x[:, :-1] - median, -9 * distance, 9 * distance).T
            q = scores[chosen := counted[place]]
            once = (
                q * context.per_weight * (1 if weight is None else weight[chosen, None])
            )
            twice = once * q
            sums[:2] += once.sum(0, keepdims=True), twice.sum(0, keepdims=True)
            sums[2:] += z @ once, z @ twice, (z * z) @ twice
    return sums
