"""Solve with a matrix that is positive definite but for its rounding."""

import numpy as np
from scipy.linalg import blas, lapack

from isgd.common.types import EPSILON, Floats


class Cholesky:
    """While a pivot fails, the diagonal grows by ever more of `sizes` or of itself."""

    def __init__(self, matrix: Floats, sizes: Floats | None = None) -> None:
        """The factor takes the place of one triangle of `matrix`."""
        diagonal, self.n_entries = matrix.diagonal().copy(), matrix.size // 2
        sizes = diagonal if sizes is None else sizes
        for power in range(2, 20, 2):
            self._lower, failed = lapack.dpotrf(matrix.T, True, False, overwrite_a=True)
            if not failed:
                break
            for k in range(len(matrix)):
                matrix[k, k:] = matrix[k:, k]
            np.fill_diagonal(matrix, diagonal + 10.0**power * EPSILON * sizes)

    def solve(self, right: Floats) -> Floats:
        """For each column of a matrix."""
        if right.shape[1] > 1:
            return lapack.dpotrs(self._lower, right, lower=True)[0]
        half = blas.dtrsv(self._lower, right[:, 0], lower=True)
        return np.asarray(blas.dtrsv(self._lower, half, lower=True, trans=1))[:, None]
