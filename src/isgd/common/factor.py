"""Solve with a Gram matrix that may be singular, or singular only to rounding."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, solve_triangular

from isgd.common.types import EPSILON, Floats, Integers

# Below this, a pivot of a matrix with unit diagonal has too few good digits.
_LEAST_PIVOT = 1e-9


class Factor:
    """Pivoted Cholesky, for the directions that a matrix of unit diagonal resolves.

    `along(basis)` measures basis' matrix basis for the others, as accurately as it can.
    Those that are still flat are the `null_space`. `rounding` is the relative error of
    each unknown's column. `evenly` is `along` with the same curvature in all rows: it
    tells a flat direction from one that moves only rows whose curvature has faded.
    """

    def __init__(
        self,
        matrix: Floats,
        along: Callable[[Floats], Floats],
        rounding: Floats,
        evenly: Callable[[Floats], Floats] | None = None,
    ) -> None:
        size = len(matrix)
        self.null_space = self._weak = np.zeros((size, 0))
        self._kept: slice | Integers = slice(None)
        least = max(_LEAST_PIVOT, min(3 * float(rounding @ rounding), 0.1))
        self._lower, failed = lapack.dpotrf(matrix.T, lower=True, clean=False)
        clear = max(least, 100 * _LEAST_PIVOT)  # without pivoting, pivots overstate
        if not failed and self._lower.diagonal().min() ** 2 > clear:
            return
        lower, order, rank, _ = lapack.dpstrf(matrix.T, tol=least, lower=True)
        order -= 1
        self._kept, self._lower = order[:rank], np.asfortranarray(lower[:rank, :rank])
        if rank == size:
            return
        basis = np.empty((size, size - rank))
        basis[order[rank:]] = np.eye(size - rank)
        if rank:
            basis[order[:rank]] = -solve_triangular(
                self._lower, lower[rank:, :rank].T, trans="T", lower=True
            )
        basis = np.linalg.qr(basis)[0]
        eigenvalues, rotation = np.linalg.eigh(along(basis))
        basis = basis @ rotation
        least_pivot = self._lower.diagonal().min() ** 2 if rank else 1.0
        noise = (rounding * rounding) @ (basis * basis) + 1e-30 / least_pivot
        # A rounding E of the matrix tilts a flat direction v by H⁻¹E v, where H is the
        # kept part. That can give it a curvature of up to about ε² size trace(H⁻¹).
        root = self.inverse_root()
        tilt = 4 * EPSILON**2 * size * np.vdot(root, root)
        if ((noise < eigenvalues) & (eigenvalues < tilt)).any():
            eigenvalues, basis = _refined(basis, root, along)
            noise = (rounding * rounding) @ (basis * basis) + 1e-30 * size
        is_curved = eigenvalues > np.maximum(noise, 1e-14 * eigenvalues[-1])
        is_seen = eigenvalues > max(1e-26 / least_pivot, 1e-14 * eigenvalues[-1])
        if evenly and (doubtful := is_seen & ~is_curved).any():
            even = evenly(basis[:, doubtful]).diagonal()
            is_curved[doubtful] = even > 4 * np.maximum(noise, eigenvalues)[doubtful]
        self._weak = basis[:, is_curved] / np.sqrt(eigenvalues[is_curved])
        self.null_space = basis[:, ~is_curved]

    def inverse_root(self) -> Floats:
        """W with W' matrix W = I, and a column for each direction that is not flat."""
        kept = np.zeros((len(self._weak), len(self._lower)))
        if len(self._lower):
            kept[self._kept] = np.tril(lapack.dtrtri(self._lower, lower=True)[0]).T
        return np.hstack([kept, self._weak])

    def solve(self, right: Floats) -> Floats:
        """For a vector, or for each column of a matrix."""
        solution = self._weak @ (self._weak.T @ right)
        if len(self._lower):
            solution[self._kept] += lapack.dpotrs(self._lower, right[self._kept], 1)[0]
        return solution


def _refined(
    basis: Floats, root: Floats, along: Callable[[Floats], Floats]
) -> tuple[Floats, Floats]:
    """Iterative refinement: the eigenpairs of `basis`, less its part along `root`."""
    gram, rank = along(np.hstack([root, basis])), root.shape[1]
    parts = np.linalg.solve(gram[:rank, :rank], gram[:rank, rank:])
    complement = gram[rank:, rank:] - gram[rank:, :rank] @ parts
    eigenvalues, rotation = np.linalg.eigh(complement)
    return eigenvalues, (basis - root @ parts) @ rotation
