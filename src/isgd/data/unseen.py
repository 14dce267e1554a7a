"""Levels that training never saw get the mean effect of the training rows.

A row's margin is then the mean of the margins that it would have with each training
row's level. A pair of levels that never occurred has its interaction's mean effect.
"""

from typing import NamedTuple

import numpy as np

from isgd.common.types import Array, Floats, Integers
from isgd.data.factors import Factor, Pairs
from isgd.data.table import Term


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
    def warning(self) -> str | None:
        """One message that names each such column."""
        if notices := [found.notice for found in self if found.notice]:
            return " ".join(
                [*notices, "They get the mean effect of the training rows."]
            )
        return None
