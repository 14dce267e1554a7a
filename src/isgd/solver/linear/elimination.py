"""Solve with a sparse positive semidefinite matrix plus a positive diagonal.

A *level* eliminates unknowns of which no two are coupled, so that their block D is
diagonal: a whole factor, or else those of low degree (Liu 1985, Saad 1996).

    [D  B]        S = C − B'D⁻¹B
    [B' C]

The last Schur complement S is the *core*. It is only formed if that is cheap, since
conjugate gradients can multiply by its parts. They are quick where its graph is well
connected. As much time as they take is spent on forming it, on a dense or banded
factor, or on further levels, which are quick where it is not.
"""

import math
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from isgd._kernels.solver import schur
from isgd.common.cholesky import Cholesky
from isgd.common.types import Array, Floats, Integers
from isgd.data.symmetric import Compressed, PlusGram, Symmetric
from isgd.solver.linear.banded import Banded
from isgd.solver.linear.conjugate import Operator, iterates
from isgd.solver.policy import prices, tuning


class Level(NamedTuple):
    gone: Integers
    kept: Integers
    inverse: Floats  # D⁻¹, as a column
    coupling: Any  # B
    transposed: Any


class Elimination:
    def __init__(
        self,
        matrix: Any,
        ridge: Floats,
        diagonal: Operator,
        n_iterations: int = tuning.FEW_ITERATIONS,
    ) -> None:
        """`matrix` is a `Symmetric`, or a SciPy array.

        `diagonal` preconditions it for as long as nothing has been eliminated.
        What costs less than `n_iterations` on the core is done at once.
        """
        matrix = Symmetric.of(matrix)
        self._diagonal, self._ridge, self._n_iterations = diagonal, ridge, n_iterations
        self._sizes = matrix.diagonal + ridge
        self._most_pairs = max(2 * matrix.n_pairs, tuning.HESSIAN_LIMIT**2 // 4)
        self._levels: list[Level] = []
        self._direct: Cholesky | Banded | None = None
        self._band: Banded | None = None
        # The last complement that was formed, and the one after it if that is not.
        self._formed = Symmetric(
            self._sizes, matrix.data, matrix.indices, matrix.indptr
        )
        self._pending: PlusGram | None = None
        # Nanoseconds: on the core, granted to `deepen`, left of that, of a solve.
        self.spent = self.effort = self._credit = self.last_cost = 0.0
        while not self._factor_densely(self._cheap):
            if self._pending:
                break
            if not self._eliminate(is_eager=True):
                if n_iterations >= tuning.FEW_ITERATIONS:
                    self._factor_band(self._cheap)
                break

    @property
    def is_reduced(self) -> bool:
        return bool(self._levels or self._direct)

    @property
    def _iteration_cost(self) -> float:
        if core := self._pending:
            return prices.iteration_cost(len(core.diagonal), core.n_entries)
        return prices.iteration_cost(len(self._formed), self._formed.n_pairs)

    @property
    def _cheap(self) -> float:
        return self._n_iterations * self._iteration_cost

    def _of_core(self, values: Floats) -> Floats:
        for level in self._levels:
            values = values.take(level.kept)
        return values

    def _pivots(self, diagonal: Floats) -> Floats:
        """Of the core. Only rounding can take one below its ridge."""
        return np.maximum(diagonal, self._of_core(self._ridge))

    def _factor_densely(self, budget: float) -> bool:
        size = len((self._pending or self._formed).diagonal)
        cost = prices.dense_cost(size)
        if size > max(tuning.HESSIAN_LIMIT, 1) or cost > budget:
            return False
        if self._pending and cost + _forming_cost(self._pending) > budget:
            return False
        self._form()
        self.spent += cost
        self._direct = Cholesky(self._formed.toarray(), self._of_core(self._sizes))
        return True

    def _factor_band(self, budget: float) -> bool:
        if self._band is None:
            degrees = _survey(self._formed)[0]
            least = tuning.BORDER_DEGREE * (np.median(degrees) + 1)
            self._band = Banded(self._formed, degrees > least)
        if self._band.cost <= budget:
            self._direct = self._band.factor(self._of_core(self._sizes))
        return self._direct is not None

    def _form(self) -> None:
        if self._pending:
            self.spent += _forming_cost(self._pending)
            self._formed, self._pending = self._pending.formed(), None
            self._formed.diagonal[:] = self._pivots(self._formed.diagonal)

    def _eliminate(self, *, is_eager: bool) -> bool:
        """One more level, if it pays. An eager one is only formed if that is cheap."""
        core = self._formed
        degrees, below = _survey(core)
        least = is_eager * tuning.EAGER_SHARE * core.n_pairs
        gone = _longest_run(below) if is_eager else None
        if gone is None or degrees[gone].sum() <= least:
            gone = _of_low_degree(core, degrees, is_eager)
        if (n_entries := int(degrees[gone].sum())) <= least:
            return False
        level, complement = _split(core, gone, degrees)
        fill = complement.forecast.fill
        fits = complement.base.n_pairs + fill <= self._most_pairs
        if not (is_eager or fits):
            return False
        self._levels.append(level)
        self._pending = complement
        if not is_eager:
            self._credit -= _forming_cost(complement)
        is_thin = fits and fill <= tuning.EAGER_FILL * n_entries
        if not is_eager or (is_thin and _forming_cost(complement) <= self._cheap):
            self._form()
        return True

    def deepen(self, effort: float) -> bool:
        """Spend so many more nanoseconds. Returns whether the core has changed."""
        self.effort, self._credit = self.effort + effort, self._credit + effort
        if self._direct or self._credit <= 0:
            return False
        budget, before = tuning.FORESIGHT * self._credit, self._pending or self._formed
        if self._factor_densely(budget):
            return True
        if core := self._pending:
            if core.base.n_pairs + core.forecast.fill > self._most_pairs:
                if self._credit < tuning.MANY_ITERATIONS * self._iteration_cost:
                    return False
                self._levels, self._pending = self._levels[:-1], None
            elif (cost := _forming_cost(core)) > self._credit:
                return False
            else:
                self._credit -= cost
                self._form()
        if self._factor_band(budget):
            return True
        while self._credit > 0 and self._eliminate(is_eager=False):
            self._band = None
            if self._factor_densely(self._cheap):
                break
        return self._formed is not before or self._pending is not core

    def solve(self, right: Floats, share: float) -> Floats:
        """For each column of `right`, leaving this `share` of the squared residual."""
        self.last_cost = 2.0 * sum(level.coupling.nnz for level in self._levels)
        patience, solution = tuning.CORE_PATIENCE, None
        while solution is None:
            rights, rest = [], right
            for gone, kept, inverse, _, transposed in self._levels:
                rights.append(inverse * rest.take(gone, axis=0))
                rest = rest.take(kept, axis=0) - transposed @ rights[-1]
            if self._direct:
                solution = self._direct.solve(rest)
                self.last_cost += self._direct.n_entries
            else:
                solution, patience = self._iterate(rest, share, patience), 2 * patience
        for gone, kept, inverse, coupling, _ in reversed(self._levels):
            whole = np.empty((len(gone) + len(kept), right.shape[1]))
            whole[kept] = solution
            whole[gone] = rights.pop() - inverse * (coupling @ solution)
            solution = whole
        return solution

    def _iterate(self, right: Floats, share: float, patience: int) -> Floats | None:
        """None if that was so slow that the core has been changed meanwhile."""
        core, cost = self._pending or PlusGram.of(self._formed), self._iteration_cost
        inverse = 1 / self._pivots(core.diagonal)[:, None]
        # Not the array's own `__mul__`: NumPy would take a large one for a temporary.
        scaled = partial(np.multiply, inverse)
        first = float(np.vdot(right, scaled(right)))
        steps = iterates(core.times, scaled if self._levels else self._diagonal, right)
        solution, least = np.zeros(right.shape), 1.0
        for count, step in enumerate(islice(steps, tuning.MOST_ITERATIONS), 1):
            solution += step.step
            self.last_cost += cost
            left = float(np.vdot(step.residual, scaled(step.residual))) / first
            if (least := min(least, left)) <= share:
                break
            if count % patience == 0:
                # At this pace, how many more would a full solve take?
                ahead = count * math.log(tuning.FULL_SOLVE) / math.log(0.99 * least)
                if ahead > tuning.MANY_ITERATIONS or count > tuning.MANY_ITERATIONS:
                    worth = max(min(ahead, tuning.FORESIGHT * count), count)
                    if self.deepen(worth * cost * right.shape[1]):
                        return None
        return solution


def _forming_cost(complement: PlusGram) -> float:
    return prices.level_cost(complement.n_entries, complement.forecast.n_products)


def _survey(matrix: Symmetric) -> tuple[Array, Array]:
    """Each unknown's number of neighbours, and the last of them before it or −1."""
    degrees, below = np.zeros(len(matrix), np.int32), np.full(len(matrix), -1, np.int32)
    schur.survey(matrix, degrees, below)
    return degrees, below


def _longest_run(below: Array) -> Integers | None:
    """Of consecutive unknowns that are not coupled: a factor, if it is long."""
    lengths = np.arange(len(below)) - np.maximum.accumulate(below)
    last = int(lengths.argmax())
    is_long = tuning.LONG_RUN * len(below) <= lengths[last] < len(below)
    return np.arange(last + 1 - lengths[last], last + 1) if is_long else None


def _by_degree(unknowns: Integers, degrees: Array) -> Integers:
    keys = np.minimum(degrees[unknowns], 2**16 - 1).astype(np.uint16)
    return unknowns[keys.argsort(kind="stable")]


def _of_low_degree(matrix: Symmetric, degrees: Array, is_eager: bool) -> Integers:
    # Hubs, such as the intercept, are coupled to nearly all others already.
    n_hubs = min(int(np.count_nonzero(degrees > len(matrix) // 4)), tuning.MOST_HUBS)
    most = n_hubs + tuning.EAGER_DEGREE
    if not is_eager:
        most = max(most, int(tuning.DEGREE_SPREAD * np.quantile(degrees, 0.2)))
    order = _by_degree(np.flatnonzero(degrees <= most), degrees)
    schur.choose(matrix, order[: len(matrix) - 1], marks := np.zeros_like(degrees))
    return np.flatnonzero(marks < 0)


def _split(matrix: Symmetric, gone: Integers, degrees: Array) -> tuple[Level, PlusGram]:
    gone = _by_degree(gone, degrees)  # loops of equal length are predicted well
    places = np.zeros(len(matrix), np.int32)
    places[gone] = np.arange(-1, ~len(gone), -1)
    kept = np.flatnonzero(places == 0)
    places[kept] = np.arange(len(kept))
    starts = np.zeros(len(gone) + 2, np.int32)
    size = int(np.cumsum(degrees[gone], out=starts[2:])[-1])
    arrays = np.empty(size), np.empty(size, np.int32), starts[:-1]
    coupling = Compressed(*arrays, (len(gone), len(kept)))
    rest = Symmetric.with_room(len(kept), matrix.n_pairs - size)
    schur.split(matrix, places, coupling, rest)
    rest.diagonal[:], inverse = matrix.diagonal[kept], 1 / matrix.diagonal[gone]
    B = sparse.csr_array(arrays, coupling.shape)
    level = Level(gone, kept, inverse[:, None], B, B.T)
    return level, PlusGram(rest, coupling, -inverse)
