"""L-BFGS around the diagonal preconditioner M. It reads no rows of its own.

It solves min F(θ) for any loss and penalty, and is quick where M is nearly the Hessian.
At a penalty's kinks it keeps to one orthant in each round, where the penalty is smooth,
as OWL-QN does (Andrew and Gao 2007).
"""

import math

import numpy as np

from isgd.common.types import Array, Floats
from isgd.model.penalties import Box
from isgd.solver.methods.base import Method, Setting
from isgd.solver.methods.lbfgs import Memory
from isgd.solver.objective import Direction, Point
from isgd.solver.progress import Progress


class QuasiNewton(Method):
    metric = "diagonal"
    newcomers: float = math.inf  # zeros that may start to move in one round

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._memory = Memory()

    def supports(self, point: Point | None) -> bool:
        return True

    def cost(self, point: Point | None) -> float:
        return 0.0

    def propose(self, point: Point, progress: Progress) -> Direction:
        box = self.penalty.orthant(point.theta, point.subgradient)
        moving = point.working_set(self.newcomers)
        step = self._memory.step(
            point.subgradient,
            lambda gradient: self._first_step(point, gradient, moving, box),
            None if moving is None else np.flatnonzero(moving),
        )
        return Direction(step, -0.5 * float(np.vdot(point.subgradient, step)), box)

    def _first_step(
        self, point: Point, gradient: Floats, moving: Array | None, box: Box | None
    ) -> Floats:
        return steepest_step(point, gradient)

    def observe(self, start: Point, end: Point, progress: Progress) -> None:
        self._memory.observe(start, end, progress)

    def forget(self) -> None:
        self._memory.clear()


def steepest_step(point: Point, gradient: Floats) -> Floats:
    """−M⁻¹ g. With no penalty, columns count as centred even if the rows are not.

    Steps then stay in the span of the standardised rows, and lead to the least norm.
    """
    problem, metric = point.objective.problem, point.preconditioner
    if not (problem.fit_intercept and point.objective.penalty.is_zero):
        return -gradient / metric
    shift = (problem.from_x(problem.summary.mean, 0) - problem.centre)[:, None]
    shrink = np.maximum(1 - shift * shift / problem.spread[:, None], 1e-12)
    step = (shift * gradient[-1] - gradient) / (metric * shrink)
    step[-1] -= (shift * step).sum(axis=0)
    return step
