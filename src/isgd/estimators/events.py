"""`learn_one` and `predict_one`.

The kernel takes a plain event by itself. What it declines comes here, to be checked and
converted, and goes back to it as a sparse row, so both ways give the same bits.
"""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from isgd._kernels.events import events
from isgd.common.types import Data, Floats, Integers
from isgd.data import validation
from isgd.data.ambiguous import refuse_amounts
from isgd.data.containers import is_table
from isgd.data.design import Design
from isgd.data.events import as_dictionary, as_one_row, keyed_row, plain_event
from isgd.data.storages import Csr
from isgd.data.unseen import Unseen
from isgd.data.vocabulary import Vocabulary
from isgd.estimators.chunks import Chunk, keeps_sums
from isgd.estimators.columns import Columns, no_columns
from isgd.estimators.state import Streaming
from isgd.estimators.streaming import StreamingModel
from isgd.estimators.target import Target
from isgd.model.losses import Loss
from isgd.stream.stream import LARGEST_VALUE

# A weight this many times that of the last checked event is checked too.
_WEIGHT_RATIO = 1e10


class EventModel(StreamingModel):
    """What the kernel needs Python for."""

    def _untrained(self) -> tuple[Loss, list[Any] | None]:
        """The loss and classes of the answers before any row."""
        raise NotImplementedError

    def _learn_one(
        self, x: Data, y: Data, sample_weight: Data, offset: Data, classes: Data
    ) -> bool:
        """Returns whether the model has begun to follow drift."""
        kernel, event = self._events, as_dictionary(x)
        is_frame = not isinstance(x, Mapping) and is_table(x)
        if event is not None and not is_frame and (terms := kernel.terms) is not None:
            # Often it is only a value's type that the kernel does not know.
            plain = plain_event(event, terms)
            began = kernel.learn(plain, y, sample_weight, offset, classes)
            if began is not None:
                return began
        with kernel:
            n_outputs = (target := self._target_of_chunk(1, classes)).n_outputs
            given = _listed(y), _listed(sample_weight), _offsets(offset, n_outputs)
            if is_frame or (event is None and self._state is None):
                rows = x if is_frame else as_one_row(x)
                chunk = self._read_chunk(rows, *given, classes)
            else:
                chunk = self._read_event(x, event, target, given)
            if chunk is None:
                return False
            state, batch = self._admit(chunk, offset)
            weight = 1.0 if batch.weight is None else float(batch.weight[0])
            if not weight or (self.inference and keeps_sums(state)):
                return self._learn(state, batch)
            self._bind_model(has_keys=False)
            self._bind_target(state, chunk.target, classes, weight)
            row = _entries(batch.rows)
            return kernel.learn_row(*row, batch.y[0], weight, batch.offset)

    def _read_event(
        self, x: Data, event: Any, target: Target, given: tuple[Data, Data, Data]
    ) -> Chunk:
        vocabulary = self._vocabulary()
        if event is None and vocabulary is None:
            return Chunk(target, target.read(self._checked_vector(x), *given))
        columns = None
        if vocabulary is None and self._state is None:
            terms = self.categorical_features, self.interactions
            vocabulary = Vocabulary.blank(*terms, next(iter(event or ()), None))
            columns = Columns(type(self).__name__, 0, is_open=True)
        elif vocabulary is None:
            vocabulary = Columns.of(self).vocabulary()
        batch = target.read(no_columns(1), *given)
        joins = batch.weight is None or bool(batch.weight[0])
        read = partial(_joined, vocabulary, event, x, joins)
        return Chunk(target, batch, None, columns, vocabulary, read, event is not None)

    def _checked_vector(self, x: Data) -> Design:
        rows = validation.as_rows(as_one_row(x))
        if self._state is not None:
            width = self.n_features_in_
            validation.require_same_columns(rows.n_columns, None, width, None)
        return rows

    def _bind_model(self, *, has_keys: bool) -> None:
        state, model, terms = self._trained(), None, None
        if isinstance(state, Streaming) and not self._is_assigned():
            model, terms = state.stream, state.vocabulary
        has_terms = terms is not None or self._encoding is not None
        if terms is None and (has_keys or has_terms):
            terms = Columns.of(self).vocabulary()
        width = -1 if has_terms else self.n_features_in_
        classes = self.classes_.tolist() if hasattr(self, "classes_") else None
        link = _link(state.loss)
        self._events.bind(model or self._live_model(), terms, width, link, classes)

    def _live_model(self) -> tuple[Floats, Floats]:
        """Views where possible, so that a write to `intercept_` counts at once."""
        coef, intercept = self._model()
        own = np.asarray(self.intercept_, float)
        is_vector = own.shape == (len(coef),)
        return coef, np.ascontiguousarray(own) if is_vector else intercept

    def _bind_target(
        self, state: Streaming, target: Target, classes: Data, weight: float
    ) -> None:
        labels, (low, high) = None, target.loss.label_range
        if target.classes is not None:
            known, factors = target.classes.tolist(), target.class_factors
            factors = np.ones(len(known)) if factors is None else factors
            labels = {one: (float(k), float(factors[k])) for k, one in enumerate(known)}
        room = state.stream.n_columns
        if state.vocabulary is not None and state.stream.rule.factors is not None:
            room = state.vocabulary.size  # a new column needs its penalty factor
        self._events.bind_target(
            (max(low, -LARGEST_VALUE), min(high, LARGEST_VALUE)),
            labels,
            [*classes] if type(classes) is list else classes,
            weight * _WEIGHT_RATIO,
            self.offset_in_,
            room,
        )

    def _predict_one(self, x: Data, offset: Data, as_shares: bool) -> Any:
        with self._events:
            event = as_dictionary(x)
            if self._state is None:
                return self._untrained_answer(x, event, offset, as_shares)
            kernel, state = self._events, self._state
            if not kernel.can_predict or (event is not None and kernel.terms is None):
                self._bind_model(has_keys=event is not None)
            n_outputs = kernel.n_outputs
            offset = _offsets(offset, n_outputs)
            offset = validation.as_offsets(offset, 1, n_outputs, state.loss)
            if event is None and kernel.width >= 0:
                validation.refuse_non_finite(rows := self._checked_vector(x))
                row = _entries(rows)
            else:
                event = _plain(kernel.terms, event, x)
                row = kernel.terms.entries(event, False)
                if self._is_assigned():
                    effects = self._mean_effects(event, kernel.terms)
                    offset = effects if offset is None else offset + effects
            if (answer := kernel.predict_row(*row, offset, as_shares)) is None:
                raise ValueError("x is so large that its margin overflows.")
            return answer

    def _untrained_answer(
        self, x: Data, event: dict[Any, Any] | None, offset: Data, as_shares: bool
    ) -> Any:
        if event is not None:
            terms = self.categorical_features, self.interactions
            plain_event(event, Vocabulary.blank(*terms, next(iter(event), None)))
        else:
            as_one_row(x)
        (loss, classes), kernel = self._untrained(), events.Events()
        kernel.bind((np.zeros((1, 0)), np.zeros(1)), None, -1, _link(loss), classes)
        if classes and np.size(offset) > 1:
            offset = None  # for classes that are not declared yet
        offset = validation.as_offsets(_listed(offset), 1, 1, loss)
        return kernel.predict_row(np.empty(0), np.empty(0, np.int64), offset, as_shares)

    def _mean_effects(self, event: dict[Any, Any], vocabulary: Vocabulary) -> Floats:
        """Of the levels that a fit never saw, as `predict` gives them."""
        coef, fields, notices = self._model()[0], vocabulary.fields, []
        effects = np.zeros((1, len(coef)) if len(coef) > 1 else 1)
        if new := [key for key in event if key not in fields]:
            notices.append(f"x has the key {new[0]!r}, which training never saw.")
        if (encoding := self._encoding) is not None:
            blank = {key: None if one.levels else 0.0 for key, one in fields.items()}
            row = np.fromiter((event.get(key, blank[key]) for key in fields), object)
            absent = {one.position for key, one in fields.items() if key not in event}
            unseen = Unseen(
                found
                for found in encoding.apply(row[None])[1]
                if absent.isdisjoint(encoding.term_at(found.term.first))
            )
            unseen.add_effects(effects, coef)
            notices += [unseen.warning] if unseen.warning else []
        if notices:
            warnings.warn(" ".join(notices), stacklevel=4)
        return effects


