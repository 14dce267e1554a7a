"""Moves in the metric of the curvature matrix, which also measures the gap."""

import math

import numpy as np

from isgd._types import Floats, Integers
from isgd.solver.costs import Costs
from isgd.solver.factor import Factor
from isgd.solver.hessian import hessian
from isgd.solver.lasso import minimize_lasso, uncouple_last
from isgd.solver.objective import Move, Objective, Point, curvature_floor
from isgd.solver.problem import Problem
from isgd.solver.secants import Secants

# A larger matrix is soon replaced anyway, as columns come and go.
_LEARNING_LIMIT = 200


def row_size(problem: Problem, columns: Integers | None) -> float:
    """The mean number of non-zeros that a row has in these columns."""
    in_x, density = problem.in_x(columns), problem.summary.density
    return float((density if in_x is None else density[in_x]).sum())


class Curvature:
    """The matrix at `point`, where the rows must have been left.

    `columns` are the rows of θ that it covers besides the intercept; None is all.
    """

    def __init__(
        self,
        objective: Objective,
        point: Point,
        columns: Integers | None,
        n_rows: float,
        costs: Costs,
        key: int,
        damping: float,
    ) -> None:
        self._problem = problem = objective.problem
        self.columns, self.built_at, self.age = columns, point, 0
        self.exact = self.takes_all_rows(problem, n_rows)
        n_outputs, n_own = problem.n_outputs, len(problem.spread)
        own = np.arange(n_own) if columns is None else np.append(columns, n_own - 1)
        self._own = own if problem.fit_intercept else own[:-1]
        self._size = len(self._own) * n_outputs
        self._frame = problem.with_code(objective.code)
        floor = curvature_floor(point.curvature)
        self._sample = problem.sample(floor, math.inf if self.exact else n_rows, key)
        matrix = problem.data.total(
            hessian,
            self._frame,
            self._sample,
            problem.in_x(columns),
            damping=damping,
            add_products=costs.adds_products(len(own), row_size(problem, columns)),
        )
        self._loss_matrix = matrix[: self._size, : self._size]
        self.use(objective)

    @staticmethod
    def takes_all_rows(problem: Problem, n_rows: float) -> bool:
        """Whether a sample of `n_rows` would save too little."""
        return 1.5 * n_rows >= problem.summary.n_counted

    def use(self, objective: Objective) -> None:
        """Add this objective's penalty, and scale the matrix to a unit diagonal."""
        problem, penalty, own = self._problem, objective.penalty, self._own
        n_outputs = problem.n_outputs
        self._l2 = penalty.l2[own].repeat(n_outputs)
        diagonal = self._loss_matrix.diagonal() + self._l2
        if not diagonal.all():
            diagonal = np.where(
                diagonal, diagonal, objective.metric[own].repeat(n_outputs)
            )
        self._scale = scale = 1 / np.sqrt(diagonal)
        matrix = self._loss_matrix * scale
        matrix *= scale[:, None]
        matrix.flat[:: self._size + 1] += self._l2 * scale * scale
        self._anchors = np.zeros((self._size, 0))
        if n_outputs > 1:
            # Softmax ignores a shift of all classes; pin it where no penalty does.
            free = np.flatnonzero(penalty.free[own])
            anchors = np.zeros((len(own), n_outputs, len(free)))
            anchors[free, :, np.arange(len(free))] = (
                1 / scale.reshape(-1, n_outputs)[free]
            )
            self._anchors = anchors.reshape(self._size, -1)
            self._anchors /= np.linalg.norm(self._anchors, axis=0)
            matrix += self._anchors @ self._anchors.T
        self._l1 = self._factor = None
        if penalty.l1 is None:
            blur = problem.column_rounding[own].repeat(n_outputs)
            self._factor = Factor(matrix, self._remeasure, blur)
        else:
            self._l1 = penalty.l1[own].repeat(n_outputs) * scale
            matrix.flat[:: self._size + 1] = np.maximum(matrix.diagonal(), 1)
            self._matrix, self._lean = matrix, np.zeros(self._size)
            if problem.fit_intercept and n_outputs == 1:
                self._lean = uncouple_last(matrix)

    def learn(self, objective: Objective, start: Point, end: Point) -> None:
        """Make a lasso's matrix agree with the last move, as BFGS does.

        Along a path the next moves point much the same way. Without L1 the secants
        do this instead.
        """
        if self._l1 is None or self._size > _LEARNING_LIMIT:
            return
        step = (end.theta - start.theta)[self._own].ravel()
        seen = (end.gradient - start.gradient)[self._own].ravel() - self._l2 * step
        expected = self._loss_matrix @ step
        if 0 < 0.25 * (bend := step @ expected) < step @ seen < 4 * bend:
            self._loss_matrix += np.outer(seen, seen / (step @ seen))
            self._loss_matrix -= np.outer(expected, expected / bend)
            self.use(objective)

    def _remeasure(self, basis: Floats) -> Floats:
        problem = self._problem
        unscaled = basis * self._scale[:, None]
        n_missing = 0 if problem.fit_intercept else problem.n_outputs
        measured = problem.data.total(
            hessian,
            self._frame,
            self._sample._replace(size=math.inf),
            problem.in_x(self.columns),
            basis=np.vstack([unscaled, np.zeros((n_missing, basis.shape[1]))]),
        )
        pinned = self._anchors.T @ basis
        return (
            measured + unscaled.T @ (self._l2[:, None] * unscaled) + pinned.T @ pinned
        )

    def covers(self, point: Point) -> bool:
        """Whether every coefficient that is, or should become, non-zero is in it."""
        if self.columns is None:
            return True
        outside = np.logical_or(point.slope, point.theta)
        outside[self.columns] = False
        return not outside[:-1].any()

    def move(self, point: Point, secants: Secants, enough: float) -> Move:
        """Its `gain` is the gap of the quadratic model."""
        shape, own, scale = point.theta.shape, self._own, self._scale

        def spread(values: Floats) -> Floats:
            step = np.zeros(shape)
            step[own] = values.reshape(-1, shape[1])
            return step

        if self._factor is None:
            assert self._l1 is not None
            start = point.theta[own].ravel()
            scaled_start, gradient = start / scale, point.gradient[own].ravel() * scale
            gradient -= self._lean * gradient[-1]
            end, gain = minimize_lasso(
                self._matrix, self._l1, scaled_start, gradient, enough
            )
            end[-1] -= self._lean @ (end - scaled_start)
            return Move(
                spread(np.where(end, (end - scaled_start) * scale, -start)), gain
            )

        def respond(gradient: Floats, factor: Factor = self._factor) -> Floats:
            return spread(-scale * factor.solve(gradient[own].ravel() * scale))

        step = respond(point.slope)
        gain = -0.5 * float(np.vdot(point.slope, step))
        if secants:
            step = secants.correct(point.slope, respond)
            gain = max(gain, -0.5 * float(np.vdot(point.slope, step)))
        return Move(step, gain)

    def untie(self, theta: Floats) -> Floats:
        """Among equally good points, the least on standardised columns."""
        if self._factor is None or not self._factor.ties.shape[1]:
            return theta
        problem, own = self._problem, self._own
        ties = self._factor.ties * self._scale[:, None]
        squares = problem.spread
        if problem.fit_intercept:
            squares = problem.own(problem.summary.variance, 0)
        sizes = np.sqrt(squares[own]).repeat(problem.n_outputs)
        measured = ties * sizes[:, None]
        lengths = np.linalg.norm(measured, axis=0)
        if not np.isfinite(measured / lengths).all():  # no row has any curvature left
            return theta
        amounts = np.linalg.lstsq(measured / lengths, theta[own].ravel() * sizes, None)[
            0
        ]
        theta = theta.copy()
        theta[own] -= (ties @ (amounts / lengths)).reshape(len(own), -1)
        return theta
