"""The sparse Hessian, for short sparse rows; elimination.py solves with it.

It costs the square of a row's non-zeros for each row, and holds the pairs that occur.
"""

import math

from isgd.common.types import Floats
from isgd.solver.linear.base import Factorisation
from isgd.solver.linear.curvature import Curvature
from isgd.solver.linear.diagonal import diagonal_solver
from isgd.solver.linear.elimination import Elimination
from isgd.solver.policy import tuning
from isgd.solver.policy.prices import Prices


class Sparse(Factorisation):
    @staticmethod
    def cost(prices: Prices) -> float:
        problem, summary = prices.problem, prices.problem.summary
        if summary.storage.stores_zeros:
            return math.inf
        n_pairs = problem.n_pairs
        most = max(2 * tuning.HESSIAN_LIMIT**2, tuning.SHORT_ROW * summary.n_stored)
        if min(n_pairs, problem.n_coefficients**2) > most:
            return math.inf
        return prices.sparse_hessian(n_pairs)

    def _factor(self, curvature: Curvature, ridge: Floats) -> None:
        diagonal = diagonal_solver(curvature.point)
        is_kept = self.problem.loss.is_quadratic
        n_iterations = tuning.FEW_ITERATIONS if is_kept else tuning.ROUGH_ITERATIONS
        self._elimination = Elimination(
            curvature.sparse(), ridge, diagonal, n_iterations
        )
        self._elimination.deepen(self.effort)

    @property
    def keeps_least_norm(self) -> bool:
        return not self._elimination.is_reduced

    def solve(self, right: Floats, share: float) -> Floats:
        found = self._elimination.solve(right, share)
        self.effort, self.extra_cost = self._elimination.effort, self._elimination.spent
        self.last_cost = self._elimination.last_cost
        return found
