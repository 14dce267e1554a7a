"""Solve with a sparse positive semidefinite matrix plus a positive diagonal.

A *level* eliminates unknowns of low degree of which no two are coupled, so that their
block D is diagonal (multiple minimum degree; Liu 1985, Saad 1996):

    [D  B]        S = C − B'D⁻¹B
    [B' C]

So a whole factor goes in one level, its slopes in one more each, and a chain halves in
each. The last Schur complement S is the *core*. Conjugate gradients solve it, which is
quick where its graph is well connected. As much time as they take is spent on further
levels, or on a dense factor of the core, which is quick where it is not.
"""

import math
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from isgd._kernels.solver import schur
from isgd.common.cholesky import Cholesky
from isgd.common.types import Floats, Integers
from isgd.solver import policy
from isgd.solver.linear.conjugate import Operator, iterates


class Level(NamedTuple):
    gone: Integers
    kept: Integers
    inverse: Floats  # D⁻¹, as a column
    coupling: Any  # B


class Elimination:
    def __init__(self, matrix: Any, ridge: Floats, diagonal: Operator) -> None:
        """`matrix` is a CSR array that stores all its diagonal. It is changed.

        `diagonal` preconditions it for as long as nothing has been eliminated.
        """
        self._precondition = diagonal
        self._levels: list[Level] = []
        self._dense: Cholesky | None = None
        self._core, self._ridge = matrix, ridge
        self._pivots = np.empty(len(ridge))
        schur.add_diagonal(matrix, ridge, self._pivots)
        self._sizes = self._pivots
        self._most_entries = max(2 * matrix.nnz, policy.HESSIAN_LIMIT**2 // 2)
        # Nanoseconds: granted to `deepen`, left of that, and of the last solve.
        self.effort = self._credit = self.last_cost = 0.0
        while not self._factor_core(policy.FEW_ITERATIONS * self._iteration_cost):
            if not self._eliminate(is_eager=True):
                break

    @property
    def is_reduced(self) -> bool:
        return bool(self._levels or self._dense)

    @property
    def _iteration_cost(self) -> float:
        return policy.iteration_cost(len(self._pivots), self._core.nnz)

    def _factor_core(self, budget: float) -> bool:
        size = len(self._pivots)
        if size <= max(policy.HESSIAN_LIMIT, 1) and policy.dense_cost(size) <= budget:
            self._dense = Cholesky(self._core.toarray(), self._sizes)
        return self._dense is not None

    def _eliminate(self, *, is_eager: bool) -> bool:
        """One more level, if it pays. An eager one must bring next to no fill."""
        core, size = self._core, len(self._pivots)
        degrees = np.diff(core.indptr)
        # Hubs, such as the intercept, are coupled to nearly all others already.
        n_hubs = min(int(np.count_nonzero(degrees > size // 4)), policy.MOST_HUBS)
        most = n_hubs + policy.EAGER_DEGREE
        if not is_eager:
            most = max(most, int(policy.DEGREE_SPREAD * np.quantile(degrees, 0.2)))
        order = np.flatnonzero(degrees <= most)
        order = order[degrees[order].astype(np.uint16).argsort(kind="stable")]
        place = np.zeros(size, np.int64)
        schur.choose(core, order[: size - 1], place)
        gone, kept = np.flatnonzero(place < 0), np.flatnonzero(place >= 0)
        reach = degrees[gone].astype(float)
        fill = np.square(np.maximum(reach - n_hubs - 1, 0)).sum()
        if reach.sum() <= is_eager * policy.EAGER_SHARE * core.nnz or (
            min(core.nnz + fill, len(kept) ** 2) > self._most_entries
        ):
            return False
        if not is_eager:
            self._credit -= policy.level_cost(core.nnz, float(reach @ reach))
        inverse = 1 / self._pivots[gone]
        coupling = _part(core, gone, place, len(kept))
        rest = _part(core, kept, place, len(kept))
        self._core = sparse.csr_array(
            schur.plus_gram(rest, coupling, -inverse), rest.shape
        )
        self._levels.append(Level(gone, kept, inverse[:, None], coupling))
        self._ridge, self._sizes = self._ridge[kept], self._sizes[kept]
        # Only rounding can take a pivot below its ridge.
        self._pivots = np.maximum(self._core.diagonal(), self._ridge)
        # Not the array's own `__mul__`: NumPy would take a large one for a temporary.
        self._precondition = partial(np.multiply, 1 / self._pivots[:, None])
        return True

    def deepen(self, effort: float) -> bool:
        """Spend so many more nanoseconds. Returns whether the core has changed."""
        self.effort, self._credit = self.effort + effort, self._credit + effort
        n_levels = len(self._levels)
        if self._dense:
            return False
        if self._factor_core(policy.FORESIGHT * self._credit):
            return True
        while self._credit > 0 and self._eliminate(is_eager=False):
            if self._factor_core(policy.FEW_ITERATIONS * self._iteration_cost):
                break
        return len(self._levels) > n_levels

    def solve(self, right: Floats, share: float) -> Floats:
        """For each column of `right`, leaving this `share` of the squared residual."""
        rights: list[Floats] = []
        self.last_cost = 2.0 * sum(level.coupling.nnz for level in self._levels)
        patience, solution = policy.CORE_PATIENCE, None
        while solution is None:
            for gone, kept, inverse, coupling in self._levels[len(rights) :]:
                rights.append(inverse * right.take(gone, axis=0))
                right = right.take(kept, axis=0) - coupling.T @ rights[-1]
            if self._dense:
                solution = self._dense.solve(right)
                self.last_cost += len(right) ** 2 / 2
            else:
                solution, patience = self._iterate(right, share, patience), 2 * patience
        for gone, kept, inverse, coupling in reversed(self._levels):
            whole = np.empty((len(gone) + len(kept), right.shape[1]))
            whole[kept], whole[gone] = (
                solution,
                rights.pop() - inverse * (coupling @ solution),
            )
            solution = whole
        return solution

    def _iterate(self, right: Floats, share: float, patience: int) -> Floats | None:
        """None if that was so slow that the core has been reduced meanwhile."""
        inverse = 1 / self._pivots[:, None]
        first = float(np.vdot(right, inverse * right))
        steps = iterates(self._core.__matmul__, self._precondition, right)
        solution, least = np.zeros(right.shape), 1.0
        for count, step in enumerate(islice(steps, policy.MOST_ITERATIONS), 1):
            solution += step.step
            self.last_cost += self._iteration_cost
            left = float(np.vdot(step.residual, inverse * step.residual)) / first
            if (least := min(least, left)) <= share:
                break
            if count % patience == 0:
                # At this pace, how many more would a full solve take?
                ahead = count * math.log(policy.FULL_SOLVE) / math.log(0.99 * least)
                if ahead > policy.MANY_ITERATIONS or count > policy.MANY_ITERATIONS:
                    worth = max(min(ahead, policy.FORESIGHT * count), count)
                    if self.deepen(worth * self._iteration_cost * right.shape[1]):
                        return None
        return solution


def _part(matrix: Any, rows: Integers, place: Integers, width: int) -> Any:
    """Some rows, in the columns that have a place."""
    room = int((matrix.indptr[rows + 1] - matrix.indptr[rows]).sum())
    arrays = np.empty(room), np.empty(room, np.int32), np.empty(len(rows) + 1, np.int32)
    schur.take(matrix, rows, place, *arrays)
    return sparse.csr_array(arrays, (len(rows), width))
