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

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from isgd._conversion import as_matrix
from isgd._kernels import evaluate, gram
from isgd._margins import checked_margins
from isgd._types import Floats, Integers
from isgd.losses import Family, SquaredError
from isgd.solver.fit import Solution, Solver
from isgd.solver.medians import medians
from isgd.solver.messages import Frame, Summary
from isgd.solver.null_model import NullModel
from isgd.solver.partition import Partition
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem
from isgd.solver.smoothing import Smoothed

_CLEAR = 16  # four standard errors
_PROBE_ROWS = 256
_BLOCK_VALUES = 2**15


@np.errstate(all="ignore")
def penalty_for(
    problem: Problem, alpha: float | str, l1_ratio: float, factor: Floats | str | None
) -> Penalty:
    """The penalty that an estimator's checked options stand for."""
    factors = factor if isinstance(factor, np.ndarray) else np.ones(problem.n_columns)
    strength = 1 / _n_rows(problem.summary) if isinstance(alpha, str) else alpha
    l1, l2 = strength * l1_ratio * factors, strength * (1 - l1_ratio) * factors
    if alpha == "auto" or (alpha and isinstance(factor, str)):
        if problem.scales is None:
            problem.scales = _scales(problem)
        l1, l2 = l1 * problem.scales, l2 * problem.scales**2
    if not math.isfinite(l1.max() + l2.max()):
        raise ValueError("alpha times a column's penalty factor overflows. Lower it.")
    return Penalty(problem.own(l1, 0) if l1_ratio else None, problem.own(l2, 0))


def _n_rows(summary: Summary) -> float:
    return max(summary.total_weight, summary.n_counted)


def _scales(problem: Problem) -> Floats:
    scales, heavy = _plain_scales(problem)
    if len(heavy.columns):
        null = NullModel(problem)
        smooth = problem.with_loss(Smoothed(null.smooth_code))
        has_unit = problem.loss.code.family in (Family.LOGISTIC, Family.HINGE)
        solve = partial(Solver(smooth, key=0).solve, tol=None, max_iter=1000)
        unit = 1 if has_unit else null.curvature
        if _free_columns(smooth, solve, unit, scales, heavy).interrupted:
            raise KeyboardInterrupt
    return scales


def weak_ridge_fit(problem: Problem, solve: Callable[..., Solution]) -> Solution:
    """Logistic or softmax with alpha="auto", which is its own reference fit."""
    return _free_columns(problem, solve, 1, *_plain_scales(problem))


class _HeavyTails(NamedTuple):
    columns: Integers
    median: Floats
    scale: Floats


@np.errstate(all="ignore")
def _free_columns(
    problem: Problem,
    solve: Callable[..., Solution],
    unit: float,
    scales: Floats,
    heavy: _HeavyTails,
) -> Solution:
    """Change `scales` in place, and return the reference fit under the last ones."""
    n_rows, histories = _n_rows(problem.summary), []
    while True:
        found = solve(Penalty(None, problem.own(unit / n_rows * scales**2, 0)))
        histories.append(found.history)
        if found.interrupted or not len(heavy.columns):
            break
        start = found.coef, found.intercept
        q, qq, qz, qqz, qqzz = problem.data.total(
            _score_sums, problem.frame, *start, heavy
        )
        centre = qqz / qq
        is_clear = n_rows * (qz - centre * q) ** 2 > _CLEAR * (qqzz - centre * qqz)
        if not (freed := is_clear.any(axis=1)).any():
            break
        scales[heavy.columns[freed]] = heavy.scale[freed]
        heavy = _HeavyTails(*(field[~freed] for field in heavy))
        solve = partial(solve, start=start)
    return found._replace(history=np.concatenate(histories))


