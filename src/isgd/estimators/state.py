"""What an estimator holds beside its parameters and its public attributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isgd.common.types import Floats
from isgd.inference.statistics import NO_ROWS, Inference, restored
from isgd.model.losses import Loss, as_loss
from isgd.stream.stream import Stream
from isgd.stream.warm_start import FitSummary


@dataclass
class Fitted:
    """After `fit`. The model is in `coef_` and `intercept_`."""

    loss: Loss
    past: FitSummary | None = None  # from which a stream can go on; a path leaves none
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

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.stream.variances())


# None before any training. An estimator changes its state by one assignment.
State = Fitted | Streaming | None


def snapshot_of(state: State) -> dict[str, Any]:
    past = state.past if isinstance(state, Fitted) else None
    return {
        "loss": state and state.loss,
        "past": past and past._asdict(),
        "stream": state.stream.snapshot() if isinstance(state, Streaming) else None,
        **(state.inference.snapshot() if state else {}),
    }


def state_from(snapshot: dict[str, Any]) -> State:
    if snapshot["loss"] is None:
        return None
    loss, past, inference = (
        as_loss(snapshot["loss"]),
        snapshot["past"],
        restored(snapshot),
    )
    if snapshot["stream"] is not None:
        return Streaming(loss, Stream.restore(snapshot["stream"]), inference)
    return Fitted(loss, None if past is None else FitSummary(**past), inference)
