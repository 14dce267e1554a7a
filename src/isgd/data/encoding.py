"""From the columns of a frame to those of the design.

A *term* is a column of the frame, or after all of those an interaction of two. It has
a coefficient for each level or pair of levels, or just one if it is of numbers alone.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from isgd._kernels.solver import levels as kernel
from isgd.common.types import EPSILON, Array, Data, Floats
from isgd.data.columns import Columns
from isgd.data.factors import Factor, Pairs
from isgd.data.table import Table, Term
from isgd.data.unseen import Unseen, UnseenRows
from isgd.data.validation import MAX_COLUMNS

Pair: TypeAlias = tuple[int, int]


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
        X = Columns.of(X)
        listed = listed_columns(categorical, X.position)
        kinds = {j: X.kind(j) for j in range(X.n_columns) if j not in listed}
        declared = {j for j, kind in kinds.items() if kind != "other"}
        factors = dict.fromkeys(sorted(listed | declared), Factor([], np.empty(0)))
        text = [j for j, kind in kinds.items() if kind == "text"]
        crossed = crossed_pairs(interactions, X.position)
        if own := [a for a, b in crossed if a == b and a in factors]:
            raise ValueError(f"interactions pairs {X.title(own[0])} with itself.")
        blank = cls(X.names, X.n_columns, crossed, factors, {}, text, 0)
        return blank.relearned(X, weight)

    def relearned(self, X: Data, weight: Floats | None = None) -> "Encoding":
        """The same terms, with the levels of these rows alone."""
        X = self._columns_of(X)
        factors = {j: Factor.of(X.title(j), X.coded(j), weight) for j in self.factors}
        crossed = [pair for pair in self.interactions if set(pair) <= factors.keys()]
        codes = {
            j: factors[j].codes(X.title(j), X.coded(j))
            for j in {j for pair in crossed for j in pair}
        }
        pairs = {
            (a, b): Pairs.of(self.title((a, b)), codes[a], codes[b], weight)
            for a, b in crossed
        }
        n_rows = X.n_rows if weight is None else int(np.count_nonzero(weight))
        return replace(self, factors=factors, pairs=pairs, n_rows=n_rows)

    @staticmethod
    def merged(parts: Sequence["Encoding"]) -> "Encoding":
        """Of all the rows, from one encoding `relearned` on each block."""
        first, pairs = parts[0], {}
        factors = {
            j: Factor.merged(first.title((j,)), [part.factors[j] for part in parts])
            for j in first.factors
        }
        for pair in first.pairs:
            found = [part._pairs_among(factors, pair) for part in parts]
            fields = zip(
                *((one.left, one.right, one.totals) for one in found), strict=True
            )
            pairs[pair] = Pairs.of(first.title(pair), *map(np.concatenate, fields))
        n_rows = sum(part.n_rows for part in parts)
        return replace(first, factors=factors, pairs=pairs, n_rows=n_rows)

    def _pairs_among(self, factors: dict[int, Factor], pair: Pair) -> Pairs:
        own = self.pairs[pair]
        left, right = (
            factors[j].find(self.factors[j].levels).astype(np.int64) for j in pair
        )
        return Pairs(left[own.left], right[own.right], own.totals)

    def refuse_ambiguous(self) -> None:
        """Text that is all numbers, or nearly all different, unless it was listed."""
        for j in self.unlisted:
            self.factors[j].refuse_ambiguous(self.title((j,)), self.n_rows)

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

    def label(self, j: int) -> object:
        return j if self.names is None else self.names[j]

    def title(self, term: tuple[int, ...]) -> str:
        labels = " and ".join(repr(self.label(j)) for j in term)
        return (
            f"X's column {labels}" if len(term) == 1 else f"The interaction of {labels}"
        )

    @property
    def categories(self) -> dict[object, list[Any]]:
        """Each factor's levels in the order of the coefficients; None is missing."""
        return {self.label(j): [*one.levels] for j, one in self.factors.items()}

    @property
    def feature_names(self) -> "FeatureNames":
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

    def bases(self, fit_intercept: bool = True) -> Array:
        """`is_base` where nothing is penalised."""
        return self.with_bases(np.ones(self.n_columns, bool), fit_intercept).is_base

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
        X = self._columns_of(X)
        codes = {
            j: one.codes(X.title(j), X.coded(j)) for j, one in self.factors.items()
        }
        terms, epsilons, unseen = [], [], []
        for term, first, stop in zip(
            self.terms, self.starts, self.starts[1:], strict=False
        ):
            numbers = [X.numbers(j) for j in term if j not in codes]
            values = numbers[0][0] if numbers else None
            if len(numbers) == 2:
                with np.errstate(all="ignore"):  # refused later, by name
                    values = np.multiply(numbers[0][0], numbers[1][0], dtype=float)
            levels, sides = self.levels_of(term), [codes[j] for j in term if j in codes]
            own = sides[0] if sides else None
            if isinstance(levels, Pairs):
                own = levels.codes(*sides)
            if own is not None and own.min(initial=0) < 0:
                found = Term(first, stop - first, own, values)
                unseen.append(self._unseen(X, term, found, sides))
            if own is not None and empty is not None and empty[first:stop].any():
                lookup = np.arange(-1, stop - first, dtype=np.int32)
                lookup[1:][empty[first:stop]] = -1
                is_shared = any(term[0] in pair for pair in self.interactions)
                own = kernel.translated(own, lookup, None if is_shared else own)
            terms.append(Term(first, stop - first, own, values))
            epsilons.append(max((epsilon for _, epsilon in numbers), default=EPSILON))
        is_uniform = len(set(epsilons)) == 1
        epsilon = (
            epsilons[0] if is_uniform else np.repeat(epsilons, np.diff(self.starts))
        )
        return Table(terms, X.n_rows, epsilon), Unseen(unseen)

    def fill_unseen(self, coefs: Floats, rows: Any, weight: Floats | None) -> None:
        """Give levels that have no weight in the table `rows` their term's mean effect.

        A model of some of the training rows then scores the others as new ones.
        """
        for term in rows.terms:
            if term.codes is not None:
                # The rows of base levels have the code −1, and an effect of 0.
                totals = np.bincount(term.codes + 1, weight, term.width + 1)
                own = coefs[..., term.span]
                unseen = (totals[1:] == 0) & ~self.is_base[term.span]
                own[..., unseen] = (own @ totals[1:] / totals.sum())[..., None]

    def _unseen(
        self, X: Columns, term: tuple[int, ...], found: Term, sides: list[Array]
    ) -> UnseenRows:
        levels = self.levels_of(term)
        assert found.codes is not None and levels is not None
        rows = np.flatnonzero(found.codes < 0)
        factors = [j for j in term if j in self.factors]
        for j in set(term).intersection(self.gaps):
            if self.factors[j].find([None])[0] < 0:  # as a frame shows an absent key
                rows = rows[X.coded(j).codes[rows] >= 0]
        sides = [side[rows] for side in sides]
        # An interaction speaks only of new pairs: new levels are their column's news.
        news = rows if len(term) == 1 else rows[np.min(sides, axis=0) >= 0]
        notice = None
        if len(news):
            shown = [
                X.coded(j).levels(X.coded(j).codes[news[:1]].astype(np.int64))[0]
                for j in factors
            ]
            example = " with ".join(map(repr, shown))
            notice = f"{self.title(term)} has unseen levels, such as {example}."
        margins = [
            (side, self.factors[j].totals)
            for j, side in zip(factors, sides, strict=True)
        ]
        return UnseenRows(rows, found.at(rows), levels, margins, notice)

    def _columns_of(self, X: Data) -> Columns:
        X = Columns.of(X)
        if X.n_columns != self.n_inputs:
            raise ValueError(
                f"X has {X.n_columns} columns, but it had {self.n_inputs} in training."
            )
        for given, known in zip(X.names or (), self.names or (), strict=False):
            if given != known:
                raise ValueError(
                    f"X has the column {given!r} where it had {known!r} in training."
                )
        return X


