"""A primal-dual interior-point method for the hinge and quantile losses.

Such a loss is max(lower r, upper r) for a residual r, and so is an L1 term, with
r = −θⱼ. Each gets a score a between its bounds and two multipliers v, w > 0.
Newton's method follows the solution of

    l2 θ = Z'a,     r = v − w,     v (upper − a) = w (a − lower) = μ

as μ falls to 0, by Mehrotra's predictor and corrector (1992). For quantiles this is
Frisch-Newton (Portnoy and Koenker 1997). It takes a dozen or two factorisations however
weak the penalty, so it suits few rows or few columns, all in one memory. Its duality
gap is a bound. If rounding ends its progress first, it gives up.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from isgd.common.cholesky import Cholesky
from isgd.common.types import Floats
from isgd.data.design import Chosen, Design
from isgd.data.storages import Csr, Dense
from isgd.model.losses.piecewise import ClippedLoss
from isgd.model.penalties import Bounded, ElasticNet
from isgd.solver.methods.base import DualMethod, Estimate, Setting
from isgd.solver.objective import Direction, Point
from isgd.solver.policy import tuning
from isgd.solver.progress import Progress

# From the right sides q and b to the steps of θ and of the rows' scores.
Solve = Callable[[Floats, Floats], tuple[Floats, Floats]]
_SIGNS = np.array([[-1.0], [1.0]])  # of a score, in its room above and below


class InteriorPoint(DualMethod):
    metric = "matrix"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._n_steps = 0

    @cached_property
    def _path(self) -> "_CentralPath":
        return _CentralPath(self.setting)

    def supports(self, point: Point | None) -> bool:
        whole, penalty = self.problem.data.whole, self.penalty
        is_held = not (penalty.n_free or isinstance(penalty, Bounded))
        is_local = whole is not None and not whole.batch.rows.is_mapped
        return self.problem.loss.has_kink and is_held and is_local and not self.gave_up

    def cost(self, point: Point | None) -> float:
        """Of one step."""
        problem, summary = self.problem, self.problem.summary
        n_rows, width = summary.n_counted, problem.n_coefficients
        if n_rows >= width:
            products = n_rows * summary.storage.gram_cost(width, problem.row_size(None))
        else:
            products = self.prices.row_gram(n_rows)
        factoring = self.prices.factoring(min(n_rows, width), True)
        return products + factoring + 3 * self.prices.sweep + 60 * (n_rows + width)

    def opening(self) -> Floats:
        self._approach()
        return self._path.theta()

    def _approach(self) -> bool:
        """Step until the gap is worth measuring; whether it got there."""
        null, path = self.setting.null, self._path
        share = tuning.interior_share(self.penalty) * self.setting.tol
        while self._step():
            gap, value = path.complementarity, path.value()
            wanted = share * min(null.loss - value, max(value, null.floor))
            if gap <= (wanted if wanted > 0 else tuning.NOTHING * null.typical_loss):
                return True
        return False

    def _step(self) -> bool:
        self._n_steps += 1
        return self._n_steps <= tuning.INTERIOR_PATIENCE and self._path.step()

    def propose(self, point: Point, progress: Progress) -> Direction:
        if self._step() if self._n_steps else self._approach():
            return Direction(self._path.theta() - point.theta, 0.0)
        return self.give_up(point)

    def assess(self, point: Point, progress: Progress, target: float) -> Estimate:
        excess = self._path.duality_gap(point.theta[:, 0])
        return Estimate(max(excess, 1e-15 * point.value) if excess >= 0 else math.inf)


class _CentralPath:
    """Arrays over kinks hold the rows of positive weight, and then the L1 terms."""

    def __init__(self, setting: Setting) -> None:
        self._problem = problem = setting.objective.problem
        penalty, loss = setting.objective.penalty, problem.loss
        assert problem.data.whole is not None
        assert isinstance(loss, ClippedLoss)
        rows, y, weight, offset = problem.data.whole.batch
        self._target, bounds = loss.ramp(y)
        if offset is not None:
            self._target = self._target - offset
        X, bounds = rows.matrix(), bounds / problem.summary.total_weight
        if weight is not None:
            kept = np.flatnonzero(weight)
            X, self._target = X[kept], self._target[kept]
            bounds = bounds[:, kept] * weight[kept]
        if (live := problem.in_x(None)) is not None:
            X = X[:, live]
        self._design: Design
        # A sparse X stays uncentred, so the intercept here is at another place.
        self._shift = problem.centre * sparse.issparse(X)
        if sparse.issparse(X):
            Z = sparse.hstack([X, sparse.csr_array(np.ones((X.shape[0], 1)))], "csr")
            self._design = Csr(Z.data, Z.indices, Z.indptr, Z.shape[1])
        else:
            self._design = Dense.of(Z := np.ones((len(X), X.shape[1] + 1)))
            np.subtract(X, problem.centre[:-1], out=Z[:, :-1])
        self._Z, self._transposed, self._n_rows = Z, Z.T, Z.shape[0]
        self._all_rows = Chosen(np.arange(self._n_rows))
        self._l2 = penalty.l2[:, 0]
        self._l1 = penalty.l1[:, 0] if isinstance(penalty, ElasticNet) else 0 * self._l2
        self._selected = np.flatnonzero(self._l1)
        self._bounds = np.hstack([bounds[::-1], -_SIGNS * self._l1[self._selected]])
        self._theta = setting.null.theta[:, 0].copy()
        self._residuals = self._residuals_at(self._theta)
        span = self._bounds[0] - self._bounds[1]
        self._rooms = np.array([span, span]) / 2  # upper − a and a − lower
        mu = max(setting.null.loss, 1e-100) / self._n_rows
        self._multipliers = np.maximum(-_SIGNS * self._residuals, 0) + mu / span
        self._is_zero = np.zeros(len(self._selected), bool)

    @property
    def complementarity(self) -> float:
        """The duality gap, once the linear equations hold."""
        return float(np.vdot(self._multipliers, self._rooms))

    def value(self) -> float:
        kinks = np.maximum(*(self._bounds * self._residuals)).sum()
        return float(kinks + (self._l2 * self._theta) @ self._theta / 2)

    def theta(self) -> Floats:
        theta = self._theta.copy()
        theta[self._selected[self._is_zero]] = 0
        theta[-1] += self._shift @ theta
        return theta[:, None]

    def _residuals_at(self, theta: Floats) -> Floats:
        of_rows = self._target - self._Z @ theta
        return np.concatenate([of_rows, -theta[self._selected]])

    def _scores(self) -> Floats:
        return self._bounds[1] + self._rooms[1]

    def step(self) -> bool:
        """Whether it could take one.

        With D = 1 / Σ multiplier / room and q the residual less the aimed-at v − w,
        Δa = D (q − Z Δθ) and l2 Δθ − Z'Δa = Z'a − l2 θ.
        """
        n, selected = self._n_rows, self._selected
        rooms, multipliers, scores = self._rooms, self._multipliers, self._scores()
        ratios = multipliers / rooms
        D, ridge = 1 / (ratios[0] + ratios[1]), self._l2.copy()
        ridge[selected] += D[n:]
        factor = self._by_columns if n >= len(ridge) else self._by_rows
        solve = factor(D[:n], ridge)
        unmet = self._transposed @ scores[:n] - self._l2 * self._theta

        def newton(aims: Floats) -> tuple[Floats, Floats, Floats, float]:
            """Towards multiplier = aim; and the length at which a bound is reached."""
            q, b = self._residuals - aims[0] + aims[1], unmet.copy()
            b[selected] += scores[n:] + D[n:] * q[n:]
            step, of_rows = solve(q[:n], b)
            of_l1 = D[n:] * (q[n:] - step[selected])
            by_rooms = _SIGNS * np.concatenate([of_rows, of_l1])
            by_multipliers = aims - multipliers - ratios * by_rooms
            fall = -min((by_rooms / rooms).min(), (by_multipliers / multipliers).min())
            return step, by_rooms, by_multipliers, 1 / max(fall, 1e-300)

        _, by_rooms, by_multipliers, length = newton(np.zeros((2, 1)))
        gap = self.complementarity
        length = min(length, 1)
        cross = by_rooms * by_multipliers
        left = max(1 - length + length**2 * cross.sum() / gap, 0)
        mu = left**3 * gap / rooms.size
        step, by_rooms, by_multipliers, length = newton((mu - cross) / rooms)
        length = min(tuning.TO_THE_BOUNDARY * length, 1)
        if not (length > tuning.SHORTEST_STEP and math.isfinite(step @ step)):
            return False
        self._rooms = rooms + length * by_rooms
        self._multipliers = multipliers + length * by_multipliers
        self._theta = self._theta + length * step
        self._residuals = self._residuals_at(self._theta)
        if len(selected):  # Tapia's indicator: which of each pair is on its way to 0
            self._is_zero = (self._multipliers[:, n:] / multipliers[:, n:]).max(0) < (
                self._rooms[:, n:] / rooms[:, n:]
            ).min(0)
        return True

    def _by_columns(self, D: Floats, ridge: Floats) -> Solve:
        """Eliminate Δa, which leaves Z'D Z + ridge."""
        matrix = self._design.gram(self._all_rows, [D])[0][0][:-1, :-1].copy()
        matrix.flat[:: len(ridge) + 1] += ridge
        if not self._problem.fit_intercept:
            matrix[-1], matrix[:, -1], matrix[-1, -1] = 0, 0, 1
        cholesky = Cholesky(matrix)

        def solve(q: Floats, b: Floats) -> tuple[Floats, Floats]:
            step = cholesky.solve((b + self._transposed @ (D * q))[:, None])[:, 0]
            step[-1] *= self._problem.fit_intercept
            return step, D * (q - self._Z @ step)

        return solve

    def _by_rows(self, D: Floats, ridge: Floats) -> Solve:
        """Eliminate the coefficients, which leaves X X' / ridge + 1 / D."""
        inverse = np.append(1 / ridge[:-1], 0)
        matrix = self._design.row_gram(np.zeros(len(ridge)), inverse)
        matrix.flat[:: len(D) + 1] += 1 / D
        cholesky = Cholesky(matrix)
        by_intercept = cholesky.solve(np.ones((len(D), 1)))[:, 0]

        def solve(q: Floats, b: Floats) -> tuple[Floats, Floats]:
            change = cholesky.solve((q - self._Z @ (inverse * b))[:, None])[:, 0]
            intercept = (change.sum() + b[-1]) / by_intercept.sum()
            intercept *= self._problem.fit_intercept
            change -= intercept * by_intercept
            step = inverse * (b + self._transposed @ change)
            step[-1] = intercept
            return step, change

        return solve

    def duality_gap(self, theta: Floats) -> float:
        """At any θ. The scores shrink towards 0 until they are feasible."""
        n, theta = self._n_rows, theta.copy()
        theta[-1] -= self._shift @ theta
        upper, lower = self._bounds[:, :n]
        scores = np.clip(self._scores()[:n], lower, upper)
        if self._problem.fit_intercept and (surplus := scores.sum()):
            leading = np.where(scores * surplus > 0, scores, 0)
            scores -= leading * (surplus / leading.sum())
        sums, l1, l2 = (self._transposed @ scores)[:-1], self._l1[:-1], self._l2[:-1]
        shrink = 1 / np.max(np.abs(sums) / l1, where=l2 == 0, initial=1)
        scores, sums = shrink * scores, shrink * sums
        r, coef = self._residuals_at(theta)[:n], theta[:-1]
        of_rows = np.maximum((upper - scores) * r, (lower - scores) * r).sum()
        held = np.clip(sums, -l1, l1)
        of_ridge = np.sum((l2 * coef - sums + held) ** 2 / (2 * l2), where=l2 > 0)
        return float(of_rows + of_ridge + np.sum(l1 * np.abs(coef) - held * coef))
