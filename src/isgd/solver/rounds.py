"""The rounds of one fit: choose a move, search along it, and judge the gap."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isgd._types import Floats, Integers
from isgd.losses import SquaredError
from isgd.solver import smoothing
from isgd.solver.costs import MATRIX_LIMIT, Costs
from isgd.solver.curvature import Curvature, row_size
from isgd.solver.implicit_moves import anchored_move, diagonal_step, movable, plain_step
from isgd.solver.messages import Sums
from isgd.solver.objective import Move, Objective
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem
from isgd.solver.secants import Secants

# Rounds that each leave less than this share of the gap need no better metric.
_FAST = 0.03
# Without a bound or a matrix, the gap is taken to be this many times its estimate.
_CAUTION = 1e3


class Record(NamedTuple):
    """One round, as `history_` shows it."""

    objective: float
    gap: float
    nonzeros: int
    metric: str


class Rounds:
    """Descend from `start`, or from the null model, where the rows must then be."""

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        null: tuple[Floats, Sums],
        tol: float,
        key: int,
    ) -> None:
        self.problem, self.penalty, self.tol, self._key = problem, penalty, tol, key
        self.costs = Costs(problem, penalty)
        self.null_loss = null[1].loss
        self.null_theta = np.zeros((len(problem.spread), problem.n_outputs))
        self.null_theta[-1] = null[0]
        code, curvature = (
            smoothing.widest(problem.loss.code, self.null_loss),
            null[1].curvature,
        )
        if code != problem.loss.code:
            curvature = problem.sweep_intercept(null[0], code).curvature
        self.objective = Objective(problem, penalty, code, curvature)
        self._null_curvature = curvature
        self.secants = Secants()
        self.curvature: Curvature | None = None
        self.history: list[Record] = []
        self.gap = math.inf  # relative, as last judged
        self.stalled = False
        self._gains: list[float] = []
        self._values: list[float] = []
        self._spent = 0.0  # since the metric was last renewed
        self._n_matrices = 0
        self._bent = True  # whether the last move was far from quadratic
        self._last_stage: Floats | None = None

    def _next_key(self) -> int:
        self._key = (self._key + 0x9E3779B97F4A7C15) % 2**63
        return self._key

    def begin(self, start: Floats | None) -> None:
        objective, n_columns = self.objective, len(self.null_theta)
        # For a tiny problem the matrix costs less than setting up a pass.
        self._tiny = self._matrix_cost(None) < 0.3 * self.costs.implicit_round(
            n_columns
        )
        plain = self.penalty.l1 is None and len(self.problem.data) == 1
        if start is None and plain and not (self._tiny or self.costs.needs_row_space):
            step = plain_step(
                objective, self._null_curvature, self.costs, self._next_key()
            )
            self.point = objective.at(
                self.null_theta + step, profile=True, ceiling=self.null_loss
            )
            if self.point.value < self.null_loss:
                self._gains.append(self.null_loss - self.point.value)
                self._record("diagonal")
                return
        elif start is not None:
            self.point = objective.at(start, profile=True, ceiling=self.null_loss)
            if self.point.value < self.null_loss:
                return
        self.point = objective.at(self.null_theta, profile=True)

    def run(self, max_rounds: int, report: Callable[[Record], object]) -> bool:
        """Whether the gap came within `tol`."""
        while True:
            move, left = self._propose()
            if self._is_done(left):
                return True
            if len(self.history) >= max_rounds or self.stalled:
                return False
            if not self._narrow(left):
                self._advance(move or self._implicit_move())
            report(self._record("diagonal" if self.curvature is None else "matrix"))

    def _record(self, metric: str) -> Record:
        nonzeros = int(np.count_nonzero(self.point.theta[:-1]))
        self.history.append(Record(self.point.value, self.gap, nonzeros, metric))
        return self.history[-1]

    def _allowed(self, value: float) -> float:
        return self.tol * max(self.null_loss - value, 0) + self._rounding

    def _propose(self) -> tuple[Move | None, float]:
        """A move if judging took one, and how far the smooth objective can fall."""
        point, penalty = self.point, self.penalty
        self._rounding = self.objective.rounding(point)
        self._target = self._allowed(point.value)
        if self.objective.code != self.problem.loss.code:
            self._value, self._slack = smoothing.true_loss_and_slack(
                self.problem, self.objective.code
            )
            self._value += point.value - self._smooth_loss()
            self._target = max(self._allowed(self._value), self._slack) / 2
        else:
            self._value, self._slack = point.value, 0.0
        columns = self._matrix_columns()
        fits = self._n_unknowns(columns) <= MATRIX_LIMIT
        left = math.inf if penalty.n_free and fits else self._bound()
        if left <= self._target:
            return None, left
        if self.curvature is not None and not fits:
            self.curvature = None
        if fits and (self.curvature is not None or self._matrix_pays(columns, left)):
            move, estimate = self._matrix_move(columns)
            return move, min(left, estimate)
        move = self._implicit_move()
        self._gains.append(move.gain)
        recent = self._values[-6:]
        if len(recent) == 6:
            # A penalty's bound is trusted over this estimate unless it is hopeless.
            caution = _CAUTION if penalty.n_free else _CAUTION**2
            left = min(left, caution * max(self._gains[-3:]) + recent[0] - point.value)
        return move, left

    def _smooth_loss(self) -> float:
        theta, penalty = self.point.theta, self.penalty
        ridge = 0.5 * float(np.vdot(penalty.l2 * theta, theta))
        return self.point.value - ridge - penalty.l1_value(theta)

    def _bound(self) -> float:
        point, penalty = self.point, self.penalty
        bound = math.inf
        if penalty.l1 is not None or penalty.n_free:
            bound = point.value - self.problem.least_loss
        if penalty.n_free:
            return bound
        through_intercept = float(point.slope[-1] @ point.slope[-1])
        through_intercept *= _CAUTION / (2 * self.objective.metric[-1])
        by_penalty = penalty.gap_bound(point.theta, point.slope, bound)
        return min(bound, by_penalty + through_intercept)

    def _is_done(self, left: float) -> bool:
        left += self._slack
        explained = max(self.null_loss - self._value, 0)
        if (
            self.objective.code != self.problem.loss.code
            and self._value >= self.null_loss
        ):
            # The null model is the better one, and it may be the optimum.
            left -= self._value - self.null_loss
            self._rounding += 1e-9 * self.null_loss
        left = max(left - self._rounding, 0)
        self.gap = left / (left + explained) if 0 < left < math.inf else float(left > 0)
        if self.history:
            self.history[-1] = self.history[-1]._replace(
                objective=self._value, gap=self.gap
            )
        return self.gap <= self.tol

    def _narrow(self, left: float) -> bool:
        """Go on to a narrower smooth loss if this one has given what it can."""
        objective, true = self.objective, self.problem.loss.code
        if objective.code == true or left > self._target or self._slack < left:
            return False
        theta, width = self.point.theta, objective.code.width
        objective.code = smoothing.narrowed(true, width * 0.25)
        self.point = objective.at(theta, profile=True)
        self._forget()
        if self._last_stage is not None:
            # The optimum moves almost linearly with the width.
            step = 0.25 * (theta - self._last_stage)
            signs = (
                None
                if self.penalty.l1 is None
                else np.sign(theta) * (self.penalty.l1 > 0)
            )
            move = Move(step * (theta != 0), 0.0, signs)
            self.point = objective.search(self.point, move, profile=True) or self.point
        self._last_stage = theta
        return True

    def _forget(self) -> None:
        self.secants.clear()
        self._gains.clear()
        self._values.clear()
        self._bent, self._spent = True, math.inf

    def _implicit_move(self) -> Move:
        return anchored_move(
            self.objective, self.point, self.secants, self.costs, self._next_key()
        )

    def _advance(self, move: Move) -> None:
        objective, start = self.objective, self.point
        n_sweeps = self.problem.n_sweeps
        profile = self._bent and not isinstance(self.problem.loss, SquaredError)
        point = objective.search(start, move, profile=profile)
        if point is None:
            self.secants.clear()
            step = diagonal_step(objective, start.slope)
            signs = None
            if self.penalty.l1 is not None:
                signs = np.sign(start.theta) * (self.penalty.l1 > 0)
            point = objective.search(start, Move(step, 0.0, signs), profile=True)
            self._spent = math.inf
        if point is None:
            self.stalled = True
            return
        step = point.theta - start.theta
        bend = float(np.vdot(point.gradient - start.gradient, step))
        trapezoid = float(np.vdot(point.gradient + start.gradient, step)) / 2
        trapezoid += self.penalty.l1_change(start.theta, point.theta)
        error = abs(point.value - start.value - trapezoid) - 1e-12 * abs(point.value)
        self._bent = error > BENT * bend
        if error > FORGET * bend:
            self.secants.clear()
        else:
            self.secants.add(start, point)
        self.point = point
        self._values.append(point.value)
        self._spent += (self.problem.n_sweeps - n_sweeps) * self.costs.sweep
        if self.curvature is None:
            self._spent += self.costs.implicit_round(len(step)) - self.costs.sweep
        else:
            self.curvature.age += 1

    def _matrix_columns(self) -> Integers | None:
        if self.penalty.l1 is None or self.null_theta.size <= 128:
            return None
        return np.flatnonzero(movable(self.objective, self.point, 0.9)[:-1].any(axis=1))

    def _n_unknowns(self, columns: Integers | None) -> int:
        n_columns = len(self.null_theta) if columns is None else len(columns) + 1
        return n_columns * self.problem.n_outputs

    def _matrix_shape(self, columns: Integers | None) -> tuple[int, float, float]:
        n_columns = self._n_unknowns(columns) // self.problem.n_outputs
        size = row_size(self.problem, columns)
        growth = 2.0 ** min(max(self._n_matrices - 2, 0), 60)
        return n_columns, size, growth * self.costs.matrix_rows(n_columns, size)

    def _matrix_cost(self, columns: Integers | None) -> float:
        cost = self.costs.matrix(*self._matrix_shape(columns))
        return cost if self.penalty.l1 is None else 3 * cost

    def _matrix_pays(self, columns: Integers | None, bound: float) -> bool:
        """Whether the diagonal metric is too slow, or cannot prove the gap."""
        if self._tiny:
            return True
        if not self._gains:
            return False
        slope, metric = self.point.slope, self.objective.metric[:, None]
        seen = 0.5 * float(np.vdot(slope, slope / metric))
        recent = (
            [*self._gains[-4:], seen] if len(self._gains) == 1 else self._gains[-4:]
        )
        rate = (max(recent[-1], 1e-300) / max(recent[0], 1e-300)) ** (
            1 / (len(recent) - 1)
        )
        likely = max(seen, self._gains[-1] * rate)
        if rate < _FAST and likely > self._target:
            return False
        far = bound if math.isfinite(bound) else likely
        rounds = math.log(max(far / max(self._target, 1e-300), 1)) / -math.log(
            min(rate, 0.8)
        )
        ahead = max(rounds, 1) * self.costs.implicit_round(len(slope))
        cost = self._matrix_cost(columns)
        if not math.isfinite(bound):
            return likely <= self._target or ahead > cost
        return max(ahead, min(self._spent, 1e300)) > (3 if self._bent else 1.5) * cost

    def _matrix_move(self, columns: Integers | None) -> tuple[Move, float]:
        point, curvature = self.point, self.curvature
        enough = 1e-4 * self._target
        move = None
        if curvature is not None and self._covers(curvature) and self._spent < math.inf:
            move = curvature.move(point, self.secants, enough)
            estimate = self._estimate(curvature, move)
            if estimate > self._target and self._is_stale(curvature, move, columns):
                move = None
        if move is None or curvature is None:
            n_rows = self._matrix_shape(columns)[2]
            self.curvature = curvature = Curvature(
                self.objective, point, columns, n_rows, self.costs, self._next_key()
            )
            self._n_matrices += 1
            self._spent = 0.0
            self.secants.clear()
            move = curvature.move(point, self.secants, enough)
            estimate = self._estimate(curvature, move)
        self._gains.append(move.gain)
        return move, estimate if self._covers(curvature) else math.inf

    def _covers(self, curvature: Curvature) -> bool:
        if curvature.columns is None:
            return True
        outside = np.count_nonzero(
            np.logical_or(self.point.slope, self.point.theta)[:-1], axis=1
        )
        outside[curvature.columns] = False
        return not outside.any()

    def _estimate(self, curvature: Curvature, move: Move) -> float:
        caution = 2.5 if curvature.exact else 8.0
        if not isinstance(self.problem.loss, SquaredError):
            flattening = curvature.built_at.curvature / max(
                self.point.curvature, 1e-300
            )
            caution *= max(2 ** min(curvature.age, 3), flattening)
        if self.penalty.l1 is not None:
            caution *= 30  # the support settles later than the objective
        return caution * max(move.gain, 0)

    def _is_stale(
        self, curvature: Curvature, move: Move, columns: Integers | None
    ) -> bool:
        if curvature.exact and isinstance(self.problem.loss, SquaredError):
            return False
        slow = not self._gains or move.gain > _FAST * self._gains[-1]
        return slow and self._spent > 0.4 * self._matrix_cost(columns)


BENT = 1e-3
FORGET = 1e-2
