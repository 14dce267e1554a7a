"""Wide sparse rows under a ridge: implicit steps that remember; see dual.pyx.

A pass costs a quarter of an anchored round, and it takes kinks as they are. It slows
as the ridge weakens, so it gives up when its pace shows that; rounds then take over.
"""

import math
from collections.abc import Iterator

import numpy as np

from isgd._kernels import dual, evaluate, order
from isgd._types import Floats
from isgd.losses import Family
from isgd.solver.gap import relative_gap
from isgd.solver.history import History
from isgd.solver.null_model import NullModel
from isgd.solver.partition import Partition
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem

# With fewer columns a curvature matrix is cheap, and finishes sooner.
_LEAST_COLUMNS = 1000
# The intercept has no ridge. It steps as a column with this share of a row's norm.
_INTERCEPT_SHARE = 0.05
_PATIENCE = {"smooth": 80, "kinked": 600}


def suits(problem: Problem, penalty: Penalty) -> bool:
    return (
        problem.n_outputs == 1
        and not problem.summary.all_dense
        and len(problem.data) == 1
        and len(problem.spread) > _LEAST_COLUMNS
        and penalty.l1 is None
        and not penalty.n_free
    )


def run_dual(
    part: Partition,
    problem: Problem,
    penalty: Penalty,
    null: NullModel,
    history: History,
    keys: Iterator[int],
    tol: float,
    max_rounds: int,
) -> Floats:
    """The last point; `history.gap` is a bound for it."""
    passes = _Passes(part, problem, penalty, null)
    patience = _PATIENCE["kinked" if problem.loss.code.width == 0 else "smooth"]
    energies = [passes.run(next(keys))]
    # The steps' energy falls with the gap, so it tells when a check will pay.
    check_at = energies[0] * math.sqrt(tol)
    while True:
        energies.append(energy := passes.run(next(keys)))
        n_passes = len(energies)
        halved = energy / max(energies[n_passes // 2 - 1], 1e-300)
        hopeless = n_passes >= patience or (
            n_passes >= patience / 8
            and energy * min(halved, 1) ** (2 * patience / n_passes - 2) > check_at
        )
        if energy > check_at and not hopeless:
            continue
        theta, value, left = passes.measure()
        history.add(value, theta, "ridge")
        history.judge(value, relative_gap(left, null.loss - value))
        if history.gap <= tol or hopeless or len(history) >= max_rounds or not energy:
            return theta
        check_at = 0.8 * energy * max(tol / history.gap, 1e-4)


class _Passes:
    def __init__(
        self, part: Partition, problem: Problem, penalty: Penalty, null: NullModel
    ) -> None:
        self._part, self._problem, self._penalty, self._null = (
            part,
            problem,
            penalty,
            null,
        )
        inverse_l2 = 1 / penalty.l2[:, 0]
        inverse_l2[-1] = 0
        if problem.fit_intercept:
            inverse_l2[-1] = _INTERCEPT_SHARE * (inverse_l2 @ problem.spread)
        self._columns = problem.for_x(np.column_stack([null.theta, inverse_l2]))
        self._memory = np.zeros((part.batch.rows.n_rows, 2))
        self._visits = np.empty(min(part.rows_a_call, len(self._memory)), np.int64)

    def _weighted_mean(self, values: Floats) -> float:
        weight = self._part.batch.weight
        total = (
            values.sum() if weight is None else values[weight > 0] @ weight[weight > 0]
        )
        return float(total) * self._problem.frame.per_weight

    def run(self, key: int) -> float:
        n_rows, energy = len(self._memory), 0.0
        # The intercept is held only to where it was: let go of that.
        self._columns[-1, 0] += self._columns[-1, 1] * self._weighted_mean(
            self._memory[:, 0]
        )
        for start in range(0, n_rows, len(self._visits)):
            visits = self._visits[: n_rows - start]
            order.permute(n_rows, key, start, visits)
            energy += dual.step(
                self._part.batch,
                self._problem.frame,
                visits,
                self._columns,
                self._memory,
            )
        return energy

    def measure(self) -> tuple[Floats, float, float]:
        """The point, its objective, and its duality gap."""
        problem, (rows, y, _, offset) = self._problem, self._part.batch
        theta = problem.own(self._columns[:-1, 0], self._columns[-1, 0])[:, None]
        margins = np.empty(len(y))
        evaluate.margins(rows, *problem.to_user(theta), margins)
        if offset is not None:
            margins += offset
        pulls, remembered = self._memory.T
        losses = problem.loss(y, margins)
        value = self._weighted_mean(losses)
        if problem.loss.code.family == Family.TWEEDIE:
            value += problem.least_loss
        value += 0.5 * float(np.vdot(self._penalty.l2 * theta, theta))
        losses -= problem.loss(y, remembered.copy())
        left = self._weighted_mean(losses + pulls * (margins - remembered))
        if problem.fit_intercept:
            # The pulls do not quite sum to 0, which counts times the intercept's error.
            travelled = abs(theta[-1, 0] - self._null.theta[-1, 0])
            left += abs(self._weighted_mean(pulls)) * (
                travelled + self._null.margin_scale
            )
        return theta, value, max(left, 1e-15 * abs(value))
