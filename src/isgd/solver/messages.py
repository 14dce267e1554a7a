"""What passes between the solver and a partition. Only `Kept` grows with the rows."""

from typing import NamedTuple

from isgd._types import Floats, Integers, LossCode


class Summary(NamedTuple):
    """Weighted statistics of some rows."""

    total_weight: float
    n_counted: int  # rows of positive weight
    n_stored: int  # their entries
    all_dense: bool
    label_mean: Floats  # of y, or each class's share
    offset_mean: float
    offset_max: float
    mean: Floats
    variance: Floats
    density: Floats  # the share of non-zeros
    epsilon: Floats | float  # the relative rounding of each column's values


class Frame(NamedTuple):
    """How rows are read."""

    code: LossCode
    n_outputs: int
    per_weight: float  # 1 / the total weight of all partitions
    centre: Floats | None


class Kept(NamedTuple):
    """What a partition remembers of each row from its last sweep."""

    margins: Floats
    curvatures: Floats
    norms: Floats

    def between(self, start: int, stop: int) -> "Kept":
        return Kept(*(field[start:stop] for field in self))


class Sums(NamedTuple):
    """Some rows' part of the mean loss and of its derivatives."""

    loss: float
    curvature: float
    gradient: Floats
    diagonal: Floats | None


class Sample(NamedTuple):
    """How to choose visits; see visits.pyx."""

    floor: float
    load: float  # of all partitions
    size: float  # visits over all partitions; infinite for each row once
    key: int


class PassPlan(NamedTuple):
    """An implicit pass. Arrays cover the chosen columns and then the intercept."""

    columns: Integers | None  # None: all
    metric: Floats
    diagonal: Floats
    l2: Floats
    gradient: Floats
    low: Floats | None
    high: Floats | None
    anchored: bool
    slowest: float  # the curvature, in the metric, along the last move
    trace: float  # of the Hessian in the metric: the mean row's curvature times norm


def lane_width(n_outputs: int) -> int:
    """The kernels store class vectors in whole lanes of four."""
    return 1 if n_outputs == 1 else -(-n_outputs // 4) * 4
