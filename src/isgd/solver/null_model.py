"""The best model with no coefficients, against which the gap is measured."""

import math

import numpy as np

from isgd._types import Floats
from isgd.losses import Family
from isgd.solver.messages import Sums
from isgd.solver.problem import Problem
from isgd.solver.smoothing import has_ramps, typical_loss, widest

# A class without weight would have an intercept of minus infinity.
_LEAST_SHARE = 1e-15


class NullModel:
    """Making one leaves the rows at it."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        with np.errstate(all="ignore"):
            intercept, sums = _best_intercept(problem)
        if not math.isfinite(sums.loss):
            raise ValueError(
                "offset is so large that the loss of a constant model overflows. It is "
                "added to the margin, so for an exposure pass its log."
            )
        self.theta = np.zeros((len(problem.spread), problem.n_outputs))
        self.theta[-1] = intercept
        self.loss = sums.loss
        code = problem.loss.code
        self.smooth_code = widest(code, self.loss)
        if self.smooth_code != code:
            sums = problem.sweep_intercept(intercept, self.smooth_code)
        self.curvature = sums.curvature
        self._n_sweeps = problem.data.n_sweeps
        self.typical_loss = typical_loss(problem, self.loss)
        if 0 < self.typical_loss < 1e-12 * self.loss:
            raise ValueError(
                "y has values so far from the others that float64 cannot resolve the "
                "loss of the rest. Clip them: the optimum of this loss does not depend "
                "on how far out they are."
            )
        # Exact fits and separable classes leave no loss to measure the gap against.
        is_coarse = code.width == 0 or code.family == Family.LOGISTIC
        deviance = max(self.typical_loss - problem.least_loss, 0.0)
        self.floor = (1e-8 if is_coarse else 1e-12) * deviance

    def restore_rows(self) -> None:
        if self._problem.data.n_sweeps != self._n_sweeps:
            self._problem.sweep_intercept(self.theta[-1], self.smooth_code)


def _best_intercept(problem: Problem) -> tuple[Floats, Sums]:
    code = problem.loss.code
    if not problem.fit_intercept:
        intercept = np.zeros(problem.n_outputs)
    elif has_ramps(code):
        intercept = np.array([_ramp_intercept(problem)])
    else:
        return _by_scaling(problem)
    return intercept, problem.sweep_intercept(intercept, code)


def _by_scaling(problem: Problem) -> tuple[Floats, Sums]:
    """Rescale the predictions until they match the labels in total."""
    code, summary = problem.loss.code, problem.summary
    mean = summary.label_mean
    if code.family == Family.RESIDUAL:
        intercept = mean - summary.offset_mean
        return intercept, problem.sweep_intercept(intercept, code)
    if code.family == Family.LOGISTIC:
        intercept = _logits(mean) - summary.offset_mean
    elif mean[0] > 0:
        intercept = np.log(mean) - summary.offset_max
    else:
        raise ValueError(
            "y is 0 in every row that has weight, so no mean above 0 fits."
        )
    sums = problem.sweep_intercept(intercept, code)
    for _ in range(100):
        excess = sums.gradient[0]
        if code.family == Family.LOGISTIC:
            step = _logits(mean) - _logits(mean + excess)
        else:
            # pull = up - down, and up / down is proportional to exp(-intercept).
            down = sums.curvature + (code.power - 1) * excess
            step = np.log(np.maximum(1 - excess / np.maximum(down, 1e-300), 1e-12))
        if not np.abs(step).max() > 1e-9:
            break
        intercept = intercept + step
        sums = problem.sweep_intercept(intercept, code)
    return intercept, sums


def _logits(shares: Floats) -> Floats:
    logs: Floats = np.log(np.maximum(shares, _LEAST_SHARE))
    if len(shares) > 1:
        return logs - logs.mean()
    return logs - math.log(max(1 - shares[0], _LEAST_SHARE))


def _ramp_intercept(problem: Problem) -> float:
    """Cut a bracket where the tangents at its ends meet, until they are level."""
    code, summary = problem.loss.code, problem.summary

    def tangent(at: float) -> tuple[float, float, float]:
        sums = problem.sweep_intercept(np.array([at]), code)
        return at, sums.loss, float(sums.gradient[0, 0])

    low = high = tangent(float(summary.label_mean[0]) - summary.offset_mean)
    stride = low[1] / min(-code.lower, code.upper) if math.isfinite(code.upper) else 1.0
    while low[2] > 0 or high[2] < 0:
        if low[2] > 0:
            low, high = tangent(low[0] - stride), low
        else:
            low, high = high, tangent(high[0] + stride)
        stride = 4 * stride + math.ulp(low[0])
    for _ in range(200):
        (left, left_loss, fall), (right, right_loss, rise) = low, high
        if fall == 0 or rise == 0:
            break
        cut = left + (left_loss - right_loss + rise * (right - left)) / (rise - fall)
        best = min(left_loss, right_loss)
        if (
            not left < cut < right
            or best - left_loss - fall * (cut - left) < 1e-14 * best
        ):
            break
        middle = tangent(cut)
        low, high = (middle, high) if middle[2] < 0 else (low, middle)
    return low[0] if low[1] <= high[1] else high[0]
