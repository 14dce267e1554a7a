"""The choice between the diagonal metric and the curvature matrix, round by round.

Moves in the diagonal metric come first. The matrix is built when they are slow, or when
they seem to be done and the penalty cannot prove it as cheaply.
"""

import math
from collections.abc import Iterator

import numpy as np

from isgd._types import Integers
from isgd.solver.costs import MATRIX_LIMIT, Costs
from isgd.solver.diagonal_moves import diagonal_move
from isgd.solver.gap import CAUTION, proven_fall
from isgd.solver.matrix_moves import MatrixMoves
from isgd.solver.objective import Move, Objective, Point
from isgd.solver.progress import FAST, Progress
from isgd.solver.stiff import StiffColumns

# Gradient steps that have not finished by then give way to implicit passes.
_MOST_GRADIENT_STEPS = 80


class Route:
    def __init__(self, objective: Objective, keys: Iterator[int]) -> None:
        self._objective, self._keys = objective, keys
        self._problem, self._penalty = objective.problem, objective.penalty
        self.costs = Costs(self._problem, self._penalty)
        self.progress = Progress(objective)
        self.matrix = MatrixMoves(objective, self.costs, self.progress, keys)
        self._stiff: StiffColumns | None = None
        self._moved_stiff = False
        # Rounds still to take without a pass.
        self._gradient_steps: float = 0
        if self.costs.needs_row_space:
            self._gradient_steps = math.inf
        elif self._gradient_steps_pay():
            self._gradient_steps = _MOST_GRADIENT_STEPS

    def _gradient_steps_pay(self) -> bool:
        """Where the diagonal is nearly all the curvature, a dear pass adds little."""
        # The longer the curvature takes to settle, the more a pass is worth.
        n_sweeps = 0.7 if self._problem.n_outputs == 1 else 2.5
        dear = 0.0 if self.progress.is_quadratic else n_sweeps * self.costs.sweep
        has_kink = self._objective.code.width > 16 * self._problem.loss.code.width
        return (
            not (self.matrix.is_tiny or has_kink)
            and self.costs.implicit_pass(len(self._problem.spread)) > dear
            and self._problem.is_uncorrelated
        )

    @property
    def takes_passes(self) -> bool:
        """Whether the first moves come from implicit passes."""
        return not (self._gradient_steps or self.matrix.needs_one_step)

    def inherit(self, earlier: "Route") -> None:
        """Take over what a fit under another penalty found at this same point."""
        if np.array_equal(earlier._penalty.l2, self._penalty.l2):
            self.progress.secants = earlier.progress.secants
        self.matrix.inherit(earlier.matrix)

    def forget(self) -> None:
        """The curvature is no longer what it was."""
        self.progress.forget()
        self.matrix.outdated = True

    def note_round(self, start: Point, end: Point, n_sweeps: int) -> None:
        self.progress.note_round(start, end)
        self.progress.spent += n_sweeps * self.costs.sweep
        self.matrix.note_round(start, end)

    def propose(self, point: Point, target: float) -> tuple[Move | None, float]:
        """How far the objective can still fall, and a move unless that is `target`."""
        matrix, left = self.matrix, proven_fall(self._objective, point)
        awaits_matrix = self._penalty.n_free and point.theta.size <= MATRIX_LIMIT
        # Only the matrix shows whether other least squares optima tie with this one.
        if left <= target and not (self.progress.is_quadratic and awaits_matrix):
            return None, left
        if not matrix.can_cover(columns := matrix.columns_at(point)):
            matrix.curvature = None
        elif (
            matrix.curvature
            or left <= target
            or self._matrix_pays(point, columns, left, target)
        ):
            move, estimate = matrix.propose(point, columns, target)
            return move, min(left, estimate)
        # Recent progress alone; a penalty's bound is trusted over it unless hopeless.
        caution = CAUTION if self._penalty.n_free else CAUTION**2
        likely = math.inf if awaits_matrix else caution * self.progress.recent_fall()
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
        return self.diagonal_move(point), left

    def diagonal_move(self, point: Point) -> Move:
        progress = self.progress
        progress.spent += self._pass_cost(point)
        key = None if self._gradient_steps else next(self._keys)
        self._gradient_steps = max(self._gradient_steps - 1, 0)
        move = diagonal_move(self._objective, point, progress.secants, self.costs, key)
        progress.gains.append(move.gain)
        return move

    def _pass_cost(self, point: Point) -> float:
        if self._gradient_steps:
            return 0.0
        n_moving = len(point.theta)
        if self._penalty.l1 is not None:
            n_moving = min(int(np.count_nonzero(point.theta)) + 20, n_moving)
        return self.costs.implicit_pass(n_moving)

    def _matrix_pays(
        self, point: Point, columns: Integers | None, proven: float, target: float
    ) -> bool:
        if self.matrix.is_tiny:
            return True
        progress, sweep = self.progress, self.costs.sweep
        likely, rate = progress.forecast(point)
        seems_done = likely <= target
        # The plain first pass says little of how fast anchored ones will be.
        n_early = 2
        if self._penalty.l1 is not None:  # gradient steps first find the support
            n_early = 5 if self._gradient_steps else 1
        if (rate < FAST or len(progress.falls) < n_early) and not seems_done:
            return False
        goal = proven if seems_done and not self._penalty.n_free else likely
        n_rounds = math.log(max(goal / target, 1)) / -math.log(max(rate, 1e-6))
        a_round = sweep + self._pass_cost(point)
        ahead = math.ceil(n_rounds) * a_round if n_rounds < 1e9 else math.inf
        if seems_done:
            cost = self.matrix.cost(columns, to_judge=True)
            return bool(self._penalty.n_free) or cost < max(ahead, progress.spent / 4)
        cost = (3 if progress.bent else 1.5) * self.matrix.cost(columns)
        return cost + 3 * sweep < max(ahead, progress.spent)
