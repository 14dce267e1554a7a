"""A projected line search with the weak Wolfe conditions.

It interpolates a parabola to shorten a step, and the slopes to lengthen one.
"""

import math

import numpy as np

from isgd.solver.objective import Direction, Point
from isgd.solver.policy import tuning


def line_search(start: Point, direction: Direction, *, renew: bool) -> Point | None:
    """A lower point along the direction, or None. It may `renew` the profile."""
    objective, penalty, box = start.objective, start.objective.penalty, direction.box
    noise = 1e-10 * abs(start.value) + 1e6 * start.rounding  # in the objective's value
    # Where the loss is flat, huge coefficients are free until their rounding shows.
    remaining = start.value - objective.problem.summary.perfect_loss
    most_rounding = tuning.MOST_ROUNDING * remaining + 10 * start.rounding
    length, best = 1.0, None
    for attempt in range(tuning.MOST_TRIALS):
        theta = start.theta + length * direction.step
        theta = penalty.feasible(
            penalty.levelled(theta if box is None else box.clip(theta))
        )
        step, kink = theta - start.theta, penalty.kink_change(start.theta, theta)
        first = float(np.vdot(start.gradient, step)) + kink
        if not first < 0:
            if best or box is None:
                break
            length *= 0.25  # the projection spoilt the direction
            continue
        if (excess := start.rounding_at(theta) / (most_rounding + 1e-300)) > 1:
            if best:
                break
            length *= 0.1 / math.sqrt(min(excess, 1e300))
            continue
        point = objective.at(theta, (best or start).profile, renew=renew)
        last = float(np.vdot(point.gradient, step)) + kink
        change = point.value - start.value
        if abs(change) < noise:
            change = (first + last) / 2  # gradients resolve what values cannot
        is_lower = change <= tuning.SUFFICIENT_DECREASE * first
        if best and not (is_lower and point.value < best.value):
            break
        if not is_lower:
            shrink = first / (2 * (first - change)) if math.isfinite(change) else 0
            # Where all rows are flat, a step can be too long by any factor.
            length *= min(max(shrink, 0.1), 0.5) ** (1 + attempt // 4)
        elif last > tuning.FLAT_ENOUGH * first or not 1 <= length <= 1e6:
            return point
        else:
            best = point
            length *= min(first / min(first - last, 0.1 * first), 10)
    return best
