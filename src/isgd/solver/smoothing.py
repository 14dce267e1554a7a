"""Hinge, quantile and Huber losses are solved through ever narrower smooth versions.

Each has the pull q = clamp(r / width, lower, upper) for a residual r. A wider loss's
pulls are valid dual values for the true one, so the smooth solution carries its own
bound: beyond the smooth problem's gap, it is off by at most its *slack*, the mean of
ℓ(r) − (q r − width q² / 2) at the true width.
"""

import math
from dataclasses import dataclass

import numpy as np

from isgd._kernels import evaluate
from isgd._types import Floats, LossCode
from isgd.losses import Family, Loss
from isgd.solver.messages import Frame
from isgd.solver.partition import Partition
from isgd.solver.problem import Problem


@dataclass(frozen=True)
class Smoothed(Loss):
    """A kinked loss with the kink rounded, so that rows on it share their pull."""

    smoothed: LossCode

    @property
    def code(self) -> LossCode:
        return self.smoothed


def has_ramps(code: LossCode) -> bool:
    return code.family == Family.HINGE or math.isfinite(code.upper)


def widest(code: LossCode, null_loss: float) -> LossCode:
    """The first version, whose quadratic zone holds about a typical residual."""
    if not has_ramps(code):
        return code
    if code.family == Family.HINGE:
        return code._replace(width=1.0)
    return narrowed(code, null_loss / (-2 * code.lower * code.upper))


def margin_scale(code: LossCode, typical_loss: float) -> float:
    """A change of the margins that matters: 1, or a typical residual."""
    if code.family != Family.RESIDUAL:
        return 1.0
    return math.sqrt(2 * typical_loss) * math.sqrt(widest(code, typical_loss).width)


def narrowed(code: LossCode, width: float) -> LossCode:
    return code if width < 2 * code.width else code._replace(width=max(width, 1e-290))


def true_loss_and_slack(problem: Problem, smooth: LossCode) -> tuple[float, float]:
    """At the point of the last sweep."""
    return problem.data.total(_true_loss_and_slack, problem.frame, smooth)


def _true_loss_and_slack(
    part: Partition, frame: Frame, smooth: LossCode
) -> tuple[float, float]:
    true, totals = frame.code, np.zeros(2)
    for (_, y, weight, _), kept in part.blocks(read_x=False):
        values = np.empty((2, len(y)))
        evaluate.losses(true, y, kept.margins, values[0])
        if true.family == Family.HINGE:
            residual = 2 * y - 1 - kept.margins
            pull = np.clip(residual / smooth.width, y - 1, y)
        else:
            residual = y - kept.margins
            pull = np.clip(residual / smooth.width, true.lower, true.upper)
        values[1] = values[0] - pull * (residual - true.width / 2 * pull)
        totals += values.sum(axis=1) if weight is None else values @ weight
    return totals[0] * frame.per_weight, totals[1] * frame.per_weight


def typical_loss(problem: Problem, null_loss: float) -> float:
    """The null loss as it would be without far outliers in y, to within a few times."""
    code = problem.loss.code
    if code.family != Family.RESIDUAL or not has_ramps(code):
        return null_loss
    n_pairs, n_unequal, log_sum = problem.data.total(_label_distances)
    if not n_unequal:
        return null_loss
    distance = math.exp(log_sum / n_unequal)
    loss = distance * min(-code.lower, code.upper, distance / (code.width + 1e-300))
    return min(loss * n_unequal / n_pairs, null_loss)


def _label_distances(part: Partition) -> Floats:
    """Rows half a block apart: their count, the unequal, and the log distance."""
    totals = np.zeros(3)
    for (_, y, weight, offset), _ in part.blocks(read_x=False):
        y = y if offset is None else y - offset
        y = y if weight is None else y[weight > 0]
        distances = np.abs(y - np.roll(y, len(y) // 2))
        unequal = distances[distances > 1e-12 * np.abs(y)]
        totals += len(y), len(unequal), np.log(unequal).sum()
    return totals
