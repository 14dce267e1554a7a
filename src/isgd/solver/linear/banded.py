"""Cholesky's factor of a band with a dense border, as chains and rings leave them.

    [A  B]        S = C − B'A⁻¹B
    [B' C]

The border holds the hubs. Reverse Cuthill-McKee (1969) orders the others.
"""

import math

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from isgd.common.cholesky import Cholesky
from isgd.common.types import EPSILON, Array, Floats
from isgd.data.symmetric import Symmetric
from isgd.solver.policy import prices, tuning


class Banded:
    """Until `factor`, it is only the order and its `cost`."""

    def __init__(self, matrix: Symmetric, is_hub: Array) -> None:
        self._matrix, inner = matrix, np.flatnonzero(~is_hub)
        graph = matrix.half()[inner][:, inner]
        inner = inner[reverse_cuthill_mckee(graph)] if len(inner) else inner
        self._order, self._size = np.append(inner, np.flatnonzero(is_hub)), len(inner)
        place = np.empty(len(matrix), np.int32)
        place[self._order] = np.arange(len(matrix))
        ends = (
            place.repeat(np.diff(matrix.indptr)),
            place.take(matrix.indices[: matrix.n_pairs]),
        )
        self._low, self._high = np.minimum(*ends), np.maximum(*ends)
        self._inside = self._high < self._size
        self._width = int(((self._high - self._low) * self._inside).max(initial=0)) + 1
        reach = self._width + len(matrix) - self._size
        self.n_entries = len(matrix) * reach
        self.cost = prices.band_cost(len(matrix), reach)
        if self.n_entries > tuning.HESSIAN_LIMIT**2:
            self.cost = math.inf

    def factor(self, sizes: Floats) -> "Banded":
        """While a pivot fails, the diagonal grows by ever more of `sizes`."""
        matrix, n, width, order = self._matrix, self._size, self._width, self._order
        low, high, sizes = self._low, self._high, sizes[order]
        h, diagonal = len(matrix) - n, matrix.diagonal[order]
        at = np.where(
            self._inside, low * (width - 1) + high, n * width + low * h + high - n
        )
        cells = np.zeros(n * width + (n + h) * h)
        np.add.at(cells, at, matrix.data[: len(at)])
        band, border = cells[: n * width].reshape(n, width), cells[n * width :]
        border = border.reshape(n + h, h)
        for extra in (0, *(EPSILON * 100.0 ** np.arange(1, 10))):
            band[:, 0] = (diagonal + extra * sizes)[:n]
            self._lower, failed = lapack.dpbtrf(band.T, lower=True)
            if not failed:
                break
        self._border, self._corner = border[:n], None
        if h:
            self._border = lapack.dtbtrs(self._lower, border[:n], "L")[0]
            corner = border[n:] + border[n:].T + np.diag(diagonal[n:])
            self._corner = Cholesky(corner - self._border.T @ self._border, sizes[n:])
        return self

    def solve(self, right: Floats) -> Floats:
        """For each column of a matrix."""
        inner, hubs = np.split(self._order, [self._size])
        solution = np.empty(right.shape)
        half = lapack.dtbtrs(self._lower, right[inner], "L")[0]
        if self._corner:
            solution[hubs] = self._corner.solve(right[hubs] - self._border.T @ half)
            half -= self._border @ solution[hubs]
        solution[inner] = lapack.dtbtrs(self._lower, half, "L", "T")[0]
        return solution
