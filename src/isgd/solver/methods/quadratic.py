"""The quadratic model of the objective at a point, and its minimum."""

import copy
import math
import operator
from functools import reduce

import numpy as np

from isgd.common.factor import Factor
from isgd.common.types import Floats, Integers
from isgd.data.design import Chosen
from isgd.solver.methods.lbfgs import Memory
from isgd.solver.methods.proximal import ProximalSolver
from isgd.solver.objective import Direction, Point
from isgd.solver.policy import tuning
from isgd.solver.rows.partition import Context, Partition
from isgd.solver.rows.sampling import Sample, distinct_draws


class Hessian:
    """Of the mean loss, in some `rows` of θ (None is all) and the intercept.

    It comes from about `n_rows` of X. Unknowns go by row of θ and then by class.
    """

    def __init__(
        self, point: Point, rows: Integers | None, n_rows: float, key: int
    ) -> None:
        problem = self._problem = point.objective.problem
        if rows is not None and not (len(rows) or problem.fit_intercept):
            rows = np.arange(1)  # nothing would move, but a model needs an unknown
        self._rows, self.curvature = rows, point.curvature
        self.is_sampled, self.age = n_rows < math.inf, 0  # in rounds
        self.rows = np.arange(problem.n_coefficients - (not problem.fit_intercept))
        if rows is not None:
            self.rows = (
                np.append(rows, self.rows[-1:]) if problem.fit_intercept else rows
            )
        self._context = problem.context(point.objective.loss)
        floor = tuning.curvature_floor(point.curvature)
        size = len(self.rows) * problem.n_outputs
        self._sample = problem.sample(point.snapshot, floor, n_rows, key)
        self.matrix = self._total(self._sample, None)[:size, :size]

    def aged(self) -> "Hessian":
        older = copy.copy(self)
        older.age += 1
        return older

    def updated(self, start: Point, end: Point) -> "Hessian":
        """By BFGS, to agree with a round, unless their curvatures are far apart."""
        step = (end.theta - start.theta)[self.rows]
        change = (end.gradient - start.gradient)[self.rows]
        change -= start.objective.penalty.l2[self.rows] * step
        s, y = step.ravel(), change.ravel()
        hs, other = self.matrix @ s, copy.copy(self)
        if 0 < (shs := s @ hs) / tuning.BFGS_TRUST < s @ y < tuning.BFGS_TRUST * shs:
            other.matrix = (
                self.matrix + np.outer(y, y / (s @ y)) - np.outer(hs, hs / shs)
            )
        return other

    def along(self, basis: Floats, *, evenly: bool = False) -> Floats:
        """basis' H basis from all rows, as accurate as X basis is.

        `evenly` gives every row the mean curvature.
        """
        n_missing = 0 if self._problem.fit_intercept else self._problem.n_outputs
        basis = np.vstack([basis, np.zeros((n_missing, basis.shape[1]))])
        sample = self._sample._replace(size=math.inf)
        return self._total(sample, basis, self.curvature if evenly else None)

    def _total(
        self, sample: Sample, basis: Floats | None, even: float | None = None
    ) -> Floats:
        columns = self._problem.in_x(self._rows)
        return self._problem.data.total(
            _hessian_term, self._context, sample, columns, basis, even
        )

    def covers(self, point: Point) -> bool:
        """Whether every coefficient that is, or should become, non-zero is in it."""
        if self._rows is None:
            return True
        outside = np.logical_or(point.subgradient, point.theta)
        outside[self._rows] = False
        return not outside[:-1].any()


def _hessian_term(
    part: Partition,
    context: Context,
    sample: Sample,
    columns: Integers | None,
    basis: Floats | None,
    even: float | None,
) -> Floats:
    terms = (
        context.loss.hessian(
            batch.rows,
            state if even is None else state.evened(even),
            Chosen(rows, columns, context.centre),
            shares,
            basis,
        )
        for batch, state, rows, shares in distinct_draws(part, sample)
    )
    return reduce(operator.iadd, terms)


