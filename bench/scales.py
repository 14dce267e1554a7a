"""The columns' scales under alpha="auto" and "scale", by the documented rule.

A column gets a smaller scale if a score test at a reference fit shows that its typical
values matter, under a heavy tail, or its difference from nearly equal columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
from scipy import sparse

from bench.exact import null_model, optimum
from bench.losses import Array, Loss
from bench.problem import Problem

# A column, the scale that it may take, and the values to test.
Suspect = tuple[int, float, Callable[[], Array]]


def with_scales(problem: Problem) -> Problem:
    """The problem under the estimators' scales. Split several hinge classes first."""
    is_scaled = problem.alpha == "auto" or isinstance(problem.penalty_factor, str)
    if not (is_scaled and problem.alpha):
        return problem
    scales, suspects = problem.plain_scales.copy(), []
    if problem.loss.name != "squared_error":
        suspects += _heavy_tails(problem)
    if problem.alpha == "auto":
        suspects += _collinear(problem)
    if suspects:
        loss, unit = _reference_loss(problem)
        ridge = {"alpha": unit / problem.n_rows, "l1_ratio": 0.0, "bounds": None}
        reference = replace(problem, loss=loss, penalty_factor="scale", **ridge)
    while suspects:
        u = problem.margins(optimum(replace(reference, scales=scales)).model)
        scores = loss.derivatives(problem.y, u)[0].reshape(len(u), -1)
        is_clear = [_is_clear(problem, scores, values()) for *_, values in suspects]
        if not any(is_clear):
            break
        for j, scale, _ in compress(suspects, is_clear):
            scales[j] = min(scales[j], scale)
        suspects = [*compress(suspects, np.logical_not(is_clear))]
    return replace(problem, scales=scales)


def _collinear(problem: Problem) -> list[Suspect]:
    mean, variance = problem.moments[:2]
    read = np.flatnonzero((problem.share @ (problem.X != 0) > 0.49) & (variance > 0))
    if not 1 < len(read) <= 100 or problem.n_rows <= 16:
        return []
    deviation = np.sqrt(variance[read])
    Z = (np.column_stack([_column(problem, j) for j in read]) - mean[read]) / deviation
    Z[problem.share == 0] = 0
    inverse = np.linalg.pinv(Z * np.sqrt(problem.share)[:, None], 1e-13**0.5)
    inverse = inverse @ inverse.T
    return [
        (j, deviation[k] / inverse[k, k] ** 0.5, partial(np.dot, Z, inverse[k]))
        for k, j in enumerate(read)
        if inverse[k, k] > max(100, problem.n_rows / 100)
    ]


def _clipped(problem: Problem, j: int, median: float, scale: float) -> Array:
    return np.clip(_column(problem, j) - median, -3 * scale, 3 * scale)


def _column(problem: Problem, j: int) -> Array:
    column = problem.X[:, [j]]
    return np.ravel(column.toarray() if sparse.issparse(column) else column)


def _lower_median(values: Array, weight: Array) -> float:
    order = np.argsort(values)
    totals = weight[order].cumsum()
    return float(values[order[totals.searchsorted(totals[-1] * (0.5 - 1e-10))]])


def _heavy_tails(problem: Problem) -> list[Suspect]:
    X, share, plain = problem.X, problem.share, problem.plain_scales
    X = sparse.csc_array(X) if sparse.issparse(X) else X
    density, found = share @ (X != 0), []
    for j in np.flatnonzero((problem.n_rows * density > 16 + 1e-6) & (plain > 0)):
        if sparse.issparse(X):  # the zeros count as one value
            stored = slice(*X.indptr[j : j + 2])
            x, weight = np.append(X.data[stored], 0), share[X.indices[stored]]
            weight = np.append(weight, (rest := 1 - weight.sum()) * (rest > 1e-12))
        else:
            x, weight = X[:, j], share
        distance = np.abs(x - (median := _lower_median(x, weight)))
        robust = 3 * _lower_median(distance, weight * (distance > 0))
        if plain[j] > robust * max(2, (problem.n_rows / 1000) ** 0.25):
            found.append((j, robust, partial(_clipped, problem, j, median, robust)))
    return found


def _is_clear(problem: Problem, q: Array, values: Array) -> bool:
    z = values[:, None]
    once = problem.weighted(q)
    twice = once * np.where(once != 0, q, 0)
    z = z - (twice * z).sum(axis=0) / np.maximum(twice.sum(axis=0), 1e-300)
    signal, noise = (once * z).sum(axis=0) ** 2, (twice * z**2).sum(axis=0)
    return bool(np.any(problem.n_rows * signal > 16 * noise))


def _reference_loss(problem: Problem) -> tuple[Loss, float]:
    """The reference fit's smooth loss, and the factor on its ridge."""
    loss, a = problem.loss, problem.loss.parameter
    if loss.classifies:
        return _Ramp("smooth hinge") if loss.kinked else loss, 1.0
    null = null_model(problem)
    if loss.name == "quantile":
        width = problem.objective(null) / (2 * a * (1 - a))
        loss = _Ramp("ramp", lower=a - 1, upper=a, width=max(width, 1e-290))
    elif loss.name == "huber" and (width := problem.objective(null) / (2 * a * a)) >= 2:
        loss = _Ramp("ramp", lower=-a, upper=a, width=width)
    return loss, problem.mean(loss.derivatives(problem.y, problem.margins(null))[1])


@dataclass(frozen=True)
class _Ramp(Loss):
    """The loss whose score is clip(residual / width, lower, upper)."""

    lower: float = 0.0
    upper: float = 0.0
    width: float = 1.0

    @property
    def has_identity_link(self) -> bool:
        return self.name == "ramp"

    def _residual_and_score(self, y: Array, u: Array) -> tuple[Array, Array]:
        if self.has_identity_link:
            return y - u, np.clip((y - u) / self.width, self.lower, self.upper)
        return 2 * y - 1 - u, np.clip(2 * y - 1 - u, y - 1, y)

    def value(self, y: Array, u: Array) -> Array:
        residual, score = self._residual_and_score(y, u)
        return score * (residual - self.width * score / 2)

    def derivatives(self, y: Array, u: Array) -> tuple[Array, Array]:
        residual, score = self._residual_and_score(y, u)
        # A trace of curvature on the linear parts keeps Newton's steps finite.
        trace = 1e-6 * np.abs(score) / np.maximum(np.abs(residual), 1e-300)
        return -score, np.where(score == residual / self.width, 1 / self.width, trace)
