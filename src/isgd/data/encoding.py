"""From the columns of a frame to those of the design.

A *term* is a column of the frame, or after all of those an interaction of two. It has
a coefficient for each level or pair of levels, or just one if it is of numbers alone.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from isgd._kernels.solver import levels as kernel
from isgd.common.types import EPSILON, Array, Data, Floats
from isgd.data.ambiguous import refuse_ambiguous
from isgd.data.columns import ColumnReader
from isgd.data.factors import Factor, Pairs
from isgd.data.names import FeatureNames, title_of
from isgd.data.table import Table, Term, product_of
from isgd.data.term_options import Pair, crossed_pairs, listed_columns
from isgd.data.unseen import Unseen, unseen_rows
from isgd.data.validation import MAX_COLUMNS, require_same_columns


@dataclass(frozen=True, eq=False)
class Encoding:
    """The levels of the training rows. Columns are known by position.

    >>> X = np.array([[0.5, 7], [1.5, 9], [2.5, 7]])
    >>> list(Encoding.learn(X, categorical=[1], interactions=[(1, 0)]).feature_names)
    ['x0', 'x1=7', 'x1=9', 'x1=7:x0', 'x1=9:x0']
    """

    names: list[object] | None
    n_inputs: int
    interactions: list[Pair]
    factors: dict[int, Factor]
    pairs: dict[Pair, Pairs]  # of the interactions of two factors
    unlisted: list[int]  # the factors that are merely text
    n_rows: int  # of positive weight
    based: tuple[int, ...] = ()  # the terms that have a base level
    host: int | None = None  # the factor whose levels stand for the intercept
    gaps: tuple[int, ...] = ()  # the factors whose key some event lacked

    def __post_init__(self) -> None:
        if self.n_columns > MAX_COLUMNS:
            raise ValueError(
                f"X has {self.n_columns:,} numbers and levels; the limit is "
                f"{MAX_COLUMNS:,}."
            )

    # Learning.

    @classmethod
    def learn(
        cls,
        X: Data,
        categorical: Any = "from_dtype",
        interactions: Any = None,
        weight: Floats | None = None,
    ) -> "Encoding":
        """Rows of weight 0 add no level. Follow it with `refuse_ambiguous`."""
        X = ColumnReader.of(X)
        listed = listed_columns(categorical, X.position)
        kinds = {j: X.kind(j) for j in range(X.n_columns) if j not in listed}
        declared = {j for j, kind in kinds.items() if kind != "other"}
        text = [j for j, kind in kinds.items() if kind == "text"]
        crossed, coded = crossed_pairs(interactions, X.position), listed | declared
        if own := [a for a, b in crossed if a == b and a in coded]:
            raise ValueError(f"interactions pairs {X.title(own[0])} with itself.")
        factors = {j: Factor.of(X.title(j), X.coded(j), weight) for j in sorted(coded)}
        both = [pair for pair in crossed if set(pair) <= coded]
        codes = {
            j: factors[j].codes(X.title(j), X.coded(j)) for j in set().union(*both)
        }
        pairs = {
            (a, b): Pairs.of(title_of(X.names, (a, b)), codes[a], codes[b], weight)
            for a, b in both
        }
        n_rows = X.n_rows if weight is None else int(np.count_nonzero(weight))
        return cls(X.names, X.n_columns, crossed, factors, pairs, text, n_rows)

    @staticmethod
    def merged(parts: Sequence["Encoding"]) -> "Encoding":
        """Of all the rows, from an encoding of each block with the same terms."""
        first, pairs = parts[0], {}
        factors = {
            j: Factor.merged(first.title((j,)), [part.factors[j] for part in parts])
            for j in first.factors
        }
        for pair in first.pairs:
            found = [part._pairs_among(factors, pair) for part in parts]
            fields = map(np.concatenate, zip(*found, strict=True))
            pairs[pair] = Pairs.of(first.title(pair), *fields)
        n_rows = sum(part.n_rows for part in parts)
        return replace(first, factors=factors, pairs=pairs, n_rows=n_rows)

    def _pairs_among(self, factors: dict[int, Factor], pair: Pair) -> tuple[Array, ...]:
        """The fields of its `Pairs`, with places among the levels of `factors`."""
        own = self.pairs[pair]
        left, right = (factors[j].find(self.factors[j].levels) for j in pair)
        return left[own.left], right[own.right], own.totals

    def refuse_ambiguous(self) -> None:
        """Text that is all numbers, or nearly all different, unless it was listed."""
        for j in self.unlisted:
            refuse_ambiguous(self.title((j,)), self.factors[j].levels, self.n_rows)

    # The layout of the coefficients.

    @cached_property
    def terms(self) -> list[tuple[int, ...]]:
        return [*((j,) for j in range(self.n_inputs)), *self.interactions]

    def levels_of(self, term: tuple[int, ...]) -> Factor | Pairs | None:
        factors = [self.factors[j] for j in term if j in self.factors]
        if len(factors) == 2:
            return self.pairs.get((term[0], term[1]))
        return factors[0] if factors else None

    @cached_property
    def starts(self) -> list[int]:
        """Each term's first coefficient, and then their number."""
        levels = map(self.levels_of, self.terms)
        return [
            *accumulate((1 if one is None else len(one) for one in levels), initial=0)
        ]

    def span(self, k: int) -> slice:
        return slice(self.starts[k], self.starts[k + 1])

    def term_at(self, column: int) -> tuple[int, ...]:
        return self.terms[bisect_right(self.starts, column) - 1]

    @property
    def n_columns(self) -> int:
        return self.starts[-1]

    @property
    def is_plain(self) -> bool:
        """Whether the design is just the frame's numbers."""
        return not (self.factors or self.interactions)

    def title(self, term: tuple[int, ...]) -> str:
        return title_of(self.names, term)

    @property
    def categories(self) -> dict[object, list[Any]]:
        """Each factor's levels in the order of the coefficients; None is missing."""
        labels = self.names or range(self.n_inputs)
        return {labels[j]: [*one.levels] for j, one in self.factors.items()}

    @property
    def feature_names(self) -> FeatureNames:
        return FeatureNames(self)

    @cached_property
    def all_names(self) -> Array:
        names = np.fromiter(self.feature_names, object, self.n_columns)
        names.flags.writeable = False
        return names

    # Base levels.

    def with_bases(self, is_free: Array, fit_intercept: bool) -> "Encoding":
        """A term gets a base if it and the terms that span that are all unpenalised.

        `is_free` says which coefficients are. Without an intercept, the levels of the
        first such factor take its place. A factor with `gaps` has absence for a base.
        """
        free = np.logical_and.reduceat(is_free, self.starts[:-1])
        free[[*self.gaps]] = False
        based = [j for j in self.factors if free[j]]
        host = based.pop(0) if based and not fit_intercept else None
        for k, pair in enumerate(self.interactions, self.n_inputs):
            numbers = [j for j in pair if j not in self.factors]
            is_whole = len(numbers) < 2 and set(pair).isdisjoint(self.gaps)
            if is_whole and free[[k, *(numbers or pair)]].all():
                based.append(k)
        return replace(self, based=tuple(based), host=host)

    @cached_property
    def is_base(self) -> Array:
        """Which coefficients are held at 0: first levels, their slopes and pairs."""
        is_base = np.zeros(self.n_columns, bool)
        for k in self.based:
            levels, own = self.levels_of(self.terms[k]), is_base[self.span(k)]
            if isinstance(levels, Pairs):
                left, right = (self.factors[j].base() for j in self.terms[k])
                own[:] = (levels.left == left) | (levels.right == right)
            elif levels is not None:
                own[levels.base()] = True
        return is_base

    def rebased(self, coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        """The same margins with each base at 0. `coef` is by output and column."""
        coef, constant = coef.copy(), np.zeros(len(coef))
        for k in reversed(self.based):
            term, own = self.terms[k], coef[:, self.span(k)]
            if isinstance(levels := self.levels_of(term), Pairs):
                sides = [*zip(term, (levels.left, levels.right), strict=True)]
                for (j, side), (other, across) in (sides, sides[::-1]):
                    moved = np.zeros((len(coef), len(self.factors[j])))
                    at_base = across == self.factors[other].base()
                    moved[:, side[at_base]] = own[:, at_base]
                    own -= moved[:, side]
                    coef[:, self.span(j)] += moved
            elif levels is not None:
                own -= (shift := own[:, levels.base()].copy())[:, None]
                numbers = [j for j in term if j not in self.factors]
                target = coef[:, self.starts[numbers[0]]] if numbers else constant
                target += shift
        if self.host is None:
            return coef, intercept + constant
        coef[:, self.span(self.host)] += constant[:, None]
        return coef, intercept

    # Applying.

    def apply(self, X: Data, empty: Array | None = None) -> tuple[Table, Unseen]:
        """The design, in which unseen levels and `empty` columns have no entries.

        The second result adds the mean effects of unseen levels to a prediction.
        """
        X = ColumnReader.of(X)
        require_same_columns(X.n_columns, X.names, self.n_inputs, self.names)
        codes = {
            j: one.codes(X.title(j), X.coded(j)) for j, one in self.factors.items()
        }
        terms, epsilons, unseen = [], [], []
        for term, (first, stop) in zip(self.terms, pairwise(self.starts), strict=True):
            numbers = [X.numbers(j) for j in term if j not in codes]
            values = product_of([array for array, _ in numbers])
            levels, sides = self.levels_of(term), [codes[j] for j in term if j in codes]
            own = sides[0] if sides else None
            if isinstance(levels, Pairs):
                own = levels.codes(*sides)
            if own is not None and own.min(initial=0) < 0:
                found = Term(first, stop - first, own, values)
                unseen.append(unseen_rows(self, X, term, found, sides))
            if own is not None and empty is not None and empty[first:stop].any():
                lookup = np.arange(-1, stop - first, dtype=np.int32)
                lookup[1:][empty[first:stop]] = -1
                is_shared = any(term[0] in pair for pair in self.interactions)
                own = kernel.translated(own, lookup, None if is_shared else own)
            terms.append(Term(first, stop - first, own, values))
            epsilons.append(max((epsilon for _, epsilon in numbers), default=EPSILON))
        is_uniform, widths = len(set(epsilons)) == 1, np.diff(self.starts)
        epsilon = epsilons[0] if is_uniform else np.repeat(epsilons, widths)
        return Table(terms, X.n_rows, epsilon), Unseen(unseen)
