"""What an estimator holds beside its parameters and its public attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from isgd.common.types import Floats
from isgd.data.encoding import Encoding
from isgd.data.vocabulary import Vocabulary
from isgd.inference.statistics import NO_ROWS, Inference, restored
from isgd.model.losses import Loss, as_loss
from isgd.saving import vocabularies
from isgd.stream.stream import Stream
from isgd.stream.warm_start import FitSummary


@dataclass
class Fitted:
    """After `fit`. The model is in `coef_` and `intercept_`."""

    loss: Loss
    past: FitSummary | None = None  # from which a stream can go on
    inference: Inference = NO_ROWS

    @property
    def deviations(self) -> Floats | None:
        """Each column's standard deviation."""
        return None if self.past is None else np.sqrt(self.past.variance)


@dataclass
class Streaming:
    """After `partial_fit`. The model is in the stream, unless the user assigns one."""

    loss: Loss
    stream: Stream
    inference: Inference = NO_ROWS
    parameters: Sequence[object] = ()  # those that the stream's rule was made from
    # With levels or keys. The stream may then have spare columns, and its own order.
    vocabulary: Vocabulary | None = None
    _last: tuple[object, object, Encoding | None] = field(
        default=(None,) * 3, repr=False
    )

    def in_order(self, values: Floats) -> Floats:
        """From the stream's columns, on the last axis, to those of `coef_`."""
        if self.vocabulary is None:
            return values
        return values.take(self.vocabulary.order(), axis=-1)

    @property
    def encoding(self) -> Encoding | None:
        """The vocabulary as it stands, with the bases that the penalty asks for."""
        vocabulary, rule = self.vocabulary, self.stream.rule
        if vocabulary is None or vocabulary.is_array:
            return None
        age = vocabulary.n_rows, vocabulary.size
        if self._last[0] != age or self._last[1] is not rule:
            is_free = np.full(
                vocabulary.size, not (rule.l1 or rule.l2 or rule.auto_alpha)
            )
            if rule.factors is not None:
                is_free |= self.in_order(rule.factors) == 0
            encoding = vocabulary.encoding().with_bases(is_free, rule.fit_intercept)
            self._last = age, rule, encoding
        return self._last[2]

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.in_order(self.stream.variances()))


# None before any training. An estimator changes its state by one assignment.
State = Fitted | Streaming | None


def vocabulary_of(state: State) -> Vocabulary | None:
    return state.vocabulary if isinstance(state, Streaming) else None


def snapshot_of(state: State) -> dict[str, Any]:
    known = vocabulary_of(state)
    past = state.past if isinstance(state, Fitted) else None
    return {
        "loss": state and state.loss,
        "past": past and past._asdict(),
        "stream": state.stream.snapshot() if isinstance(state, Streaming) else None,
        **({"vocabulary": vocabularies.to_plain(known)} if known else {}),
        **(state.inference.snapshot() if state else {}),
    }


def state_from(snapshot: dict[str, Any]) -> State:
    if snapshot["loss"] is None:
        return None
    loss, past = as_loss(snapshot["loss"]), snapshot["past"]
    inference = restored(snapshot)
    if snapshot["stream"] is not None:
        stream, saved = Stream.restore(snapshot["stream"]), snapshot.get("vocabulary")
        known = saved and vocabularies.from_plain(saved)
        if known and known.size > stream.n_columns:
            raise ValueError("the stream has fewer columns than levels")
        return Streaming(loss, stream, inference, (), known)
    return Fitted(loss, None if past is None else FitSummary(**past), inference)
