"""What an estimator reads from its running stream: attributes and predictions."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from isgd._kernels.events import events
from isgd.common.types import Data, Floats
from isgd.data import validation
from isgd.data.containers import is_lazy, is_table
from isgd.estimators.columns import (
    Columns,
)
from isgd.estimators.single import SingleModel
from isgd.estimators.state import Streaming


class _FromStream:
    """An attribute that is read from a running stream, unless one is assigned."""

    def __init__(self, read: Callable[[Any, Streaming], Any]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        value = None
        if isinstance(model._state, Streaming):
            with model._events:
                value = self._read(model, model._state)
        if value is None and self._name != "_encoding":
            name = self._name
            raise AttributeError(f"{owner.__name__!r} object has no attribute {name!r}")
        return value


def _from_vocabulary(name: str) -> Any:
    def read(model: Any, state: Streaming) -> Any:
        known = state.vocabulary
        return known and getattr(Columns.named(model, known), name)

    return _FromStream(read)


class StreamView(SingleModel):
    """`_events` is the kernel for single events, and the lock on the stream."""

    __slots__ = ("_events",)  # out of `vars`, as it is neither copied nor saved
    _events: events.Events
    _encoding: Any = _FromStream(lambda _, state: state.encoding)
    n_features_in_ = _from_vocabulary("n_features_in_")
    feature_names_in_ = _from_vocabulary("feature_names_in_")
    column_labels_ = _from_vocabulary("column_labels_")

    def __new__(cls, *_: Any, **__: Any) -> Self:
        model = super().__new__(cls)
        object.__setattr__(model, "_events", events.Events())
        return model

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The oldest pickle protocols pass by `__new__`.
        object.__setattr__(self, "_events", events.Events())
        super().__setstate__(state)

    def __setattr__(self, name: str, value: object) -> None:
        """Any change may concern the next event, which is then checked in Python."""
        self._events.unbind()
        super().__setattr__(name, value)

    @_FromStream
    def coef_(self, state: Streaming) -> Floats:
        return self._public_model(*_model_of(state))[0]

    @_FromStream
    def intercept_(self, state: Streaming) -> Any:
        if state.vocabulary is not None:
            return self._public_model(*_model_of(state))[1]
        return self._public_model(np.empty((1, 0)), state.stream.intercept())[1]

    @_FromStream
    def progressive_loss_(self, state: Streaming) -> float:
        """On a stream, the mean loss of each row just before it was learned."""
        return state.stream.progressive_loss

    @_FromStream
    def recent_loss_(self, state: Streaming) -> float:
        """`progressive_loss_` over the last 1,000 to 2,000 rows."""
        return state.stream.recent_loss

    def _held(self) -> AbstractContextManager[object]:
        return self._events if isinstance(self._state, Streaming) else super()._held()

    def _margins_of_stream(self, X: Data, offset: Data) -> Floats | None:
        state, how = self._state, {"to_predict": True}
        if not isinstance(state, Streaming) or self._is_assigned() or is_lazy(X):
            return None
        names: Any = (vocabulary := state.vocabulary)
        if vocabulary is None:
            rows, names, _ = Columns.of(self).read(X, how)
        elif is_table(X) and vocabulary.size:
            source = Columns.named(self, vocabulary).checked_source(X, how)
            rows, has_unseen = vocabulary.rows(source, None, joins=False)
            if has_unseen:
                return None
            rows.n_columns = state.stream.n_columns
        else:
            return None
        n_outputs = state.stream.n_outputs
        offset = validation.as_offsets(offset, rows.n_rows, n_outputs, state.loss)
        return state.stream.margins(rows, offset, names)


def _model_of(state: Streaming) -> tuple[Floats, Floats]:
    coef, intercept = state.in_order(state.stream.coef()), state.stream.intercept()
    if (encoding := state.encoding) and encoding.based:
        coef, intercept = encoding.rebased(coef, intercept)
    coef.flags.writeable = False  # a write would not reach the stream
    return coef, intercept
