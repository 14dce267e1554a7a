"""The log loss of proportions, of two classes and of several."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp, softmax

from isgd._kernels.solver import class_sweep
from isgd.common.types import Array, Floats
from isgd.model.losses.base import Labels, Loss, LossCode, Sums

# A class without weight would have an intercept of minus infinity.
_LEAST_SHARE = 1e-15


@dataclass(frozen=True)
class LogLoss(Loss):
    """ℓ = log(1 + eᵘ) − y u."""

    name = "log_loss"
    code = LossCode(family=2)
    label_range = (0.0, 1.0)
    label_rule = "between 0 and 1"
    takes_classes, has_dispersion = True, False

    def predict(self, margin: Floats) -> Floats:
        return expit(margin)

    def perfect_total(self, y: Floats, weight: Floats | None) -> float:
        is_binary = np.count_nonzero(y == 0) + np.count_nonzero(y == 1) == len(y)
        return 0.0 if is_binary else super().perfect_total(y, weight)

    def separated(self, y: Floats, margin: Floats) -> bool:
        return bool(np.where(margin > 0, y == 1, (margin < 0) & (y == 0)).all())

    def for_classes(self, n_classes: int) -> Loss:
        return Softmax(n_classes) if n_classes > 2 else self

    def information(self, mean: Floats) -> Floats:
        return np.maximum(mean * (1 - mean), 1e-6)

    def score_variance(self, margin: Floats) -> Floats:
        odds = np.exp(-np.abs(margin))
        return odds / (1 + odds) ** 2

    def _first_constant(self, labels: Labels) -> Floats:
        return self._link(labels.label_mean) - labels.offset_mean

    def _constant_step(self, labels: Labels, sums: Sums) -> Floats:
        """Rescale the odds until the mean prediction is the mean label."""
        mean = labels.label_mean
        return self._link(mean) - self._link(mean + sums.gradient[0])

    def _link(self, shares: Floats) -> Floats:
        other = max(1 - shares[0], _LEAST_SHARE)
        return np.log(np.maximum(shares, _LEAST_SHARE)) - math.log(other)


class ClassIndexLoss(Loss):
    """A loss of one margin for each class."""

    def perfect_total(self, y: Floats, weight: Floats | None) -> float:
        return 0.0

    def half_deviance(self, y: Floats, margin: Floats) -> Floats:
        return self(y, margin)

    def label_mean(self, y: Floats, weight: Floats | None, total: float) -> Floats:
        """Each class's share."""
        return np.bincount(y.astype(np.intp), weight, self.n_outputs) / total

    def learnable(self, train: Floats, test: Floats) -> Array:
        seen = self.label_mean(train, None, 1) > 0
        return seen[test.astype(np.intp)] & (seen.sum() > 1)

    def _indicators(self, y: Floats) -> Array:
        return y[:, None] == np.arange(self.n_outputs)


@dataclass(frozen=True)
class Softmax(ClassIndexLoss, LogLoss):
    """ℓ = log Σ exp(uₖ) − u_y."""

    n_outputs: int

    def predict(self, margin: Floats) -> Floats:
        return softmax(margin, axis=1)

    def __call__(self, y: Floats, margin: Floats) -> Floats:
        return logsumexp(margin, axis=1) - margin[self._indicators(y)]

    def derivatives(self, y: Floats, margin: Floats) -> tuple[Floats, Floats]:
        """The curvatures are the diagonal of each row's Hessian."""
        shares = self.predict(margin)
        return self._indicators(y) - shares, shares * (1 - shares)

    def separated(self, y: Floats, margin: Floats) -> bool:
        return np.count_nonzero(margin >= margin[self._indicators(y), None]) == len(y)

    def runs_off(self, y: Floats, move: Floats) -> Array:
        return move < move[self._indicators(y), None] - 0.5

    def _link(self, shares: Floats) -> Floats:
        logs = np.log(np.maximum(shares, _LEAST_SHARE))
        return logs - logs.mean()

    def sweep(
        self,
        batch: Any,
        context: Any,
        theta: Floats,
        inverse: Floats | None,
        state: Any,
    ) -> Sums:
        coef, gradient = class_sweep.padded_tables(len(theta) - 1, self.n_outputs)
        used = slice(len(theta)), slice(self.n_outputs)
        coef[used], diagonal = theta, None if inverse is None else np.zeros(len(theta))
        sums = class_sweep.accumulate(
            batch, context, coef, inverse, gradient, diagonal, state
        )
        return Sums(*sums, np.ascontiguousarray(gradient[used]), diagonal)

    def hessian(
        self, rows: Any, state: Any, chosen: Any, shares: Floats, basis: Floats | None
    ) -> Floats:
        """Σ share z z' ⊗ (diag p − p p'). Unknowns go by column and then by class."""
        k, width = self.n_outputs, rows.width(chosen)
        size = width * k if basis is None else basis.shape[1]
        total = np.zeros((size, size))
        for place, z in rows.dense_blocks(chosen, np.sqrt(shares), k):
            p = self.predict(state.margins[chosen.rows[place]])
            if basis is None:
                lines = z[:, :, None] * p[:, None, :]
            else:
                lines = (z @ basis.reshape(width, -1)).reshape(len(z), k, -1)
                lines = (lines - p[:, None, :] @ lines) * np.sqrt(p)[:, :, None]
            lines = lines.reshape(-1, size)
            total += lines.T @ lines
        if basis is not None:
            return total
        # Each class's own block follows from the others, without the loss in p − p².
        matrix, own = -total.reshape(width, k, width, k), np.arange(k)
        matrix[:, own, :, own] = 0
        matrix[:, own, :, own] = -matrix.sum(axis=3).transpose(1, 0, 2)
        return matrix.reshape(size, size)
