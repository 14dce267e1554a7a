"""What the loop in fit.py may ask of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from isgd.common.types import Floats
from isgd.solver.null_model import NullModel
from isgd.solver.objective import Direction, Objective, Point, Profile
from isgd.solver.policy.prices import Prices
from isgd.solver.progress import Progress


class Setting(NamedTuple):
    """What stays the same throughout a fit."""

    objective: Objective  # the first; later ones differ only in their smoothing
    null: NullModel
    prices: Prices
    keys: Iterator[int]  # seeds
    tol: float

    def first_profile(self) -> Profile:
        """As if all rows had the null model's mean curvature."""
        curvature, spread = self.null.curvature, self.objective.problem.spread
        return self.objective.profile(curvature * spread, curvature)


class Estimate(NamedTuple):
    excess: float  # F − F*, at most or cautiously
    direction: Direction | None = None  # one that was found on the way
    from_safeguard: bool = False  # whether the safeguard found it, and not the method


class Method(ABC):
    """One is made for each fit. It changes no state but its own."""

    metric: ClassVar[str]  # its name in `history_`
    is_dual: ClassVar[bool] = False  # it solves the true loss, and need not descend

    def __init__(self, setting: Setting) -> None:
        self.problem = setting.objective.problem
        self.penalty = setting.objective.penalty
        self.setting, self.prices = setting, setting.prices

    @abstractmethod
    def supports(self, point: Point | None) -> bool:
        """Whether it can go on from this point, or with None from the start."""

    @abstractmethod
    def cost(self, point: Point | None) -> float:
        """Nanoseconds, besides the line search's sweeps."""

    def propose(self, point: Point, progress: Progress) -> Direction:
        """The next direction. It is only asked if `assess` has given none."""
        raise NotImplementedError

    def opening(self) -> Floats | None:
        """A better start than the null model, if it finds one without a gradient."""
        return None

    def assess(
        self, point: Point, progress: Progress, target: float
    ) -> Estimate | None:
        """Work out its own measure of F − F*, if it has one."""
        return None

    def observe(self, start: Point, end: Point, progress: Progress) -> None:  # noqa: B027
        """Learn from a round that it took."""

    def forget(self) -> None:  # noqa: B027
        """The curvature is no longer what it was."""

    def interrupted(self) -> Floats | None:
        """After Ctrl-C: the θ that it had reached within the round, if any."""
        return None

    def finish(self, point: Point, estimate: Estimate, spare: float | None) -> Floats:
        """The answer. If the fit has converged, it may be worse by `spare`."""
        return point.theta


class DualMethod(Method):
    """It goes on from its own variables, until it gives up for good."""

    is_dual, gave_up = True, False

    def give_up(self, point: Point) -> Direction:
        """Hand on the better of this point and the null model."""
        self.gave_up, null = True, self.setting.null
        better = point.theta if point.value < null.loss else null.theta
        return Direction(better - point.theta, 0.0)
