"""A design of numbers and factors, read in place by columns."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from isgd._kernels.common import scan
from isgd._kernels.solver import levels, table_rows, table_sweep
from isgd.common.types import ALL, EPSILON, Array, Floats, Integers
from isgd.data.design import Chosen, Design, Moments, cached_rows
from isgd.data.storages import Csr
from isgd.data.symmetric import Symmetric
from isgd.data.table_gram import counted_gram

# A Gram matrix is counted from rows that have up to this many entries at a time.
_COUNTED_VALUES = 2**24


class Term(NamedTuple):
    """The `width` columns from `first` on: row i has values[i] in column codes[i].

    A number has no `codes`, a factor no `values`, and a slope for each level both.
    A row with the code −1 has no entry. That is how a base level keeps a column, which
    is empty, so that its coefficient stays 0.
    """

    first: int
    width: int
    codes: Array | None  # contiguous int32, from −1 to width − 1
    values: Array | None  # contiguous float64 or float32

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.width)

    def at(self, rows: Integers | slice) -> "Term":
        first, width, codes, values = self
        codes = None if codes is None else codes[rows]
        return Term(first, width, codes, None if values is None else values[rows])


def product_of(numbers: Sequence[Array]) -> Array | None:
    """The `values` of a term that has up to two columns of numbers."""
    if len(numbers) < 2:
        return numbers[0] if numbers else None
    with np.errstate(all="ignore"):  # refused later, by name
        return np.multiply(numbers[0], numbers[1], dtype=float)


class Table(Design):
    """`terms` cover the columns in order. A row costs one entry for each term.

    Like a memory map it is read block by block, and only a `loaded` block has rows.
    """

    stores_zeros, value_cost, class_cost = False, 1.5, 0.3
    row_cost, pair_cost = 6.0, 0.7
    first_row = -1  # its terms hold no other rows
    sweep_kernel = staticmethod(table_sweep.accumulate)
    moments_kernel = staticmethod(table_sweep.add_moments)
    gram_product_kernel = staticmethod(table_sweep.add_gram_product)
    # Only a `loaded` block has entries in these.
    values, columns, is_mapped = np.empty(0), np.empty(0, np.int32), True

    def __init__(
        self, terms: Iterable[Term], n_rows: int, epsilon: float | Floats = EPSILON
    ) -> None:
        self.terms, self.n_rows, self.epsilon = tuple(terms), n_rows, epsilon
        self.n_columns = self.terms[-1].span.stop

    @property
    def n_stored(self) -> int:
        return self.n_rows * len(self.terms)

    @property
    def full_columns(self) -> Array:
        is_full = np.zeros(self.n_columns, bool)
        is_full[[term.first for term in self.terms if term.codes is None]] = True
        return is_full

    def between(self, start: int, stop: int) -> Self:
        if start == 0 and stop >= self.n_rows:
            return self
        terms = (term.at(slice(start, stop)) for term in self.terms)
        return type(self)(terms, len(range(self.n_rows)[start:stop]), self.epsilon)

    def take(self, rows: Integers) -> "TableBlock":
        terms = (term.at(rows) for term in self.terms)
        return TableBlock(terms, len(rows), self.epsilon)

    def loaded(self) -> "TableBlock":
        return TableBlock(self.terms, self.n_rows, self.epsilon)

    def page_in(self) -> None:
        """Compressing a block reads it in order."""

    def block_rows(self, n_outputs: int = 1) -> int:
        """Enough to outweigh a block's work on the columns."""
        most = (2**31 - 1) // len(self.terms)  # for 32-bit `starts`
        return max(super().block_rows(n_outputs), min(4 * self.n_columns, most))

    def first_outside(self, limit: float) -> tuple[int, int, float] | None:
        found = [
            (row, term.first, float(term.values[row]))
            for term in self.terms
            if term.values is not None
            and (row := scan.first_outside(term.values, -limit, limit)) >= 0
        ]
        # A bad number spoils its interactions too, but it comes before them.
        return min(found, default=None)

    def moments(self, weight: Floats | None, total: float) -> Moments:
        """A factor's follow from its levels' weights."""
        found = Moments(*np.empty((4, self.n_columns)))
        for term in self.terms:
            if term.values is not None:
                alone = Table([term._replace(first=0)], self.n_rows)
                own: Sequence[Any] = Design.moments(alone, weight, total)
            else:
                assert term.codes is not None
                totals = levels.totals(term.codes, term.width, weight)
                share = totals[1:] / totals.sum()
                own = share, share * (1 - share), share, share > 0
            for field, values in zip(found, own, strict=True):
                field[term.span] = values
        return found

    def product(self, coef: Floats, intercept: Floats) -> Floats:
        margins = np.empty((len(coef), self.n_rows))
        for line, constant, out in zip(coef, intercept, margins, strict=True):
            table_sweep.product(self, np.ascontiguousarray(line), constant, out)
        return np.ascontiguousarray(margins.T)

    def dense_blocks(
        self, chosen: Chosen, factors: Floats | None = None, n_outputs: int = 1
    ) -> Iterator[tuple[slice, Floats]]:
        """Only the chosen rows are compressed, a block at a time."""
        for first in range(0, len(chosen.rows), size := self.block_rows()):
            rows = self.take(chosen.rows[first : first + size]).csr
            some = chosen._replace(rows=np.arange(rows.n_rows))
            own = None if factors is None else factors[first : first + size]
            for place, z in rows.dense_blocks(some, own, n_outputs):
                yield slice(first + place.start, first + place.start + len(z)), z

    def gram(
        self,
        chosen: Chosen,
        weights: Sequence[Floats],
        vectors: Floats | None = None,
        basis: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Numbers by numbers through BLAS, and all that has codes by counting."""
        rows, columns, centre = chosen
        slots = self.index_of(np.arange(self.n_columns) if columns is None else columns)
        assert slots is not None
        used = [term for term in self.terms if slots[term.span].max() >= 0]
        coded = [term for term in used if term.codes is not None]
        if basis is not None or self._centres_codes(centre):
            return super().gram(chosen, weights, vectors, basis)
        numbers, width = [one for one in used if one.codes is None], self.width(chosen)
        dense = np.array([*(slots[term.first] for term in numbers), width - 1])
        factors = [*weights, *(() if vectors is None else vectors)]
        halves = np.zeros((len(weights), width, width))
        crossed = np.zeros((len(factors), width, len(dense)))  # Σ w z (numbers, 1)'
        size = cached_rows(len(dense))
        room = np.empty((min(size, len(rows)), len(dense)))
        for start in range(0, len(rows), size):
            some, z = rows[start : start + size], room[: len(rows) - start]
            table_rows.gather(self, numbers, centre, some, z)
            for k, factor in enumerate(factors):
                w = np.ascontiguousarray(factor[start : start + size])
                half = halves[k] if k < len(halves) else None
                table_rows.count(self, coded, slots, some, w, z, crossed[k], half)
                crossed[k, dense] += (z.T * w) @ z
        for half, cross in zip(halves, crossed, strict=False):
            cross[dense] /= 2
            half[ALL, dense] += cross
        return halves + halves.transpose(0, 2, 1), crossed[len(weights) :, :, -1]

    def _centres_codes(self, centre: Floats | None) -> bool:
        """As for a factor of one level."""
        coded = (term for term in self.terms if term.codes is not None)
        return centre is not None and any(centre[term.span].any() for term in coded)

    def symmetric_gram(
        self, columns: Integers | None, centre: Floats | None, weights: Floats
    ) -> Symmetric:
        if self._centres_codes(centre):
            return super().symmetric_gram(columns, centre, weights)
        slots = self.index_of(np.arange(self.n_columns) if columns is None else columns)
        assert slots is not None
        size = _COUNTED_VALUES // len(self.terms) + 1
        parts = (
            counted_gram(self.between(k, k + size), slots, centre, weights[k:][:size])
            for k in range(0, self.n_rows, size)
        )
        return reduce(add, parts)

    @classmethod
    def gram_cost(cls, width: int, row_size: float) -> float:
        is_dense = row_size > width  # as a softmax says of its products
        return super().gram_cost(width, row_size) if is_dense else row_size**2 / 2


class TableBlock(Table):
    """Few enough rows to compress, which happens when a kernel first asks for them."""

    is_mapped = False

    @cached_property
    def csr(self) -> Csr:
        """Numbers are stored in every row, zeros included."""
        values, columns = np.empty(self.n_stored), np.empty(self.n_stored, np.int32)
        starts = np.empty(self.n_rows + 1, np.int32)
        table_rows.compress(self, values, columns, starts)
        arrays = values[: starts[-1]], columns[: starts[-1]], starts
        return Csr(*arrays, self.n_columns, self.epsilon)

    @property
    def values(self) -> Array:  # type: ignore[override]
        return self.csr.values

    @property
    def columns(self) -> Array:  # type: ignore[override]
        return self.csr.columns

    @property
    def starts(self) -> Array:
        return self.csr.starts

    def loaded(self) -> Self:
        return self

    def matrix(self) -> Any:
        return self.csr.matrix()
