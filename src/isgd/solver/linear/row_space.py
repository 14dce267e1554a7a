"""A solve in the rows' space, for fewer rows than columns, all in one memory.

With A = W^½ Z and the diagonal ridge R, by Woodbury's identity (1950)

    (A'A + R)⁻¹ = R⁻¹ − R⁻¹ A' (I + A R⁻¹ A')⁻¹ A R⁻¹

It costs rows² × columns, and holds a matrix of rows², with up to twice the side of a
dense Hessian.
"""

import math

import numpy as np

from isgd.common.cholesky import Cholesky
from isgd.common.types import Floats
from isgd.solver.linear.base import Factorisation
from isgd.solver.linear.curvature import Curvature
from isgd.solver.policy import tuning
from isgd.solver.policy.prices import Prices


class RowSpace(Factorisation):
    @staticmethod
    def cost(prices: Prices) -> float:
        problem, whole = prices.problem, prices.problem.data.whole
        n_rows = len(whole.batch.y) if whole else math.inf
        if n_rows > min(2 * tuning.HESSIAN_LIMIT, problem.n_coefficients):
            return math.inf
        products, summary = prices.row_gram(n_rows), problem.summary
        if summary.storage.stores_zeros:  # they are centred and scaled first
            products += 3 * summary.n_stored
        return products + prices.factoring(int(n_rows), True) + 3 * prices.call

    def _relative_damping(self) -> float:
        """The subtraction loses as many digits as A'A has over R."""
        return tuning.DAMPING * self.problem.n_coefficients

    def _factor(self, curvature: Curvature, ridge: Floats) -> None:
        problem, weighting = self.problem, curvature.weighting
        part = problem.data.whole
        assert part
        roots = np.sqrt(weighting.of(part))
        self._rows, self._roots = part.batch.rows, roots[:, None]
        self._inverse = problem.to_x(1 / ridge)[:, None]
        self._centre = problem.to_x(problem.centre)[:-1]
        matrix = self._rows.row_gram(self._centre, self._inverse[:-1, 0])
        matrix += self._inverse[-1]
        matrix *= roots
        matrix *= self._roots
        matrix.flat[:: len(matrix) + 1] += 1
        self._cholesky = Cholesky(matrix)

    def solve(self, right: Floats, share: float) -> Floats:
        right, centre = self.problem.to_x(right).copy(), self._centre
        first, blocks = self._inverse * right, self._rows.blocks
        coef, intercept = first[:-1].T, first[-1] - centre @ first[:-1]
        margins = np.vstack([rows.product(coef, intercept) for _, rows in blocks()])
        scores = self._roots * self._cholesky.solve(self._roots * margins)
        for place, rows in blocks():
            right[:-1] -= (scores[place].T @ rows.matrix()).T
        right[:-1] += np.outer(centre, total := scores.sum(axis=0))
        right[-1] -= total
        return self.problem.to_theta(self._inverse * right)
