"""Fit a problem, and say how it ended."""

from typing import NamedTuple

import numpy as np

from isgd._progress import progress_bar
from isgd._types import Array, Floats
from isgd.losses import Family
from isgd.solver.null_model import null_model
from isgd.solver.partition import Partition
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem
from isgd.solver.rounds import Record, Rounds

HISTORY = np.dtype(
    [("objective", "f8"), ("gap", "f8"), ("nonzeros", "i8"), ("metric", "U8")]
)


class Solution(NamedTuple):
    coef: Floats  # (outputs, columns)
    intercept: Floats
    history: Array
    failure: str | None  # why the gap is not known to be within tol
    interrupted: bool = False


class Solver:
    """Solves one problem under any number of penalties."""

    def __init__(self, problem: Problem, key: int) -> None:
        self.problem, self._key = problem, key
        self._null = null_model(problem)
        self._rows_at_null = True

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

        After Ctrl-C it returns the best point so far, marked `interrupted`.
        """
        problem = self.problem
        if start is None and not self._rows_at_null:
            problem.sweep_intercept(self._null[0], problem.loss.code)
        self._rows_at_null = False
        tol = self.default_tol(penalty) if tol is None else tol
        self.rounds = rounds = Rounds(problem, penalty, self._null, tol, self._key)
        if len(problem.spread) == 1:
            only = Record(rounds.null_loss, 0.0, 0, "diagonal")
            return Solution(
                *problem.to_user(rounds.null_theta), np.array([only], HISTORY), None
            )
        interrupted = False
        # A trial point may overflow; the search then backs off.
        with progress_bar(progress, unit="round") as bar, np.errstate(all="ignore"):

            def report(record: Record) -> None:
                bar.set_postfix(gap=record.gap, refresh=False)
                bar.update()

            rounds.begin(None if start is None else problem.from_user(*start))
            try:
                converged = rounds.run(max_iter, report)
            except KeyboardInterrupt:
                converged, interrupted = False, True
        failure = None if converged else _shortfall(rounds, max_iter)
        if not interrupted and penalty.is_zero and _separates(problem):
            failure = _SEPARABLE
        coef, intercept = problem.to_user(_tidied(rounds))
        if problem.n_outputs > 1:
            intercept -= intercept.mean()
        history = rounds.history or [
            Record(
                rounds.point.value, rounds.gap, int(np.count_nonzero(coef)), "diagonal"
            )
        ]
        return Solution(
            coef, intercept, np.array(history, HISTORY), failure, interrupted
        )


def _tidied(rounds: Rounds) -> Floats:
    """The last point, with ties between optima broken."""
    theta = rounds.point.theta
    if rounds._value >= rounds.null_loss and rounds.objective.code.width != 1:
        return rounds.null_theta
    if rounds.curvature is not None:
        theta = rounds.curvature.untie(theta)
    if theta.shape[1] > 1:
        unpenalised = rounds.penalty.free[:, None]
        theta = theta - unpenalised * theta.mean(axis=1, keepdims=True)
    return theta


_SEPARABLE = (
    "The classes are separable, so without a penalty no finite optimum exists. These "
    "coefficients separate them, but their size is arbitrary. Set alpha above 0."
)


def _shortfall(rounds: Rounds, max_iter: int) -> str:
    gap = f"the gap may be up to {rounds.gap:.2g}, above tol={rounds.tol:g}"
    if rounds.stalled:
        return (
            f"No further step lowers the objective in float64, yet {gap}. The columns "
            "are too nearly collinear for this tol: drop some, or raise alpha or tol."
        )
    return (
        f"After max_iter={max_iter} rounds {gap}. Raise max_iter or tol, or add a "
        "penalty: nearly collinear columns and nearly separable classes are slow."
    )


def _separates(problem: Problem) -> bool:
    if problem.loss.code.family != Family.LOGISTIC:
        return False
    return all(problem.data.map(_all_rows_right))


def _all_rows_right(part: Partition) -> bool:
    """Whether the model itself, offsets aside, puts each row strictly in its class."""
    for (_, y, weight, offset), kept in part.blocks():
        margins = kept.margins if offset is None else kept.margins - offset
        if margins.ndim == 1:
            right = margins * (2 * y - 1) > 0
        else:
            own = np.take_along_axis(margins, y.astype(np.intp)[:, None], axis=1)
            right = (margins >= own).sum(axis=1) == 1
        if not (right if weight is None else right | (weight == 0)).all():
            return False
    return True
