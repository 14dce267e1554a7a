"""Levels that training never saw get the mean effect of the training rows.

A row's margin is then the mean of the margins that it would have with each training
row's level. A pair of levels that never occurred has its interaction's mean effect.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isgd.common.types import Array, Floats, Integers
from isgd.data.columns import ColumnReader
from isgd.data.factors import Factor, Pairs
from isgd.data.table import Term

if TYPE_CHECKING:
    from isgd.data.encoding import Encoding


class UnseenRows(NamedTuple):
    """The rows that have no entry in one term for that reason."""

    rows: Integers
    term: Term  # at those rows
    levels: Factor | Pairs
    sides: list[tuple[Array, Floats]]  # of each factor: the rows' levels, its totals
    notice: str | None

    def effects(self, coef: Floats) -> Floats:
        """On those rows' margins, from all the coefficients of one output."""
        levels, coef = self.levels, coef[self.term.span]
        mean = coef @ levels.totals / levels.totals.sum()
        effects = np.full(len(self.rows), mean)
        if not isinstance(levels, Pairs):
            return effects if self.term.values is None else effects * self.term.values
        (left, left_totals), (right, right_totals) = self.sides
        by_left = (left_totals / left_totals.sum())[levels.left]
        by_right = (right_totals / right_totals.sum())[levels.right]
        excess = coef - mean
        at_right = np.bincount(levels.right, by_left * excess, len(right_totals))
        at_left = np.bincount(levels.left, by_right * excess, len(left_totals))
        # The last place is that of an unseen level.
        at_right = np.append(at_right, by_left * by_right @ excess)
        at_left = np.append(at_left, 0)
        return effects + np.where(
            left < 0, at_right[right], (right < 0) * at_left[left]
        )


class Unseen(list[UnseenRows]):
    """Of all terms; empty if every level is known."""

    def add_effects(self, margins: Floats, coef: Floats) -> None:
        """To margins of shape (rows,) or (rows, outputs); `coef` is by output."""
        columns = margins.T if margins.ndim == 2 else margins[None]
        for found in self:
            for column, line in zip(columns, np.atleast_2d(coef), strict=True):
                column[found.rows] += found.effects(line)

    @property
    def warning(self) -> str:
        """One message that names each such column; empty if there is none."""
        notices = " ".join(found.notice for found in self if found.notice)
        return notices and f"{notices} They get the mean effect of the training rows."


def unseen_rows(
    encoding: "Encoding",
    X: ColumnReader,
    term: tuple[int, ...],
    found: Term,
    sides: list[Array],
) -> UnseenRows:
    """`found` is the term in X's rows, and `sides` are the codes of its factors."""
    levels = encoding.levels_of(term)
    assert found.codes is not None and levels is not None
    rows = np.flatnonzero(found.codes < 0)
    factors = [j for j in term if j in encoding.factors]
    for j in set(term).intersection(encoding.gaps):
        if encoding.factors[j].find([None])[0] < 0:  # as a frame shows an absent key
            rows = rows[X.coded(j).codes[rows] >= 0]
    sides = [side[rows] for side in sides]
    # An interaction reports only new pairs of known levels; a factor, its own.
    new = rows if len(term) == 1 else rows[np.min(sides, axis=0) >= 0]
    notice = None
    if len(new):
        shown = [
            X.coded(j).levels(X.coded(j).codes[new[:1]].astype(np.int64))[0]
            for j in factors
        ]
        example = " with ".join(map(repr, shown))
        notice = f"{encoding.title(term)} has unseen levels, such as {example}."
    margins = [
        (side, encoding.factors[j].totals)
        for j, side in zip(factors, sides, strict=True)
    ]
    return UnseenRows(rows, found.at(rows), levels, margins, notice)


def fill_unseen(
    coefs: Floats, is_base: Array, rows: Any, weight: Floats | None
) -> None:
    """Give levels that have no weight in the table `rows` their term's mean effect.

    A model of some of the training rows then scores the others as new ones.
    """
    for term in rows.terms:
        if term.codes is not None:
            # The rows of base levels have the code −1, and an effect of 0.
            totals = np.bincount(term.codes + 1, weight, term.width + 1)
            own = coefs[..., term.span]
            unseen = (totals[1:] == 0) & ~is_base[term.span]
            own[..., unseen] = (own @ totals[1:] / totals.sum())[..., None]