def _plain(vocabulary: Vocabulary, event: Any, x: Data) -> dict[Any, Any]:
    return plain_event(keyed_row(x, vocabulary) if event is None else event, vocabulary)


def _joined(vocabulary: Vocabulary, event: Any, x: Data, joins: bool) -> Csr:
    event = _plain(vocabulary, event, x)
    # The kernel hands over an event whenever new levels have filled the stream.
    for key in event:
        field = vocabulary.fields.get(key)
        if field is not None and field.levels and key not in vocabulary.listed:
            refuse_amounts(key, field.levels, field.n_rows)
    values, columns = vocabulary.entries(event, joins)
    if len(large := np.flatnonzero(np.abs(values) > LARGEST_VALUE)):
        raise ValueError(
            f"x has {values[large[0]]:g} for {vocabulary[columns[large[0]]]!r}, too "
            "large for a stream. Rescale it."
        )
    return Csr(values, columns, np.array([0, len(values)]), vocabulary.size)


def _entries(row: Design) -> tuple[Floats, Integers]:
    found = row if isinstance(row, Csr) else None
    columns = np.arange(row.n_columns) if found is None else found.columns
    return row.values.astype(float).ravel(), columns.astype(np.int64)


def _listed(value: Data) -> Data:
    """As a vector for one row."""
    if value is None or (isinstance(value, np.ndarray | list) and np.ndim(value)):
        return value
    return value[None] if isinstance(value, np.ndarray) else [value]


def _offsets(offset: Data, n_outputs: int) -> Data:
    return [offset] if n_outputs > 1 and np.ndim(offset) == 1 else _listed(offset)


def _link(loss: Loss) -> events.Link:
    if loss.has_log_link:
        return events.Link.LOG
    is_logistic = loss.takes_classes and not loss.needs_classes
    return events.Link.LOGIT if is_logistic else events.Link.IDENTITY
