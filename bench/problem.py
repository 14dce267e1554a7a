"""Data, a loss and a penalty: one objective that every solver is scored on."""

from dataclasses import dataclass, replace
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
    """Minimise the weighted mean loss plus l1 |w| + l2 w² / 2; intercept free.

    The options mean what the estimators' do. `scales` are the columns' scales under
    "auto" and "scale"; the default is `plain_scales`.
    """

    X: Any
    y: Array
    loss: Loss
    weight: Array | None = None
    offset: Array | None = None
    alpha: float | Literal["auto"] = 0.0
    l1_ratio: float = 0.0
    penalty_factor: Array | Literal["scale"] | None = None
    fit_intercept: bool = True
    class_weight: dict[int, float] | Literal["balanced"] | None = None
    bounds: tuple[Any, Any] | None = None
    scales: Array | None = None

    def take(self, rows: Any) -> "Problem":
        """The problem on these rows, in this order."""
        parts = {name: getattr(self, name) for name in ("X", "y", "weight", "offset")}
        return replace(
            self,
            **{name: part[rows] for name, part in parts.items() if part is not None},
        )

    @cached_property
    def row_weight(self) -> Array:
        """Each row's own weight times its class's."""
        weight = np.ones(len(self.y)) if self.weight is None else self.weight
        if self.class_weight is None:
            return weight
        totals = np.bincount(labels := self.y.astype(int), weight)
        if self.class_weight == "balanced":
            factors = totals.mean() / totals
        else:
            factors = np.array(
                [self.class_weight.get(k, 1) for k in range(len(totals))]
            )
        return np.asarray(weight * factors[labels])

    @cached_property
    def n_rows(self) -> float:
        """The rows that weights stand for: the larger of their sum and count."""
        return float(max(self.row_weight.sum(), np.count_nonzero(self.row_weight)))

    @cached_property
    def share(self) -> Array:
        """Row weights that sum to 1."""
        return np.asarray(self.row_weight / self.row_weight.sum())

    def weighted(self, rows: Array) -> Array:
        """Each row times its share. A row without weight gives 0, whatever it holds."""
        return np.where(self.share > 0, self.share * rows.T, 0).T

    def mean(self, rows: Array) -> float:
        """The weighted mean."""
        return float(self.weighted(rows).sum())

    @cached_property
    def class_shape(self) -> tuple[int, ...]:
        """The shape of one row's margin."""
        n_classes = int(self.y.max()) + 1 if self.loss.classifies else 0
        return (n_classes,) if self.loss.name == "softmax" or n_classes > 2 else ()

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each column's weighted mean and variance; exactly 0 for a constant column."""
        mean = self.share @ self.X
        if sparse.issparse(self.X):
            variance, noise = self.share @ self.X.power(2) - mean**2, 1e-11
        else:
            variance, noise = self.share @ (self.X - mean) ** 2, 1e-22
        return mean, np.where(variance > noise * mean**2, variance, 0.0)

    @cached_property
    def plain_scales(self) -> Array:
        """Each column's √(variance / share of non-zeros)."""
        density = self.share @ (self.X != 0)
        return np.asarray(np.sqrt(self.moments[1] / np.where(density > 0, density, 1)))

    @cached_property
    def l1(self) -> float:
        """Strength of the L1 penalty, before the columns' factors."""
        return 0.0 if self.alpha == "auto" else self.alpha * self.l1_ratio

    @cached_property
    def l1_by_column(self) -> Array:
        """Strength of the L1 penalty, per column."""
        return self.l1 * self._factors(1)

    @cached_property
    def l2(self) -> Array:
        """Strength of the L2 penalty, per column."""
        if self.alpha != "auto":
            return self.alpha * (1 - self.l1_ratio) * self._factors(2)
        return self._factors(2) / self.n_rows

    def _factors(self, power: int) -> Array:
        if self.alpha == "auto" or isinstance(self.penalty_factor, str):
            return (self.plain_scales if self.scales is None else self.scales) ** power
        factors = 1.0 if self.penalty_factor is None else self.penalty_factor
        return factors * np.ones(self.X.shape[1])

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """Each column's lower and upper bound."""
        lower, upper = self.bounds or (None, None)
        zeros = np.zeros(self.X.shape[1])
        return (
            zeros + (-np.inf if lower is None else lower),
            zeros + (np.inf if upper is None else upper),
        )

    @property
    def is_one_vs_rest(self) -> bool:
        """Whether F is a sum of binary problems, one for each class."""
        return self.loss.name == "hinge" and bool(self.class_shape)

    @cached_property
    def against_rest(self) -> list["Problem"]:
        """The binary problem of each class."""
        return [
            replace(
                self,
                y=1.0 * (self.y == k),
                weight=self.row_weight,
                offset=None if self.offset is None else self.offset[:, k],
                class_weight=None,
            )
            for k in range(*self.class_shape)
        ]

    @cached_property
    def fingerprint(self) -> str:
        """A cache key. It samples X, since hashing it all takes longer than a fit."""
        sample = self.X[:: max(1, len(self.y) // 50)]
        entries = (
            (sample.data, sample.indices)
            if sparse.issparse(sample)
            else np.array(sample)
        )
        rows = (self.y, self.row_weight, self.offset)
        columns = (self.penalty_factor, self.scales, self.bounds, self.fit_intercept)
        options = repr((self.X.shape, self.loss, self.alpha, self.l1_ratio))
        return str(joblib.hash((entries, rows, columns, options)))

    def margins(self, model: Model) -> Array:
        """x·w + b + offset for each row."""
        u = self.X @ model.coef + model.intercept
        return np.asarray(u if self.offset is None else u + self.offset)

    def objective(self, model: Model) -> float:
        """F at the model; infinite where it overflows or breaks a bound."""
        if not np.array_equal(np.clip(model.coef.T, *self.box), model.coef.T):
            return np.inf
        with np.errstate(over="ignore", invalid="ignore"):
            loss = self.mean(self.loss.value(self.y, self.margins(model)))
            coef = model.coef
            penalty = np.sum(self.l1_by_column @ np.abs(coef) + self.l2 @ coef**2 / 2)
        return float(np.nan_to_num(loss + penalty, nan=np.inf, posinf=np.inf))

    @np.errstate(over="ignore", invalid="ignore")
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
        of_rows = np.linalg.norm(self.weighted(np.maximum(*changes)))
        return float(of_rows + EPSILON * self.objective(model))

    @np.errstate(over="ignore", invalid="ignore")
    def gradient(self, model: Model) -> Model:
        """The gradient of F without its L1 term."""
        slope = self.weighted(self.loss.derivatives(self.y, self.margins(model))[0])
        return Model(self.X.T @ slope + (self.l2 * model.coef.T).T, slope.sum(axis=0))
