"""`partial_fit`, for the regressor and the classifier alike."""

from typing import Any

import numpy as np

from isgd.common import checks
from isgd.common.types import ALL, Array, Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.containers import column_names, unspelled_array
from isgd.estimators.base import LinearModel
from isgd.estimators.labels import class_factors, encode_labels, times_class
from isgd.inference.evidence import after_chunk
from isgd.model.losses import Loss
from isgd.solver.progress import HISTORY
from isgd.stream.state import Rule, State
from isgd.stream.stream import Stream
from isgd.stream.warm_start import warm_start

_MODEL = ("coef_", "intercept_")


class StreamingModel(LinearModel):
    """While a stream runs, `coef_` and `intercept_` are computed when they are read."""

    def __getattr__(self, name: str) -> Any:
        stream: Stream | None = vars(self).get("_stream")
        if stream is not None and name == "progressive_loss_":
            return stream.progressive_loss
        if stream is not None and name in _MODEL:
            columns = ALL if name == "coef_" else np.empty(0, np.int64)
            model = self._public_model(stream.coef(columns), stream.intercept())
            return model[_MODEL.index(name)]
        return object.__getattribute__(self, name)

    def _is_assigned(self) -> bool:
        """Whether `fit` or the user has set the model since the last chunk."""
        return not vars(self).keys().isdisjoint(_MODEL)

    def _margins(self, X: Data, offset: Data) -> Floats:
        if "_stream" not in vars(self) or self._is_assigned():
            return super()._margins(X, offset)
        rows, names = validation.as_rows(X, to_predict=True), column_names(X)
        self._note_columns(X, rows.n_columns, names, reset=False)
        n_outputs = self._stream.n_outputs
        offsets = validation.as_offsets(offset, rows.n_rows, n_outputs, self._loss)
        return self._stream.margins(rows, offsets, names)

    def _stream_batch(
        self, X: Data, batch: Batch, loss: Loss, n_outputs: int, **fitted: Any
    ) -> None:
        """Check everything, and only then change the estimator."""
        n_columns, names = batch.rows.n_columns, column_names(X)
        # In this order, as another thread sets the stream before it drops the past.
        past: Any = vars(self).get("_past")
        stream: Stream | None = vars(self).get("_stream")
        if goes_on := stream is not None or past is not None:
            self._note_columns(X, n_columns, names, reset=False)
            _require_same("loss", loss, self._loss)
        # Checking an array of penalty factors again would cost O(columns).
        penalty = (self.alpha, self.l1_ratio, self.penalty_factor, self.inference)
        given = (*penalty, self.fit_intercept)
        last = vars(self).get("_last_options", ())
        if stream is not None and [*map(id, given)] == [*map(id, last)]:
            rule = stream.rule
        else:
            rule = self._rule(loss, n_columns)
        if stream is None and goes_on:
            if np.any(self.intercept_):
                _require_same("fit_intercept", rule.fit_intercept, True)
            stream = warm_start(rule, past, *self._model())
        elif stream is None:
            stream = Stream(rule, State(n_columns, n_outputs))
        _require_same("fit_intercept", rule.fit_intercept, stream.rule.fit_intercept)
        infers = checks.flag("inference", self.inference)
        stream.check(batch, names)

        if not goes_on:
            self._note_columns(X, n_columns, names, reset=True)
            self.__dict__.update(fitted, _loss=loss)
        elif "_stream" in vars(self) and (
            self._is_assigned() or not rule.is_same(stream.rule)
        ):
            stream.adopt(rule, *self._model())
        self._stream, self._last_options = stream, given
        for name in (*_MODEL, "_past"):
            self.__dict__.pop(name, None)
        self.n_iter_, self.converged_, self.history_ = 1, False, np.empty(0, HISTORY)
        margins = stream.learn(batch)
        if infers:
            before = vars(self).get("_evidence")
            self._evidence = after_chunk(before, stream, loss, batch, margins)

    def _rule(self, loss: Loss, n_columns: int) -> Rule:
        alpha, (l1_ratio, factor), fit_intercept, *_ = self._checked_options(n_columns)
        strength = 0.0 if isinstance(alpha, str) else alpha
        return Rule(
            loss.code,
            fit_intercept,
            l1=strength * l1_ratio,
            l2=strength * (1 - l1_ratio),
            fading=isinstance(alpha, str),
            scaled=isinstance(factor, str),
            factors=factor.copy() if isinstance(factor, np.ndarray) else None,
        )


def _require_same(name: str, value: object, learned_with: object) -> None:
    if value != learned_with:
        raise ValueError(
            f"{name} is now {value!r}, but the model was trained with "
            f"{learned_with!r}. Call fit, or start again with a clone."
        )


def declared_classes(classes: Data, known: Array | None) -> Array:
    """The stream's sorted classes. `known` are those of earlier calls, if any."""
    if classes is None:
        if known is None:
            raise ValueError(
                "The first call to partial_fit needs classes=, with every label that "
                "the stream may hold."
            )
        return known
    labels = unspelled_array(
        [*classes] if isinstance(classes, set) else classes
    ).ravel()
    try:
        declared = encode_labels(labels, len(labels))[0] if len(labels) else labels
    except ValueError as error:
        raise ValueError(f"classes cannot serve as labels: {error}") from error
    if len(declared) < 2:
        raise ValueError(f"classes needs at least two labels, got {declared}.")
    if known is not None and declared.tolist() != known.tolist():
        raise ValueError(f"classes is {declared}, but the model has {known}.")
    return declared if known is None else known


def class_indices(y: Data, n_rows: int, classes: Array) -> Floats:
    """Each row's position among the declared classes."""
    if n_rows == 0 and np.size(y) == 0:
        return np.empty(0)
    present, indices = encode_labels(y, n_rows)
    position = {label: k for k, label in enumerate(classes.tolist())}
    found = [position.get(label, -1) for label in present.tolist()]
    if found == list(range(len(found))):
        return indices
    positions = np.array(found, np.float64)[indices.astype(np.intp)]
    if min(found) < 0:
        row = int(positions.argmin())
        label = present.tolist()[int(indices[row])]
        raise ValueError(f"y has {label!r} at row {row}, which is not in {classes}.")
    return positions


def streamed_weights(
    class_weight: object, classes: Array, indices: Floats, weight: Floats | None
) -> Floats | None:
    """The rows' weights times their classes'."""
    if class_weight is None:
        return weight
    if isinstance(class_weight, str) and class_weight == "balanced":
        raise ValueError(
            'class_weight="balanced" needs all the labels at once, which partial_fit '
            "never has. Pass a dict of weights instead."
        )
    factors = class_factors(class_weight, classes, np.ones(len(classes)))
    return times_class(factors, indices, weight)
