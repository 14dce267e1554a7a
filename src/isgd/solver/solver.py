"""Solve a problem under any number of penalties, and say how each fit ended."""

from typing import Any, NamedTuple

import numpy as np

from isgd.common.checks import keys_from
from isgd.common.progress import progress_bar
from isgd.common.types import Array, Floats
from isgd.model.losses import Loss
from isgd.model.penalties import ElasticNet, Penalty
from isgd.solver.fit import Fit
from isgd.solver.lasso.descent import Descent
from isgd.solver.lasso.shared import SharedRows, Steps, in_step
from isgd.solver.methods.base import Setting
from isgd.solver.methods.quadratic import Hessian
from isgd.solver.null_model import NullModel
from isgd.solver.objective import Objective, Point
from isgd.solver.outliers import Outliers
from isgd.solver.policy import tuning
from isgd.solver.policy.lasso import rows_for_one
from isgd.solver.policy.prices import Prices
from isgd.solver.problem import Problem
from isgd.solver.progress import History
from isgd.solver.rows.partition import Partition, Sweep


class WarmStart(NamedTuple):
    """A fit's last point and Hessian, for the next penalty on the same problem."""

    point: Point
    hessian: Hessian | None


class Solution(NamedTuple):
    coef: Floats  # (outputs, columns)
    intercept: Floats
    history: Array
    failure: str | None  # why the gap is not known to be within tol
    interrupted: bool = False
    warm: WarmStart | None = None

    @property
    def start(self) -> "Start":
        return self.warm or (self.coef, self.intercept)

    @staticmethod
    def stacked(parts: "list[Solution]") -> "Solution":
        """Of a loss's independent `parts`."""
        if len(parts) == 1:
            return parts[0]
        coefs, intercepts, histories, failures, *_ = zip(*parts, strict=True)
        coef, intercept, history = map(np.concatenate, (coefs, intercepts, histories))
        return Solution(coef, intercept, history, next(filter(None, failures), None))


# Or coefficients and intercepts; None is a cold start.
Start = WarmStart | tuple[Floats, Floats] | None


