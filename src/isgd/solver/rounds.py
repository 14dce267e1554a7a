"""The rounds of one fit: take a move, search along it, and judge the gap."""

from collections.abc import Iterator

import numpy as np

from isgd._types import Floats
from isgd.solver import smoothing
from isgd.solver.diagonal_moves import diagonal_step, plain_step
from isgd.solver.gap import standing
from isgd.solver.history import History
from isgd.solver.null_model import NullModel
from isgd.solver.objective import Move, Objective, Point
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem
from isgd.solver.route import Route

# Each smooth stand-in is this much narrower than the one before.
_NARROWING = 0.25


class Rounds:
    """Call `begin` or `resume`, and then `run`."""

    point: Point

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        null: NullModel,
        history: History,
        keys: Iterator[int],
    ) -> None:
        self._problem, self._penalty, self._null = problem, penalty, null
        self._history, self._keys = history, keys
        self.objective = Objective(problem, penalty, null.smooth_code, null.curvature)
        self.route = Route(self.objective, keys)
        self.stalled = self.prefers_null = False
        self.last_step: Floats | None = None  # one that is safe to take unchecked
        self.spare = 0.0  # how far the objective may rise and still be within tol
        self._last_stage: Floats | None = None

    def begin(self, start: Floats | None) -> None:
        """From `start`, or else by plain implicit steps, unless the null is better."""
        objective, null, costs = self.objective, self._null, self.route.costs
        # Plain steps keep no signs, and a partition's own optimum may be far off.
        plain = start is None and self._penalty.l1 is None
        if plain := plain and self._problem.is_mixed and self.route.takes_passes:
            null.restore_rows()
            step = plain_step(objective, null.curvature, costs, next(self._keys))
            start = null.theta + step
        if start is not None:
            self.point = objective.at(start, profile=True, ceiling=null.loss)
            if self.point.value < null.loss:
                if plain:
                    self.route.progress.note_fall(null.loss - self.point.value)
                    self._record()
                return
        self.point = objective.at(null.theta, profile=True)

    def resume(self, earlier: "Rounds") -> None:
        """Go on from a fit under another penalty, at whose end the rows must be."""
        self.point = self.objective.adopt(earlier.objective, earlier.point)
        self.route.inherit(earlier.route)

    def run(self, tol: float, max_rounds: int) -> bool:
        """Whether the gap came within `tol`."""
        while True:
            now = standing(self.objective, self.point, self._null, tol)
            move, left = self.route.propose(self.point, now.target)
            self.prefers_null = now.explained < 0
            self._history.judge(min(now.value, self._null.loss), now.gap(left))
            if self._history.gap <= tol:
                self.spare = max(now.target - left, 0)
                is_exact = self.route.matrix.is_exact
                self.last_step = move.step if move and is_exact else None
                return True
            if len(self._history) >= max_rounds or self.stalled:
                return False
            if left <= now.target and not now.is_last:
                self._narrow()
            else:
                self._advance(move or self.route.diagonal_move(self.point))
            self._record()

    def _record(self) -> None:
        metric = "diagonal" if self.route.matrix.curvature is None else "matrix"
        self._history.add(self.point.value, self.point.theta, metric)

    def _advance(self, move: Move) -> None:
        objective, start, n_sweeps = (
            self.objective,
            self.point,
            self._problem.data.n_sweeps,
        )
        # Rows' norms count the columns in play, so they also change with the support.
        profile = self.route.progress.bent or (
            move.signs is not None and bool(move.step[start.theta == 0].any())
        )
        point = objective.search(start, move, profile=profile)
        if point is None:
            self.route.forget()
            steepest = self._keeping_signs(diagonal_step(objective, start.slope))
            point = objective.search(start, steepest, profile=True)
        if point is None:
            self.stalled = True
            return
        self.route.note_round(start, point, self._problem.data.n_sweeps - n_sweeps)
        self.point = point

    def _narrow(self) -> None:
        objective, theta = self.objective, self.point.theta
        width = _NARROWING * objective.code.width
        objective.code = smoothing.narrowed(self._problem.loss.code, width)
        self.point = objective.at(theta, profile=True)
        self.route.forget()
        if self._last_stage is not None:
            # The optimum moves almost linearly with the width.
            step = _NARROWING * (theta - self._last_stage) * (theta != 0)
            onward = objective.search(
                self.point, self._keeping_signs(step), profile=True
            )
            self.point = onward or self.point
        self._last_stage = theta

    def _keeping_signs(self, step: Floats) -> Move:
        l1 = self._penalty.l1
        return Move(
            step, 0.0, None if l1 is None else np.sign(self.point.theta) * (l1 > 0)
        )
