"""When to build the curvature matrix, from how many rows, and how far to trust it."""

import math
from collections.abc import Iterator

import numpy as np

from isgd._types import Integers
from isgd.solver.costs import MATRIX_LIMIT, Costs
from isgd.solver.curvature import Curvature, row_size
from isgd.solver.diagonal_moves import movable
from isgd.solver.objective import Move, Objective, Point
from isgd.solver.outliers import WildColumns
from isgd.solver.progress import FAST, Progress


class MatrixMoves:
    """`columns` are those that a matrix would cover; None is all."""

    def __init__(
        self,
        objective: Objective,
        costs: Costs,
        progress: Progress,
        keys: Iterator[int],
    ) -> None:
        self._objective, self._costs = objective, costs
        self._progress, self._keys = progress, keys
        self._problem, self._penalty = objective.problem, objective.penalty
        self.curvature: Curvature | None = None
        self.n_built = 0
        self.outdated = False
        self._is_far = True  # not at the optimum of a neighbouring penalty
        self._wild: WildColumns | None = None
        self._whole_row = row_size(self._problem, None)
        self.is_tiny = self.cost(None) < costs.setup

    @property
    def needs_one_step(self) -> bool:
        """A small least squares problem, which the matrix solves outright."""
        if not (self.is_tiny and self._progress.is_quadratic):
            return False
        return Curvature.takes_all_rows(self._problem, self._n_rows(None))

    @property
    def is_exact(self) -> bool:
        """Whether moves come from a model that is the objective itself."""
        exact = self.curvature is not None and self.curvature.exact
        return self._progress.is_quadratic and exact

    def inherit(self, earlier: "MatrixMoves") -> None:
        self._is_far = False
        if (curvature := earlier.curvature) is not None:
            curvature.use(self._objective)
            self.curvature, self._wild = curvature, earlier._wild
            self._progress.spent = earlier._progress.spent

    def note_round(self, start: Point, end: Point) -> None:
        if self.curvature is not None:
            self.curvature.age += 1
            if not self.is_exact:
                self.curvature.learn(self._objective, start, end)

    def columns_at(self, point: Point) -> Integers | None:
        if self._penalty.l1 is None or point.theta.size <= 128:
            return None
        return np.flatnonzero(movable(self._objective, point, 0.9)[:-1].any(axis=1))

    def can_cover(self, columns: Integers | None) -> bool:
        return self._n_columns(columns) * self._problem.n_outputs <= MATRIX_LIMIT

    def _n_columns(self, columns: Integers | None) -> int:
        return len(self._problem.spread) if columns is None else len(columns) + 1

    def _row_size(self, columns: Integers | None) -> float:
        return self._whole_row if columns is None else row_size(self._problem, columns)

    def _n_rows(self, columns: Integers | None, *, to_judge: bool = False) -> float:
        size = self._row_size(columns)
        n_rows = self._costs.matrix_rows(self._n_columns(columns), size, to_judge)
        # If matrices keep failing to finish the fit, their sample may be the cause.
        return n_rows * 2.0 ** min(max(self.n_built - 2, 0), 60)

    def cost(self, columns: Integers | None, *, to_judge: bool = False) -> float:
        n_rows = self._n_rows(columns, to_judge=to_judge)
        size = self._row_size(columns)
        return self._costs.matrix(self._n_columns(columns), size, n_rows)

    def propose(
        self, point: Point, columns: Integers | None, target: float
    ) -> tuple[Move, float]:
        """A move, and a cautious estimate of how far the objective can still fall."""
        usual, estimate = self._move(point, columns, target)
        self._progress.gains.append(usual.gain)
        if not self._wild:
            return usual, estimate
        move, estimate = self._wild.second_opinion(
            point, self._penalty, usual, estimate, target
        )
        self.outdated |= move is not usual
        return move, estimate

    def _move(
        self, point: Point, columns: Integers | None, target: float
    ) -> tuple[Move, float]:
        curvature, progress, enough = self.curvature, self._progress, 1e-3 * target
        if curvature is not None and not self.outdated and curvature.covers(point):
            move = curvature.move(point, progress.secants, enough)
            estimate = self._estimate(curvature, point, move)
            if estimate <= target or not self._is_stale(move, columns):
                return move, estimate
        to_judge = curvature is None and not self.is_tiny
        to_judge = to_judge and progress.forecast(point)[0] <= target
        n_rows, damping = self._n_rows(columns, to_judge=to_judge), self._damping()
        key = next(self._keys)
        self.curvature = curvature = Curvature(
            self._objective, point, columns, n_rows, self._costs, key, damping
        )
        if not progress.is_quadratic and (self._wild is None or columns is not None):
            self._wild = WildColumns(self._problem, columns)
        self.n_built += 1
        progress.spent, self.outdated = 0.0, damping > 0
        progress.secants.clear()
        move = curvature.move(point, progress.secants, enough)
        if damping or not curvature.covers(point):
            return move, math.inf
        return move, self._estimate(curvature, point, move)

    def _damping(self) -> float:
        """Curvature for rows that are flat now, in floors, while a lasso is far off.

        Without it the columns of those rows overshoot. With it the matrix serves for
        one move, and cannot judge the gap.
        """
        problem, falls = self._problem, self._progress.falls
        is_wide_lasso = self._penalty.l1 is not None and len(problem.spread) > 1000
        is_far = self._is_far and self._progress.bent
        if not (is_wide_lasso and is_far and problem.n_outputs == 1 and falls):
            return 0.0
        share = falls[-1] / sum(falls)
        return min(20 * share, 4) if share > 0.02 else 0.0

    def _estimate(self, curvature: Curvature, point: Point, move: Move) -> float:
        """The quadratic model's gap, times all that could make it too small."""
        progress, falls = self._progress, self._progress.falls
        # Along an exponential tail the true gap is twice the model's.
        caution = 2.5 if curvature.exact else 5.0
        if not progress.is_quadratic:
            flattening = curvature.built_at.curvature / max(point.curvature, 1e-300)
            caution *= max(2 ** min(curvature.age, 3), flattening)
        if self._penalty.l1 is not None:
            caution *= 10  # the support settles later than the objective
        if len(falls) > 1 and falls[-1] > 0.3 * falls[-2]:
            caution *= 10  # slow progress has many more such gains ahead
        if progress.bent:
            caution *= 20  # tails that fall at different rates hide each other
        return caution * max(move.gain, 0)

    def _is_stale(self, move: Move, columns: Integers | None) -> bool:
        gains = self._progress.gains
        if self.is_exact or not (gains and move.gain > FAST * gains[-1]):
            return False
        return self._progress.spent > 0.4 * self.cost(columns)
