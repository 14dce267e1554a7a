"""Sparse symmetric matrices that store each pair once, and their sums with B'W B."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from isgd._kernels.solver import schur
from isgd.common.types import Array, Floats

# The hubs' sums are a dense square, which should stay in the cache.
_MOST_HUBS = 1024
# BLAS makes this many products in the time of a sparse one, so many rows at a time.
_DENSE_GAIN, _DENSE_ROWS = 55, 256


class Compressed(NamedTuple):
    """CSR arrays, without the cost of SciPy's checks."""

    data: Floats
    indices: Array  # int32, as is the next
    indptr: Array
    shape: tuple[int, int]


@dataclass(frozen=True)
class Symmetric:
    """diag(diagonal) + A + A', where A is CSR. A pair may be in either of its rows."""

    diagonal: Floats
    data: Floats
    indices: Array
    indptr: Array

    @classmethod
    def with_room(cls, size: int, n_pairs: int) -> "Symmetric":
        """Zeros, for a kernel to fill."""
        arrays = np.empty(n_pairs), np.empty(n_pairs, np.int32)
        return cls(np.zeros(size), *arrays, np.zeros(size + 1, np.int32))

    @classmethod
    def of(cls, matrix: Any) -> "Symmetric":
        """From a symmetric array of SciPy or NumPy."""
        if isinstance(matrix, Symmetric):
            return matrix
        return cls._of_half(matrix.diagonal(), sparse.tril(matrix, -1, "csr"))

    @classmethod
    def _of_half(cls, diagonal: Floats, A: Any) -> "Symmetric":
        indices, starts = (np.asarray(one, np.int32) for one in (A.indices, A.indptr))
        return cls(diagonal.copy(), A.data, indices, starts)

    def __len__(self) -> int:
        return len(self.diagonal)

    @property
    def n_pairs(self) -> int:
        return int(self.indptr[-1])

    def half(self) -> Any:
        """A, as a SciPy array."""
        arrays = self.data[: self.n_pairs], self.indices[: self.n_pairs], self.indptr
        return sparse.csr_array(arrays, (len(self), len(self)))

    def __add__(self, other: "Symmetric") -> "Symmetric":
        return self._of_half(self.diagonal + other.diagonal, self.half() + other.half())

    def tocsr(self) -> Any:
        half = self.half()
        return half + half.T + sparse.dia_array((self.diagonal, 0), half.shape)

    def toarray(self) -> Floats:
        schur.add_densely(self, matrix := np.diag(self.diagonal))
        return matrix


class Forecast(NamedTuple):
    n_products: float  # sparse ones, or their worth in time
    fill: float  # the most pairs that they add
    is_dense: bool  # whether the hubs go through BLAS


class PlusGram:
    """base + B' diag(weights) B, which multiplies without being `formed`.

    *Hubs* are the columns of B that are so full that most pairs of them share a row.
    The weights all have one sign.
    """

    def __init__(self, base: Symmetric, rows: Compressed, weights: Floats) -> None:
        self.base, self._rows, self._weights = base, rows, weights
        self._counts, self._squares = np.zeros(len(base), np.int32), np.zeros(len(base))
        schur.column_sums(rows, weights, self._counts, self._squares)
        self.diagonal = base.diagonal + self._squares
        self.n_entries = base.n_pairs + int(rows.indptr[-1])

    @classmethod
    def of(cls, base: Symmetric) -> "PlusGram":
        """With no rows."""
        none = Symmetric.with_room(0, 0)
        rows = Compressed(none.data, none.indices, none.indptr, (0, len(base)))
        return cls(base, rows, none.diagonal)

    def times(self, vectors: Floats) -> Floats:
        """For each column of a matrix."""
        products = np.empty(vectors.shape[::-1])
        lines = np.ascontiguousarray(vectors.T)
        schur.multiply(self.base, self._rows, self._weights, lines, products)
        return products.T

    @cached_property
    def _hubs(self) -> Array:
        """Each column's place among them, or −1."""
        is_hub = self._counts > 2 * math.sqrt(len(self._weights))
        if np.count_nonzero(is_hub) > _MOST_HUBS:
            is_hub = self._counts > np.sort(self._counts)[-_MOST_HUBS - 1]
        return np.cumsum(is_hub, dtype=np.int32) * is_hub - 1

    @cached_property
    def forecast(self) -> Forecast:
        every, both, neither = schur.count_pairs(self._rows, self._hubs)
        size, h = len(self.base), int(self._hubs.max(initial=-1)) + 1
        fill = min(neither + size * h, every - both + h * h / 2, size * size / 2)
        densely = len(self._weights) * h * (h / 2 / _DENSE_GAIN + 0.7)
        return Forecast(every - both + min(both, densely), fill, densely < both)

    def _hub_block(self) -> Floats:
        """Half of their sums, but for the squares, which `diagonal` has."""
        is_hub, weights = self._hubs >= 0, self._weights
        roots, h = np.sqrt(np.abs(weights)), np.count_nonzero(is_hub)
        block, room = np.zeros((h, h)), np.empty((_DENSE_ROWS, h))
        sign = np.sign(weights.sum())
        for first in range(0, len(roots), _DENSE_ROWS):
            z = room[: len(roots) - first]
            schur.write_hubs(self._rows, self._hubs, roots, first, z)
            blas.dsyrk(sign, z.T, 1.0, block.T, overwrite_c=True)
        np.fill_diagonal(block, (block.diagonal() - self._squares[is_hub]) / 2)
        return block

    def formed(self) -> Symmetric:
        block = self._hub_block() if self.forecast.is_dense else None
        diagonal, fields = self.diagonal.copy(), (self.base, self._rows, self._weights)
        arrays = schur.plus_gram(*fields, self._counts, self._hubs, block, diagonal)
        return Symmetric(diagonal, *arrays)
