"""A stream's chunk of a table. New levels join, and the state grows with them.

The stream moves every level, so that no step depends on which one came first. Base
levels are taken out when its model is read.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from isgd.common.types import Floats, widened
from isgd.data.columns import Columns as Source
from isgd.data.encoding import Encoding
from isgd.data.factors import Pairs
from isgd.data.table import Table
from isgd.estimators.state import Fitted, Streaming
from isgd.inference.obstacles import MAX_COLUMNS, too_wide
from isgd.inference.statistics import (
    AfterFit,
    Inference,
    SandwichStatistics,
    Unavailable,
)
from isgd.stream.state import Rule
from isgd.stream.warm_start import FitSummary


class Chunk(NamedTuple):
    """If `encoding` is not the one from before, its totals count these rows already."""

    source: Source
    encoding: Encoding
    rows: Table

    @classmethod
    def first(cls, source: Source, encoding: Encoding) -> "Chunk":
        return cls(source, encoding, encoding.apply(source)[0])

    @classmethod
    def next(cls, source: Source, known: Encoding, weight: Floats | None) -> "Chunk":
        """Without a new level, it costs O(rows)."""
        rows, unseen = known.apply(source)
        if any(weight is None or weight[found.rows].any() for found in unseen):
            return cls.first(source, known.grown(source, weight))
        return cls(source, known, rows)


def grown_state(
    state: Fitted | Streaming, old: Encoding, new: Encoding, rule: Rule
) -> Fitted | Streaming:
    """As if the new levels' columns had been there, and 0 in every row so far."""
    places, size = old.places_in(new), new.n_columns
    inference: Inference = state.inference
    inference = inference.sums if isinstance(inference, AfterFit) else inference
    if isinstance(inference, SandwichStatistics):
        if (old.is_base != new.is_base[places]).any():
            inference = Unavailable("the base levels changed along the stream")
        elif size > MAX_COLUMNS:
            inference = Unavailable(too_wide(size))
        else:
            inference = inference.widened(places, size)
    if isinstance(state, Streaming):
        stream = state.stream.widened(places, size, rule)
        return replace(state, stream=stream, inference=inference)
    if past := state.past:
        mean, variance, density = widened(_with_bases(past, old), places, size)
        past = past._replace(mean=mean, variance=variance, density=density)
    return replace(state, past=past, inference=inference)


def _with_bases(past: FitSummary, encoding: Encoding) -> Floats:
    """The columns' mean, variance and density, also where the fit left a base empty."""
    moments = np.array(past[-3:])
    for k in encoding.based:
        levels, span = encoding.levels_of(term := encoding.terms[k]), encoding.span(k)
        assert levels is not None
        mean, variance, density = 1.0, 0.0, 1.0
        if len(term) == 2 and not isinstance(levels, Pairs):
            (number,) = set(term) - encoding.factors.keys()
            mean, variance, density = moments[:, encoding.starts[number]]
        share = levels.totals / levels.totals.sum()
        own = share * [[mean], [variance], [density]]
        own[1] += share * (1 - share) * mean**2
        np.copyto(moments[:, span], own, where=encoding.is_base[span])
    return moments
