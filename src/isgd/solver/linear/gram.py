"""The columns' own Gram matrix, by Cholesky: for softmax with many classes.

All K classes share it, as in Böhning's bound (1992). It has 1 / K² of the Hessian's
entries, and still undoes all correlation between columns.
"""

import math

from isgd.common.cholesky import Cholesky
from isgd.common.types import Floats
from isgd.solver.linear.base import Factorisation
from isgd.solver.linear.curvature import Curvature
from isgd.solver.policy import tuning
from isgd.solver.policy.prices import Prices


class Gram(Factorisation):
    @staticmethod
    def cost(prices: Prices) -> float:
        problem, summary = prices.problem, prices.problem.summary
        if (width := problem.n_coefficients) > tuning.HESSIAN_LIMIT:
            return math.inf
        a_row = 20 + summary.storage.gram_cost(width, problem.row_size(None))
        return summary.n_counted * a_row + prices.factoring(width, True) + prices.call

    def _factor(self, curvature: Curvature, ridge: Floats) -> None:
        matrix = curvature.dense()
        matrix.flat[:: len(matrix) + 1] += ridge
        self._cholesky = Cholesky(matrix)

    def solve(self, right: Floats, share: float) -> Floats:
        return self._cholesky.solve(right)