class Solver:
    def __init__(self, problem: Problem, key: int) -> None:
        self.problem, self.null = problem, NullModel(problem)
        self._prices, self._outliers = Prices(problem), Outliers(problem)
        self._keys = (k % 2**63 for k in keys_from(key))

    def solve(
        self,
        penalty: Penalty,
        *,
        tol: float | None = None,
        max_iter: int = 1000,
        start: Start = None,
        progress: bool = False,
    ) -> Solution:
        """After Ctrl-C it returns the best point so far, marked `interrupted`."""
        problem = self.problem
        tol = tuning.default_tol(problem.loss, penalty) if tol is None else tol
        with progress_bar(progress, unit="round") as bar:
            if problem.n_coefficients == 1:
                return self.null_solution(penalty)
            history = History(bar)
            may_descend = penalty.selects and not isinstance(start, WarmStart)
            if may_descend and (rows := rows_for_one(problem)):
                descent = self.descent(rows, penalty, start)
                return self._alone(descent, tol, max_iter, history)
            return self._iterated(penalty, tol, max_iter, start, history)

    def _alone(
        self, descent: Descent, tol: float, max_iter: int, history: History
    ) -> Solution:
        try:
            return in_step([self.descended(descent, 1.0, tol, max_iter, history)])[0]
        except KeyboardInterrupt:
            solution = self._solution(*descent.model(), history, "Interrupted.")
            return solution._replace(interrupted=True)

    @np.errstate(all="ignore")
    def descent(
        self, rows: SharedRows, unit: Penalty, start: tuple[Any, ...] | None
    ) -> Descent:
        """For the multiples of a penalty that `selects`."""
        assert isinstance(unit, ElasticNet)
        null = self.null.within(unit)
        descent = Descent(rows, self.problem, null, unit)
        descent.restart(*start or self.problem.to_user(null.theta))
        return descent

    def descended(
        self,
        descent: Descent,
        alpha: float,
        tol: float,
        max_iter: int,
        history: History,
    ) -> Steps[Solution]:
        """Where the descent cannot show its gap, the general loop goes on from it."""
        if (yield from descent.solve(alpha, tol, max_iter, history)):
            return self._solution(*descent.model(), history, None)
        penalty = descent.unit.times(alpha)
        solution = self._iterated(penalty, tol, max_iter, descent.model(), history)
        descent.restart(solution.coef, solution.intercept)
        return solution

    @np.errstate(all="ignore")  # a trial point may overflow; the search then backs off
    def _iterated(
        self,
        penalty: Penalty,
        tol: float,
        max_iter: int,
        start: Start,
        history: History,
    ) -> Solution:
        problem, null = self.problem, self.null.within(penalty)
        warm = start if isinstance(start, WarmStart) else None
        loss = warm.point.objective.loss if warm else null.smooth
        objective = Objective(problem, loss, penalty)
        setting = Setting(objective, null, self._prices, self._keys, tol)
        fit = Fit(setting, self._outliers, history, warm and warm.hessian)
        try:
            if isinstance(start, WarmStart):
                point = objective.adopt(start.point)
            else:
                point = fit.start(start and problem.from_user(*start))
            theta = fit.run(point, max_iter)
        except KeyboardInterrupt:
            if (best := fit.interrupted()) is None:
                raise
            solution = self._solution_at(best, penalty, history, "Interrupted.")
            return solution._replace(interrupted=True)
        assert fit.point is not None
        failure = self._failure(fit, fit.point, history, tol)
        solution = self._solution_at(theta, penalty, history, failure)
        width = fit.point.objective.loss.code.width
        if width < tuning.RESUMABLE * null.smooth.code.width:
            return solution
        return solution._replace(warm=WarmStart(fit.point, fit.methods.newton.hessian))

    @np.errstate(all="ignore")
    def null_solution(self, penalty: Penalty) -> Solution:
        null = self.null.within(penalty)
        history = History()
        history.judge(null.loss, 0.0)
        return self._solution_at(null.theta, penalty, history, None)

    def _solution_at(
        self, theta: Floats, penalty: Penalty, history: History, failure: str | None
    ) -> Solution:
        return self._solution(
            *self.problem.to_user(penalty.centred(theta)), history, failure
        )

    def _solution(
        self, coef: Floats, intercept: Floats, history: History, failure: str | None
    ) -> Solution:
        problem, records = self.problem, history.as_array(coef)
        if problem.n_outputs > 1:
            intercept -= intercept.mean()
        if problem.loss.omits_constant:
            records["objective"] -= problem.summary.perfect_loss
        return Solution(coef, intercept, records, failure)

    def _failure(
        self, fit: Fit, point: Point, history: History, tol: float
    ) -> str | None:
        loss = self.problem.loss
        gap = f"the gap may be up to {history.gap:.2g}, above tol={tol:g}"
        penalty = point.objective.penalty
        if (
            loss.takes_classes
            and penalty.free.all()
            and (penalty.feasible(far := 1e9 * point.theta) == far).all()
            and point.theta[:-1].any()
            and all(self.problem.data.map(_is_separated, point.sweep, loss))
        ):
            return (
                "The classes are separable, so without a penalty no finite optimum "
                "exists. These coefficients separate them, but their size is "
                "arbitrary. Set alpha above 0."
            )
        if history.gap <= tol:
            return None
        if fit.is_stalled:
            return (
                f"No further step lowers the objective in float64, yet {gap}. The "
                "columns are too nearly collinear for this tol, or hold far outliers: "
                "drop or clip those, or raise alpha or tol."
            )
        return (
            f"After max_iter={len(history)} rounds {gap}. Raise max_iter or tol, or "
            "add a penalty: nearly collinear columns and nearly separable classes are "
            "slow."
        )


def _is_separated(part: Partition, sweep: Sweep, loss: Loss) -> bool:
    """Whether the model itself, offsets aside, puts each row strictly in its class."""
    for place, (_, y, weight, offset) in part.blocks(read_x=False):
        margins = part.margins_at(sweep)[place] - (0 if offset is None else offset)
        counted = slice(None) if weight is None else weight > 0
        if not loss.separated(y[counted], margins[counted]):
            return False
    return True
