"""What an optimizer's model predicts, and how well."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import MethodType
from typing import Any, Self

import numpy as np
from scipy import sparse

from isgd.common.types import Array, Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.containers import column_names, real_array
from isgd.data.design import Design
from isgd.exceptions import NotTrainedError
from isgd.model.losses import Loss
from isgd.optimizers.learner import Learner
from isgd.optimizers.options import HasOptions


class Predictor(HasOptions, ABC):
    """Reading a model changes nothing in it."""

    def __init__(self, loss: str | Loss, **options: Any) -> None:
        super().__init__(loss, **options)
        self._learner: Learner | None = None
        self._names: list[object] | None = None
        self._had_offset = False

    @abstractmethod
    def _strengths(self, learner: Learner) -> tuple[float, float]:
        """l1 and l2 in the objective."""

    def predict_one(self, x: Data) -> float:
        """The prediction for one row."""
        margin = self._trained.stepper.margin_of_one(x)
        if not math.isfinite(margin):
            X, names = as_one_row(x)
            margin = self._margins(validation.as_rows(X), names, None)[0]
        return float(self._loss.predict(np.float64(margin)))  # type: ignore[arg-type]

    def decision_function(self, X: Data, *, offset: Data = None) -> Floats:
        """The margins u = X w + b + offset."""
        rows = validation.as_rows(X, allow_empty=True, to_predict=True)
        offsets = validation.as_offsets(offset, rows.n_rows, 1, self._loss)
        return self._margins(rows, column_names(X), offsets)

    def predict(self, X: Data, *, offset: Data = None) -> Floats:
        """The margin, probability, mean or class, as the loss defines it."""
        return self._loss.predict(self.decision_function(X, offset=offset))

    @property
    def predict_proba(self) -> Callable[..., Floats]:
        """Under log loss, `predict_proba(X, offset=None)` has the columns 1 − p and p.

        >>> from isgd import SGD
        >>> model = SGD("log_loss", 1.0, fit_intercept=False).fit([[1.0]], [1])
        >>> model.predict_proba([[2.0]]).round(3)
        array([[0.269, 0.731]])
        """
        if not self._loss.takes_classes or self._loss.needs_classes:
            raise AttributeError('predict_proba needs loss="log_loss".')

        def predict_proba(self: Self, X: Data, *, offset: Data = None) -> Floats:
            margins = self.decision_function(X, offset=offset)
            return self._loss.predict(np.column_stack([-margins, margins]))

        return MethodType(predict_proba, self)

    def score(
        self, X: Data, y: Data, *, sample_weight: Data = None, offset: Data = None
    ) -> float:
        """D² = 1 − deviance / the best constant's deviance; for hinge, the accuracy.

        >>> from isgd import ImplicitSGD
        >>> X, y = [[0.0], [1.0], [2.0]], [1, 3, 5]
        >>> round(ImplicitSGD("squared_error", 1.0).fit(X, y, epochs=50).score(X, y), 6)
        1.0
        """
        from isgd.solver.explained import explained_deviance, in_memory

        if offset is None and self._had_offset:
            raise ValueError(
                "The model was trained with an offset, so score needs the offset of "
                "these rows; offset=0 asks for none."
            )
        margins = self.decision_function(X, offset=offset)
        batch = validation.as_batch(
            margins[:, None], y, sample_weight, offset, self._loss
        )
        if not self._loss.needs_classes:
            return explained_deviance(in_memory(batch), self._loss)
        require_weight(batch)
        return float(
            np.average(self._loss.predict(margins) == batch.y, weights=batch.weight)
        )

    def objective(
        self, X: Data, y: Data, *, sample_weight: Data = None, offset: Data = None
    ) -> float:
        """F = Σ sᵢ ℓ(yᵢ, uᵢ) / n + penalty, over the n rows of positive weight."""
        rows = validation.as_rows(X, allow_empty=True, to_predict=True)
        names = column_names(X)
        self._require_same_columns(rows, names)
        y = validation.as_labels(y, rows.n_rows, self._loss)
        weight = validation.as_weights(sample_weight, rows.n_rows)
        batch = Batch(
            rows, y, *validation.weights_and_offsets(self._loss, y, weight, offset)
        )
        require_weight(batch)
        if math.isnan(value := self._objective(self._trained, batch, names)):
            raise ValueError("The losses overflow in both directions. Rescale X or y.")
        return value

    def _objective(
        self, learner: Learner, batch: Batch, names: list[object] | None
    ) -> float:
        rows, y, weight, offset = batch
        losses = self._loss(y, learner.margins(rows, names, offset))
        if weight is not None:
            losses = losses[weight > 0] * weight[weight > 0]
        with np.errstate(invalid="ignore"):
            value, (l1, l2) = float(losses.mean()), self._strengths(learner)
        for coef in learner.coef_blocks() if l1 or l2 else ():
            # Strengths go in first, or an overflow times a strength of 0 would be NaN.
            value += float(coef @ (l2 / 2 * coef)) if l2 else 0.0
            value += float(np.abs(l1 * coef).sum()) if l1 else 0.0
        return value

    def _margins(
        self, rows: Design, names: list[object] | None, offset: Floats | None
    ) -> Floats:
        self._require_same_columns(rows, names)
        return self._trained.margins(rows, names, offset)

    def _require_same_columns(self, rows: Design, names: list[object] | None) -> None:
        validation.require_same_columns(
            rows.n_columns, names, self._trained.n_columns, self._names
        )

    @property
    def _trained(self) -> Learner:
        if self._learner is None:
            raise NotTrainedError(
                f"This {type(self).__name__} has seen no data. Call fit, partial_fit "
                "or learn_one first."
            )
        return self._learner

    @property
    def coef_(self) -> Floats:
        """A copy of w, or of its running mean with `average=True`."""
        return self._trained.read()[0]

    @property
    def intercept_(self) -> float:
        return self._trained.read(slice(0))[1]

    @property
    def classes_(self) -> Array:
        """0 and 1, under log loss and hinge."""
        if not (self._trained and self._loss.takes_classes):
            raise AttributeError('classes_ needs loss="log_loss" or "hinge".')
        return np.arange(2)

    def __sklearn_is_fitted__(self) -> bool:
        return self._learner is not None

    @property
    def n_updates_(self) -> int:
        """The clock t."""
        return self._trained.n_updates


def require_weight(batch: Batch) -> None:
    if not len(batch.y) or (batch.weight is not None and not batch.weight.any()):
        raise ValueError("X has no rows, or sample_weight is zero for every row.")


def as_one_row(x: Data) -> tuple[Data, list[object] | None]:
    if isinstance(x, dict):
        raise ValueError("x must be an array, a list or a sparse row, not a dict.")
    names = column_names(x)
    if not (isinstance(x, np.ndarray | list | tuple) or sparse.issparse(x)):
        from narwhals.dependencies import is_pandas_like_series  # arrays never need it

        if is_pandas_like_series(x):
            names = x.index.tolist()
    row = x if sparse.issparse(x) else real_array("x", x)
    if row.ndim == 1:
        row = row.reshape(1, -1)
    if row.ndim != 2 or row.shape[0] != 1:
        raise ValueError(f"x must be one row, but its shape is {row.shape}.")
    return row, names
