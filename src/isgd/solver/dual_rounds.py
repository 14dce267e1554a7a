"""Wide rows under a ridge: implicit steps that remember; see dual.pyx.

A pass costs a quarter of an anchored round, and it takes kinks as they are. It slows
as the ridge weakens, so it gives up when its pace shows that; rounds then take over.

Threads share out each *window* of the visiting order. Each works on a copy of the
weights, and their changes are added at the window's end. Where several would correct
the same column, each takes that column's ridge to be weaker by up to their number,
so that the sum does not overshoot.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from isgd._kernels import dual, evaluate, order
from isgd._types import Batch, Floats
from isgd.losses import Family
from isgd.solver.gap import relative_gap
from isgd.solver.history import History
from isgd.solver.null_model import NullModel
from isgd.solver.partition import Partition
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem
from isgd.solver.smoothing import margin_scale

# With fewer columns a curvature matrix is cheap, and finishes sooner.
_LEAST_COLUMNS = 1000
# The intercept has no ridge. It steps as a column with this share of a row's norm.
_INTERCEPT_SHARE = 0.05
_PATIENCE = {"smooth": 80, "kinked": 600}
# In a window, a thread reads this many stored values for each column that it copies.
_READS_A_COLUMN = 12
_LEAST_READS = 2**18
_LEAST_WINDOWS = 4  # in a pass


def suits(problem: Problem, penalty: Penalty, null: NullModel) -> bool:
    n_columns, n_rows = len(problem.spread), problem.summary.n_counted
    is_ridge = penalty.l1 is None and not penalty.n_free
    is_wide = problem.n_outputs == 1 and n_columns > _LEAST_COLUMNS
    if not (is_ridge and is_wide and problem.data.whole is not None):
        return False
    if problem.loss.code.width == 0:
        return True
    if problem.summary.all_dense:
        return False
    # Rough counts, in passes. With few rows the curvature soon falls far below the
    # null model's, and with many an anchored pass needs only a sample.
    reach = null.curvature * (problem.spread[:-1] / penalty.l2[:-1, 0]).sum() / n_rows
    return n_columns > n_rows or 6 + 10 * reach < 55 * (n_columns / n_rows) ** 0.4


def run_dual(
    problem: Problem,
    penalty: Penalty,
    null: NullModel,
    history: History,
    keys: Iterator[int],
    tol: float,
    max_rounds: int,
) -> tuple[Floats, bool]:
    """The last point, and whether Ctrl-C ended it; `history.gap` is a bound for it."""
    passes = _Passes(problem, penalty, null)

    def judged() -> Floats:
        theta, value, left = passes.measure()
        history.add(value, theta, "ridge")
        remaining = value - problem.least_loss
        gap = relative_gap(left, null.loss - value, remaining, null.floor)
        history.judge(value, gap)
        return theta

    try:
        for _ in _checks(problem, passes, history, keys, tol):
            theta = judged()
            if history.gap <= tol or len(history) >= max_rounds:
                break
    except KeyboardInterrupt:
        theta = judged()
        return theta if history.objective < null.loss else null.theta, True
    return theta, False


def _checks(
    problem: Problem,
    passes: "_Passes",
    history: History,
    keys: Iterator[int],
    tol: float,
) -> Iterator[None]:
    """Run passes, and pause whenever the gap is worth measuring."""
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
        yield
        if hopeless or not energy:
            return
        check_at = 0.8 * energy * max(tol / history.gap, 1e-4)


class _Passes:
    def __init__(self, problem: Problem, penalty: Penalty, null: NullModel) -> None:
        assert problem.data.whole is not None
        self._problem, self._penalty, self._null = problem, penalty, null
        self._part = part = problem.data.whole
        inverse_l2 = 1 / penalty.l2[:, 0]
        inverse_l2[-1] = 0
        if problem.fit_intercept:
            inverse_l2[-1] = _INTERCEPT_SHARE * (inverse_l2 @ problem.spread)
        self._intercept_step = inverse_l2[-1]
        self._memory = np.zeros((part.batch.rows.n_rows, 2))
        self._window, n_threads = part.rows_a_call, problem.data.n_threads
        self._weights = problem.for_x(null.theta[:, 0]).copy()
        if n_threads > 1:
            reads = max(_READS_A_COLUMN * problem.n_columns, _LEAST_READS)
            most = len(self._memory) // (_LEAST_WINDOWS * n_threads)
            self._window = min(reads // part.row_size, most, self._window) + 1
            stiffness = inverse_l2 * problem.spread * null.curvature
            stiffness *= self._window / len(self._memory)
            # This keeps a column's summed correction below 1.5 times its error.
            slack = 1 / ((n_threads - 1) * stiffness + 1e-300)
            crowding = np.maximum(n_threads - slack, 1)
            inverse_l2 *= crowding
            self._relief = problem.for_x(1 / crowding)
        # The kernel's table, for each thread: a weight and an inverse ridge.
        self._tables = np.empty((n_threads, len(self._weights), 2))
        self._tables[..., 0] = self._weights
        self._tables[..., 1] = problem.for_x(inverse_l2)
        if n_threads == 1:
            self._weights = self._tables[0, :, 0]

    def run(self, key: int) -> float:
        # The intercept is held only to where it was: let go of that.
        self._weights[-1] += self._intercept_step * self._mean_pull()
        self._tables[:, -1, 0] = self._weights[-1]
        data, energy = self._problem.data, 0.0
        threads = range(data.n_threads)
        for batch, memory, block_key in self._blocks(key):
            n_windows = -(-len(memory) // (self._window * len(threads)))
            n_shares = n_windows * len(threads)
            for first in range(0, n_shares, len(threads)):
                visit = partial(self._visit, batch, memory, block_key, first, n_shares)
                energy += sum(data.each(visit, threads))
                if len(threads) > 1:
                    data.each(self._add_changes, threads)
        return energy

    def _blocks(self, key: int) -> Iterator[tuple[Batch, Floats, int]]:
        """All rows, or a memory map's blocks in random order."""
        part = self._part
        if not part.is_mapped:
            yield part.batch, self._memory, key
            return
        for start in part.shuffled_blocks(key):
            memory = self._memory[start : start + part.rows_a_call]
            yield part.paged_in(start)[0], memory, part.key_at(key, start)

    def _visit(
        self,
        batch: Batch,
        memory: Floats,
        key: int,
        first: int,
        n_shares: int,
        thread: int,
    ) -> float:
        """Visit this thread's share of the window that starts with share `first`."""
        start, stop = ((first + thread + k) * len(memory) // n_shares for k in (0, 1))
        visits, table = np.empty(stop - start, np.int64), self._tables[thread]
        order.permute(len(memory), key, start, visits)
        return dual.step(batch, self._problem.frame, visits, table, memory)

    def _add_changes(self, thread: int) -> None:
        """For this thread's share of the columns."""
        n_threads, size = self._tables.shape[:2]
        start, stop = ((thread + k) * size // n_threads for k in (0, 1))
        dual.add_changes(self._tables, self._relief, self._weights, start, stop)

    def _mean_pull(self) -> float:
        total = self._part.batch.weighted_sum(self._memory[:, 0])
        return total * self._problem.frame.per_weight

    def measure(self) -> tuple[Floats, float, float]:
        """The point, its objective, and its duality gap."""
        problem = self._problem
        theta = problem.own(self._weights[:-1], self._weights[-1])[:, None]
        sums = problem.data.total(self._loss_and_gap, *problem.to_user(theta))
        value, left = sums * problem.frame.per_weight
        if problem.loss.code.family == Family.TWEEDIE:
            value += problem.least_loss
        value += 0.5 * float(np.vdot(self._penalty.l2 * theta, theta))
        if problem.fit_intercept:
            # The pulls do not quite sum to 0, which counts times the intercept's error.
            travelled = abs(theta[-1, 0] - self._null.theta[-1, 0])
            reach = margin_scale(problem.loss.code, self._null.typical_loss)
            left += abs(self._mean_pull()) * (travelled + reach)
        return theta, value, max(left, 1e-15 * abs(value))

    def _loss_and_gap(self, part: Partition, coef: Floats, intercept: Floats) -> Floats:
        loss, sums = self._problem.loss, np.zeros(2)
        start = part.first_row - self._part.first_row
        for batch, _ in part.blocks():
            margins = np.empty(len(batch.y))
            evaluate.margins(batch.rows, coef, intercept, margins)
            if batch.offset is not None:
                margins += batch.offset
            pulls, remembered = self._memory[start : start + len(margins)].T
            start += len(margins)
            losses = loss(batch.y, margins)
            sums[0] += batch.weighted_sum(losses)
            losses -= loss(batch.y, remembered.copy())
            sums[1] += batch.weighted_sum(losses + pulls * (margins - remembered))
        return sums
