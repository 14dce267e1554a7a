"""The exact optimum of a problem, from NumPy and SciPy alone.

Every problem ends in Newton's method. A kink is rounded, ever more sharply. L1 works
on a growing set of columns. Where there are many, L-BFGS-B first finds which of them
are at 0 or at a bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import linalg, optimize

from bench.cache import remembered
from bench.losses import Array, Loss
from bench.newton import newton
from bench.problem import Model, Problem
from bench.standardised import Standardised, newton_direction

# Up to this many unknowns, Newton's method finds the active set soon enough by itself.
_FEW_UNKNOWNS = 200


@dataclass(frozen=True)
class Optimum:
    """The best model, its objective F*, and the objective F₀ of the best constant."""

    model: Model
    best: float
    null: float

    def gap(self, problem: Problem, model: Model) -> float:
        """(F - F*) / min(F₀ - F*, F* - F_perfect), where F_perfect is 0."""
        unit = _gap_unit(problem, self.model, self.best, self.null)
        return (problem.objective(model) - self.best) / unit


def promised_gap(problem: Problem) -> float:
    """The estimators' default `tol`."""
    if problem.loss.kinked:
        return 1e-3
    return 1e-5 if problem.l1 or problem.class_shape else 1e-6


def _gap_unit(problem: Problem, model: Model, best: float, null: float) -> float:
    # Rounding alone must stay well below a gap of 1e-6.
    least = max(1e7 * problem.rounding(model), np.finfo(float).tiny ** 0.5)
    return max(min(null - best, max(best, _floor(problem, null))), least)


def _floor(problem: Problem, null: float) -> float:
    """The least remaining loss that counts, so that exact fits can end."""
    return (1e-12 if problem.loss.has_identity_link else 1e-8) * null


def optimum(problem: Problem, cache: Path | None = None) -> Optimum:
    """Solve the problem, or read its solution from the cache."""

    def solve() -> Optimum:
        null = null_model(problem)
        model = _solve(problem, null)
        return Optimum(model, problem.objective(model), problem.objective(null))

    if cache is None:
        return solve()
    return remembered(cache, f"least deviance {problem.fingerprint}", solve)


def null_model(problem: Problem) -> Model:
    """The best model whose coefficients are as near 0 as the bounds allow."""
    if problem.is_one_vs_rest:
        return _joined([null_model(binary) for binary in problem.against_rest])
    empty = Standardised(problem, np.arange(0))
    start = np.zeros(empty.shape).ravel()
    if not problem.fit_intercept:
        return empty.model(start)
    if problem.loss.has_log_link:
        start += np.log(problem.share @ problem.y)
    elif problem.loss.has_identity_link:
        start += problem.share @ problem.y
    return empty.model(_minimise(empty, start, null=0.0))


def gradients_at_null(problem: Problem) -> Array:
    """The size of each column's gradient at w = 0, largest first.

    A lasso's alpha must fall below about that for the column to enter.
    """
    gradient = problem.gradient(null_model(problem)).coef
    return np.sort(_largest_per_column(gradient))[::-1]


def _joined(models: list[Model]) -> Model:
    coefs, intercepts = zip(*models, strict=True)
    return Model(np.column_stack(coefs), np.array(intercepts))


def _useful_columns(problem: Problem) -> Any:
    mean, variance = problem.moments
    return np.flatnonzero(variance if problem.fit_intercept else variance + mean**2)


def _solve(problem: Problem, model: Model) -> Model:
    """Start from the null model."""
    if problem.is_one_vs_rest:
        return _joined([optimum(binary).model for binary in problem.against_rest])
    useful, null = _useful_columns(problem), problem.objective(model)

    def solved(columns: Any) -> Model:
        scaled = Standardised(problem, columns)
        return scaled.model(_minimise(scaled, scaled.point(model), null))

    if not problem.l1 or problem.loss.kinked or problem.bounds is not None:
        return min(model, solved(useful), key=problem.objective)
    working = np.arange(0)
    while True:
        excess = (
            _largest_per_column(problem.gradient(model).coef) - problem.l1_by_column
        )
        waiting = np.setdiff1d(useful[excess[useful] > 0], working)
        if not len(waiting):
            return model
        strongest = waiting[np.argsort(-excess[waiting])[: max(1000, len(working))]]
        model = solved(working := np.union1d(working, strongest))


def _easier_losses(loss: Loss, size: float) -> Iterator[Loss]:
    """Losses that lead to this one, from a point at which F is `size`."""
    if loss.kinked:
        for width in 2 * size * 0.2 ** np.arange(23):
            yield replace(loss, smoothing=width)
        return
    if loss.name == "huber":
        delta = size / loss.parameter
        while (delta := delta / 5) > loss.parameter:
            yield replace(loss, parameter=delta)
    yield loss


