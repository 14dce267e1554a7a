"""A problem in the coordinates in which the exact solver moves."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from bench.losses import Array
from bench.problem import Model, Problem

WIDEST_HESSIAN = 1500


class Standardised:
    """F on some columns, centred and scaled, with the others as near 0 as they may be.

    A point is flat: each column's coefficients in turn, and the intercepts last.
    """

    def __init__(self, problem: Problem, columns: Any) -> None:
        self.problem, self.columns, self.loss = problem, columns, problem.loss
        self.shape = (len(columns) + 1, *problem.class_shape)
        mean, variance = (moment[columns] for moment in problem.moments)
        if not problem.fit_intercept:
            mean, variance = 0 * mean, variance + mean**2
        self.scale = np.sqrt(variance + problem.l2[columns])
        ones = np.full((len(problem.y), 1), float(problem.fit_intercept))
        if sparse.issparse(problem.X):
            self.centre = np.zeros_like(mean)
            X = problem.X[:, columns].multiply(1 / self.scale)
            self.Z = sparse.hstack([X, ones], format="csr")
        else:
            self.centre = mean
            self.Z = np.hstack([(problem.X[:, columns] - mean) / self.scale, ones])
        self.l1 = self._flat(problem.l1_by_column[columns] / self.scale, 0)
        self.l2 = self._flat(problem.l2[columns] / self.scale**2, 0)
        lower, upper = problem.box
        self.lower = self._flat(lower[columns] * self.scale, -np.inf)
        self.upper = self._flat(upper[columns] * self.scale, np.inf)
        self._others = np.zeros((len(lower), *problem.class_shape))
        self._others.T[:] = np.clip(0, lower, upper)
        self._others[columns] = 0
        self._offset = problem.margins(Model(self._others, 0))
        size = len(self.l1)
        self.has_hessian = size <= WIDEST_HESSIAN and not (
            problem.class_shape and size * len(problem.y) > 10**7
        )

    def _flat(self, by_column: Array, for_intercept: float) -> Array:
        n_outputs = int(np.prod(self.shape[1:]))
        return np.repeat(np.append(by_column, for_intercept), n_outputs)

    def point(self, model: Model) -> Array:
        coef = model.coef[self.columns]
        intercept = model.intercept + self.centre @ coef
        return np.append((coef.T * self.scale).T, intercept)

    def model(self, point: Array) -> Model:
        point, coef = point.reshape(self.shape), self._others.copy()
        coef[self.columns] = (point[:-1].T / self.scale).T
        coef = np.clip(coef.T, *self.problem.box).T
        return Model(coef, point[-1] - self.centre @ coef[self.columns])

    def product(self, point: Array) -> Array:
        return np.asarray(self.Z @ point.reshape(self.shape))

    def margins(self, point: Array) -> Array:
        return self.product(point) + self._offset

    def value(self, point: Array) -> float:
        """F, less the penalty on the other columns."""
        loss = self.problem.mean(self.loss.value(self.problem.y, self.margins(point)))
        return float(loss + self.l1 @ np.abs(point) + self.l2 @ point**2 / 2)

    def derivatives(self, point: Array) -> tuple[Array, Array]:
        """The gradient without the L1 term, and each row's curvature."""
        slope, curvature = self.loss.derivatives(self.problem.y, self.margins(point))
        gradient = self.Z.T @ self.problem.weighted(slope)
        return gradient.ravel() + self.l2 * point, curvature

    def hessian(self, curvature: Array) -> Array | LinearOperator:
        """A matrix, or only its products where it would be too large."""
        Z, weighted = self.Z, self.problem.weighted(curvature)
        if not self.has_hessian:

            def product(direction: Array) -> Array:
                change = self.product(direction)
                if change.ndim == 2:
                    change -= (curvature * change).sum(axis=1, keepdims=True)
                # The ridge pins a shift of all softmax scores, which changes nothing.
                ridge = (self.l2 + 1e-12) * direction
                return np.asarray(np.ravel(Z.T @ (weighted * change)) + ridge)

            return LinearOperator((len(self.l2),) * 2, product, dtype=float)
        if curvature.ndim == 1:
            root = np.sqrt(weighted)[:, None]
            root = Z.multiply(root).tocsr() if sparse.issparse(Z) else Z * root
            return np.asarray(root.T @ root + np.diag(self.l2))
        # Softmax: the sum over rows of z z' ⊗ (diag p - p p').
        Z, n_classes = Z.toarray() if sparse.issparse(Z) else Z, self.shape[1]
        root = (np.sqrt(self.problem.share)[:, None] * Z)[..., None] * curvature[
            :, None
        ]
        root = root.reshape(len(Z), -1)
        hessian = -root.T @ root
        for k in range(n_classes):
            rest = np.delete(curvature, k, axis=1).sum(axis=1)
            hessian[k::n_classes, k::n_classes] = Z.T * (weighted[:, k] * rest) @ Z
        return np.asarray(hessian + np.diag(self.l2))


def newton_direction(hessian: Any, gradient: Array, free: Any) -> Array:
    """Solve H d = -g over the free coordinates; d is 0 on the others."""
    if isinstance(hessian, LinearOperator):
        masked = LinearOperator(
            hessian.shape, lambda d: free * (hessian @ (free * d)), dtype=float
        )
        return np.asarray(cg(masked, -gradient * free, rtol=1e-2, maxiter=1000)[0])
    direction, block = np.zeros(len(gradient)), hessian[free][:, free]
    if not len(block):
        return direction
    unit = np.sqrt(np.maximum(block.diagonal(), 1e-60))
    block /= np.outer(unit, unit)
    # The least ridge that rounding allows, since columns may be dependent.
    for ridge in np.geomspace(1e-14, 1, 8):
        ridged = block + ridge * np.eye(len(block))
        _, solved, failed = linalg.lapack.dposv(ridged, -gradient[free] / unit)
        if not failed:
            direction[free] = solved / unit
            return direction
    raise RuntimeError("The Hessian is not positive")
