"""A frame and a model of it, with the one-hot design that scores every solver."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import isgd
from bench.losses import Array, Loss
from bench.problem import Model, Problem


class Fit(NamedTuple):
    """A solver's time, each row's margin, and the coefficients under the penalty.

    The margin is NaN in a row that was dropped as a singleton or as separated.
    """

    seconds: float
    margins: Array
    penalised: Array = np.zeros(0)


@dataclass(frozen=True, eq=False)
class Table:
    """Minimise the mean loss plus alpha w² / 2. `slopes` pairs factors with numbers."""

    frame: pd.DataFrame
    y: Array
    loss: str = "squared_error"
    alpha: float = 0.0
    offset: Array | None = None
    slopes: tuple[tuple[str, str], ...] = ()

    @cached_property
    def factors(self) -> list[str]:
        """The category columns."""
        return list(self.frame.select_dtypes("category"))

    @cached_property
    def numbers(self) -> list[str]:
        """The other columns."""
        return [name for name in self.frame if name not in self.factors]

    def codes(self, factor: str) -> Any:
        """Each row's level, counted from 0."""
        return self.frame[factor].cat.codes.to_numpy()

    def head(self, rows: int) -> "Table":
        """The same model of the first rows."""
        frame = self.frame[:rows]
        used = {f: frame[f].cat.remove_unused_categories() for f in self.factors}
        offset = None if self.offset is None else self.offset[:rows]
        return replace(self, frame=frame.assign(**used), y=self.y[:rows], offset=offset)

    @cached_property
    def problem(self) -> Problem:
        """The same objective on a matrix: numbers, then levels, then their slopes."""
        starts = np.arange(len(self.y) + 1)
        blocks = [sparse.csr_matrix(self.frame[self.numbers].to_numpy(float))]
        terms = [(factor, np.ones(len(self.y))) for factor in self.factors]
        terms += [(f, self.frame[x].to_numpy(float)) for f, x in self.slopes]
        blocks += [sparse.csr_matrix((x, self.codes(f), starts)) for f, x in terms]
        X = sparse.hstack(blocks, format="csr")
        return Problem(X, self.y, Loss(self.loss), offset=self.offset, alpha=self.alpha)

    @property
    def names(self) -> list[str]:
        """The columns of that matrix, as `feature_names_` spells them."""
        terms = [(f, "") for f in self.factors] + [(f, f":{x}") for f, x in self.slopes]
        return self.numbers + [
            f"{factor}={level}{suffix}"
            for factor, suffix in terms
            for level in self.frame[factor].cat.categories
        ]

    @np.errstate(over="ignore", invalid="ignore")
    def objective(self, fit: Fit) -> float:
        """F of a fit. A dropped row can be fitted perfectly, so its loss is 0."""
        kept = ~np.isnan(fit.margins)
        loss = self.problem.loss.value(self.y[kept], fit.margins[kept]).sum()
        value = loss / len(self.y) + self.alpha * fit.penalised @ fit.penalised / 2
        return float(value) if np.isfinite(value) and kept.any() else np.inf

    def objective_of(self, fitted: Any) -> float:
        """F of isgd's estimator."""
        coef, intercept = Model.of(fitted)
        coef = pd.Series(coef, fitted.feature_names_)[self.names].to_numpy()
        return self.problem.objective(Model(coef, intercept))


def fit_frame(table: Table, tol: float | str = "auto") -> Any:
    """Fit isgd's estimator to the frame, at its defaults but for the model."""
    kind = isgd.ISGDClassifier if Loss(table.loss).classifies else isgd.ISGDRegressor
    model = kind(table.loss, alpha=table.alpha, interactions=list(table.slopes) or None)
    model.tol = tol
    return model.fit(table.frame, table.y, offset=table.offset)