@np.errstate(all="ignore")
def _minimise(scaled: Standardised, point: Array, null: float) -> Array:
    """The optimum over the columns of `scaled`. `null` is F₀, or 0 if unknown."""
    problem = scaled.problem
    if not (start := scaled.value(point)) > 0:
        return point
    floor = _floor(problem, null or start)
    has_breakpoints = problem.l1 or problem.bounds is not None
    if has_breakpoints and len(point) > _FEW_UNKNOWNS and not problem.loss.kinked:
        # L-BFGS-B can stall with both parts positive; a restart merges them.
        for _ in range(1 if scaled.has_hessian else 3):
            point = _quasi_newton(scaled, point, 300 if scaled.has_hessian else 20_000)
        if not scaled.has_hessian:
            return point
    for scaled.loss in _easier_losses(problem.loss, start):
        if not (width := scaled.loss.smoothing):
            point = newton(scaled, point, 1e-13, 1e-9 * floor)
            continue
        point = newton(scaled, point, 0, 1e-4 * width)
        # Rounding the kink over a width moves F by less than that width.
        value = problem.objective(scaled.model(point))
        explained = max(null - value, 1e-7 * value)
        if width < min(1e-4 * max(value, floor), 1e-3 * explained):
            break
    return point


def _quasi_newton(scaled: Standardised, point: Array, n_steps: int) -> Array:
    """L-BFGS-B on each coefficient's positive and negative parts."""
    # It takes a first step of length 1, so least squares is put in units of y.
    unit = (scaled.problem.y.std() or 1) if scaled.loss.name == "squared_error" else 1

    def evaluate(parts: Array) -> tuple[float, Array]:
        plus, minus = np.split(unit * parts, 2)
        value = scaled.value(plus - minus) + 2 * scaled.l1 @ np.minimum(plus, minus)
        slope = scaled.derivatives(plus - minus)[0]
        return value / unit**2, np.append(scaled.l1 + slope, scaled.l1 - slope) / unit

    def parts_of(plus: Array, minus: Array) -> Array:
        return np.asarray(np.maximum(0, np.append(plus, -minus) / unit))

    lower, upper = scaled.lower, scaled.upper
    options = {"ftol": 0, "gtol": 1e-10, "maxcor": 20}
    result = optimize.minimize(
        evaluate,
        parts_of(point, point),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(parts_of(lower, upper), parts_of(upper, lower)),
        options=options | {"maxiter": n_steps, "maxfun": 2 * n_steps},
    )
    plus, minus = np.split(unit * result.x, 2)
    return np.asarray(np.clip(plus - minus, lower, upper))


def _largest_per_column(coef: Array) -> Array:
    """Each column's largest magnitude over the classes."""
    return np.asarray(np.abs(coef).reshape(len(coef), -1).max(axis=1))


def newton_gap(problem: Problem, model: Model, null: float) -> float:
    """The gap of a nearly optimal model with one margin, from one Newton step.

    It is far quicker than `optimum`. The L1 term is replaced by a tangent below it, on
    the columns that are not 0 or want to move. Bounds are ignored. `null` is F₀.
    """
    score = -problem.gradient(model).coef
    moving = (model.coef != 0) | (np.abs(score) > problem.l1_by_column)
    columns = np.intersect1d(np.flatnonzero(moving), _useful_columns(problem))
    scaled = Standardised(problem, columns)
    slope, curvature = scaled.derivatives(scaled.point(model))
    signs = np.sign(np.where(model.coef != 0, model.coef, score))[columns]
    slope[:-1] += scaled.l1[:-1] * signs
    free = np.ones(len(slope), bool)
    left = -slope @ newton_direction(scaled.hessian(curvature), slope, free) / 2
    best = problem.objective(model) - left
    return float(left / _gap_unit(problem, model, best, null))


def is_unique(problem: Problem, model: Model) -> bool:
    """Whether an L1 optimum is surely unique: its tied columns are independent."""
    if problem.l2.all():
        return True
    if problem.class_shape:
        return False
    score = np.abs(problem.gradient(model).coef)
    tied = (model.coef != 0) | (score > problem.l1_by_column * (1 - 1e-4))
    Z = Standardised(problem, np.flatnonzero(tied)).Z
    eigenvalues = linalg.eigvalsh(Z.T @ Z + np.zeros((Z.shape[1],) * 2))
    return bool(eigenvalues[0] > 1e-12 * eigenvalues[-1])
