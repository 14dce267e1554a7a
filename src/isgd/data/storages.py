"""The ways of storing a design matrix. rows.pxd reads those that have rows."""

import mmap
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from isgd._kernels.common import evaluate, scan
from isgd._kernels.solver import gram
from isgd.common.types import ALL, EPSILON, Array, Floats, Integers
from isgd.data.containers import c_ordered_floats
from isgd.data.design import Chosen, Design

# From this many outputs on, a matrix product beats a dot product for each.
_MANY_OUTPUTS = 8
# Below this share of non-zeros, adding up products beats a dense matrix product.
_THIN = 0.12


def _touch_pages(array: Array) -> None:
    np.count_nonzero(array[:: mmap.PAGESIZE // array.itemsize])


def _by_kernel(rows: Design, coef: Floats, intercept: Floats) -> Floats | None:
    """None where a library's matrix product is quicker."""
    is_large = len(coef) >= _MANY_OUTPUTS and rows.n_stored > 8 * rows.n_columns
    if is_large or not coef.flags.c_contiguous:
        return None
    margins = np.empty((rows.n_rows, len(coef)))
    evaluate.margins(rows, coef, intercept, margins)
    return margins


@np.errstate(over="ignore", invalid="ignore")
def _by_scipy(X: Any, coef: Floats, intercept: Floats) -> Floats:
    margins = (X @ coef[0])[:, None] if len(coef) == 1 else X @ coef.T
    margins += intercept
    return margins


class Dense(Design):
    """A NumPy array. Only a map, or one to predict from, is not yet `loaded`."""

    columns = starts = None
    stores_zeros, value_cost, class_cost = True, 0.35, 0.07

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(values, values.shape)

    @property
    def n_stored(self) -> int:
        return self.values.size

    def _with(self, values: Array, is_mapped: bool = False) -> Self:
        return type(self)(values, values.shape, self.epsilon, is_mapped)

    def between(self, start: int, stop: int) -> Self:
        return self._with(self.values[start:stop], self.is_mapped)

    def take(self, rows: Integers) -> Self:
        return self._with(c_ordered_floats(self.values[rows]))

    def loaded(self) -> Self:
        return self._with(c_ordered_floats(self.values))

    def matrix(self) -> Array:
        return self.values

    def page_in(self) -> None:
        _touch_pages(self.values.reshape(-1))

    def first_outside(self, limit: float) -> tuple[int, int, float] | None:
        values = c_ordered_floats(self.values)
        if (bad := scan.first_outside(values, -limit, limit)) < 0:
            return None
        return *divmod(bad, self.n_columns), values.flat[bad]

    def index_of(self, columns: Integers | None) -> Array | None:
        return None if columns is None else columns.astype(np.int32)

    def product(self, coef: Floats, intercept: Floats) -> Floats:
        X = self.values
        margins = _by_kernel(self, coef, intercept) if X.flags.c_contiguous else None
        if margins is not None:
            return margins
        # Blocks bound the copy that float32 needs.
        margins, size = np.empty((len(X), len(coef))), max(2**18 // X.shape[1], 2048)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(X), size):
                block = margins[start : start + size]
                np.matmul(X[start : start + size], coef.T, out=block)
                block += intercept
        return margins


class Csr(Design):
    """Compressed sparse rows, with no column twice in a row.

    `starts` point into `values` and `columns`, which views share whole.
    """

    stores_zeros, value_cost, class_cost = False, 1.3, 0.2

    def __init__(
        self,
        values: Array,
        columns: Array,
        starts: Array,
        n_columns: int,
        epsilon: float | Floats = EPSILON,
        is_mapped: bool = False,
    ) -> None:
        super().__init__(values, (len(starts) - 1, n_columns), epsilon, is_mapped)
        self.columns, self.starts = columns, starts

    @property
    def _stored(self) -> slice:
        return slice(self.starts[0], self.starts[-1])

    @property
    def n_stored(self) -> int:
        return int(self.starts[-1] - self.starts[0])

    def n_pairs(self) -> float:
        sizes = np.diff(self.starts) + 1.0
        return float(sizes @ sizes)

    def between(self, start: int, stop: int) -> Self:
        arrays = self.values, self.columns, self.starts[start : stop + 1]
        return type(self)(*arrays, self.n_columns, self.epsilon, self.is_mapped)

    def take(self, rows: Integers) -> Self:
        X = self.matrix()[rows]
        return type(self)(
            c_ordered_floats(X.data), X.indices, X.indptr, self.n_columns, self.epsilon
        )

    def loaded(self) -> Self:
        if not self.is_mapped:
            return self
        values, columns = self.values[self._stored], self.columns[self._stored]
        arrays = c_ordered_floats(values), columns, self.starts - self.starts[0]
        return type(self)(*arrays, self.n_columns, self.epsilon)

    def matrix(self) -> Any:
        # The constructor would copy a view of a much larger array.
        X = sparse.csr_array((self.n_rows, self.n_columns), dtype=self.values.dtype)
        X.data, X.indices = self.values[self._stored], self.columns[self._stored]
        X.indptr = self.starts - self.starts[0]
        return X

    def page_in(self) -> None:
        _touch_pages(self.values[self._stored])
        _touch_pages(self.columns[self._stored])

    def even_cuts(self, n_parts: int) -> list[int]:
        marks = np.linspace(0, self.n_rows, 64 * n_parts + 1).astype(int)
        work = self.starts[marks] - self.starts[0] + 16 * marks
        shares = np.arange(1, n_parts) / n_parts
        return np.interp(shares * work[-1], work, marks).astype(int).tolist()

    def first_outside(self, limit: float) -> tuple[int, int, float] | None:
        if (bad := scan.first_outside(self.values[self._stored], -limit, limit)) < 0:
            return None
        bad += int(self.starts[0])
        row = int(self.starts.searchsorted(bad, "right")) - 1
        return row, self.columns[bad], self.values[bad]

    def touched_columns(self) -> Integers | slice:
        if not self.touches_few():
            return ALL
        return self.columns[self._stored].astype(np.int64)

    def compacted(self) -> Iterator[tuple[Integers | slice, Design]]:
        """The k-th stored value of a block gets column k."""
        if not (self.n_stored and self.touches_few()):
            yield ALL, self
            return
        size = 2**15 * self.n_rows // self.n_stored + 1
        for start in range(0, self.n_rows, size):
            block = self.between(start, start + size)
            first = block.starts[0]
            own = np.arange(block.n_stored, dtype=self.starts.dtype)
            narrow = Csr(self.values[first:], own, block.starts - first, len(own))
            yield block.touched_columns(), narrow

    def without_empty_columns(self) -> tuple[Integers, Design] | None:
        # With more values a column, the copy would outweigh what the solver saves.
        if self.is_mapped or not 0 < len(self.columns) < 4 * self.n_columns:
            return None
        is_used = np.zeros(self.n_columns, bool)
        is_used[self.columns] = True
        if len(used := np.flatnonzero(is_used)) > self.n_columns // 2:
            return None
        place = np.empty(self.n_columns, self.columns.dtype)
        place[used] = np.arange(len(used))
        epsilon = (
            self.epsilon[used] if isinstance(self.epsilon, np.ndarray) else self.epsilon
        )
        arrays = self.values, place.take(self.columns), self.starts
        return used, Csr(*arrays, len(used), epsilon)

    def product(self, coef: Floats, intercept: Floats) -> Floats:
        margins = _by_kernel(self, coef, intercept)
        return _by_scipy(self.matrix(), coef, intercept) if margins is None else margins

    def gram(
        self,
        chosen: Chosen,
        weights: Sequence[Floats],
        vectors: Floats | None = None,
        basis: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Thin rows add up their products, unless centring would fill them in."""
        width, index = self.width(chosen), self.index_of(chosen.columns)
        rows, centre = chosen.rows, chosen.centre
        probe, counts = rows[:: len(rows) // 256 + 1].copy(), np.zeros(width)
        gram.count(self, index, probe, counts)
        is_thin = counts[:-1].sum() < _THIN * len(probe) * width
        if basis is not None or not is_thin or self._fills_in(rows, centre):
            return super().gram(chosen, weights, vectors, basis)
        halves = np.zeros((len(weights), width, width))
        sums = np.zeros((0 if vectors is None else len(vectors), width))
        size = self.block_rows() // 16 + 1
        for place in (slice(k, k + size) for k in range(0, len(rows), size)):
            for out, factors in (
                *zip(halves, weights, strict=True),
                *zip(sums, () if vectors is None else vectors, strict=True),
            ):
                gram.add(self, centre, index, rows[place], factors[place], out)
        return halves + halves.transpose(0, 2, 1), sums

    def _fills_in(self, rows: Integers, centre: Floats | None) -> bool:
        """Whether one of these rows lacks a column that is centred."""
        if centre is None or not len(columns := np.flatnonzero(centre)):
            return False
        counts = np.zeros(len(columns) + 1)
        gram.count(self, self.index_of(columns), rows, counts)
        return bool(counts.min() < len(rows))

    @classmethod
    def gram_cost(cls, width: int, row_size: float) -> float:
        if row_size < _THIN * width:
            return row_size * row_size / 2
        return super().gram_cost(width, row_size)


class Csc(Design):
    """Compressed sparse columns, which predict without being converted."""

    stores_zeros = has_rows = False
    values: Any

    @property
    def n_stored(self) -> int:
        return self.values.nnz

    def loaded(self) -> Csr:
        X = self.values.tocsr()
        return Csr(X.data, X.indices, X.indptr, self.n_columns)

    def first_outside(self, limit: float) -> tuple[int, int, float] | None:
        return self.loaded().first_outside(limit)

    def compacted(self) -> Iterator[tuple[Integers | slice, Design]]:
        X = self.values
        if not (X.nnz and self.touches_few()):
            yield ALL, self
            return
        filled = np.flatnonzero(X.indptr[1:] != X.indptr[:-1])
        starts = np.append(X.indptr.take(filled), X.indptr[-1])
        shape = (self.n_rows, len(filled))
        yield filled, Csc(sparse.csc_array((X.data, X.indices, starts), shape), shape)

    def product(self, coef: Floats, intercept: Floats) -> Floats:
        return _by_scipy(self.values, coef, intercept)
