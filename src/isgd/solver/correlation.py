"""Whether dense columns are nearly uncorrelated, judged from a few rows.

For two standardised rows, the mean of (x·x')² is the sum of all squared correlations.
"""

import numpy as np

from isgd._types import ALL
from isgd.solver.problem import Problem

_N_ROWS = 64
# The most that a column's squared correlations with the others may add up to.
_LIMIT = 0.5


def is_uncorrelated(problem: Problem) -> bool:
    whole = problem.data.whole
    if whole is None or whole.is_mapped or not whole.is_dense:
        return False
    rows, _, weight, _ = whole.batch
    counted = np.arange(rows.n_rows) if weight is None else np.flatnonzero(weight)
    chosen = counted[:: max(len(counted) // _N_ROWS, 1)][:_N_ROWS]
    Z = rows.values[chosen][:, ALL if problem.live is None else problem.live]
    Z = (Z - problem.centre[:-1]) / np.sqrt(problem.spread[:-1])
    products = Z @ Z.T
    np.fill_diagonal(products, 0)
    n_pairs = len(Z) * (len(Z) - 1)
    return bool(np.vdot(products, products) < (1 + _LIMIT) * n_pairs * Z.shape[1])
