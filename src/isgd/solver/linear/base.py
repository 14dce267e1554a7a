"""What conjugate gradients may ask of a factorisation, which preconditions them."""

from abc import ABC, abstractmethod

import numpy as np

from isgd.common.types import EPSILON, Floats
from isgd.solver.linear.curvature import Curvature
from isgd.solver.policy import tuning
from isgd.solver.policy.prices import Prices


class Factorisation(ABC):
    """Of P = H + ridge + damping, where softmax's classes share one H.

    The damping outweighs the rounding of H, so a singular one needs no pivoting. It
    hides the flattest directions, and conjugate gradients find those from the rows.
    """

    last_cost = 0.0  # nanoseconds of the last solve, where they matter
    extra_cost = 0.0  # and what making it has taken beyond `cost`

    def __init__(self, curvature: Curvature, effort: float = 0.0) -> None:
        """`effort` is what the one before it came to spend on being more exact."""
        point, self.effort = curvature.point, effort
        self.problem = problem = point.objective.problem
        self.sweep = point.sweep
        self.damping = self._relative_damping() * point.preconditioner[:, 0]
        if not problem.fit_intercept:  # a ridge that holds it at 0
            self.damping[-1] = 1e30 * max(point.curvature, 1e-100)
        self._factor(curvature, point.objective.penalty.l2[:, 0] + self.damping)

    @property
    def keeps_least_norm(self) -> bool:
        """Whether its solutions so far have had no part in the null space."""
        return False

    def _relative_damping(self) -> Floats | float:
        """A sum of k terms may be off by k roundings."""
        summary = self.problem.summary
        counts = summary.n_counted * self.problem.from_x(summary.density, 1)
        return np.maximum(tuning.DAMPING, EPSILON * counts)

    @staticmethod
    @abstractmethod
    def cost(prices: Prices) -> float:
        """Nanoseconds to make one; infinite if it does not suit the problem."""

    @abstractmethod
    def _factor(self, curvature: Curvature, ridge: Floats) -> None: ...

    @abstractmethod
    def solve(self, right: Floats, share: float) -> Floats:
        """P⁻¹ right. If it iterates, it leaves this `share` of the squared residual."""
