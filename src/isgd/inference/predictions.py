"""Intervals for the margins of new rows.

Under softmax they are for each class's log odds uₖ − log Σ exp(uⱼ) over j ≠ k, by the
delta method. Its gradient is zₖ less the other classes' zⱼ, weighted by their shares.
"""

import numpy as np
from scipy.special import logsumexp

from isgd.common.types import Floats
from isgd.data.design import Design, cached_rows
from isgd.inference.covariance import Covariance


def margin_intervals(
    covariance: Covariance, rows: Design, margins: Floats, level: float
) -> tuple[Floats, Floats]:
    """Their centres and half widths."""
    factors = np.hstack([covariance.loadings, covariance.null])
    # By term, and then by contrast and factor.
    factors = np.hstack(np.vsplit(factors, len(factors) // (rows.n_columns + 1)))
    coef = np.ascontiguousarray(factors[1:].T)
    size = cached_rows(max(factors.shape))
    centres, reach = margins.copy(), np.empty(margins.shape)
    for start in range(0, rows.n_rows, size):
        some, block = slice(start, start + size), rows.between(start, start + size)
        products = block.loaded().product(coef, factors[0]).reshape(block.n_rows, -1)
        if margins.ndim == 1:
            reach[some] = covariance.reach(products, level)
            continue
        by_class = products.reshape(block.n_rows, margins.shape[1] - 1, -1)
        for k, is_own in enumerate(np.eye(margins.shape[1], dtype=bool)):
            others = np.where(is_own, -np.inf, margins[some])
            total = logsumexp(others, axis=1)
            slopes = (is_own - np.exp(others - total[:, None]))[:, None, 1:]
            centres[some, k] -= total
            reach[some, k] = covariance.reach((slopes @ by_class)[:, 0], level)
    return centres, reach
