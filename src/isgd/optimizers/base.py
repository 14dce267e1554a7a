"""Training and prediction, the same for every optimizer."""

import math
from abc import ABC, abstractmethod
from itertools import islice
from typing import Any, Self

import numpy as np
from scipy import sparse

from isgd._kernels.common import order
from isgd.common import checks
from isgd.common.progress import progress_bar
from isgd.common.types import Array, Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.containers import column_names, real_array
from isgd.data.design import Design
from isgd.data.margins import checked_margins
from isgd.exceptions import NotTrainedError
from isgd.model.losses import Loss, as_loss
from isgd.optimizers.learner import Learner
from isgd.optimizers.passes import run_pass
from isgd.optimizers.snapshot import check_values, learner_snapshot, restored_learner
from isgd.saving.checks import saved_names, saved_records
from isgd.saving.models import Saveable

HISTORY = np.dtype([("loss", "f8"), ("rate", "f8"), ("nonzeros", "i8")])


class Optimizer(Saveable, ABC):
    """Base of the optimizers. Options are fixed when one is made."""

    _ignores_order = False

    def __init__(self, loss: str | Loss, **options: Any) -> None:
        self._loss = as_loss(loss)
        self._options = {"loss": loss, **options}
        self._learner: Learner | None = None
        self._names: list[object] | None = None
        self._epochs: list[tuple[float, float, int]] = []

    @abstractmethod
    def _new_learner(self, n_columns: int, coef_init: Floats | None) -> Learner: ...

    @abstractmethod
    def _strengths(self) -> tuple[float, float]:
        """l1 and l2 in the objective."""

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_options"][name]
        except KeyError:
            # Also reached when a property finds no model; this repeats its error.
            return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self).get("_options", ()):
            raise AttributeError(f"{name} is fixed. Make a new optimizer to change it.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        options = ", ".join(
            f"{name}={value!r}" for name, value in self._options.items()
        )
        return f"{type(self).__name__}({options})"

    def fit(
        self,
        X: Data,
        y: Data,
        *,
        epochs: int = 1,
        shuffle: bool = True,
        random_state: int | np.random.Generator | None = 0,
        sample_weight: Data = None,
        offset: Data = None,
        replace: bool = False,
        coef_init: Data = None,
        progress: bool = False,
    ) -> Self:
        """Train afresh, from zero or `coef_init`, for `epochs` passes.

        `shuffle` gives each epoch a new order; `replace` draws rows uniformly instead.
        After Ctrl-C the model holds what it had learned.
        """
        epochs = checks.whole("epochs", epochs)
        key = checks.random_key(random_state)
        arrange = order.permute if checks.flag("shuffle", shuffle) else None
        if checks.flag("replace", replace):
            arrange = order.draw
        if self._ignores_order:
            arrange = None
        batch = validation.as_batch(X, y, sample_weight, offset, self._loss)
        rows, names = batch.rows, column_names(X)
        if batch.weight is not None and not batch.weight.any():
            raise ValueError("sample_weight is zero for every row.")
        if arrange is order.draw:
            validation.refuse_non_finite(rows, names)
        if coef_init is not None:
            coef_init = validation.as_vector(
                "coef_init", coef_init, rows.n_columns, entry="column"
            )
        learner = self._new_learner(rows.n_columns, coef_init)
        history: list[tuple[float, float, int]] = []
        try:
            with progress_bar(progress, total=epochs * rows.n_rows, unit="row") as bar:
                for epoch_key in islice(checks.keys_from(key), epochs):
                    run_pass(learner, batch, names, arrange, epoch_key, bar.update)
                    learner.finish_pass(batch, ends_epoch=True)
                    history += _open_record(learner)
                    learner.clear_tally()
        except KeyboardInterrupt:
            self._learner, self._names, self._epochs = learner, names, history
            raise
        self._learner, self._names, self._epochs = learner, names, history
        return self

    def partial_fit(
        self, X: Data, y: Data, *, sample_weight: Data = None, offset: Data = None
    ) -> Self:
        """Continue with one pass in order. A call that does not finish does nothing."""
        batch = validation.as_batch(
            X, y, sample_weight, offset, self._loss, allow_empty=True
        )
        self._continue(batch, column_names(X))
        return self

    def _continue(self, batch: Batch, names: list[object] | None) -> None:
        learner, undo = self._learner, None
        if learner is None:
            learner = self._new_learner(batch.rows.n_columns, None)
        else:
            self._require_same_columns(batch.rows, names)
            undo = learner.checkpoint(batch.rows)
        try:
            run_pass(learner, batch, names)
            learner.finish_pass(batch, ends_epoch=False)
        except BaseException:
            if undo is not None:
                undo()
            raise
        if self._learner is None:
            self._learner, self._names = learner, names

    def learn_one(self, x: Data, y: float) -> Self:
        """Continue with one row: a vector, a list or a sparse row."""
        if (learner := self._learner) is not None:
            try:
                if learner.stepper.learn_one(x, y):
                    return self
            except (TypeError, OverflowError):
                pass  # the checks below name what is wrong with y
        X, names = _as_one_row(x)
        labels = real_array("y", y).reshape(-1)
        self._continue(validation.as_batch(X, labels, None, None, self._loss), names)
        return self

    def predict_one(self, x: Data) -> float:
        """The prediction for one row."""
        margin = self._trained.stepper.margin_of_one(x)
        if not math.isfinite(margin):
            X, names = _as_one_row(x)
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

    def objective(
        self, X: Data, y: Data, *, sample_weight: Data = None, offset: Data = None
    ) -> float:
        """F = Σ sᵢ ℓ(yᵢ, uᵢ) / n + penalty, over the n rows of positive weight."""
        margins = self.decision_function(X)
        y = validation.as_labels(y, len(margins), self._loss)
        weight = validation.as_weights(sample_weight, len(margins))
        weight, offset = validation.weights_and_offsets(self._loss, y, weight, offset)
        losses = self._loss(y, margins if offset is None else margins + offset)
        if weight is not None:
            losses = losses[weight > 0] * weight[weight > 0]
        if not len(losses):
            raise ValueError("X has no rows, or sample_weight is zero for every row.")
        with np.errstate(invalid="ignore"):
            value, (l1, l2) = float(losses.mean()), self._strengths()
        for coef in self._trained.coef_blocks() if l1 or l2 else ():
            # Strengths go in first, or an overflow times a strength of 0 would be NaN.
            value += float(coef @ (l2 / 2 * coef)) if l2 else 0.0
            value += float(np.abs(l1 * coef).sum()) if l1 else 0.0
        if math.isnan(value):
            raise ValueError("The losses overflow in both directions. Rescale X or y.")
        return value

    def _margins(
        self, rows: Design, names: list[object] | None, offset: Floats | None
    ) -> Floats:
        self._require_same_columns(rows, names)
        intercept = np.array([self.intercept_])
        read = self._trained.read
        return checked_margins(
            rows, lambda columns: read(columns)[0], intercept, offset, names
        )

    def _require_same_columns(self, rows: Design, names: list[object] | None) -> None:
        validation.require_same_columns(
            rows.n_columns, names, self._trained.n_columns, self._names
        )

    def _snapshot(self) -> dict[str, Any]:
        return {
            "options": self._options,
            "names": self._names,
            "history": np.array(self._epochs, HISTORY),
            "learner": self._learner and learner_snapshot(self._learner),
        }

    def _pickled(self) -> tuple[dict[str, Any], dict[str, Any]]:
        own = ("_loss", "_options", "_rule", "_learner", "_names", "_epochs")
        added = {name: kept for name, kept in vars(self).items() if name not in own}
        return self._snapshot(), added

    def _check_loaded(self) -> None:
        if self._learner is not None:
            check_values(self._learner)

    @classmethod
    def _restore(cls, snapshot: dict[str, Any]) -> Self:
        model = cls._with_options(snapshot["options"])
        model._epochs = saved_records("history", snapshot["history"], HISTORY).tolist()
        if snapshot["learner"] is not None:
            model._learner = restored_learner(snapshot["learner"], model._new_learner)
            model._names = saved_names(snapshot["names"], model._learner.n_columns)
        return model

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
    def n_updates_(self) -> int:
        """The clock t."""
        return self._trained.n_updates

    @property
    def history_(self) -> Array:
        """A record for each epoch of `fit`, then one for all rows streamed since.

        `loss` is the mean loss of each row just before it was learned; `rate` and
        `nonzeros` are as they stood at the end.
        """
        return np.array(self._epochs + _open_record(self._trained), HISTORY)


def _open_record(learner: Learner) -> list[tuple[float, float, int]]:
    if (tally := learner.tally()) is None:
        return []
    counts = (int(np.count_nonzero(coef != 0)) for coef in learner.coef_blocks())
    return [(*tally, sum(counts))]


def _as_one_row(x: Data) -> tuple[Data, list[object] | None]:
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
