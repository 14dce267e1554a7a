"""The best model with no coefficients, against which the gap is measured."""

import copy
import math

import numpy as np

from isgd.common.types import Floats
from isgd.model.losses.base import Loss, Sums
from isgd.model.penalties import Penalty
from isgd.solver.policy import tuning
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition, Snapshot


class NullModel:
    """`smooth` is the first smoothed loss; `curvature` and `snapshot` are its."""

    @np.errstate(all="ignore")
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._last: object = None
        loss, intercept = problem.loss, np.zeros(problem.n_outputs)
        if problem.fit_intercept:
            intercept = loss.best_constant(problem.summary, self._at)
        self.loss = self._at(intercept).loss
        if not math.isfinite(self.loss):
            raise ValueError(
                "offset is so large that the loss of a constant model overflows. It is "
                "added to the margin, so for an exposure pass its log."
            )
        self.theta = np.zeros((problem.n_coefficients, problem.n_outputs))
        self.theta[-1] = intercept
        self.smooth = loss.smoothed(self.loss)
        self.curvature = self._at(intercept, self.smooth).curvature
        self.typical_loss = self._typical_loss()
        is_coarse = loss.has_kink or loss.takes_classes
        deviance = max(self.typical_loss - problem.summary.perfect_loss, 0.0)
        # The least that the remaining loss counts as.
        self.floor = deviance * (
            tuning.COARSE_FLOOR if is_coarse else tuning.FINE_FLOOR
        )

    def within(self, penalty: Penalty) -> "NullModel":
        """Where bounds exclude 0: the nearest coefficients and their intercept."""
        if not (theta := penalty.feasible(self.theta))[:-1].any():
            return self
        problem, other = self._problem, copy.copy(self)
        shift = (problem.from_x(problem.summary.mean, 0) - problem.centre) @ theta

        def at(intercept: Floats) -> Sums:
            theta[-1] = (intercept - shift) * problem.fit_intercept
            sums = problem.sweep(problem.loss, theta.copy())[1]
            return sums._replace(gradient=sums.gradient[-1:])

        best = (
            problem.loss.best_constant(problem.summary, at)
            if problem.fit_intercept
            else shift
        )
        other.theta, other.loss = theta, at(best).loss + penalty.value(theta)
        if not math.isfinite(other.loss):
            raise ValueError("bounds are so far from 0 that the loss overflows.")
        other.smooth = problem.loss.smoothed(other.loss)
        return other

    def _at(self, intercept: Floats, loss: Loss | None = None) -> Sums:
        asked = loss or self._problem.loss, intercept.tolist()
        if asked != self._last:
            sweep, self._sums = self._problem.sweep_intercept(asked[0], intercept)
            self._last, self.snapshot = asked, Snapshot(sweep, None)
        return self._sums

    def _typical_loss(self) -> float:
        """The loss as it would be without far outliers in y, to within a few times."""
        loss = self._problem.loss
        if not (loss.is_piecewise and loss.has_units):
            return self.loss
        n_pairs, n_unequal, log_sum = self._problem.data.total(_label_distances)
        if not n_unequal:
            return self.loss
        distance = math.exp(log_sum / n_unequal)
        typical = loss(np.array([distance, -distance]), np.zeros(2)).min()
        if 0 < (typical := typical * n_unequal / n_pairs) < 1e-12 * self.loss:
            raise ValueError(
                "y has values so far from the others that float64 cannot resolve the "
                "loss of the rest. Clip them: the optimum of this loss does not depend "
                "on how far out they are."
            )
        return min(float(typical), self.loss)


def _label_distances(part: Partition) -> Floats:
    """Rows half a block apart: their count, the unequal, and the log distance."""
    totals = np.zeros(3)
    for _, (_, y, weight, offset) in part.blocks(read_x=False):
        y = y if offset is None else y - offset
        y = y if weight is None else y[weight > 0]
        distances = np.abs(y - np.roll(y, len(y) // 2))
        unequal = distances[distances > 1e-12 * np.abs(y)]
        totals += len(y), len(unequal), np.log(unequal).sum()
    return totals
