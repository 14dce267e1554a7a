"""The exact optimum of a problem, from NumPy and SciPy alone.

Smooth problems take damped Newton steps. A kink is rounded, ever more sharply. L1
splits each coefficient into two non-negative parts for L-BFGS-B, on a growing set of
columns.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import LinearOperator, cg

from bench.cache import remembered
from bench.losses import Array
from bench.problem import Model, Problem

WIDEST_HESSIAN = 1500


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


def _gap_unit(problem: Problem, model: Model, best: float, null: float) -> float:
    # The floor lets exact fits and separable classes end.
    floor = (1e-12 if problem.loss.has_identity_link else 1e-8) * null
    # Rounding alone must stay well below a gap of 1e-6.
    least = max(1e7 * problem.rounding(model), np.finfo(float).tiny ** 0.5)
    return max(min(null - best, max(best, floor)), least)


def optimum(problem: Problem, cache: Path | None = None) -> Optimum:
    """Solve the problem, or read its solution from the cache."""

    def solve() -> Optimum:
        null = null_model(problem)
        model = _solve(problem, null)
        return Optimum(model, problem.objective(model), problem.objective(null))

    return remembered(cache, f"least deviance {problem.fingerprint}", solve)


def null_model(problem: Problem) -> Model:
    """The best model with an intercept alone."""
    shape = problem.class_shape
    empty = _Standardised(problem, np.arange(0))
    start = np.zeros((1, *shape))
    if problem.loss.has_log_link:
        start += np.log(problem.share @ problem.y)
    return empty.model(_minimise_smooth(empty, start))


def _solve(problem: Problem, null: Model) -> Model:
    varying = np.flatnonzero(problem.moments[1])
    if problem.l1:
        return _solve_with_l1(problem, varying, null)
    scaled = _Standardised(problem, varying)
    return scaled.model(_minimise_smooth(scaled, scaled.point(null)))


class _Standardised:
    """The smooth part of F on some columns, centred and scaled; intercept last."""

    def __init__(self, problem: Problem, columns: Any) -> None:
        self.problem, self.columns, self.loss = problem, columns, problem.loss
        mean, variance = (moment[columns] for moment in problem.moments)
        self.scale = np.sqrt(variance + problem.l2[columns])
        ones = np.ones((len(problem.y), 1))
        if sparse.issparse(problem.X):
            self.centre = np.zeros_like(mean)
            X = problem.X[:, columns].multiply(1 / self.scale)
            self.Z = sparse.hstack([X, ones], format="csr")
        else:
            self.centre = mean
            self.Z = np.hstack([(problem.X[:, columns] - mean) / self.scale, ones])
        self.l2 = np.append(problem.l2[columns] / self.scale**2, 0)

    def point(self, model: Model) -> Array:
        coef = model.coef[self.columns]
        return np.concatenate(
            [(coef.T * self.scale).T, [model.intercept + self.centre @ coef]]
        )

    def model(self, point: Array) -> Model:
        coef = np.zeros((self.problem.X.shape[1], *point.shape[1:]))
        coef[self.columns] = (point[:-1].T / self.scale).T
        return Model(coef, point[-1] - self.centre @ coef[self.columns])

    def evaluate(self, point: Array) -> tuple[float, Array, Array]:
        """The value, the gradient and each row's curvature."""
        problem = self.problem
        u = self.Z @ point + (0 if problem.offset is None else problem.offset)
        with np.errstate(over="ignore", invalid="ignore"):
            value = (
                problem.share @ self.loss.value(problem.y, u)
                + np.sum(self.l2 @ point**2) / 2
            )
            slope, curvature = self.loss.derivatives(problem.y, u)
            gradient = self.Z.T @ (problem.share * slope.T).T + (self.l2 * point.T).T
        return float(value), gradient, curvature

    def newton_direction(self, gradient: Array, curvature: Array) -> Array:
        Z, share = self.Z, self.problem.share
        if gradient.ndim == 1 and len(gradient) <= WIDEST_HESSIAN:
            root = sparse.diags(np.sqrt(share * curvature)) @ Z
            hessian = root.T @ root + np.diag(self.l2)
            return np.asarray(linalg.lstsq(hessian, -gradient, cond=1e-14)[0])

        def times_hessian(flat: Array) -> Array:
            direction = flat.reshape(gradient.shape)
            change = curvature * (Z @ direction)
            if direction.ndim == 2:
                change -= curvature * change.sum(axis=1, keepdims=True)
            # The ridge pins a shift of all softmax scores, which changes nothing.
            ridge = ((self.l2 + 1e-12) * direction.T).T
            return np.ravel(Z.T @ (share * change.T).T + ridge)

        hessian = LinearOperator((gradient.size,) * 2, times_hessian, dtype=float)
        direction = cg(hessian, -gradient.ravel(), rtol=1e-2, maxiter=1000)[0]
        return np.asarray(direction.reshape(gradient.shape))


