"""Preconditioned conjugate gradients (Hestenes and Stiefel 1952) for A x = b.

A may be singular. The preconditioner may be inexact, as the directions follow Polak and
Ribière's formula (Notay 2000).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from isgd.common.types import Floats

Operator = Callable[[Floats], Floats]


class Iterate(NamedTuple):
    step: Floats  # x is the sum of the steps, which are conjugate to each other
    decrease: float  # of ½ x'A x − b'x by this step, which is ½ step' A step
    residual: Floats  # b − A x


def iterates(product: Operator, precondition: Operator, b: Floats) -> Iterator[Iterate]:
    """From x = 0, until no direction has any curvature. No array is ever changed."""
    residual, direction = b, precondition(b)
    while (slope := float(np.vdot(residual, direction))) > 0:
        change = product(direction)
        if not (curvature := float(np.vdot(direction, change))) > 0:
            return
        length = slope / curvature
        residual = residual - length * change
        yield Iterate(length * direction, length * slope / 2, residual)
        fresh = precondition(residual)
        direction = fresh - float(np.vdot(fresh, change)) / curvature * direction
