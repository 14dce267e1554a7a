"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang 2013).

It solves min F(θ) under a ridge on every column, with all rows in one memory; for
softmax they must be sparse. Each row remembers its score, and an implicit step renews
it, with the ridge as preconditioner; see dual.pyx. It takes a loss's kinks as they are,
and its duality gap is a bound.

It slows as the ridge weakens. Slow passes gain Nesterov's momentum, and skip most rows
whose scores rest at a bound. If the pace is still too slow, it gives up.

Threads share out each *window* of the visiting order. Each works on a copy of the
weights, and their changes are added at the window's end. Where several would correct
the same column, each takes that column's ridge to be weaker by up to their number, so
that the sum does not overshoot.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from isgd._kernels.common import order
from isgd._kernels.solver import dual
from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.solver.methods.base import DualMethod, Estimate, Setting
from isgd.solver.objective import Direction, Point
from isgd.solver.policy import tuning
from isgd.solver.progress import Progress
from isgd.solver.rows.partition import Partition, Sweep


class DualAscent(DualMethod):
    metric = "ridge"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        # A pass's *energy*, Σ step², falls with the gap, so it says when to measure.
        self._energies: list[float] = []
        self._n_slow = 0  # passes, which set the momentum
        self._look_at, self._is_slow = math.inf, False

    @cached_property
    def _passes(self) -> "_Passes":
        return _Passes(self.setting)

    def supports(self, point: Point | None) -> bool:
        is_ridge = self.penalty.is_smooth and not self.penalty.n_free
        problem, is_dense = self.problem, self.problem.summary.storage.stores_zeros
        has_kernel = problem.n_outputs == 1 or not is_dense
        return is_ridge and has_kernel and bool(problem.data.whole) and not self.gave_up

    def cost(self, point: Point | None) -> float:
        """Of the whole fit."""
        problem = self.problem
        curvature = self.setting.null.curvature / min(problem.n_outputs, 4)
        condition = curvature * (problem.spread[:-1] / self.penalty.l2[:-1, 0]).sum()
        a_pass = self.prices.sweep - self.prices.PYTHON / 2
        return tuning.dual_passes(condition / problem.summary.n_counted) * a_pass

    def opening(self) -> Floats:
        return self._run_passes()

    def _run_passes(self) -> Floats:
        """Until the gap is worth measuring, or the pace is too slow."""
        energies, patience = self._energies, tuning.DUAL_PATIENCE
        if self.problem.loss.has_kink:
            patience = tuning.KINKED_DUAL_PATIENCE
        while True:
            momentum = tuning.dual_momentum(self._n_slow)
            energy = self._passes.run(next(self.setting.keys), momentum)
            energies.append(energy)
            self._n_slow = tuning.dual_slow_passes(self._n_slow, energies)
            if (n_passes := len(energies)) == 1:
                share = self.setting.tol / tuning.DUAL_FIRST_GAP
                self._look_at = tuning.dual_look(energy, share, self.problem.loss)
            # At the pace of the last half of the passes, where will patience end?
            pace = min(energy / max(energies[n_passes // 2 - 1], 1e-300), 1)
            at_end = energy * pace ** max(2 * patience / n_passes - 2, 0)
            is_behind = (
                n_passes >= tuning.DUAL_TRIAL * patience and at_end > self._look_at
            )
            self._is_slow = is_behind or n_passes >= patience or not energy > 0
            if self._is_slow or (n_passes > 1 and energy <= self._look_at):
                return self._passes.theta()

    def propose(self, point: Point, progress: Progress) -> Direction:
        if self._is_slow:
            return self.give_up(point)
        return Direction(self._run_passes() - point.theta, 0.0)

    def assess(self, point: Point, progress: Progress, target: float) -> Estimate:
        """The duality gap, which is a bound at any θ."""
        passes, null = self._passes, self.setting.null
        excess = self.problem.data.total(passes.fenchel_gap, point.sweep)
        excess += self.penalty.value(point.theta - passes.theta())
        if self.problem.fit_intercept:
            # The scores' sum is not quite 0, and counts times the intercept's error.
            travelled = np.abs(point.theta[-1] - null.theta[-1])
            reach = self.problem.loss.margin_scale(null.typical_loss)
            excess += float(np.abs(passes.mean_score()) @ (travelled + reach))
        excess = max(excess, 1e-15 * abs(point.value))
        share = target / (excess + 1e-300)
        self._look_at = tuning.dual_look(self._energies[-1], share, self.problem.loss)
        return Estimate(excess)

    def interrupted(self) -> Floats | None:
        return self._passes.theta() if self._energies else None


class _Passes:
    """The dual variables, and the weights that they stand for."""

    def __init__(self, setting: Setting) -> None:
        self._problem = problem = setting.objective.problem
        assert problem.data.whole is not None
        self._part = part = problem.data.whole
        self._context, null = problem.context(problem.loss), setting.null
        inverse_l2 = np.append(1 / setting.objective.penalty.l2[:-1, 0], 0)
        if problem.fit_intercept:
            inverse_l2[-1] = tuning.DUAL_INTERCEPT * (inverse_l2 @ problem.spread)
        self._intercept_step = inverse_l2[-1]
        # Each row's score, and the margin at which the loss has that score.
        n_rows, k = len(part.batch.y), problem.n_outputs
        self._memory = np.zeros((n_rows, 2, k))
        # Under momentum: each score's last change and rest, and the last weights.
        self._trends: Floats | None = None
        self._last_weights: Floats | None = None
        self._turn, self._momentum = 0, 0.0
        self._run_size = tuning.dual_run(n_rows, part.batch.rows.row_size)
        self._window = part.block_rows
        n_threads = problem.data.n_threads if k == 1 else 1
        self._weights = problem.to_x(null.theta).copy()
        if n_threads > 1:
            shape = n_rows, problem.n_columns, part.batch.rows.row_size
            self._window = min(tuning.dual_window(*shape, n_threads), self._window)
            stiffness = (
                inverse_l2 * problem.spread * null.curvature * self._window / n_rows
            )
            # This keeps a column's summed correction below 1.5 times its error.
            crowding = np.maximum(
                n_threads - 1 / ((n_threads - 1) * stiffness + 1e-300), 1
            )
            inverse_l2 *= crowding
            self._relief = problem.to_x(1 / crowding)
        # The kernel's table, for each thread: a weight and an inverse ridge.
        self._tables = np.zeros((n_threads, len(self._weights), dual.table_width(k)))
        self._tables[..., k] = problem.to_x(inverse_l2)
        self._copies = self._tables[..., :k]
        self._copies[:] = self._weights
        if n_threads == 1:
            self._weights = self._copies[0]

    def theta(self) -> Floats:
        return self._problem.to_theta(self._weights).copy()

    def mean_score(self) -> Floats:
        scores, weight = self._memory[:, 0], self._part.batch.weight
        total = scores.sum(axis=0) if weight is None else weight @ scores
        return total * self._context.per_weight

    def _extrapolate(self) -> None:
        weights, last = self._weights, self._last_weights
        self._last_weights = weights.copy()
        if last is None:
            self._trends = np.zeros((len(self._memory), weights.shape[1] + 1))
        else:
            weights += self._momentum * (weights - last)
            self._copies[:] = weights

    def run(self, key: int, momentum: float) -> float:
        """One pass. Returns the sum of its steps' squared lengths."""
        self._turn, self._momentum = self._turn + 1, momentum
        if momentum or self._trends is not None:
            self._extrapolate()
        # A proximal point step: centre the intercept's own ridge where it is now.
        self._weights[-1] += self._intercept_step * self.mean_score()
        self._copies[:, -1] = self._weights[-1]
        data, energy = self._problem.data, 0.0
        threads = range(len(self._tables))
        for batch, start, block_key in self._blocks(key):
            n_shares = -(-len(batch.y) // (self._window * len(threads))) * len(threads)
            for first in range(0, n_shares, len(threads)):
                visit = partial(self._visit, batch, start, block_key, first, n_shares)
                energy += sum(data.each(visit, threads))
                if len(threads) > 1:
                    data.each(self._add_changes, threads)
        return energy

    def _blocks(self, key: int) -> Iterator[tuple[Batch, int, int]]:
        """All rows, or a memory map's blocks in random order."""
        part = self._part
        if not part.batch.rows.is_mapped:
            yield part.batch, 0, key
            return
        for start in part.shuffled_blocks(key):
            yield part.paged_in(start), start, part.key_at(key, start)

    def _visit(
        self,
        batch: Batch,
        first_row: int,
        key: int,
        first: int,
        n_shares: int,
        thread: int,
    ) -> float:
        """Visit this thread's share of the window that starts with share `first`."""
        place = slice(first_row, first_row + len(batch.y))
        memory = self._memory[place]
        trends = None if self._trends is None else self._trends[place]
        n_runs = -(-len(memory) // self._run_size)
        start, stop = ((first + thread + k) * n_runs // n_shares for k in (0, 1))
        order.permute(n_runs, key, start, rows := np.empty(stop - start, np.int64))
        if self._run_size > 1:
            rows = rows[:, None] * self._run_size + np.arange(self._run_size)
            rows = rows[rows < len(memory)]
        state = self._tables[thread], memory, trends, self._momentum, self._turn
        return dual.step(batch, self._context, rows, *state)

    def _add_changes(self, thread: int) -> None:
        """For this thread's share of the columns."""
        n_threads, size = self._tables.shape[:2]
        start, stop = ((thread + k) * size // n_threads for k in (0, 1))
        dual.add_changes(self._tables, self._relief, self._weights[:, 0], start, stop)

    def fenchel_gap(self, part: Partition, sweep: Sweep) -> float:
        """The mean of ℓ(u) − ℓ(v) + a (u − v), for a score a kept at margin v."""
        loss, total, all_margins = self._problem.loss, 0.0, part.margins_at(sweep)
        memory = self._memory[part.first_row - self._part.first_row :]
        for place, batch in part.blocks(read_x=False):
            u, a = all_margins[place], memory[place, 0]
            v = memory[place, 1].reshape(u.shape).copy()
            linear = np.einsum("ik,ik->i", a, (u - v).reshape(a.shape))
            total += batch.weighted_sum(loss(batch.y, u) - loss(batch.y, v) + linear)
        return total * self._context.per_weight