@np.errstate(all="ignore")
def _plain_scales(problem: Problem) -> tuple[Floats, _HeavyTails]:
    data, summary, n_rows = problem.data, problem.summary, _n_rows(problem.summary)
    scales = np.sqrt(summary.variance / np.maximum(summary.density, 1e-300))
    limit = scales / (3 * max(2, (n_rows / 1000) ** 0.25))
    columns = np.arange(0)
    if not isinstance(problem.loss, SquaredError):
        columns = _suspects(problem, limit * (n_rows * summary.density > _CLEAR + 1e-6))
    middle, common = np.zeros(len(columns)), summary.density[columns] > 0.49
    middle[common] = medians(data, summary, columns[common])
    distance = medians(data, summary, columns, middle)
    heavy = distance < limit[columns]
    return scales, _HeavyTails(columns[heavy], middle[heavy], 3 * distance[heavy])


def _suspects(problem: Problem, limit: Floats) -> Integers:
    """Rule out most columns without another read of X."""
    summary = problem.summary
    density = np.maximum(summary.density, 1e-300)
    # Of the non-zeros. A median is within one standard deviation of the mean.
    mean = summary.mean / density
    deviation = np.sqrt(np.abs(summary.variance / density - (1 - density) * mean**2))
    is_suspect = np.abs(mean) - deviation < limit
    is_dummy = (deviation < 1e-6 * np.abs(mean)) & (1 - density > 1e-6)
    common = np.flatnonzero((density > 0.49) & (limit > 0) & ~is_dummy)
    if len(common):
        per_weight = _PROBE_ROWS / summary.total_weight
        probe = np.sort(np.hstack(problem.data.map(_probe, common, per_weight)))
        distances = np.abs(probe - probe[:, probe.shape[1] // 2, None])
        n_off = np.count_nonzero(distances, axis=1)
        n_far = np.count_nonzero(distances > limit[common, None], axis=1)
        # Five standard errors more than a heavy-tailed column would show.
        is_suspect[common] = n_far <= n_off / 2 + 2.5 * np.sqrt(n_off)
    return np.flatnonzero(is_suspect & (limit > 0))


def _probe(part: Partition, columns: Integers, per_weight: float) -> Floats:
    """Rows drawn in proportion to their weight, transposed."""
    found, rng = [], np.random.default_rng(part.first_row)
    for (rows, _, weight, _), _ in part.blocks():
        totals = None if weight is None else weight.cumsum()
        total = rows.n_rows if totals is None else totals[-1]
        marks = total * rng.random(int(total * per_weight + rng.random()))
        chosen = marks.astype(int) if totals is None else totals.searchsorted(marks)
        block = as_matrix(rows)[chosen][:, columns]
        found.append((block if rows.starts is None else block.toarray()).T)
    return np.hstack(found, dtype=np.float64)


def _score_sums(
    part: Partition, frame: Frame, coef: Floats, intercept: Floats, heavy: _HeavyTails
) -> Floats:
    """Means of q, q², q z, q² z and q² z², by column and class."""
    columns, median, scale = heavy
    sums, index = np.zeros((5, len(columns), frame.n_outputs)), part.index_of(columns)
    size = _BLOCK_VALUES // (len(columns) + frame.n_outputs) + 1
    for block, _ in part.blocks():
        for start in range(0, len(block.y), size):
            rows, y, weight, offset = batch = block.between(start, start + size)
            margins = checked_margins(rows, coef, intercept, offset)
            if frame.n_outputs == 1:
                q = np.empty((len(y), 1))
                evaluate.derivatives(frame.code, y, margins, q, np.empty(len(y)))
            else:
                q = (y[:, None] == np.arange(frame.n_outputs)) - softmax(margins, 1)
            x, ones = np.empty((len(y), len(columns) + 1)), np.ones(len(y))
            gram.collect(
                batch, None, index, np.arange(len(y)), ones, part.scratch, x, False
            )
            z = np.clip(x[:, :-1] - median, -3 * scale, 3 * scale).T
            share = (ones if weight is None else weight) * frame.per_weight
            q[share == 0] = 0
            once = share[:, None] * q
            twice = once * q
            sums[:2] += (ones @ once)[None], (ones @ twice)[None]
            sums[2:] += z @ once, z @ twice, (z * z) @ twice
    return sums
