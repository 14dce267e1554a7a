"""The terms of a stream, which new keys, levels and pairs join as they come.

An `Encoding` keeps a term's coefficients together. Here a new one takes the stream's
next column, so that nothing moves, and `order()` leads from one layout to the other.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from isgd._kernels.events import events
from isgd.common.types import Array, Floats
from isgd.data import codes
from isgd.data.codes import Coded, require_few
from isgd.data.columns import ColumnReader
from isgd.data.encoding import Encoding
from isgd.data.factors import RADIX, Factor, Pairs, unlike_error
from isgd.data.names import spelled
from isgd.data.storages import Csr
from isgd.data.table import Table, Term, product_of
from isgd.data.term_options import crossed_pairs, listed_columns
from isgd.data.validation import MAX_COLUMNS


class Vocabulary(events.Terms):
    """A field is known by its key: a column's name, or else its position.

    >>> vocabulary = Vocabulary.blank("from_dtype", None, "area")
    >>> vocabulary.entries({"area": "B", "age": 30.0}, True)[1]
    array([0, 1])
    >>> vocabulary.entries({"age": 41.0, "area": "A"}, True)[1]
    array([2, 1])
    >>> list(vocabulary.encoding().feature_names), vocabulary.order()
    (['area=B', 'area=A', 'age'], array([0, 2, 1]))
    """

    def __init__(self, names: list[object] | None) -> None:
        self._names, self.most_levels = names, codes.MAX_LEVELS
        self.is_named = names is not None and len(set(names)) == len(names)

    @classmethod
    def blank(cls, categorical: Any, interactions: Any, first_key: object) -> Self:
        """For a stream that starts with a dictionary. Options name its keys."""
        blank, find = cls([]), partial(_listed_key, first_key)
        blank.listed, blank.is_open = listed_columns(categorical, find), True
        blank.cross(crossed_pairs(interactions, find))
        return blank

    @classmethod
    def of(cls, encoding: Encoding) -> Self:
        """With the same layout, and the same totals."""
        found, totals = cls(encoding.names), []
        keys = encoding.names if found.is_named else range(encoding.n_inputs)
        assert keys is not None
        found.n_rows = encoding.n_rows
        for j, key in enumerate(keys):
            field = found.add_field(key, j in encoding.factors)
            field.n_rows = encoding.n_rows - (j in encoding.gaps)
        found.cross([(keys[a], keys[b]) for a, b in encoding.interactions])
        owners = [*found.fields.values(), *found.crossed]
        for term, own in zip(encoding.terms, owners, strict=True):
            levels = encoding.levels_of(term)
            if isinstance(levels, Pairs):
                found.extend(own, (levels.left * RADIX + levels.right).tolist())
            elif levels is not None and len(term) == 1:
                found.extend(own, levels.levels)
            else:
                found.fill(own, 1 if levels is None else len(levels))
            totals.append(np.zeros(1) if levels is None else levels.totals)
        found.arrange(np.arange(found.size), np.concatenate([[], *totals]))
        return found

    def cross(self, pairs: Sequence[tuple[object, object]]) -> None:
        """List all interactions, among which are those that it has."""
        known = {term.key: term for term in self.crossed}
        self.crossed[:] = [known.get(pair) or events.Term(pair, True) for pair in pairs]

    def forget_rows(self) -> None:
        """For an encoding of rows that `count` is yet to see."""
        self.arrange(self.order(), np.zeros(self.size))
        self.n_rows = 0
        for field in self.fields.values():
            field.n_rows = 0

    def take_options(self, categorical: Any, interactions: Any) -> None:
        """Raise unless they ask for nothing but its own factors and pairs."""
        keys = [*self.fields]
        has_integers = self.is_open and not (keys and isinstance(keys[0], str))

        def key_of(_: str, given: Any) -> Any:
            is_position = isinstance(given, Integral) and not has_integers
            return keys[given] if is_position and 0 <= given < len(keys) else given

        listed = listed_columns(categorical, key_of)
        if crossed_pairs(interactions, key_of) != [term.key for term in self.crossed]:
            raise terms_changed()
        if any(self.fields[key].index is None for key in listed & self.fields.keys()):
            raise terms_changed()
        self.listed = listed

    # The layout of the coefficients.

    @property
    def terms(self) -> list[events.Term]:
        """Those that have columns."""
        return [*self.fields.values(), *(term for term in self.crossed if term.size)]

    @property
    def names(self) -> list[object] | None:
        return [*self.fields] if self.is_named else self._names

    @property
    def is_plain(self) -> bool:
        """Whether its columns are just numbers, in the order of their keys."""
        fields = self.fields.values()
        return not self.crossed and all(field.index is None for field in fields)

    @property
    def is_array(self) -> bool:
        """Whether it needs no encoding: its columns are like an array's."""
        if any(term.size for term in self.crossed):
            return False
        return all(
            field.index is None and (isinstance(key, str) or key == field.position)
            for key, field in self.fields.items()
        )

    def encoding(self) -> Encoding:
        """As it stands, at a cost of O(columns)."""
        totals, factors, pairs, interactions = self.totals(), {}, {}, []
        for term in self.terms:
            if not self._is_field(term):
                a, b = (self.fields[key].position for key in term.key)
                interactions.append((a, b))
            if not term.levels:
                continue
            own = totals[term.columns_at(np.arange(term.size, dtype=np.int32))]
            if self._is_field(term):
                factors[term.position] = Factor.indexed([*term.levels], own, term.index)
            else:
                pairs[a, b] = Pairs(*np.divmod(term.levels, RADIX), own)
        fields = [*self.fields.values()]
        gaps = tuple(j for j in factors if fields[j].n_rows < self.n_rows)
        layout = self.names, len(fields), interactions
        return Encoding(*layout, factors, pairs, [], self.n_rows, gaps=gaps)

    def _is_field(self, term: events.Term) -> bool:
        return self.fields.get(term.key) is term

    def fields_of(self, term: events.Term) -> list[events.Term]:
        return [term] if self._is_field(term) else [self.fields[k] for k in term.key]

    def name_of(self, field: events.Term) -> str:
        return str(field.key) if self.is_named else f"x{field.key}"

    def __getitem__(self, column: int) -> str:
        """The name of a column's coefficient."""
        fields = self.fields_of(term := self.owners[column])
        place = term.place_of(column)
        has_pairs = len(fields) == 2 and term.levels
        places = divmod(term.levels[place], RADIX) if has_pairs else (place, place)
        return ":".join(
            spelled(self.name_of(field), field.levels[at])
            if field.levels
            else self.name_of(field)
            for field, at in zip(fields, places, strict=False)
        )

    # Reading rows.

    @contextmanager
    def joining(self) -> Iterator[None]:
        """Nothing joins unless the block ends well."""
        size = self.size
        try:
            yield
        except BaseException:
            self.truncate(size)
            raise

    def require_few(self, start: int, n_outputs: int) -> None:
        """Check the terms that have grown since it had `start` columns."""
        if len(self.fields) > codes.MAX_LEVELS:
            raise ValueError(
                f"The stream has over {codes.MAX_LEVELS:,} keys, which is the limit. "
                "Group the rare ones, or hash them with FeatureHasher."
            )
        if self.size * n_outputs > MAX_COLUMNS:
            raise ValueError(
                f"The stream has over {MAX_COLUMNS:,} coefficients, which is the "
                "limit. Group rare levels, or hash them with FeatureHasher."
            )
        for term in set(self.owners[start:]):
            require_few(f"The field {term.key!r}", term.size)

    def rows(
        self, X: ColumnReader, weight: Floats | None, *, joins: bool
    ) -> tuple[Csr, bool]:
        """A table's rows, and whether they lack an unseen level or pair."""
        keys = X.names if self.is_named and X.names else [*self.fields]
        found: dict[Any, tuple[Array | None, Array | None]] = {}  # places, values
        joins = joins and X.n_rows > 0 and (weight is None or bool(weight.any()))
        for j, key in enumerate(keys):
            if (field := self.fields.get(key)) is None:
                if not joins:
                    continue
                is_factor = key in self.listed or X.kind(j) != "other"
                field = self.add_field(key, is_factor)
                self.fill(field, int(not is_factor))
            if field.index is None:
                found[key] = None, X.numbers(j)[0]
            else:
                own = self._places(field, X.title(j), X.coded(j), weight, joins)
                found[key] = own, None
        parts = [(self.fields[key], *own) for key, own in found.items()]
        parts.sort(key=lambda part: part[0].position)
        for term in self.crossed:
            if joins:
                self._add_slopes(term, found.keys() >= {*term.key})
            if found.keys() >= {*term.key}:
                sides = [found[key] for key in term.key]
                parts.append((term, *self._product(term, sides, weight, joins)))
        has_unseen = any(
            own is not None and own.min(initial=0) < 0 for _, own, _ in parts
        )
        terms = [_in_columns(*part, self.size) for part in parts if part[0].size]
        # A table ends where its last term does.
        terms.append(Term(self.size, 1, np.full(X.n_rows, -1, np.int32), None))
        rows = Table(terms, X.n_rows).loaded().csr
        return Csr(rows.values, rows.columns, rows.starts, self.size), has_unseen

    def _places(
        self,
        term: events.Term,
        name: str,
        column: Coded,
        weight: Floats | None,
        joins: bool,
    ) -> Array:
        """Each row's level, or −1. New ones join in the dtype's order, or sorted."""
        assert term.index is not None
        used = column.candidates() if weight is None else column.totals(name, weight)[0]
        if weight is None and column.codes.min(initial=0) >= 0:
            used = used[:-1]
        levels = column.levels(used)
        places = term.places_of(levels)
        if len(new := np.flatnonzero(places < 0)) and joins:
            is_new = np.zeros(column.size + 1, bool)
            is_new[used[new]] = True
            only = is_new[column.codes]
            joining = Factor.of(name, column._replace(codes=column.codes[only]), None)
            for level in joining.levels[:2] + joining.levels[-2:]:
                if not term.is_like(level):
                    raise unlike_error(name, level, term.levels)
            self.extend(term, joining.levels)
            places[new] = term.places_of([levels[k] for k in new])
        return column.recoded(used, places)

    def _add_slopes(self, term: events.Term, is_present: bool) -> None:
        """An interaction with a number keeps up with the other field's levels."""
        if is_present or term.size:
            left, right = self.fields_of(term)
            if left.index is None or right.index is None:
                self.fill(term, max(left.size, right.size))

    def _product(
        self,
        term: events.Term,
        sides: list[tuple[Array | None, Array | None]],
        weight: Floats | None,
        joins: bool,
    ) -> tuple[Array | None, Array | None]:
        places = [own for own, _ in sides if own is not None]
        if numbers := [own for _, own in sides if own is not None]:
            return places[0] if places else None, product_of(numbers)
        name, pairs = f"The interaction {term.key!r}", Pairs.coded(*places)
        return self._places(term, name, pairs, weight, joins), None


def _in_columns(
    term: events.Term, places: Array | None, values: Array | None, size: int
) -> Term:
    own = term.columns_at(np.zeros(1, np.int32) if places is None else places)
    if places is None:
        return Term(int(own[0]), 1, None, values)
    return Term(0, size, own, values)


def _listed_key(first_key: object, option: str, key: Any) -> Any:
    is_text = isinstance(key if first_key is None else first_key, str)
    if isinstance(key, str if is_text else Integral):
        return str(key) if is_text else int(key)
    raise ValueError(
        f"{option} lists {key!r}, but x has keys like {first_key!r}. A dictionary has "
        "no positions, so list its keys."
    )


def terms_changed() -> ValueError:
    return ValueError(
        "categorical_features or interactions has changed since the model was "
        "trained. Call fit, or start again with a clone."
    )
