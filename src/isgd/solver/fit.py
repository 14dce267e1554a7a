"""Fit a problem, and say how it ended."""

from typing import NamedTuple

import numpy as np

from isgd._options import keys_from
from isgd._progress import progress_bar
from isgd._types import Array, Floats
from isgd.losses import Family
from isgd.solver import dual_rounds
from isgd.solver.history import History
from isgd.solver.null_model import NullModel
from isgd.solver.partition import Partition
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem
from isgd.solver.rounds import Rounds


class Solution(NamedTuple):
    coef: Floats  # (outputs, columns)
    intercept: Floats
    history: Array
    failure: str | None  # why the gap is not known to be within tol
    interrupted: bool = False


class Solver:
    """Solves one problem under any number of penalties."""

    def __init__(self, problem: Problem, key: int) -> None:
        self.problem = problem
        self.null = NullModel(problem)
        self._keys = (k % 2**63 for k in keys_from(key))
        # The last fit, its coefficients, and the count of sweeps when it ended.
        self._last: tuple[Rounds, Floats, int] | None = None

    def default_tol(self, penalty: Penalty) -> float:
        if self.problem.loss.code.width == 0:
            return 1e-3
        return 1e-5 if penalty.l1 is not None or self.problem.n_outputs > 1 else 1e-6

    def solve(
        self,
        penalty: Penalty,
        *,
        tol: float | None,
        max_iter: int,
        start: tuple[Floats, Floats] | None = None,
        progress: bool = False,
    ) -> Solution:
        """From `start`, a coefficient matrix and intercepts, or from the null model.

        Starting from the last solution also reuses what was learned of the curvature.
        After Ctrl-C it returns the best point so far, marked `interrupted`.
        """
        problem = self.problem
        tol = self.default_tol(penalty) if tol is None else tol
        # A trial point may overflow; the search then backs off.
        with progress_bar(progress, unit="round") as bar, np.errstate(all="ignore"):
            history = History(bar)
            theta = None if start is None else problem.from_user(*start)
            if len(problem.spread) == 1:
                history.judge(self.null.loss, 0.0)
                return self._solution(self.null.theta, history, None)
            if start is None and dual_rounds.suits(problem, penalty, self.null):
                theta, interrupted = dual_rounds.run_dual(
                    problem, penalty, self.null, history, self._keys, tol, max_iter
                )
                if interrupted:
                    return self._interrupted(theta, history)
                if history.gap <= tol:
                    return self._solution(theta, history, None)
            rounds = Rounds(problem, penalty, self.null, history, self._keys)
            earlier, coef, n_sweeps = self._last or (None, None, 0)
            if (
                earlier
                and start
                and start[0] is coef
                and n_sweeps == problem.data.n_sweeps
            ):
                rounds.resume(earlier)
            else:
                rounds.begin(theta)
            try:
                converged = rounds.run(tol, max_iter)
            except KeyboardInterrupt:
                return self._interrupted(rounds.point.theta, history)
            failure = None if converged else _shortfall(rounds, history, tol)
            if penalty.is_zero and _separates(problem):
                failure = _SEPARABLE
            n_sweeps = problem.data.n_sweeps
            solution = self._solution(self._untied(rounds, penalty), history, failure)
        # From a narrow stand-in for a kink, the next optimum is many short steps away.
        is_wide = 64 * rounds.objective.code.width >= self.null.smooth_code.width
        self._last = (rounds, solution.coef, n_sweeps) if is_wide else None
        return solution

    def _interrupted(self, theta: Floats, history: History) -> Solution:
        return self._solution(theta, history, "Interrupted.")._replace(interrupted=True)

    def _untied(self, rounds: Rounds, penalty: Penalty) -> Floats:
        """The last point, with ties between optima broken."""
        if rounds.prefers_null:
            return self.null.theta
        theta = rounds.point.theta
        if rounds.last_step is not None:
            theta = theta + rounds.last_step
        curvature, point = rounds.route.matrix.curvature, rounds.point
        if curvature and (untied := curvature.untie(theta)) is not theta:
            # Rows far out on a flat part of the loss can pass for a tie.
            noise = 1e-13 * abs(point.value) + 1e3 * rounds.objective.rounding(point)
            noise += rounds.spare
            if rounds.objective.at(untied, profile=False).value <= point.value + noise:
                theta = untied
        if theta.shape[1] > 1:
            theta = theta - penalty.free[:, None] * theta.mean(axis=1, keepdims=True)
        return theta

    def _solution(
        self, theta: Floats, history: History, failure: str | None
    ) -> Solution:
        coef, intercept = self.problem.to_user(theta)
        if len(intercept) > 1:
            intercept -= intercept.mean()
        records = history.as_array(theta)
        if self.problem.loss.code.family == Family.TWEEDIE:
            records["objective"] -= self.problem.least_loss
        return Solution(coef, intercept, records, failure)


_SEPARABLE = (
    "The classes are separable, so without a penalty no finite optimum exists. These "
    "coefficients separate them, but their size is arbitrary. Set alpha above 0."
)


def _shortfall(rounds: Rounds, history: History, tol: float) -> str:
    gap = f"the gap may be up to {history.gap:.2g}, above tol={tol:g}"
    if rounds.stalled:
        return (
            f"No further step lowers the objective in float64, yet {gap}. The columns "
            "are too nearly collinear for this tol, or hold wild values: drop or clip "
            "those, or raise alpha or tol."
        )
    return (
        f"After max_iter={len(history)} rounds {gap}. Raise max_iter or tol, or add a "
        "penalty: nearly collinear columns and nearly separable classes are slow."
    )


def _separates(problem: Problem) -> bool:
    if problem.loss.code.family != Family.LOGISTIC:
        return False
    return all(problem.data.map(_all_rows_right))


def _all_rows_right(part: Partition) -> bool:
    """Whether the model itself, offsets aside, puts each row strictly in its class."""
    for (_, y, weight, offset), kept in part.blocks(read_x=False):
        margins = kept.margins if offset is None else kept.margins - offset
        if margins.ndim == 1:
            right = np.where(margins > 0, y == 1, (margins < 0) & (y == 0))
        else:
            own = np.take_along_axis(margins, y.astype(np.intp)[:, None], axis=1)
            right = (margins >= own).sum(axis=1) == 1
        if not (right if weight is None else right | (weight == 0)).all():
            return False
    return True
