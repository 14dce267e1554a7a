"""The choice between the diagonal metric and the curvature matrix, round by round.

Implicit passes in the diagonal metric come first. The matrix is built when they are
slow, or when they seem to be done and the penalty cannot prove it as cheaply.
"""

import math
from collections.abc import Iterator

import numpy as np

from isgd._types import Integers
from isgd.losses import SquaredError
from isgd.solver.costs import MATRIX_LIMIT, Costs
from isgd.solver.curvature import Curvature, row_size
from isgd.solver.gap import CAUTION, proven_fall
from isgd.solver.implicit_moves import anchored_move, movable
from isgd.solver.objective import Move, Objective, Point
from isgd.solver.outliers import WildColumns
from isgd.solver.secants import Secants
from isgd.solver.stiff import StiffColumns

# Rounds that each leave less than this share of the gap need no better metric.
_FAST = 0.05
# Rounds over which progress is judged.
_WINDOW = 4


class Route:
    def __init__(self, objective: Objective, keys: Iterator[int]) -> None:
        self._objective, self._keys = objective, keys
        self._problem, self._penalty = objective.problem, objective.penalty
        self._is_quadratic = isinstance(self._problem.loss, SquaredError)
        self.costs = Costs(self._problem, self._penalty)
        self.secants = Secants()
        self.curvature: Curvature | None = None
        self.n_matrices = 0
        self.bent = not self._is_quadratic  # the last move changed the curvature
        self._falls: list[float] = []  # of the objective, in each round
        self._gains: list[float] = []  # as each move predicted
        self._spent = 0.0  # since the matrix was built, or before the first
        self._outdated = False
        self._is_far = True  # not at the optimum of a neighbouring penalty
        self._wild: WildColumns | None = None
        self._stiff: StiffColumns | None = None
        self._moved_stiff = False
        self._whole_row = row_size(self._problem, None)
        self._is_tiny = self._matrix_cost(None) < self.costs.setup

    @property
    def needs_one_step(self) -> bool:
        """A small least squares problem, which the matrix solves outright."""
        if not (self._is_tiny and self._is_quadratic):
            return False
        return Curvature.takes_all_rows(self._problem, self._matrix_rows(None))

    @property
    def is_exact(self) -> bool:
        """Whether moves come from a model that is the objective itself."""
        return (
            self._is_quadratic and self.curvature is not None and self.curvature.exact
        )

    def inherit(self, earlier: "Route") -> None:
        """Take over what a fit under another penalty found at this same point."""
        self._is_far = False
        if np.array_equal(earlier._penalty.l2, self._penalty.l2):
            self.secants = earlier.secants
        if (curvature := earlier.curvature) is not None:
            curvature.use(self._objective)
            self.curvature, self._spent = curvature, earlier._spent
            self._wild = earlier._wild

    def forget(self) -> None:
        """The curvature is no longer what it was."""
        self.secants.clear()
        self._falls.clear()
        self._gains.clear()
        self.bent = self._outdated = True

    def note_fall(self, fall: float) -> None:
        self._falls.append(max(fall, 1e-300))

    def note_round(self, start: Point, end: Point, n_sweeps: int) -> None:
        step = end.theta - start.theta
        first, last = np.vdot(start.gradient, step), np.vdot(end.gradient, step)
        fall = -float(first + last) / 2 - self._penalty.l1_change(
            start.theta, end.theta
        )
        rows = slice(None if self._problem.fit_intercept else -1)
        length = np.vdot(step[rows], self._objective.metric[rows, None] * step[rows])
        self.secants.slowest = max(float((last - first) / length), 1e-12)
        # The trapezoid rule is exact on a quadratic.
        error = abs(start.value - end.value - fall) - 1e-12 * abs(end.value)
        self.bent = not self._is_quadratic and error > 1e-3 * (last - first)
        if self.bent and error > 1e-2 * (last - first):
            self.secants.clear()
            fall = start.value - end.value
        else:
            self.secants.add(start, end)
        self.note_fall(fall)
        self._spent += n_sweeps * self.costs.sweep
        if self.curvature is not None:
            self.curvature.age += 1
            if not self.is_exact:
                self.curvature.learn(self._objective, start, end)

    def propose(self, point: Point, target: float) -> tuple[Move | None, float]:
        """How far the objective can still fall, and a move unless that is `target`."""
        penalty, left = self._penalty, proven_fall(self._objective, point)
        # Only the matrix shows whether other least squares optima tie with this one.
        may_tie = (
            self._is_quadratic and penalty.n_free and point.theta.size <= MATRIX_LIMIT
        )
        if left <= target and not may_tie:
            return None, left
        columns = self._matrix_columns(point)
        if self._n_columns(columns) * self._problem.n_outputs > MATRIX_LIMIT:
            self.curvature = None
        elif (
            self.curvature
            or left <= target
            or self._matrix_pays(point, columns, left, target)
        ):
            move, estimate = self._matrix_move(point, columns, target)
            if self._wild:
                usual = move
                move, estimate = self._wild.second_opinion(
                    point, penalty, move, estimate, target
                )
                self._outdated |= move is not usual
            return move, min(left, estimate)
        likely = self._cautious_forecast(point)
        if likely <= target / 2 or self._moved_stiff:
            self._stiff = self._stiff or StiffColumns(self._objective, self.costs)
            move, hidden = self._stiff.propose(point, target, next(self._keys))
            if hidden > target / 2:
                self._moved_stiff = True
                return move, left
            if not self._moved_stiff:
                return None, min(left, likely + hidden)
            # The other columns have yet to answer those moves.
            self._moved_stiff = False
            self.forget()
        return self.implicit_move(point), left

    def _cautious_forecast(self, point: Point) -> float:
        """The gap from recent progress alone, where no matrix will judge it."""
        penalty = self._penalty
        if len(self._falls) <= _WINDOW or (
            penalty.n_free and point.theta.size <= MATRIX_LIMIT
        ):
            return math.inf
        # A penalty's bound is trusted over this unless it is hopeless.
        caution = CAUTION if penalty.n_free else CAUTION**2
        return caution * sum(self._falls[-_WINDOW:]) / _WINDOW

    def implicit_move(self, point: Point) -> Move:
        key = next(self._keys)
        move = anchored_move(self._objective, point, self.secants, self.costs, key)
        self._gains.append(move.gain)
        self._spent += self.costs.implicit_pass(self._n_moving(point))
        return move

    def _n_moving(self, point: Point) -> int:
        if self._penalty.l1 is None:
            return len(point.theta)
        return min(int(np.count_nonzero(point.theta)) + 20, len(point.theta))

    def _matrix_columns(self, point: Point) -> Integers | None:
        if self._penalty.l1 is None or point.theta.size <= 128:
            return None
        return np.flatnonzero(movable(self._objective, point, 0.9)[:-1].any(axis=1))

    def _n_columns(self, columns: Integers | None) -> int:
        return len(self._problem.spread) if columns is None else len(columns) + 1

    def _row_size(self, columns: Integers | None) -> float:
        return self._whole_row if columns is None else row_size(self._problem, columns)

    def _matrix_rows(
        self, columns: Integers | None, *, to_judge: bool = False
    ) -> float:
        size = self._row_size(columns)
        n_rows = self.costs.matrix_rows(self._n_columns(columns), size, to_judge)
        # If matrices keep failing to finish the fit, their sample may be the cause.
        return n_rows * 2.0 ** min(max(self.n_matrices - 2, 0), 60)

    def _matrix_cost(
        self, columns: Integers | None, *, to_judge: bool = False
    ) -> float:
        n_rows = self._matrix_rows(columns, to_judge=to_judge)
        return self.costs.matrix(
            self._n_columns(columns), self._row_size(columns), n_rows
        )

    def _forecast(self, point: Point) -> tuple[float, float]:
        """The likely gap, and the share of it that an implicit round leaves."""
        metric = self._objective.metric[:, None]
        seen = 0.5 * float(np.vdot(point.slope, point.slope / metric))
        if not self._falls:
            return seen, 0.0
        falls = self._falls[-_WINDOW:]
        rate = seen / falls[-1]
        if len(falls) > 1:
            trend = (falls[-1] / falls[0]) ** (1 / (len(falls) - 1))
            rate = max(min(rate, 2 * trend), min(trend, falls[-1] / falls[-2]) / 2)
        # Progress picks up once the curvature settles.
        rate = min(max(rate, 1e-6), 0.4 if self.bent and len(self._falls) < 8 else 0.9)
        return max(rate * falls[-1] / (1 - rate), min(seen, falls[-1])), rate

    def _matrix_pays(
        self, point: Point, columns: Integers | None, proven: float, target: float
    ) -> bool:
        if self._is_tiny:
            return True
        likely, rate = self._forecast(point)
        seems_done = likely <= target
        # The plain first pass says little of how fast anchored ones will be.
        is_early = len(self._falls) < (2 if self._penalty.l1 is None else 1)
        if (rate < _FAST or is_early) and not seems_done:
            return False
        goal = proven if seems_done and not self._penalty.n_free else likely
        n_rounds = math.log(max(goal / target, 1)) / -math.log(max(rate, 1e-6))
        a_round = self.costs.sweep + self.costs.implicit_pass(self._n_moving(point))
        ahead = math.ceil(n_rounds) * a_round if n_rounds < 1e9 else math.inf
        if seems_done:
            cost = self._matrix_cost(columns, to_judge=True)
            return bool(self._penalty.n_free) or cost < max(ahead, self._spent / 4)
        cost = (3 if self.bent else 1.5) * self._matrix_cost(columns)
        return cost + 3 * self.costs.sweep < max(ahead, self._spent / 2)

    def _matrix_move(
        self, point: Point, columns: Integers | None, target: float
    ) -> tuple[Move, float]:
        curvature, enough = self.curvature, 1e-3 * target
        if curvature is not None and not self._outdated and curvature.covers(point):
            move = curvature.move(point, self.secants, enough)
            estimate = self._estimate(curvature, point, move)
            if estimate <= target or not self._is_stale(curvature, move, columns):
                self._gains.append(move.gain)
                return move, estimate
        to_judge = curvature is None and not self._is_tiny
        to_judge = to_judge and self._forecast(point)[0] <= target
        n_rows = self._matrix_rows(columns, to_judge=to_judge)
        damping = self._damping()
        self.curvature = curvature = Curvature(
            self._objective,
            point,
            columns,
            n_rows,
            self.costs,
            next(self._keys),
            damping,
        )
        if not self._is_quadratic and (self._wild is None or columns is not None):
            self._wild = WildColumns(self._problem, columns)
        self.n_matrices += 1
        self._spent, self._outdated = 0.0, damping > 0
        self.secants.clear()
        move = curvature.move(point, self.secants, enough)
        self._gains.append(move.gain)
        if damping or not curvature.covers(point):
            return move, math.inf
        return move, self._estimate(curvature, point, move)

    def _damping(self) -> float:
        """Curvature for rows that are flat now, in floors, while a lasso is far off.

        Without it the columns of those rows overshoot. With it the matrix serves for
        one move, and cannot judge the gap.
        """
        is_wide_lasso = (
            self._penalty.l1 is not None and len(self._problem.spread) > 1000
        )
        if not (is_wide_lasso and self._problem.n_outputs == 1 and self._falls):
            return 0.0
        share = self._falls[-1] / sum(self._falls)
        return (
            min(20 * share, 4) if self._is_far and self.bent and share > 0.02 else 0.0
        )

    def _estimate(self, curvature: Curvature, point: Point, move: Move) -> float:
        """The quadratic model's gap, times all that could make it too small."""
        # Along an exponential tail the true gap is twice the model's.
        caution = 2.5 if curvature.exact else 5.0
        if not self._is_quadratic:
            flattening = curvature.built_at.curvature / max(point.curvature, 1e-300)
            caution *= max(2 ** min(curvature.age, 3), flattening)
        if self._penalty.l1 is not None:
            caution *= 10  # the support settles later than the objective
        if len(self._falls) > 1 and self._falls[-1] > 0.3 * self._falls[-2]:
            caution *= 10  # slow progress has many more such gains ahead
        if self.bent:
            caution *= 20  # tails that fall at different rates hide each other
        return caution * max(move.gain, 0)

    def _is_stale(
        self, curvature: Curvature, move: Move, columns: Integers | None
    ) -> bool:
        if self.is_exact:
            return False
        slow = bool(self._gains) and move.gain > _FAST * self._gains[-1]
        return slow and self._spent > 0.4 * self._matrix_cost(columns)
