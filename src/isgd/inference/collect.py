"""The sums that a stream keeps for inference: those of a fit, and of each chunk."""

import numpy as np

from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.design import Chosen, Design
from isgd.inference.fitted import Estimate
from isgd.inference.obstacles import MAX_COLUMNS, obstacle, too_wide
from isgd.inference.statistics import (
    MISSED_ROWS,
    NO_ROWS,
    RECENT_ROWS,
    AfterFit,
    Inference,
    SandwichStatistics,
    Unavailable,
)
from isgd.inference.sums import SandwichSums, sums_at_model, sums_of
from isgd.model.losses import Loss
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition
from isgd.stream.stream import Stream

# t₀ of `after_chunk`, in rows for each column.
_WARM_UP = 50
# An uncentred column loses twice this many digits: its level over its spread.
_FAR_FROM_ZERO = 100.0


def _stream_obstacle(
    loss: Loss, n_outputs: int, n_columns: int, has_l1: bool
) -> str | None:
    if reason := obstacle(loss, has_l1):
        return reason
    if loss.has_kink:
        return (
            f"the {loss.name} loss is not smooth, and a stream keeps no residuals from "
            "which to estimate their density. Use fit"
        )
    if n_outputs > 1:
        return "a stream keeps no sums for softmax. Use fit"
    return too_wide(n_columns) if n_columns > MAX_COLUMNS else None


def after_fit(problem: Problem, estimate: Estimate) -> SandwichStatistics | Unavailable:
    """From which a stream can go on."""
    summary, loss = problem.summary, problem.loss
    if reason := _stream_obstacle(loss, problem.n_outputs, problem.n_columns, False):
        return Unavailable(reason)
    far = np.abs(summary.mean) > _FAR_FROM_ZERO * np.sqrt(summary.variance)
    # Centring a rare column would make it collinear with the intercept, or dense.
    centred = far | (summary.storage.stores_zeros & (summary.density > 0.5))
    centre = np.where(centred & problem.fit_intercept, summary.mean, 0.0)
    sums = problem.data.total(
        sums_at_model,
        problem.loss,
        *estimate.model,
        centre,
        summary.total_weight / summary.n_counted,
    )
    return SandwichStatistics(
        sums,
        centre,
        int(summary.n_counted),
        problem.fit_intercept,
        streamed=False,
        largest_label=max(problem.data.map(_largest_label)),
        l2=estimate.l2,
        squared_scale=summary.variance / np.maximum(summary.density, 1e-300),
        nonzeros=summary.density * summary.n_counted,
    )


def _largest_label(part: Partition) -> float:
    return float(part.batch.y.max(initial=0))


@np.errstate(all="ignore")  # what overflows is left for the covariance to refuse
def after_chunk(
    before: Inference,
    stream: Stream,
    loss: Loss,
    batch: Batch,
    margins: Floats,
    cov_type: str,
) -> Inference:
    """The statistics once `stream` has learned `batch`.

    Each row leaves a parabola of its loss, and their sum is least about where an exact
    fit would be. A narrow stream holds that sum itself. For a wide one it is kept here,
    around the `margins` from just before each row was learned.
    """
    rule, weight = stream.rule, batch.weight
    n_new = len(batch.y) if weight is None else int(np.count_nonzero(weight))
    before = before.sums if isinstance(before, AfterFit) else before
    known = before if isinstance(before, SandwichStatistics) else None
    if not n_new or not (known or before is NO_ROWS):
        return before
    if reason := _stream_obstacle(
        loss, stream.n_outputs, stream.n_columns, rule.l1 > 0
    ):
        return Unavailable(reason)
    if stream.n_rows != n_new + (known.n_rows if known else 0):
        return MISSED_ROWS
    if rule.half_life is not None and stream.favours_recent_rows:
        return Unavailable(RECENT_ROWS)
    counted = np.ones(n_new, bool) if weight is None else weight > 0
    nonzeros: Floats | None
    nonzeros = n_new * batch.rows.moments(counted.astype(float), n_new).density
    if known:
        nonzeros = None if known.nonzeros is None else known.nonzeros + nonzeros
    largest = known.largest_label if known else 0.0
    if stream.n_narrow_rows > stream.n_rows - n_new:
        assert nonzeros is not None  # only stored models lack them, and those are wide
        parts, centre = stream.narrow_sums(np.flatnonzero(nonzeros))
        sums = SandwichSums(*parts)
    elif known:
        sums, centre = known.sums, known.centre
    else:
        first = int(counted.argmax())
        centre = _first_centre(batch.rows.between(first, first + 1))
        sums = SandwichSums.zeros(len(centre))
        centre *= rule.fit_intercept
    # Early rows met a poor model, so row t gets the share (t / (t + t₀))².
    ages = (stream.n_rows - n_new) + counted.cumsum()
    shares = (ages / (ages + _WARM_UP * stream.n_columns)) ** 2
    shares *= ages > stream.n_narrow_rows
    if weight is not None:
        shares *= weight / stream.state.totals["weight_unit"]
    if loss.has_log_link:
        ceilings = np.maximum.accumulate(np.maximum(batch.y * counted, largest))
        margins = _clipped(
            loss.code.power, margins, batch.y / (10 * ages + 1), ceilings
        )
        largest = float(ceilings[-1])
    if shares.any():
        sums = sums.plus(sums_of(batch, loss, margins, shares, centre))
    return SandwichStatistics(
        sums,
        centre,
        stream.n_rows,
        rule.fit_intercept,
        True,
        largest,
        *stream.ridge(),
        cov_type=cov_type,
        nonzeros=nonzeros,
    )


def _clipped(power: float, margins: Floats, floors: Floats, ceilings: Floats) -> Floats:
    """One outlying margin, once exponentiated, would outweigh all other rows for good.

    A true mean is seldom above all labels so far. By Markov's inequality, only one
    label in k can be k times its mean.
    """
    if power > 1:
        margins = np.maximum(margins, np.log(floors))
    if power < 2:
        margins = np.minimum(margins, np.log(np.maximum(2 * ceilings, 1e-300)))
    return margins


def _first_centre(row: Design) -> Floats:
    """Any row is near enough to the mean. Sparse ones centre only dates and such."""
    values = next(row.dense_blocks(Chosen(np.arange(1))))[1][0, :-1]
    return np.where(row.stores_zeros | (np.abs(values) > _FAR_FROM_ZERO), values, 0.0)
