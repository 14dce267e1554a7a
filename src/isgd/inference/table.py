"""The text that `summary` returns."""

import textwrap
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from isgd.common.types import Floats
from isgd.inference.errors import Errors
from isgd.inference.statistics import SandwichStatistics

_WIDTH = 12
_FEW_ROWS_A_COEFFICIENT = 10


class TableText(str):
    """Text that a prompt or a notebook shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def table(
    title: str,
    names: Sequence[str],
    estimates: Floats,
    errors: Errors | None,
    level: float,
    notes: Sequence[str],
) -> TableText:
    header, lines = _cells("coef"), [_cells(f"{value:.5g}") for value in estimates]
    if errors is not None:
        bounds = errors.intervals(estimates, level)
        ends = (f"{50 * (1 + sign * level):g}%" for sign in (-1, 1))
        header += _cells("std err", "z", "p", *ends)
        with np.errstate(all="ignore"):
            ratios = np.where(estimates == 0, 0.0, estimates / errors.values)
        for j, (error, fault) in enumerate(zip(*errors, strict=True)):
            p = 2 * ndtr(-abs(ratios[j]))
            lines[j] += (
                f"    {fault}"
                if fault
                else _cells(
                    f"{error:.3g}",
                    f"{ratios[j]:.2f}" if abs(ratios[j]) < 1e6 else f"{ratios[j]:.2g}",
                    f"{p:.3f}" if p >= 1e-3 else "<0.001",
                    *(f"{bound:.4g}" for bound in bounds[j]),
                )
            )
    room = max(map(len, names))
    body = [name.ljust(room) + line for name, line in zip(names, lines, strict=True)]
    footer = [textwrap.fill(note, 88) for note in notes]
    return TableText("\n".join([title, "", " " * room + header, *body, "", *footer]))


def caveats(statistics: SandwichStatistics) -> list[str]:
    notes = ["Robust (HC0) standard errors, which take the rows to be independent."]
    if statistics.streamed:
        notes.append("They include this pass's distance from an exact fit.")
    if statistics.l2.any():
        remedy = ' (alpha="auto" is a weak ridge)' * statistics.fading
        notes.append(f"The intervals are for the penalised coefficients{remedy}.")
    if statistics.n_rows < _FEW_ROWS_A_COEFFICIENT * (len(statistics.centre) + 1):
        notes.append("With so few rows for each coefficient they are too narrow.")
    return notes


def _cells(*texts: str) -> str:
    return "".join(f" {text:>{_WIDTH - 1}}" for text in texts)
