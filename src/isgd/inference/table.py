"""The table that `summary` returns, as text and as HTML."""

import html
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from isgd.common.types import Array, Floats
from isgd.inference.covariance import Status
from isgd.inference.notes import LABELS

_WIDTH = 12
# A factor with more levels shows only the first few.
_MOST_LEVELS, _FIRST_LEVELS = 20, 5


class TableText(str):
    """Text that a prompt shows as it would be printed, and a notebook as a table.

    A row has a name and its cells. Text in place of the last cells spans them all.
    """

    _html: str

    @classmethod
    def of(cls, title: str, rows: list[list[str]], notes: Sequence[str]) -> Self:
        room, width = max(len(row[0]) for row in rows), len(rows[0])
        lines: list[str] = []
        marked: list[str] = []
        for name, *cells in rows:
            remark = cells.pop() if 1 < len(cells) + 1 < width else ""
            text = "".join(f" {cell:>{_WIDTH - 1}}" for cell in cells)
            lines.append(f"{name:{room}}{text}    {remark}".rstrip())
            tag, left = "td" if marked else "th", ' style="text-align: left"'
            marked.append(
                f"<tr><th{left}>{html.escape(name)}</th>"
                + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
                + f'<td colspan="5"{left}>{html.escape(remark)}</td>' * bool(remark)
                + "</tr>"
            )
        footer = [textwrap.fill(note, 88) for note in notes]
        table = cls("\n".join([title, "", *lines, "", *footer]))
        table._html = (
            f"<table><caption>{html.escape(title)}</caption>{''.join(marked)}</table>"
            + "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        )
        return table

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def rows_of(
    names: Array,
    groups: Array,
    status: Array,
    columns: dict[str, Floats],
    level: float,
    statistic: str,
) -> list[list[str]]:
    """With a header. `columns` are those of a coefficient table, or "coef" alone."""
    ends = (f"{50 * (1 + sign * level):g}%" for sign in (-1, 1))
    rows = [["", "coef", "std err", statistic, "p", *ends][: len(columns) + 1]]
    sizes, seen = Counter(groups), Counter[str]()
    for j, (name, group) in enumerate(zip(names, groups, strict=True)):
        seen[group] += 1
        if sizes[group] <= _MOST_LEVELS or seen[group] <= _FIRST_LEVELS:
            rows.append(
                [name, *_cells(status[j], *(one[j] for one in columns.values()))]
            )
        elif seen[group] == sizes[group]:
            rows.append([f"… {sizes[group] - _FIRST_LEVELS:,} more of {group}"])
    return rows


def _cells(status: int, estimate: float, *others: float) -> list[str]:
    if not others:
        return [f"{estimate:.5g}"]
    error, ratio, p, *bounds = others
    if np.isnan(ratio):
        return [f"{estimate:.5g}", LABELS[Status(status)]]
    return [
        f"{estimate:.5g}",
        f"{error:.3g}",
        f"{ratio:.2f}" if abs(ratio) < 1e6 else f"{ratio:.2g}",
        f"{p:.3f}" if p >= 1e-3 else "<0.001",
        *(f"{bound:.4g}" for bound in bounds),
    ]