class Quadratic:
    """A Hessian plus the point's penalty, scaled to a unit diagonal."""

    def __init__(self, hessian: Hessian, point: Point) -> None:
        problem, penalty = point.objective.problem, point.objective.penalty
        self._problem, self._hessian = problem, hessian
        rows, n_outputs = hessian.rows, problem.n_outputs
        self._l2 = penalty.l2[rows].repeat(n_outputs)
        if not (diagonal := hessian.matrix.diagonal() + self._l2).all():
            fallback = point.preconditioner[rows].repeat(n_outputs)
            diagonal = np.where(diagonal, diagonal, fallback)
        self._scale = scale = 1 / np.sqrt(diagonal)
        matrix = hessian.matrix * scale
        matrix *= scale[:, None]
        matrix.flat[:: len(scale) + 1] += self._l2 * scale * scale
        self._pins = np.zeros((len(scale), 0))
        if n_outputs > 1:
            # Softmax ignores a shift of all classes; pin it where the penalty does too.
            free = np.flatnonzero(penalty.ignores_shift[rows])
            pins = np.zeros((len(rows), n_outputs, len(free)))
            pins[free, :, np.arange(len(free))] = 1 / scale.reshape(-1, n_outputs)[free]
            self._pins = pins.reshape(len(scale), -1)
            self._pins /= np.linalg.norm(self._pins, axis=0)
            matrix += self._pins @ self._pins.T
        self._solver: Factor | ProximalSolver
        if penalty.is_smooth:
            rounding = problem.column_rounding[rows].repeat(n_outputs)
            evenly = None if problem.loss.is_quadratic else self._evenly
            self._solver = Factor(matrix, self._along, rounding, evenly)
        else:
            ends_free = problem.fit_intercept and n_outputs == 1
            self._solver = ProximalSolver(matrix, penalty.kinks(rows, scale), ends_free)

    def _along(self, basis: Floats) -> Floats:
        unscaled, pinned = basis * self._scale[:, None], self._pins.T @ basis
        ridge = unscaled.T @ (self._l2[:, None] * unscaled)
        return self._hessian.along(unscaled) + ridge + pinned.T @ pinned

    def _evenly(self, basis: Floats) -> Floats:
        return self._hessian.along(basis * self._scale[:, None], evenly=True)

    def minimum(self, point: Point, memory: Memory, enough: float) -> Direction:
        """Its `decrease` is the model's gap, to within `enough`."""
        solver, rows, scale = self._solver, self._hessian.rows, self._scale

        def in_theta(values: Floats) -> Floats:
            step = np.zeros(point.theta.shape)
            step[rows] = values.reshape(len(rows), -1)
            return step

        if isinstance(solver, ProximalSolver):
            start, gradient = point.theta[rows].ravel(), point.gradient[rows].ravel()
            scaled = start / scale
            end, decrease = solver.minimize(scaled, gradient * scale, enough)
            step = np.where(end, (end - scaled) * scale, -start)  # zeros stay exact
            return Direction(in_theta(step), decrease)

        def newton_step(gradient: Floats) -> Floats:
            return in_theta(-scale * solver.solve(gradient[rows].ravel() * scale))

        step = newton_step(point.subgradient)
        decrease = -0.5 * float(np.vdot(point.subgradient, step))
        if memory:
            step = memory.step(point.subgradient, newton_step)
            decrease = max(decrease, -0.5 * float(np.vdot(point.subgradient, step)))
        return Direction(step, decrease)

    def least_norm(self, theta: Floats) -> Floats:
        """Along the null space, the least point on standardised columns."""
        if not isinstance(self._solver, Factor) or not self._solver.null_space.shape[1]:
            return theta
        problem, rows = self._problem, self._hessian.rows
        basis = self._solver.null_space * self._scale[:, None]
        sizes = np.sqrt(problem.norm_weights[rows]).repeat(problem.n_outputs)
        basis /= np.linalg.norm(basis * sizes[:, None], axis=0)
        if not np.isfinite(basis).all():  # no row has any curvature left
            return theta
        amounts = np.linalg.lstsq(
            basis * sizes[:, None], theta[rows].ravel() * sizes, None
        )
        theta = theta.copy()
        theta[rows] -= (basis @ amounts[0]).reshape(len(rows), -1)
        return theta
