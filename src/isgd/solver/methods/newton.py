"""Newton's method, on a Hessian that is sampled and reused for as long as it serves.

It solves min F(θ) for any loss and penalty, with up to `HESSIAN_LIMIT` unknowns in the
working set. Each round minimises a quadratic model (quadratic.py): subsampled Newton
(Byrd, Chin, Neveitt and Nocedal 2011), or at a penalty's kinks proximal Newton (Lee,
Sun and Saunders 2014). Its decrease, the Newton decrement, also estimates F − F*.
"""

import math

from isgd.common.types import Floats
from isgd.solver.methods.base import Estimate, Method, Setting
from isgd.solver.methods.lbfgs import Memory
from isgd.solver.methods.quadratic import Hessian, Quadratic
from isgd.solver.objective import Point
from isgd.solver.policy import tuning
from isgd.solver.progress import Progress


class Newton(Method):
    metric = "matrix"

    def __init__(self, setting: Setting, hessian: Hessian | None = None) -> None:
        """`hessian` is one from a fit under another penalty."""
        super().__init__(setting)
        self.hessian, self._memory = hessian, Memory()
        self._model: Quadratic | None = None
        self._n_built, self._is_outdated = 0, False

    def supports(self, point: Point | None) -> bool:
        return self._width(point) * self.problem.n_outputs <= tuning.HESSIAN_LIMIT

    def cost(self, point: Point | None, *, to_judge: bool = False) -> float:
        """Of one Hessian. One that only has `to_judge` the gap needs fewer rows."""
        n_rows, per_row = self._sample_size(point, to_judge)
        n_unknowns = self._width(point) * self.problem.n_outputs
        factoring = self.prices.factoring(n_unknowns, self.penalty.is_smooth)
        n_rows = min(n_rows, self.problem.summary.n_counted)
        return n_rows * per_row + factoring + self.prices.call

    def takes_all_rows(self) -> bool:
        """Whether a Hessian of all columns would not be sampled."""
        return self._sample_size(None, to_judge=False)[0] == math.inf

    def _width(self, point: Point | None) -> int:
        rows = point.working_columns if point else None
        return self.problem.n_coefficients if rows is None else len(rows) + 1

    def _sample_size(self, point: Point | None, to_judge: bool) -> tuple[float, float]:
        """The rows, and the cost of each."""
        width, prices = self._width(point), self.prices
        row_size = self.problem.row_size(point.working_columns if point else None)
        per_row = prices.hessian_row(width, row_size)
        n_unknowns = width * self.problem.n_outputs
        n_rows = prices.hessian_sample_size(
            n_unknowns, per_row, self._n_built, to_judge
        )
        return n_rows, per_row

    def assess(self, point: Point, progress: Progress, target: float) -> Estimate:
        hessian = self.hessian
        if hessian and not self._is_outdated and hessian.covers(point):
            estimate = self._solve(hessian, point, progress, target)
            is_done = estimate.excess <= target
            if is_done or not self._is_stale(point, estimate, progress, target):
                return estimate
        to_judge = (
            not hessian
            and bool(progress.decreases)
            and progress.forecast(point)[0] <= target
        )
        n_rows, key = self._sample_size(point, to_judge)[0], next(self.setting.keys)
        self.hessian = hessian = Hessian(point, point.working_columns, n_rows, key)
        self._n_built += 1
        self._model, self._is_outdated = None, False
        self._memory.clear()
        estimate = self._solve(hessian, point, progress, target)
        # A working set admits only so many newcomers; the others' part is unknown.
        return estimate if hessian.covers(point) else estimate._replace(excess=math.inf)

    def _solve(
        self, hessian: Hessian, point: Point, progress: Progress, target: float
    ) -> Estimate:
        self._model = self._model or Quadratic(hessian, point)
        direction = self._model.minimum(point, self._memory, tuning.INNER_TOL * target)
        staleness = 1.0
        if not self.problem.loss.is_quadratic:
            flattening = hessian.curvature / max(point.curvature, 1e-300)
            staleness = max(min(2**hessian.age, tuning.MOST_AGEING), flattening)
        caution = tuning.newton_caution(
            progress.decreases,
            is_curving=progress.is_curving,
            is_proximal=not self.penalty.is_smooth,
            is_sampled=hessian.is_sampled,
            staleness=staleness,
        )
        return Estimate(caution * max(direction.decrease, 0), direction)

    @property
    def _is_exact(self) -> bool:
        """Whether the model is the objective itself."""
        has_all_rows = self.hessian is not None and not self.hessian.is_sampled
        return self.problem.loss.is_quadratic and has_all_rows

    def _is_stale(
        self, point: Point, estimate: Estimate, progress: Progress, target: float
    ) -> bool:
        """Whether rounds are slow, and those past and ahead outweigh a new Hessian."""
        assert self.hessian and estimate.direction
        is_slow = 0 < tuning.FAST * progress.predicted < estimate.direction.decrease
        if self._is_exact or not is_slow:
            return False
        pace = math.log(progress.predicted / estimate.direction.decrease)
        ahead = math.log(estimate.excess / max(target, 1e-300)) / max(pace, 1e-9)
        n_rounds, age = self.cost(point) / self.prices.sweep, self.hessian.age
        return age > tuning.STALE_AFTER * n_rounds and max(ahead, age / 4) > n_rounds

    def observe(self, start: Point, end: Point, progress: Progress) -> None:
        self.hessian = self.hessian and self.hessian.aged()
        if self.penalty.is_smooth:
            self._memory.observe(start, end, progress)
        elif (
            self.hessian
            and not self._is_exact
            and len(self.hessian.matrix) <= tuning.BFGS_LIMIT
        ):
            # A proximal model cannot use the memory. A path's steps are much alike.
            self.hessian, self._model = self.hessian.updated(start, end), None

    def forget(self) -> None:
        self._is_outdated = True

    def finish(self, point: Point, estimate: Estimate, spare: float | None) -> Floats:
        """Take an exact model's last step unchecked, and move to the least norm."""
        theta = point.theta
        if self._is_exact and estimate.direction and spare is not None:
            theta = theta + estimate.direction.step
        if not self._model or (least := self._model.least_norm(theta)) is theta:
            return theta
        # Rows far out on a flat part of the loss can pass for a null space.
        value = point.objective.at(least, point.profile, renew=False).value
        return least if value <= point.value + point.allowance(spare) else theta
