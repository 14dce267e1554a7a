"""Data, a loss and a penalty: one objective that every solver is scored on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import joblib
import numpy as np
from scipy import sparse

from bench.losses import Array, Loss

EPSILON = np.finfo(float).eps


class Model(NamedTuple):
    """Coefficients of shape (columns,) or (columns, classes), and the intercept."""

    coef: Array
    intercept: Any

    @classmethod
    def of(cls, fitted: Any) -> "Model":
        """Read the model from anything with `coef_` and `intercept_`."""
        coef = np.asarray(fitted.coef_, dtype=float)
        coef = coef.T if coef.ndim == 2 and len(coef) > 1 else coef.ravel()
        return cls(coef, np.squeeze(fitted.intercept_))


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise the weighted mean loss plus l1 |w| + l2 w² / 2; intercept free."""

    X: Any
    y: Array
    loss: Loss
    weight: Array | None = None
    offset: Array | None = None
    alpha: float | Literal["auto"] = 0.0
    l1_ratio: float = 0.0

    @cached_property
    def share(self) -> Array:
        """Row weights that sum to 1."""
        weight = np.ones(len(self.y)) if self.weight is None else self.weight
        return weight / weight.sum()

    @cached_property
    def class_shape(self) -> tuple[int, ...]:
        """The shape of one row's margin."""
        return (int(self.y.max()) + 1,) if self.loss.name == "softmax" else ()

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each column's weighted mean and variance; exactly 0 for a constant column."""
        mean = self.share @ self.X
        if sparse.issparse(self.X):
            variance = self.share @ self.X.power(2) - mean**2
        else:
            variance = self.share @ (self.X - mean) ** 2
        return mean, np.where(variance > 1e-11 * mean**2, variance, 0.0)

    @cached_property
    def l1(self) -> float:
        """Strength of the L1 penalty."""
        return 0.0 if self.alpha == "auto" else self.alpha * self.l1_ratio

    @cached_property
    def l2(self) -> Array:
        """Strength of the L2 penalty, per column."""
        if self.alpha != "auto":
            return np.full(self.X.shape[1], self.alpha * (1 - self.l1_ratio))
        weight = np.ones(len(self.y)) if self.weight is None else self.weight
        rows = max(weight.sum(), np.count_nonzero(weight))
        density = self.share @ (self.X != 0)
        return np.asarray(self.moments[1] / (np.where(density > 0, density, 1) * rows))

    @cached_property
    def fingerprint(self) -> str:
        """A cache key. It samples X, since hashing it all takes longer than a fit."""
        sample = self.X[:: max(1, len(self.y) // 50)]
        entries = (
            (sample.data, sample.indices)
            if sparse.issparse(sample)
            else np.array(sample)
        )
        rows = (self.y, self.weight, self.offset)
        options = repr((self.X.shape, self.loss, self.alpha, self.l1_ratio))
        return str(joblib.hash((entries, rows, options)))

    def margins(self, model: Model) -> Array:
        """x·w + b + offset for each row."""
        u = self.X @ model.coef + model.intercept
        return np.asarray(u if self.offset is None else u + self.offset)

    def objective(self, model: Model) -> float:
        """F at the model; infinite where it overflows."""
        with np.errstate(over="ignore", invalid="ignore"):
            loss = self.share @ self.loss.value(self.y, self.margins(model))
            penalty = (
                self.l1 * np.abs(model.coef).sum() + np.sum(self.l2 @ model.coef**2) / 2
            )
        return float(np.nan_to_num(loss + penalty, nan=np.inf, posinf=np.inf))

    def rounding(self, model: Model) -> float:
        """About how far the rounding of margins and sums moves F near the model."""
        size = abs(self.X) @ np.abs(model.coef) + np.abs(model.intercept)
        size = size + (0 if self.offset is None else np.abs(self.offset))
        error = EPSILON * (size + (not self.loss.has_identity_link))
        if self.loss.name == "softmax":  # a shift of all scores would cancel
            error = error * np.where(self.y[:, None] == np.arange(size.shape[1]), 1, -1)
        u = self.margins(model)
        value = self.loss.value(self.y, u)
        changes = [abs(self.loss.value(self.y, u + e) - value) for e in (error, -error)]
        of_rows = np.linalg.norm(self.share * np.maximum(*changes).T)
        return float(of_rows + EPSILON * self.objective(model))

    def gradient(self, model: Model) -> Model:
        """The gradient of F without its L1 term."""
        slope = (self.share * self.loss.derivatives(self.y, self.margins(model))[0].T).T
        return Model(self.X.T @ slope + (self.l2 * model.coef.T).T, slope.sum(axis=0))