class FeatureNames(Sequence[str]):
    """One for each coefficient, spelled only when it is asked for."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding

    def __len__(self) -> int:
        return self._encoding.n_columns

    def __getitem__(self, index: Any) -> Any:
        if isinstance(found := range(len(self))[index], range):
            return [self[column] for column in found]
        k = bisect_right(starts := self._encoding.starts, found) - 1
        return self._spelled(k, slice(found - starts[k], found - starts[k] + 1))[0]

    def __iter__(self) -> Any:
        for k in range(len(self._encoding.terms)):
            yield from self._spelled(k, slice(None))

    def _spelled(self, k: int, some: slice) -> list[str]:
        encoding = self._encoding
        levels, sides = encoding.levels_of(term := encoding.terms[k]), []
        size = len(range(1 if levels is None else len(levels))[some])
        for side, j in enumerate(term):
            name = f"x{j}" if encoding.names is None else str(encoding.names[j])
            if j not in encoding.factors:
                sides.append([name] * size)
                continue
            known = encoding.factors[j].levels
            if isinstance(levels, Pairs):
                shown = [known[at] for at in (levels.left, levels.right)[side][some]]
            else:
                shown = known[some]
            sides.append([spelled(name, one) for one in shown])
        return [*map(":".join, zip(*sides, strict=True))]


def spelled(name: str, level: object) -> str:
    return f"{name}={'<missing>' if level is None else level}"


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def listed_columns(categorical: Any, find: Callable[[str, Any], Any]) -> set[Any]:
    """`find` takes an option's name and what it lists, and gives the column."""
    if isinstance(categorical, str) and categorical == "from_dtype":
        return set()
    if not _is_list(categorical):
        raise ValueError(
            'categorical_features must be "from_dtype" or a list of names or '
            f"positions, got {categorical!r}."
        )
    return {find("categorical_features", key) for key in categorical}


def crossed_pairs(interactions: Any, find: Callable[[str, Any], Any]) -> list[Pair]:
    given = [] if interactions is None else interactions
    found: list[Pair] = []
    for pair in given if _is_list(given) else [given]:
        if not (_is_list(pair) and len(keys := [*pair]) == 2):
            raise ValueError(
                'interactions must list pairs of columns, as in [("area", "age")], '
                f"but it has {pair!r}."
            )
        a, b = (find("interactions", key) for key in keys)
        if (a, b) in found or (b, a) in found:
            raise ValueError(f"interactions lists {pair!r} twice.")
        found.append((a, b))
    return found
