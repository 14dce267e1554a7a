"""Which state a rule needs. A change here is a change of the file format."""

import math

from isgd.optimizers.rule import DescentRule

SCALARS = (
    "n_updates",
    "rate",
    "intercept",
    "intercept_sum",
    "intercept_gradient",
    "intercept_velocity",
    *(
        f"{true}_of_{stored}"
        for stored in ("weight", "velocity")
        for true in ("weight", "velocity", "sum")
    ),
    "l1_total",
    "truncation_total",
    "renorms",
    "batch_rows",
    "n_touched",
    "loss_sum",
    "loss_rows",
    "null_loss_sum",
    "null_loss_rows",
)
AT = {name: position for position, name in enumerate(SCALARS)}


def plane_names(rule: DescentRule) -> tuple[str, ...]:
    """The planes that may be blank come last."""
    needed = {
        "weight": True,
        "velocity": rule.momentum,
        "sum": rule.average,
        "l1_paid": rule.cumulative_l1,
        "truncation_paid": rule.period,
        "gradient": rule.batch_size > 1,
        "stamp": (rule.l2 or rule.momentum) and not rule.eager,
    }
    return tuple(name for name, is_needed in needed.items() if is_needed)


def n_past_scalings(rule: DescentRule, n_columns: int) -> int:
    """When the list is full all columns are swept, so its length spreads that cost.

    With momentum a renormalisation also updates every entry, as none ever vanishes.
    """
    return 2 + (math.isqrt(n_columns) if rule.momentum else n_columns // 64)


def longest_memory(rule: DescentRule) -> float:
    """The renormalisations after which a past scaling has underflowed to 0."""
    if rule.momentum:
        return math.inf
    return math.log(1e-250) / math.log(rule.least_determinant) + 3


def most_renorms(rule: DescentRule, decay: float, n_steps: int) -> float:
    """A bound for these steps, if rate times l2 is at most `decay`."""
    kept = 1 / (1 + decay) if rule.implicit else 1 - decay
    if rule.momentum:
        # Weights that swing can force one at any step.
        kept *= rule.momentum if decay < (1 - rule.momentum) ** 2 / 4 else 0
    singular = math.log(10 * rule.least_determinant)
    return n_steps * math.log(max(kept, rule.least_determinant)) / singular + 2
