"""The design matrix X: all that the rest of the library may ask of it.

storages.py has one class for each way of storing it.
"""

import mmap
from collections.abc import Iterator, Sequence
from math import isqrt
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from isgd._kernels.solver import gram, moments, sweep
from isgd.common.aligned import aligned_zeros
from isgd.common.types import ALL, EPSILON, Array, Floats, Integers
from isgd.data.symmetric import Compressed, PlusGram, Symmetric

# A kernel call reads about this many values, so that Ctrl-C is seen soon.
VALUES_A_CALL = 2**24
# A block of a memory map has about this many. A smaller map is an ordinary array.
MAPPED_VALUES = 2**22
# Rows go to BLAS in blocks that stay in the cache, but are tall enough to keep it busy.
_CACHED_VALUES, _LEAST_ROWS = 2**16, 384


def cached_rows(width: int) -> int:
    """Each block adds a matrix of width², so a wide one must also be tall."""
    return max(_CACHED_VALUES // width, _LEAST_ROWS, min(2 * width, 2**21 // width))


def lies_in_map(values: Any) -> bool:
    if values.size <= MAPPED_VALUES:
        return False
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


class Chosen(NamedTuple):
    """z = (x − centre, 1) in some rows and columns. None is all columns, or 0."""

    rows: Integers
    columns: Integers | None = None
    centre: Floats | None = None


class Moments(NamedTuple):
    """Weighted, for each column."""

    mean: Floats
    variance: Floats
    density: Floats  # the share of non-zeros
    size: Floats  # to check for overflow; not finite if any entry is not


class Design:
    """The kernels read `values`, `columns` and `starts` of a `loaded` design."""

    # Whether a row holds every column, so that centring one fills nothing in.
    stores_zeros: ClassVar[bool]
    has_rows: ClassVar[bool] = True  # if not, it serves only to predict
    # Nanoseconds for a stored value in a sweep: of one margin, and for each class.
    value_cost: ClassVar[float]
    class_cost: ClassVar[float]
    row_cost: ClassVar[float] = 0.0  # and to put it in row order, as a pass must
    pair_cost: ClassVar[float] = 3.0  # and for a pair of them in a sparse Hessian
    # The kernels that read a `loaded` block.
    sweep_kernel: ClassVar[Any] = staticmethod(sweep.accumulate)
    moments_kernel: ClassVar[Any] = staticmethod(moments.accumulate)
    gram_product_kernel: ClassVar[Any] = None  # without one, a sweep serves

    def __init__(
        self,
        values: Array,
        shape: tuple[int, ...],
        epsilon: float | Floats = EPSILON,
        is_mapped: bool = False,
    ) -> None:
        self.values, (self.n_rows, self.n_columns) = values, shape
        # The machine epsilon of the type in which the user held X, or each column.
        self.epsilon = epsilon
        self.is_mapped = is_mapped  # it must then be read block by block

    @property
    def n_stored(self) -> int:
        raise NotImplementedError

    @property
    def row_size(self) -> int:
        return self.n_stored // max(self.n_rows, 1) + 1

    def n_pairs(self) -> float:
        """Of entries of z in the same row."""
        return self.n_rows * float(self.row_size) ** 2

    # Blocks of rows.

    def between(self, start: int, stop: int) -> Self:
        """A view of some rows."""
        raise NotImplementedError

    def loaded(self) -> "Design":
        """As the kernels take it, converted only if it must be."""
        raise NotImplementedError

    def page_in(self) -> None:
        """Touch a map's pages in order, so that the system reads ahead."""
        raise NotImplementedError

    def block_rows(self, n_outputs: int = 1) -> int:
        """A row's labels and temporaries count as 16 values. Classes share a read."""
        most = MAPPED_VALUES if self.is_mapped else VALUES_A_CALL // isqrt(n_outputs)
        return most // (self.row_size + 16) + 1

    def blocks(self) -> Iterator[tuple[slice, "Design"]]:
        size = self.block_rows()
        for start in range(0, self.n_rows, size):
            yield slice(start, start + size), self.between(start, start + size).loaded()

    def even_cuts(self, n_parts: int) -> list[int]:
        """Where to cut the rows so that each part has as much to read."""
        return [k * self.n_rows // n_parts for k in range(1, n_parts)]

    def first_outside(self, limit: float) -> tuple[int, int, float] | None:
        """The row, column and value of the first entry not within ±limit."""
        raise NotImplementedError

    # Columns.

    @property
    def full_columns(self) -> Array | bool:
        """Which columns every row stores, so that centring them fills nothing in."""
        return self.stores_zeros

    def touches_few(self, n_more: int = 0) -> bool:
        """Whether its values, and `n_more`, are few beside the columns."""
        return not self.stores_zeros and self.n_stored + n_more < self.n_columns // 4

    def touched_columns(self) -> Integers | slice:
        """The column of each stored value if those are few, or else ALL."""
        return ALL

    def compacted(self) -> Iterator[tuple[Integers | slice, "Design"]]:
        """Consecutive rows, each cut down to columns that hold all its values."""
        yield ALL, self

    def without_empty_columns(self) -> tuple[Integers, "Design"] | None:
        """The others and their design, if that is worth a copy of the indices."""
        return None

    def index_of(self, columns: Integers | None) -> Array | None:
        """Chosen columns as the kernels take them; see centred.pxd.

        For sparse rows, that is each column's place among them, or −1.
        """
        if columns is None:
            return None
        slot = np.full(self.n_columns, -1, np.int32)
        slot[columns] = np.arange(len(columns))
        return slot

    def moments(self, weight: Floats | None, total: float) -> Moments:
        """From one read. `total` is the sum of the weights."""
        is_dense = self.stores_zeros and not self.row_cost  # as the kernel reads it
        shape = (4, self.n_columns) if is_dense else (self.n_columns, 4)
        table, seen = aligned_zeros(*shape), 0.0
        for place, block in self.blocks():
            some = None if weight is None else weight[place]
            seen = self.moments_kernel(block, some, 1 / total, table, seen)
        origin, present, first, second = table if is_dense else table.T
        origin = origin * (present > 0)  # else it is from a row of weight 0
        summed = seen if is_dense else np.maximum(present, 1e-300)
        # For a constant column both sums are 0; its size then counts instead.
        size = np.maximum(np.sqrt(second), np.abs(first))
        size = np.maximum(size, np.abs(origin))
        shift, density = first / summed, np.minimum(present / seen, 1)
        mean, variance = origin + shift, np.maximum(second / summed - shift * shift, 0)
        if not is_dense:
            variance = density * (variance + (1 - density) * mean * mean)
            mean *= density
        return Moments(mean, variance, density, size)

    # Products.

    def product(self, coef: Floats, intercept: Floats) -> Floats:
        """X coef' + intercept, of shape (rows, outputs)."""
        raise NotImplementedError

    def matrix(self) -> Any:
        """Loaded rows as an array of NumPy or SciPy, without a copy."""
        raise NotImplementedError

    def take(self, rows: Integers) -> "Design":
        """A loaded copy of some rows."""
        raise NotImplementedError

    def width(self, chosen: Chosen) -> int:
        return (self.n_columns if chosen.columns is None else len(chosen.columns)) + 1

    def dense_blocks(
        self, chosen: Chosen, factors: Floats | None = None, n_outputs: int = 1
    ) -> Iterator[tuple[slice, Floats]]:
        """Some of the chosen rows, and factor z for each. The memory is reused."""
        width, n_rows = self.width(chosen), len(chosen.rows)
        size = cached_rows(width * n_outputs)
        room = np.empty((min(size, n_rows), width))
        index = self.index_of(chosen.columns)
        blank = np.zeros(width)  # z for a row of zeros, but for its 1
        if chosen.centre is not None:
            blank[:-1] -= chosen.centre[ALL if index is None else chosen.columns]
        for start in range(0, n_rows, size):
            place, block = slice(start, start + size), room[: n_rows - start]
            some = None if factors is None else factors[place]
            gram.write(
                self, chosen.centre, index, chosen.rows[place], some, blank, block
            )
            yield place, block

    def gram(
        self,
        chosen: Chosen,
        weights: Sequence[Floats],
        vectors: Floats | None = None,
        basis: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Σ w z z' for each of `weights`, and Σ v z for each of `vectors`.

        With a `basis`, z is basis' z, which keeps digits that squaring would lose.
        """
        size = self.width(chosen) if basis is None else basis.shape[1]
        matrices = np.zeros((len(weights), size, size))
        sums = np.zeros((0 if vectors is None else len(vectors), size))
        roots = [np.sqrt(weight) for weight in weights]
        is_single = len(roots) == 1 and vectors is None  # the kernel then scales z
        for place, z in self.dense_blocks(chosen, roots[0] if is_single else None):
            z = z if basis is None else z @ basis
            for matrix, root in zip(matrices, roots, strict=True):
                scaled = z if is_single else z * root[place, None]
                matrix += scaled.T @ scaled
            if vectors is not None:
                sums += vectors[:, place] @ z
        return matrices, sums

    def symmetric_gram(
        self, columns: Integers | None, centre: Floats | None, weights: Floats
    ) -> Symmetric:
        """Σ w z z' over all rows, in the pairs of `columns` that occur."""
        index = self.index_of(columns)
        width = (self.n_columns if columns is None else len(columns)) + 1
        total = Symmetric.with_room(width, 0)
        for place, block in self.blocks():
            n, room = block.n_rows, block.n_stored + block.n_rows
            if self.stores_zeros:
                chosen = Chosen(np.arange(n), columns, centre)
                total += Symmetric.of(block.gram(chosen, [weights[place]])[0][0])
                continue
            z = np.empty(room), np.empty(room, np.int32), np.empty(n + 1, np.int32)
            gram.compress(block, centre, index, width, *z)
            total = PlusGram(total, Compressed(*z, (n, width)), weights[place]).formed()
        return total

    def sparse_gram(self, chosen: Chosen, weights: Floats) -> Any:
        """The same as a CSR array."""
        return self.symmetric_gram(chosen.columns, chosen.centre, weights).tocsr()

    def row_gram(self, centre: Floats, weights: Floats) -> Floats:
        """Each pair of rows' Σⱼ wⱼ (x − centre)ⱼ (x' − centre)ⱼ, as a dense matrix."""
        X, roots = self.loaded().matrix(), np.sqrt(weights)
        total = np.zeros((self.n_rows, self.n_rows))
        if not self.stores_zeros:
            values = (X.data - centre[X.indices]) * roots[X.indices]
            X = sparse.csr_array((values, X.indices, X.indptr), X.shape)
            transposed = X.T.tocsr()
            for k in range(0, self.n_rows, _LEAST_ROWS):
                some = slice(k, k + _LEAST_ROWS)
                (X[some] @ transposed).toarray(out=total[some])
            return total
        size = cached_rows(self.n_rows)
        for some in (slice(k, k + size) for k in range(0, self.n_columns, size)):
            z = X[:, some] - centre[some]
            z *= roots[some]
            total += z @ z.T
        return total

    @classmethod
    def gram_cost(cls, width: int, row_size: float) -> float:
        """Nanoseconds a row, which has `row_size` non-zeros in those columns."""
        return width * width / 50
