"""What a stream is about to learn, and how its state grows with new levels.

The stream moves every level, so that no step depends on which one came first. Base
levels are taken out when its model is read.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from isgd.common.types import Array, Floats
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.data.encoding import Encoding
from isgd.data.factors import Pairs
from isgd.data.storages import Csr
from isgd.data.validation import MAX_COLUMNS
from isgd.data.vocabulary import Vocabulary
from isgd.estimators.columns import Columns, Names
from isgd.estimators.state import Streaming
from isgd.estimators.target import Target
from isgd.inference import obstacles
from isgd.inference.statistics import (
    MISSED_ROWS,
    NO_ROWS,
    AfterFit,
    Inference,
    SandwichStatistics,
    Unavailable,
)
from isgd.stream.warm_start import FitSummary

# The least width of a stream that has grown, which spares its first few copies.
_LEAST_ROOM = 512


class Chunk(NamedTuple):
    """With a `vocabulary`, the batch has no columns until `read` has added to that."""

    target: Target
    batch: Batch
    names: Names = None
    columns: Columns | None = None  # if they are not the estimator's yet
    vocabulary: Vocabulary | None = None
    read: Callable[[], Design] | None = None
    has_keys: bool = False  # whether it is a dictionary


def placed(
    values: Floats, vocabulary: Vocabulary | None, width: int, fill: float
) -> Floats:
    """From the order of `coef_` to that of a stream with this many columns."""
    if vocabulary is None:
        return values
    wide = np.full((*values.shape[:-1], width), fill)
    wide[..., vocabulary.order()] = values
    return wide


def grow(
    state: Streaming,
    batch: Batch,
    start: int,
    factors: Floats | None,
    bases: Array | None,
) -> Batch:
    """Give the stream the columns from `start` on, which came with this batch.

    `factors` are their penalty factors. `bases` are the earlier ones, for inference.
    """
    vocabulary, stream = state.vocabulary, state.stream
    rows: Any = batch.rows
    assert vocabulary is not None
    vocabulary.count(rows, batch.weight)
    if (size := vocabulary.size) > (width := stream.n_columns):
        # Doubling the width makes the copies cost O(1) for each column.
        most = MAX_COLUMNS // stream.n_outputs
        room = min(max(size, 2 * width, _LEAST_ROOM), most)
        neutral = stream.rule._replace(factors=None)
        state.stream = stream.widened(np.arange(width), room, neutral)
    if (own := state.stream.rule.factors) is not None:
        own[start:size] = factors
    columns = rows.columns
    if bases is not None:
        columns = _follow_with_sums(state, bases, columns)
    elif size > start and not isinstance(state.inference, Unavailable):
        state.inference = MISSED_ROWS
    width = state.stream.n_columns
    return batch._replace(rows=Csr(rows.values, columns, rows.starts, width))


def with_empty_bases(state: Streaming, batch: Batch) -> Batch:
    """As a fit has them."""
    if (encoding := state.encoding) is None or not encoding.based:
        return batch
    rows: Any = batch.rows
    values = np.where(encoding.is_base[rows.columns], 0.0, rows.values)
    return batch._replace(rows=Csr(values, rows.columns, rows.starts, rows.n_columns))


def keeps_sums(state: Streaming) -> bool:
    """Whether inference can follow the stream, if it is asked to."""
    return state.inference is NO_ROWS or not isinstance(state.inference, Unavailable)


def bases_of(state: Streaming) -> Array:
    assert state.vocabulary is not None
    encoding = state.encoding
    return encoding.is_base if encoding else np.zeros(state.vocabulary.size, bool)


def _follow_with_sums(state: Streaming, bases: Array, columns: Array) -> Array:
    """Put the stream in the order of `coef_`, which the sums for inference keep.

    `bases` are from before it grew. Returns what these `columns` have become.
    """
    vocabulary = state.vocabulary
    assert vocabulary is not None
    order, size = vocabulary.order(), vocabulary.size
    places = np.argsort(order)
    inference: Inference = state.inference
    inference = inference.sums if isinstance(inference, AfterFit) else inference
    if not size:
        inference = Unavailable("its first event was empty")
    elif size > obstacles.MAX_COLUMNS:
        inference = Unavailable(obstacles.too_wide(size))
    elif isinstance(inference, SandwichStatistics):
        if (bases != bases_of(state)[places[: len(bases)]]).any():
            inference = Unavailable("the base levels changed along the stream")
        elif size > len(bases):
            inference = inference.widened(places[: len(bases)], size)
    state.inference = inference
    if size == len(bases):
        return columns
    state.stream = state.stream.selected(order)
    vocabulary.arrange(np.arange(size), vocabulary.totals()[order])
    return places[columns].astype(columns.dtype)


def without_bases(
    past: FitSummary, coef: Floats, intercept: Floats, encoding: Encoding
) -> tuple[FitSummary, Floats, Floats]:
    """A fit as a stream would have made it, in which no column was left empty.

    Each factor's levels are centred, so that a new one starts from their mean effect.
    """
    moments = np.array([past.mean, past.variance, past.density])
    coef, intercept = coef.copy(), intercept.copy()
    for k in encoding.based:
        levels, span = encoding.levels_of(term := encoding.terms[k]), encoding.span(k)
        assert levels is not None
        share = levels.totals / levels.totals.sum()
        mean, variance, density = 1.0, 0.0, 1.0
        if len(term) == 2 and not isinstance(levels, Pairs):
            (number,) = set(term) - encoding.factors.keys()
            mean, variance, density = moments[:, encoding.starts[number]]
        elif len(term) == 1 and encoding.host is None:
            intercept += (effect := coef[:, span] @ share)
            coef[:, span] -= effect[:, None]
        own = share * [[mean], [variance], [density]]
        own[1] += share * (1 - share) * mean**2
        np.copyto(moments[:, span], own, where=encoding.is_base[span])
    past = past._replace(mean=moments[0], variance=moments[1], density=moments[2])
    return past, coef, intercept
