"""A stream that goes on from a fit, as if the fit's rows had been its first."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from isgd.common import checks
from isgd.common.types import Floats
from isgd.model.losses import Loss
from isgd.saving.checks import require_finite, saved_array
from isgd.stream.state import PRECISION, Rule, State
from isgd.stream.stream import Stream


class FitSummary(NamedTuple):
    """What a fit leaves of its rows. All means are weighted."""

    n_rows: int
    total_weight: float
    objective: float
    offset_mean: float
    label_mean: Floats  # with several outputs, each class's share
    mean: Floats
    variance: Floats
    density: Floats

    @classmethod
    def of(cls, summary: Any, objectives: Floats) -> Self:
        """From the solver's summary of the rows, and its objective after each round."""
        return cls(
            int(summary.n_counted),
            summary.total_weight,
            float(objectives[-1]) if len(objectives) else 0.0,
            *(getattr(summary, name) for name in cls._fields[3:]),
        )

    def on_columns(self, pick: Callable[[Floats], Floats]) -> Self:
        mean, variance, density = map(pick, self[-3:])
        return self._replace(mean=mean, variance=variance, density=density)

    def check(self, n_columns: int, n_outputs: int) -> None:
        """Raise if a file's values are not those of such a model."""
        checks.whole("n_rows", self.n_rows)
        checks.positive("total_weight", self.total_weight)
        require_finite("the objective", np.array([self.objective, self.offset_mean]))
        for name in ("label_mean", "mean", "variance", "density"):
            size = n_outputs if name == "label_mean" else n_columns
            require_finite(name, saved_array(name, getattr(self, name), (size,)))
        if self.density.min() < 0:
            raise ValueError("a column's density is negative")


def warm_start(
    loss: Loss, rule: Rule, past: FitSummary, coef: Floats, intercept: Floats
) -> Stream:
    """`coef` has shape (outputs, columns)."""
    state, n_rows = State(*coef.shape[::-1]), float(past.n_rows)
    totals = _label_totals(loss, past) | {
        "weight_unit": past.total_weight / n_rows,
        "entries": n_rows * float(past.density.sum()),
        "columns_seen": float(np.count_nonzero(past.density)),
    }
    totals |= dict.fromkeys(
        ["rows", "count", "mass", "weight", "squared_weight"], n_rows
    )
    for name, value in (totals | {"averaged": 1.0}).items():
        state.totals[name] = value

    seen = np.flatnonzero(past.density)
    mean, variance, density = (part[seen] for part in past[-3:])
    centre = np.where((density >= 0.2) & rule.fit_intercept, mean, 0.0)
    spread = variance + (mean - centre) ** 2
    information = n_rows * loss.information(past.label_mean)
    state.table[seen, 0] = np.transpose(
        [n_rows * density, n_rows * (mean - centre), n_rows * spread, centre]
    )
    state.table[seen, 1:, PRECISION] = spread[:, None] * information
    state.intercepts[:, PRECISION] = information
    centred = seen[centre != 0]
    state.centred[: len(centred)], state.totals["n_centred"] = centred, len(centred)
    result = Stream(rule, state)
    result.learner.keep_precisions()
    result.adopt(rule, coef, intercept)
    return result


def _label_totals(loss: Loss, past: FitSummary) -> dict[str, float]:
    """Rough values will do: they set the size of the steps, not where they lead."""
    code, mean = loss.code, max(float(past.label_mean[0]), 1e-100)
    if loss.has_units and loss.is_piecewise:  # see `rate_of` in moves.pxd
        spread = max(past.objective, 0.0) / min(-code.lower, code.upper)
        rate = max(code.width, 3 * spread / (code.upper - code.lower))
        return {"spread": spread, "exposure": past.n_rows * rate}
    totals = {"exposure": float(past.n_rows)}
    if (variation := loss.relative_variance(mean, past.objective)) is not None:
        scale = float(np.exp(np.clip(past.offset_mean, -50, 50)))
        weight = past.n_rows * scale ** (2 - code.power)
        totals["label_weight"], totals["label_mean"] = weight, mean / scale
        totals["label_squares"] = weight * max(variation, 1) * (mean / scale) ** 2
    return totals