def _newton(scaled: _Standardised, point: Array, precision: float) -> Array:
    value, gradient, curvature = scaled.evaluate(point)
    floor = 1e-10 * value
    for _ in range(200):
        direction = scaled.newton_direction(gradient, curvature)
        decrease = -np.vdot(gradient, direction)
        if decrease <= precision * max(value, floor):
            return point + direction
        for step in 0.5 ** np.arange(60):
            trial = scaled.evaluate(point + step * direction)
            if trial[0] < value - 0.1 * step * decrease:
                break
        else:  # rounding hides what is left
            return point
        point = point + step * direction
        value, gradient, curvature = trial
    raise RuntimeError("Newton's method did not reach the optimum")


def _minimise_smooth(scaled: _Standardised, point: Array) -> Array:
    if not scaled.loss.kinked:
        return _newton(scaled, point, 1e-13)
    # Rounding the kink over a width moves F by less than that width.
    problem = scaled.problem
    for width in np.geomspace(1, 1e-14, 29) * problem.y.std():
        scaled.loss = replace(scaled.loss, smoothing=width)
        point = _newton(scaled, point, 1e-7)
        if width < 1e-4 * problem.objective(scaled.model(point)):
            break
    return point


def _minimise_with_l1(scaled: _Standardised, point: Array) -> Array:
    # L-BFGS-B takes a first step of length 1, so least squares is put in units of y.
    unit = scaled.problem.y.std() if scaled.loss.name == "squared_error" else 1.0
    l1 = np.append(scaled.problem.l1 / scaled.scale, 0)
    l1 = np.repeat(l1, point[0].size) / unit

    def evaluate(parts: Array) -> tuple[float, Array]:
        plus, minus = np.split(parts, 2)
        value, gradient, _ = scaled.evaluate(unit * (plus - minus).reshape(point.shape))
        slope = gradient.ravel() / unit
        return value / unit**2 + l1 @ (plus + minus), np.concatenate(
            [l1 + slope, l1 - slope]
        )

    parts = np.maximum(0, np.concatenate([point.ravel(), -point.ravel()]) / unit)
    options = {
        "ftol": 0,
        "gtol": 1e-10,
        "maxiter": 20_000,
        "maxfun": 40_000,
        "maxcor": 20,
    }
    bounds = optimize.Bounds(0, np.inf)
    result = optimize.minimize(
        evaluate, parts, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    plus, minus = np.split(result.x, 2)
    return np.asarray(unit * (plus - minus).reshape(point.shape))


def largest_per_column(coef: Array) -> Array:
    """Each column's largest magnitude over the classes."""
    return np.asarray(np.abs(coef).reshape(len(coef), -1).max(axis=1))


def _solve_with_l1(problem: Problem, varying: Any, model: Model) -> Model:
    working = np.arange(0)
    while True:
        pull = largest_per_column(problem.gradient(model).coef)
        waiting = np.setdiff1d(varying[pull[varying] > problem.l1], working)
        if not len(waiting):
            return model
        strongest = waiting[np.argsort(-pull[waiting])[: max(1000, len(working))]]
        working = np.union1d(working, strongest)
        scaled = _Standardised(problem, working)
        # L-BFGS-B can stall with both parts positive; a restart merges them.
        for _ in range(3):
            model = scaled.model(_minimise_with_l1(scaled, scaled.point(model)))


def newton_gap(problem: Problem, model: Model, null: float) -> float:
    """The gap of a nearly optimal model with one margin, from one Newton step.

    It is far quicker than `optimum`. The L1 term is replaced by a tangent below it, on
    the columns that are not 0 or want to move. `null` is F₀.
    """
    pull = -problem.gradient(model).coef
    moving = (model.coef != 0) | (np.abs(pull) > problem.l1)
    columns = np.flatnonzero(moving & (problem.moments[1] > 0))
    scaled = _Standardised(problem, columns)
    _, slope, curvature = scaled.evaluate(scaled.point(model))
    signs = np.sign(np.where(model.coef != 0, model.coef, pull))[columns]
    slope[:-1] += problem.l1 * signs / scaled.scale
    left = -slope @ scaled.newton_direction(slope, curvature) / 2
    best = problem.objective(model) - left
    return float(left / _gap_unit(problem, model, best, null))


def is_unique(problem: Problem, model: Model) -> bool:
    """Whether an L1 optimum is surely unique: its tied columns are independent."""
    if problem.l2.all():
        return True
    if problem.class_shape:
        return False
    pull = np.abs(problem.gradient(model).coef)
    tied = (model.coef != 0) | (pull > problem.l1 * (1 - 1e-4))
    Z = _Standardised(problem, np.flatnonzero(tied)).Z
    eigenvalues = linalg.eigvalsh(Z.T @ Z + np.zeros((Z.shape[1],) * 2))
    return bool(eigenvalues[0] > 1e-12 * eigenvalues[-1])
