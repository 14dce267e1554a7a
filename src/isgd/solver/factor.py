"""Solve with a curvature matrix that may be singular, or singular only to rounding."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, solve_triangular

from isgd._types import Floats, Integers

# Below this, a pivot of a matrix with unit diagonal has too few good digits.
_LEAST_PIVOT = 1e-9


class Factor:
    """Cholesky's factor for the directions that the matrix resolves.

    Curvature in the others, if any, is measured again by `remeasure`, from all rows
    and without first squaring them. Those still flat then are `ties`. `blur` is the
    relative rounding of each unknown's column.
    """

    def __init__(
        self, matrix: Floats, remeasure: Callable[[Floats], Floats], blur: Floats
    ) -> None:
        size = len(matrix)
        self.ties = self._weak = np.zeros((size, 0))
        self._kept: slice | Integers = slice(None)
        least = max(_LEAST_PIVOT, min(3 * float(blur @ blur), 0.1))
        self._lower, failed = lapack.dpotrf(matrix.T, lower=True, clean=False)
        if not failed and self._lower.diagonal().min() ** 2 > max(
            least, 100 * _LEAST_PIVOT
        ):
            return
        lower, order, rank, _ = lapack.dpstrf(matrix.T, tol=least, lower=True)
        order -= 1
        self._kept, self._lower = order[:rank], np.asfortranarray(lower[:rank, :rank])
        if rank == size:
            return
        basis = np.empty((size, size - rank))
        basis[order[rank:]] = np.eye(size - rank)
        basis[order[:rank]] = -solve_triangular(
            self._lower, lower[rank:, :rank].T, trans="T", lower=True
        )
        basis = np.linalg.qr(basis)[0]
        bends, rotation = np.linalg.eigh(remeasure(basis))
        basis = basis @ rotation
        least_pivot = self._lower.diagonal().min() ** 2 if rank else 1.0
        noise = (blur * blur) @ (basis * basis) + 1e-30 / least_pivot
        curved = bends > np.maximum(noise, 1e-14 * bends[-1])
        self._weak = basis[:, curved] / np.sqrt(bends[curved])
        self.ties = basis[:, ~curved]

    def solve(self, vector: Floats) -> Floats:
        solution: Floats = self._weak @ (vector @ self._weak)
        if len(self._lower):
            solution[self._kept] += lapack.dpotrs(self._lower, vector[self._kept], 1)[0]
        return solution
