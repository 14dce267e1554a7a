"""The penalised objective, and the points at which it has been evaluated."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from isgd.common.types import EPSILON, Array, Floats, Integers
from isgd.model.losses import Loss
from isgd.model.penalties import Box, Penalty
from isgd.solver.policy import tuning
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Snapshot, Sweep


class Profile(NamedTuple):
    """The curvature at some recent point, with one value for each row of θ."""

    diagonal: Floats  # of the loss's Hessian
    preconditioner: Floats  # M: that with its floor and the ridge
    sweep: Sweep | None  # which measured the rows' norms


class Direction(NamedTuple):
    step: Floats
    decrease: float  # of the objective, as predicted
    box: Box | None = None  # which the line search must not leave


@dataclass(frozen=True)
class Objective:
    """`loss` is the problem's, or a smoothed version of it."""

    problem: Problem
    loss: Loss
    penalty: Penalty

    def at(self, theta: Floats, profile: Profile, *, renew: bool) -> "Point":
        """Read the rows once; to `renew` the profile takes about a third more."""
        M = self._for_norms(theta, profile.preconditioner) if renew else None
        sweep, sums = self.problem.sweep(self.loss, theta, M)
        if sums.diagonal is not None:
            profile = self.profile(sums.diagonal, sums.curvature, sweep)
        return self._point(theta, *sums[:3], profile, sweep)

    def adopt(self, point: "Point") -> "Point":
        """The same θ and loss under this penalty, without reading the rows."""
        gradient = point.gradient - point.objective.penalty.gradient(point.theta)
        diagonal, _, sweep = point.profile
        profile = self.profile(diagonal, point.curvature, sweep)
        sums = point.loss, point.curvature, gradient
        return self._point(point.theta, *sums, profile, point.sweep)

    def _point(
        self,
        theta: Floats,
        loss: float,
        curvature: float,
        gradient: Floats,
        profile: Profile,
        sweep: Sweep,
    ) -> "Point":
        value = loss
        if not self.penalty.is_zero:
            gradient += self.penalty.gradient(theta)
            value += self.penalty.value(theta)
        slope = self.penalty.subgradient(theta, gradient)
        return Point(
            self, theta, value, loss, gradient, slope, curvature, profile, sweep
        )

    def profile(
        self, diagonal: Floats, curvature: float, sweep: Sweep | None = None
    ) -> Profile:
        problem, M = self.problem, diagonal
        if not self.loss.is_quadratic:
            M = diagonal + tuning.curvature_floor(curvature) * problem.spread
        if problem.n_outputs > 1:  # the diagonal is then a trace, over a rank of K − 1
            M = M / (problem.n_outputs - 1)
            M += self._levelling(M, curvature) * self.penalty.l2[:, 0]
        M = M + self.penalty.l2[:, 0]
        if not problem.fit_intercept:
            M[-1] = math.inf
        return Profile(diagonal, M, sweep)

    def _levelling(self, diagonal: Floats, curvature: float) -> float:
        """The multiple of the ridge that holds back the columns beyond the loss's rank.

        With few rows for its unknowns, only the ridge curves most directions. What the
        diagonal lets weak columns gain there, the ridge would be slow to take back.
        """
        rank = tuning.class_rank(self.problem.summary.n_counted, curvature)
        n_weak = len(diagonal) - 2 - int(rank / (self.problem.n_outputs - 1))
        if n_weak < 0 or self.penalty.n_free or not self.penalty.is_smooth:
            return 0.0
        ratios = diagonal[:-1] / self.penalty.l2[:-1, 0]
        return min(float(np.partition(ratios, n_weak)[n_weak]), 1e100)

    def _for_norms(self, theta: Floats, M: Floats) -> Floats:
        """Few zeros will move, so their part of a row's norm is scaled down to that."""
        if self.penalty.is_smooth:
            return M
        resting = ~(theta.any(axis=1) | self.penalty.free)
        n_resting = int(np.count_nonzero(resting))
        discount = n_resting / max(tuning.NEWCOMERS, len(theta) - n_resting)
        return np.where(resting, max(discount, 1) * M, M)


@dataclass
class Point:
    """θ, with all that its sweep found. Nothing in it is ever changed."""

    objective: Objective
    theta: Floats
    value: float
    loss: float  # its part without the penalty
    gradient: Floats  # of the loss and the penalty's smooth part
    subgradient: Floats  # of the whole objective, with the least norm
    curvature: float  # the mean over rows
    profile: Profile
    sweep: Sweep

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.sweep, self.profile.sweep)

    @property
    def preconditioner(self) -> Floats:
        return self.profile.preconditioner[:, None]

    def working_set(self, least_room: float, eagerness: float = 1.0) -> Array | None:
        """The entries of θ that may move next, at `eagerness` times the gradient."""
        if (penalty := self.objective.penalty).is_smooth:
            return None
        gradient, scale = eagerness * self.gradient, np.sqrt(self.preconditioner)
        return penalty.working_set(self.theta, gradient, scale, least_room)

    @cached_property
    def working_columns(self) -> Integers | None:
        """The rows of θ besides the intercept that a Hessian needs. None is all."""
        if self.theta.size <= tuning.SMALL_HESSIAN:
            return None
        moving = self.working_set(tuning.NEWCOMERS, tuning.HESSIAN_EAGERNESS)
        return None if moving is None else np.flatnonzero(moving[:-1].any(axis=1))

    def __post_init__(self) -> None:
        self.rounding = self.rounding_at(self.theta)

    def allowance(self, spare: float | None) -> float:
        """How much higher another value may be, and count as equal."""
        return 1e-13 * abs(self.value) + 1e3 * self.rounding + (spare or 0)

    def rounding_at(self, theta: Floats) -> float:
        """The gap that rounding of the margins and the scores alone accounts for."""
        problem = self.objective.problem
        margin = max((problem.sizes @ np.abs(theta)).tolist())
        margin += not self.objective.loss.has_units
        return 16 * EPSILON**2 * (self.curvature * margin * margin + abs(self.value))
