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

Least squares has no heavy tails: no row is ever flat, so the variance is the curvature.

alpha="auto" would also erase a difference of nearly equal columns. So if there are at
most 100 mostly non-zero ones, each that keeps less than min(0.01, 100 / N) of its
variance beside the others takes step 3 too. Its z is that residual, r its spread.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from isgd.common.types import Array, Floats
from isgd.data.design import Chosen
from isgd.data.margins import checked_margins
from isgd.model.penalties import Penalty
from isgd.solver.problem import Problem
from isgd.solver.rows.collinear import Collinear, collinear
from isgd.solver.rows.heavy_tails import HeavyTails, heavy_tails
from isgd.solver.rows.partition import Context, Partition
from isgd.solver.solver import Solution, Solver

_CLEAR = 16  # a score statistic of four standard errors
_PROBE_ROWS = 256  # which only rule columns out, so their number changes no scale

Suspects = HeavyTails | Collinear


def column_scales(solver: Solver, *, is_auto: bool) -> Floats:
    problem, null = solver.problem, solver.null
    scales, suspects = _plain_scales(problem, is_auto)
    if suspects:
        smooth = problem.with_loss(null.smooth)
        unit = 1 if problem.loss.takes_classes else null.curvature
        solve = Solver(smooth, 0).solve
        if _free_columns(smooth, solve, unit, scales, suspects).interrupted:
            raise KeyboardInterrupt
    return scales


def weak_ridge_fit(problem: Problem, solve: Callable[..., Solution]) -> Solution:
    """Smooth classes with alpha="auto", which are their own reference fit."""
    return _free_columns(problem, solve, 1, *_plain_scales(problem, True))


@np.errstate(all="ignore")
def _plain_scales(problem: Problem, is_auto: bool) -> tuple[Floats, list[Suspects]]:
    data, summary, n_rows = problem.data, problem.summary, problem.summary.n_effective
    scales = np.sqrt(summary.variance / np.maximum(summary.density, 1e-300))
    limit = scales / (3 * max(2, (n_rows / 1000) ** 0.25))
    has_enough_rows = n_rows * summary.density > _CLEAR + 1e-6
    limit *= has_enough_rows & (not problem.loss.is_quadratic)
    found: list[Suspects | None] = [heavy_tails(data, summary, limit, _PROBE_ROWS)]
    if is_auto and n_rows > _CLEAR:
        found.append(collinear(data, summary, min(0.01, 100 / n_rows), _PROBE_ROWS))
    return scales, [kind for kind in found if kind and len(kind.columns)]


@np.errstate(all="ignore")
def _free_columns(
    problem: Problem,
    solve: Callable[..., Solution],
    unit: float,
    scales: Floats,
    suspects: list[Suspects],
) -> Solution:
    """Change `scales` in place, and return the reference fit under the last ones."""
    n_rows, histories = problem.summary.n_effective, []
    while True:
        found = solve(Penalty(problem.from_x(unit / n_rows * scales**2, 0)[:, None]))
        histories.append(found.history)
        model, left, before = (found.coef, found.intercept), [], scales.copy()
        for kind in () if found.interrupted else suspects:
            freed = _is_clear(problem, model, kind)
            np.minimum.at(scales, kind.columns[freed], kind.scales[freed])
            left += [] if freed.all() else [kind.only(~freed)]
        if np.array_equal(scales, before):
            return found._replace(history=np.concatenate(histories))
        suspects, solve = left, partial(solve, start=model)


def _is_clear(problem: Problem, model: tuple[Floats, Floats], kind: Suspects) -> Array:
    context, n_rows = problem.context(problem.loss), problem.summary.n_effective
    q, qq, qz, qqz, qqzz = problem.data.total(_score_sums, context, *model, kind)
    centre = qqz / qq
    return (n_rows * (qz - centre * q) ** 2 > _CLEAR * (qqzz - centre * qqz)).any(1)


def _score_sums(
    part: Partition, context: Context, coef: Floats, intercept: Floats, kind: Suspects
) -> Floats:
    """Means of q, q², q z, q² z and q² z², by column and class."""
    sums = np.zeros((5, len(kind.columns), context.n_outputs))
    for _, (rows, y, weight, offset) in part.blocks():
        margins = checked_margins(rows, coef, intercept, offset)
        scores = context.loss.derivatives(y, margins)[0].reshape(len(y), -1)
        counted = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
        for place, x in rows.dense_blocks(Chosen(counted, kind.read)):
            z = kind.tested(x[:, :-1]).T
            q = scores[chosen := counted[place]]
            once = (
                q * context.per_weight * (1 if weight is None else weight[chosen, None])
            )
            twice = once * q
            sums[:2] += once.sum(0, keepdims=True), twice.sum(0, keepdims=True)
            sums[2:] += z @ once, z @ twice, (z * z) @ twice
    return sums
