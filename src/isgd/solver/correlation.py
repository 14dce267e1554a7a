"""Whether dense columns are nearly uncorrelated, judged from a few rows.

For two standardised rows, the mean of (x·x')² is the sum of all squared correlations.
"""

import numpy as np

from isgd._types import Batch, Floats

_N_ROWS = 64
# The most that a column's squared correlations with the others may add up to.
_LIMIT = 0.5


def is_uncorrelated(batch: Batch, centre: Floats | None, spread: Floats) -> bool:
    """`spread` is each column's mean square about `centre`; 0 leaves a column out."""
    rows, weight = batch.rows, batch.weight
    chosen = np.arange(0, rows.n_rows, rows.n_rows // (16 * _N_ROWS) + 1)
    chosen = chosen if weight is None else chosen[weight[chosen] > 0]
    Z = rows.values[chosen[:: len(chosen) // _N_ROWS + 1]]
    Z = (Z if centre is None else Z - centre) / np.sqrt(
        np.where(spread, spread, np.inf)
    )
    products = Z @ Z.T
    np.fill_diagonal(products, 0)
    expected = len(Z) * (len(Z) - 1) * np.count_nonzero(spread)
    return bool(np.vdot(products, products) < (1 + _LIMIT) * expected)
