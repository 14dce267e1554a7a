"""A fit's rows, as the terms of its estimating equation Σ q z = 0 and its Hessian.

z = (x − centre, 1). The score q = −∂ℓ/∂u and the curvature v = ∂²ℓ/∂u² include the
row's weight. The unknowns θ are the coefficients and then the margin at `centre`.

Under softmax θ repeats for each class but the first, and ends with an unused entry. A
row then has a *line* for each class k, with (eₖ − p) ⊗ z for z, its indicator for q and
pₖ for v. Sums over those lines are softmax's own gradient and Hessian.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from isgd.common.types import Array, Floats
from isgd.data.batch import Batch
from isgd.data.design import Chosen, Design, cached_rows
from isgd.data.margins import checked_margins
from isgd.data.storages import Dense
from isgd.model.losses import Loss
from isgd.solver.rows.partition import Partition

# Coefficients of shape (outputs, columns), and intercepts.
Model = tuple[Floats, Floats]


class Lines:
    """Of one block. `variance` is that of q at a dispersion of 1."""

    def __init__(
        self,
        rows: Design,
        centre: Floats | None,
        weight: Floats,
        terms: tuple[Floats, Floats, Floats],
        n_classes: int = 1,
    ) -> None:
        self.rows, self.chosen = rows, Chosen(np.arange(rows.n_rows), None, centre)
        self.weight, self.n_classes = weight, n_classes
        self.score, self.curvature, self.variance = (
            np.where(weight > 0, weight * term, 0) for term in terms
        )

    @cached_property
    def matrix(self) -> Any:
        """z for each line, but for its 1: an array of NumPy or SciPy."""
        X, centre = self.rows.matrix(), self.chosen.centre
        if centre is None or not centre.any():
            return X
        if not sparse.issparse(X):
            return X - centre
        values = X.data - centre.take(X.indices)
        return sparse.csr_array((values, X.indices, X.indptr), X.shape)

    def total(self, weights: Floats) -> Floats:
        """Σ w z."""
        return np.append(weights @ self.matrix, weights.sum())

    def times(self, basis: Floats) -> Iterator[tuple[slice, Floats]]:
        """basis' z, for a few lines at a time."""
        size = 8 * cached_rows(basis.shape[1] + 1)
        for some in (slice(k, k + size) for k in range(0, len(self.weight), size)):
            yield some, self.matrix[some] @ basis[:-1] + basis[-1]


class Reader(NamedTuple):
    """How each partition makes its lines."""

    loss: Loss
    model: Model
    centre: Floats  # 0 unless every row stores the column
    weight_unit: float
    # Directions that separate. What `runs_off` along them has reached its limit.
    escapes: tuple[Model, ...] = ()
    # If above 0, the curvature is not the observed one but this times the variance.
    expected: float = 0.0

    def blocks(self, part: Partition) -> Iterator[tuple[slice, Batch]]:
        """With their places among the rows of all partitions."""
        n_outputs, size = self.loss.n_outputs, part.block_rows
        if n_outputs > 1:
            size = cached_rows(n_outputs * self.model[0].size)
        for start in range(0, len(part.batch.y), size):
            batch = part.batch.between(start, start + size)
            first = part.first_row + start
            place = slice(first, first + len(batch.y))
            yield place, batch._replace(rows=batch.rows.loaded())

    def margins(self, batch: Batch) -> Floats:
        return checked_margins(batch.rows, *self.model, batch.offset)

    def weights(self, batch: Batch) -> Floats:
        if batch.weight is None:
            return np.ones(len(batch.y))
        return batch.weight / self.weight_unit

    def escaped(self, batch: Batch) -> Array:
        """For each margin."""
        found = np.zeros((len(batch.y), self.loss.n_outputs), bool)
        for escape in self.escapes:
            moves = checked_margins(batch.rows, *escape)
            found |= self.loss.runs_off(batch.y, moves).reshape(found.shape)
        return found & (self.weights(batch) > 0)[:, None]

    def lines(self, batch: Batch) -> Lines:
        margins, weight = self.margins(batch), self.weights(batch)
        if margins.ndim > 1:
            margins[self.escaped(batch)] = -np.inf
            return self._class_lines(batch, self.loss.predict(margins), weight)
        if self.escapes:
            weight[self.escaped(batch)[:, 0]] = 0
        score, curvature = self.loss.derivatives(batch.y, margins)
        variance = self.loss.score_variance(margins)
        curvature = self.expected * variance if self.expected else curvature
        return Lines(batch.rows, self.centre, weight, (score, curvature, variance))

    def _class_lines(self, batch: Batch, shares: Floats, weight: Floats) -> Lines:
        n_rows, k = shares.shape
        chosen = Chosen(np.arange(n_rows), None, self.centre)
        z = np.vstack([block.copy() for _, block in batch.rows.dense_blocks(chosen)])
        contrasts = (np.eye(k) - shares[:, None])[:, :, 1:, None]
        rows = Dense.of((contrasts * z[:, None, None]).reshape(n_rows * k, -1))
        indicators = (batch.y[:, None] == np.arange(k)).ravel() * 1.0
        terms = indicators, shares.ravel(), shares.ravel()
        return Lines(rows, None, weight.repeat(k), terms, k)
