"""Implicit stochastic steps with variance reduction, inside L-BFGS.

It solves min F(θ) for any loss and penalty. A round is one pass of SVRG (Johnson and
Zhang 2013) around the current point, the snapshot, over an importance sample of rows.
Each step is implicit (Toulis and Airoldi 2017) in the preconditioner M. With a the
row's score at the snapshot, it first drifts along the full gradient and then takes

    ξ = η (q(u + ξ x' M⁻¹ x) − a),        θ ← θ + ξ M⁻¹ x

Late iterates are averaged. The pass takes the place of −M⁻¹ g in quasi_newton.py. Each
partition runs its own, and the results are weighted by their curvature. The opening is
one pass of plain implicit SGD, with a = 0. svrg.pyx has the step.
"""

from typing import NamedTuple

import numpy as np

from isgd._kernels.solver import gram, svrg
from isgd.common.types import Array, Floats, Integers
from isgd.model.penalties import Box
from isgd.solver.methods.base import Setting
from isgd.solver.methods.quasi_newton import QuasiNewton
from isgd.solver.objective import Point, Profile
from isgd.solver.policy import tuning
from isgd.solver.progress import Progress
from isgd.solver.rows.partition import Context, Partition, Snapshot
from isgd.solver.rows.sampling import Sample, draws, runs, shuffle


class Svrg(QuasiNewton):
    newcomers = tuning.NEWCOMERS

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._slowest = tuning.FIRST_CURVATURE  # along the last step, over M's

    def cost(self, point: Point | None) -> float:
        prices, n_moving = self.prices, self.problem.n_coefficients
        if point is not None and self.penalty.selects:
            n_moving = min(
                int(np.count_nonzero(point.theta)) + tuning.LIKELY_NEWCOMERS, n_moving
            )
        steps = prices.svrg_steps(n_moving) * prices.step
        return steps + prices.rows + prices.vectors + prices.PYTHON + prices.call

    def opening(self) -> Floats | None:
        if not self.penalty.is_smooth:
            return None
        null, profile = self.setting.null, self.setting.first_profile()
        floor = tuning.curvature_floor(null.curvature)
        plan = self._plan(profile, floor, np.zeros(null.theta.shape), None, None)
        floor *= tuning.PLAIN_FLOOR
        return null.theta + self._run(
            plan._replace(is_reduced=False), null.snapshot, floor
        )

    def _first_step(
        self, point: Point, gradient: Floats, moving: Array | None, box: Box | None
    ) -> Floats:
        rows, floor = None, tuning.curvature_floor(point.curvature)
        if moving is not None and box is not None:
            rows = np.append(np.flatnonzero(moving[:-1].any(axis=1)), len(moving) - 1)
            theta, moving = point.theta[rows], moving[rows]
            box = Box(*(np.where(moving, end[rows] - theta, 0.0) for end in box))
        plan = self._plan(point.profile, floor, gradient, rows, box)
        step = np.zeros(gradient.shape)
        step[slice(None) if rows is None else rows] = self._run(
            plan, point.snapshot, floor
        )
        return step

    def _plan(
        self,
        profile: Profile,
        floor: float,
        gradient: Floats,
        rows: Integers | None,
        box: Box | None,
    ) -> "Plan":
        at = slice(None) if rows is None else rows
        diagonal, M = profile.diagonal[at], profile.preconditioner[at]
        trace = float((diagonal + floor * self.problem.spread[at]) @ (1 / M))
        columns = self.problem.in_x(None if rows is None else rows[:-1])
        terms = M, diagonal, self.penalty.l2[at, 0], gradient[at]
        return Plan(columns, *terms, box, self._slowest, max(trace, 1e-300))

    def _run(self, plan: "Plan", snapshot: Snapshot, floor: float) -> Floats:
        problem = self.problem
        n_steps = self.prices.svrg_steps(len(plan.gradient))
        sample = problem.sample(snapshot, floor, n_steps, next(self.setting.keys))
        context = problem.context(snapshot.sweep.context.loss)
        return problem.data.total(_local_pass, context, plan, sample)

    def observe(self, start: Point, end: Point, progress: Progress) -> None:
        super().observe(start, end, progress)
        step = end.theta - start.theta
        at = slice(None if self.problem.fit_intercept else -1)
        length = np.vdot(step[at], end.preconditioner[at] * step[at])
        self._slowest = max(
            float(np.vdot(end.gradient - start.gradient, step) / length), 1e-12
        )


class Plan(NamedTuple):
    """Of a pass. Arrays cover the chosen columns and then the intercept."""

    columns: Integers | None  # None: all
    preconditioner: Floats
    diagonal: Floats  # of the loss's Hessian
    l2: Floats
    gradient: Floats
    box: Box | None  # for the step
    slowest: float
    trace: float  # of M⁻¹ H
    is_reduced: bool = True


def _local_pass(
    part: Partition, context: Context, plan: Plan, sample: Sample
) -> Floats:
    """This partition's term of the step."""
    importance = part.importance(sample.snapshot, sample.floor)
    rows, shares = draws(part, sample, importance)
    if not (n_steps := len(rows)):
        return np.zeros(plan.gradient.shape)
    fraction, design = importance / sample.importance, part.batch.rows
    portion, index = _portion(part, plan, fraction), design.index_of(plan.columns)
    duration = tuning.svrg_duration(
        n_steps, n_steps / fraction, plan.trace, plan.slowest, plan.is_reduced
    )
    # A column drifts only when a row holds it, by its share of the whole pass.
    counts = np.full(len(plan.gradient), float(n_steps * design.stores_zeros))
    margins, rate = part.state_at(sample.snapshot).margins, duration / fraction
    if not design.stores_zeros:
        for batch, _, some, _ in runs(part, rows, part.block_rows, margins):
            gram.count(batch.rows, index, some, counts)
    shuffle(part, rows, shares, sample.key + 1)
    table, fields = svrg.new_table(
        design, len(counts), context.n_outputs, plan.box is not None
    )
    keep, inverse, step, drift, *ends = fields
    inverse[:] = 1 / plan.preconditioner
    pace = (duration * portion / fraction) * inverse / np.maximum(counts, 1)
    keep[:] = 1 / (1 + pace * plan.l2)
    drift[:] = (keep * pace)[:, None] * plan.gradient
    for field, end in zip(ends, plan.box or (), strict=True):
        field[:] = end

    n_averaged = tuning.n_averaged(n_steps, design.row_size, len(counts))
    stride = -(-n_steps // max(n_averaged, n_steps // part.block_rows, 1))
    average, total = np.zeros(plan.gradient.shape), 0.0
    for batch, own, some, place in runs(part, rows, stride, margins):
        svrg.step(batch, context, index, own, some, shares[place], rate, plan, table)
        # Iterate t has the weight t², from a third of the way on.
        if 3 * (t := place.stop) > n_steps and (t % stride == 0 or t == n_steps):
            average += float(t * t) * step
            total += t * t
    average /= total
    if len(missed := np.flatnonzero(counts == 0)):
        average[missed] = -plan.gradient[missed] * inverse[missed, None]
    return average * np.reshape(portion, (-1, 1))


def _portion(part: Partition, plan: Plan, fraction: float) -> Floats | float:
    """The partition's share of each column's curvature."""
    if fraction == 1 or (own := part.diagonal) is None:
        return fraction
    if plan.columns is not None:
        own = np.append(own[plan.columns], own[-1])
    portion = np.full(len(own), fraction)
    np.divide(own, plan.diagonal, out=portion, where=plan.diagonal > 0)
    return portion.clip(0, 1)
