"""Damped Newton steps on an active set, for a smooth loss with L1 and bounds.

The penalty is smooth between a coefficient's breakpoints: its bounds, and 0 under L1.
Each step keeps every coefficient within one such piece.
"""

from collections.abc import Iterator

import numpy as np

from bench.losses import Array
from bench.standardised import Standardised, newton_direction


def newton(scaled: Standardised, point: Array, precision: float, floor: float) -> Array:
    """Go on until a step promises less than `precision` F + `floor`."""
    value = scaled.value(point)
    for n_steps in range(300 + 10 * len(point) * scaled.has_hessian):
        slope, direction, low, high = _direction(scaled, point)
        # Towards an optimum at infinity, steps shrink once curvatures differ by 1e14.
        enough = precision * value + floor * (1 if n_steps < 100 else 100)
        enough += 1e-10 * value * (n_steps >= 300)
        is_last = -slope @ direction <= enough
        for trial, is_first_stop in _trials(scaled, point, direction, low, high):
            found = scaled.value(trial)
            if found < value + 0.1 * min(slope @ (trial - point), 0):
                break
            # So short a step may show no decrease, but it changes the active set.
            if is_first_stop and found <= value * (1 + 1e-14):
                break
            if is_last:
                return point
        else:  # rounding hides what is left
            return point
        point, value = trial, found
        if is_last:
            return point
    raise RuntimeError("Newton's method did not reach the optimum")


def _direction(scaled: Standardised, point: Array) -> tuple[Array, Array, Array, Array]:
    """F's slope, the Newton direction, and the ends of each coefficient's piece."""
    gradient, curvature = scaled.derivatives(point)
    hessian, has_l1 = scaled.hessian(curvature), scaled.l1 > 0
    side = np.sign(np.where(point != 0, point, -gradient))
    slope = gradient + scaled.l1 * side
    low = np.maximum(scaled.lower, np.where(has_l1 & (side >= 0), 0, -np.inf))
    high = np.minimum(scaled.upper, np.where(has_l1 & (side <= 0), 0, np.inf))

    def is_blocked(move: Array) -> Array:
        return np.asarray((point <= low) & (move <= 0) | (point >= high) & (move >= 0))

    free = np.logical_not(is_blocked(-slope))
    while True:
        direction = newton_direction(hessian, slope, free)
        if not (blocked := free & is_blocked(direction)).any():
            return slope, direction, low, high
        free &= ~blocked


def _trials(
    scaled: Standardised, point: Array, direction: Array, low: Array, high: Array
) -> Iterator[tuple[Array, bool]]:
    """Ever shorter projected steps, with the one to the first breakpoint among them."""
    # Where the loss is flat the direction is huge, so the margins' move is limited.
    reach = 30 + np.abs(scaled.margins(point)).max()
    if scaled.loss.has_identity_link:
        reach = 2 * np.abs(scaled.margins(point) - scaled.problem.y).max() + reach - 30
    move = np.abs(scaled.product(direction)).max()
    step = reach / move if move > reach > 0 else 1.0
    end = np.where(direction > 0, high, low)
    room = np.where(direction != 0, (end - point) / direction, np.inf)
    if (first := room.min()) < step:
        for long in step * 0.25 ** np.arange(4):
            if long > first:
                yield np.clip(point + long * direction, low, high), False
        yield np.where(room <= first, end, point + first * direction), True
        step = first / 2
    for short in step * 0.4 ** np.arange(40):
        yield np.clip(point + short * direction, low, high), False
