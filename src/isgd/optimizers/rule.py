"""An optimizer's options, checked and put in the kernel's terms."""

import math
from typing import NamedTuple

from isgd.common import checks
from isgd.model.schedules import rate_terms
from isgd.model.truncation import SimpleTruncation, TruncatedGradient


class DescentRule(NamedTuple):
    """See `Rule` in model.pxi."""

    implicit: bool
    root_tolerance: float
    rate_scale: float
    rate_shift: float
    rate_power: float
    batch_size: float
    momentum: float
    nesterov: bool
    l2: float
    cumulative_l1: float
    subgradient_l1: float
    gravity: float
    cut: float
    threshold: float
    period: int
    average: bool
    fit_intercept: bool
    eager: bool
    least_determinant: float


def make_rule(
    *,
    learning_rate: object,
    alpha: object,
    l1_ratio: object,
    l1_method: object,
    truncation: object,
    average: object,
    fit_intercept: object,
    root_finder: object = None,
    batch_size: float = 1,
    momentum: object = 0.0,
    nesterov: object = False,
    implicit: bool = False,
) -> DescentRule:
    strength = checks.number("alpha", alpha)
    ratio = checks.number("l1_ratio", l1_ratio, 0, 1, "[]")
    l1, l2 = strength * ratio, strength * (1 - ratio)
    method = checks.choice("l1_method", l1_method, ("cumulative", "subgradient"))
    gravity, cut, threshold, period = _truncation_terms(truncation)
    if checks.flag("average", average) and (l1 or period):
        raise ValueError(
            "average=True cannot be combined with L1 or truncation: the mean of the "
            "iterates would lose the zeros."
        )
    momentum = checks.number("momentum", momentum, 0, 1)
    if checks.flag("nesterov", nesterov) and not momentum:
        raise ValueError("nesterov=True needs a momentum above 0.")
    if implicit:
        checks.choice("root_finder", root_finder, ("auto", "bisection"))
    subgradient_l1 = l1 if method == "subgradient" else 0.0
    # These have no lazy form: it matters when a weight crossed 0 or the threshold.
    eager = (
        subgradient_l1
        or (period and (l1 or (l2 and math.isfinite(threshold))))
        or (momentum and (l1 or period))
    )
    # Momentum adds a gradient up to 1 + m + m² + … times its step. L1 and gravity act
    # outside the velocity, and balance the loss at the optimum only if scaled alike.
    lengthening = 1 / (1 - momentum)
    return DescentRule(
        implicit,
        0.0 if root_finder == "bisection" else 5e-11,
        *rate_terms(learning_rate),
        batch_size=batch_size,
        momentum=momentum,
        nesterov=bool(nesterov),
        l2=l2,
        cumulative_l1=(l1 - subgradient_l1) * lengthening,
        subgradient_l1=subgradient_l1,
        gravity=gravity * lengthening,
        cut=cut,
        threshold=threshold,
        period=period,
        average=bool(average),
        fit_intercept=checks.flag("fit_intercept", fit_intercept),
        eager=bool(eager),
        # These two read a weight as a difference of terms 1 / determinant its size.
        least_determinant=1e-4 if average or momentum else 1e-100,
    )


def _truncation_terms(truncation: object) -> tuple[float, float, float, int]:
    if truncation is None:
        return 0.0, 0.0, math.inf, 0
    if isinstance(truncation, SimpleTruncation):
        # Any cut beyond the threshold takes a coefficient all the way to zero.
        threshold = float(truncation.threshold)
        return 0.0, 2 * min(threshold, 1e200), threshold, int(truncation.period)
    if isinstance(truncation, TruncatedGradient):
        period = int(truncation.period)
        return period * float(truncation.gravity), 0.0, truncation.threshold, period
    raise ValueError(
        "truncation must be None, a SimpleTruncation or a TruncatedGradient, "
        f"got {truncation!r}."
    )
