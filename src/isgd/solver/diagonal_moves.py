"""Moves in the diagonal metric, most of them from implicit passes."""

import numpy as np

from isgd._types import Array, Floats, Integers
from isgd.solver.costs import Costs
from isgd.solver.local_pass import local_pass
from isgd.solver.messages import PassPlan
from isgd.solver.objective import NEWCOMERS, Move, Objective, Point, curvature_floor
from isgd.solver.secants import Secants


def plain_step(
    objective: Objective, curvature: float, costs: Costs, key: int
) -> Floats:
    """Averaged implicit steps from the null model, where the rows must be."""
    gradient = np.zeros((len(objective.metric), objective.problem.n_outputs))
    return _run_pass(objective, gradient, curvature, costs, key, anchored=False)


def diagonal_move(
    objective: Objective, point: Point, secants: Secants, costs: Costs, key: int | None
) -> Move:
    """Anchored implicit steps around `point`; with no `key`, one gradient step."""
    theta, slope, l1 = point.theta, point.slope, objective.penalty.l1
    signs = entries = columns = bounds = None
    if l1 is not None:
        # On fixed signs the L1 term is linear, so the pass only has to keep them.
        moving = movable(objective, point, all_at_once=key is None)
        signs = np.where(theta, np.sign(theta), -np.sign(slope)) * (l1 > 0)
        entries = np.flatnonzero(moving)
    if signs is not None and key is not None:
        columns = np.flatnonzero(moving[:-1].any(axis=1))
        bounds = (
            np.where(moving & (signs <= 0), -np.inf, -theta),
            np.where(moving & (signs >= 0), np.inf, -theta),
        )

    def respond(gradient: Floats) -> Floats:
        if key is None:
            return diagonal_step(objective, gradient)
        return _run_pass(
            objective,
            gradient,
            point.curvature,
            costs,
            key,
            columns,
            bounds,
            secants.slowest,
        )

    step = secants.correct(slope, respond, entries)
    if signs is not None:
        # An average never lands exactly on zero.
        doomed = objective.metric[:-1, None] * np.abs(theta[:-1]) < (slope * signs)[:-1]
        doomed &= step[:-1] * signs[:-1] < -0.8 * np.abs(theta[:-1])
        step[:-1][doomed] = -theta[:-1][doomed]
    return Move(step, -0.5 * float(np.vdot(slope, step)), signs)


def movable(
    objective: Objective,
    point: Point,
    nearly: float = 1.0,
    *,
    all_at_once: bool = False,
) -> Array:
    """The non-zeros, and the zeros whose gradient most exceeds nearly * l1."""
    l1 = objective.penalty.l1
    assert l1 is not None
    moving = (point.theta != 0) | (l1 == 0)
    urge = (np.abs(point.gradient) - nearly * l1) / np.sqrt(objective.metric)[:, None]
    urge[moving] = 0
    waiting = urge[urge > 0]
    room = urge.size if all_at_once else max(NEWCOMERS, int(np.count_nonzero(moving)))
    least = np.partition(waiting, -room - 1)[-room - 1] if len(waiting) > room else 0
    chosen: Array = moving | (urge >= least if least else urge > 0)
    return chosen


def diagonal_step(objective: Objective, gradient: Floats) -> Floats:
    """Steepest descent on standardised columns, fully centred if unpenalised."""
    problem = objective.problem
    metric = objective.metric[:, None]
    if not (problem.fit_intercept and objective.penalty.is_zero):
        return -gradient / metric
    shift = (problem.own(problem.summary.mean, 0) - problem.centre)[:, None]
    shrink = np.maximum(1 - shift * shift / problem.spread[:, None], 1e-12)
    step: Floats = (shift * gradient[-1] - gradient) / (metric * shrink)
    step[-1] -= (shift * step).sum(axis=0)
    return step


def _run_pass(
    objective: Objective,
    gradient: Floats,
    curvature: float,
    costs: Costs,
    key: int,
    columns: Integers | None = None,
    bounds: tuple[Floats, Floats] | None = None,
    slowest: float = 2.0,
    *,
    anchored: bool = True,
) -> Floats:
    problem = objective.problem
    step = np.zeros(gradient.shape)
    metric, diagonal, l2 = objective.metric, objective.diagonal, objective.penalty.l2
    rows = slice(None) if columns is None else np.append(columns, len(metric) - 1)
    in_x = problem.in_x(columns)
    low, high = (None, None) if bounds is None else (bounds[0][rows], bounds[1][rows])
    floor = curvature_floor(curvature)
    plan = PassPlan(
        in_x,
        metric[rows],
        diagonal[rows],
        l2[rows, 0],
        gradient[rows],
        low,
        high,
        anchored,
        slowest,
        float((diagonal[rows] + floor * problem.spread[rows]) @ (1 / metric[rows])),
    )
    if not anchored:
        floor *= 60  # plain steps are noisy wherever the pull is, also in flat rows
    sample = problem.sample(floor, costs.visits(len(plan.metric)), key)
    frame = problem.with_code(objective.code)
    step[rows] = problem.data.total(local_pass, frame, plan, sample)
    return step
