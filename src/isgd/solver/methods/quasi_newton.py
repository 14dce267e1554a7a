"""L-BFGS around the diagonal preconditioner M. It reads no rows of its own.

It solves min F(θ) for any loss and penalty, and is quick where M is nearly the Hessian.
At a penalty's kinks it keeps to one orthant in each round, where the penalty is smooth,
as OWL-QN does (Andrew and Gao 2007).
"""

import math

import numpy as np

from isgd.common.types import Array, Floats
from isgd.model.penalties import Box
from isgd.solver.linear.diagonal import diagonal_solver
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
        return diagonal_solver(point)(-gradient)

    def observe(self, start: Point, end: Point, progress: Progress) -> None:
        self._memory.observe(start, end, progress)

    def forget(self) -> None:
        self._memory.clear()
