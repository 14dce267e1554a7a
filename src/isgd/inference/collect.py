"""The sandwich statistics, after a fit and along a stream."""

import numpy as np

from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.design import Chosen, Design
from isgd.inference.statistics import (
    MISSED_ROWS,
    NO_ROWS,
    Inference,
    SandwichStatistics,
    Unavailable,
)
from isgd.inference.sums import SandwichSums, sums_at_model, sums_of
from isgd.model.losses import Loss
from isgd.model.penalties import Penalty
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition
from isgd.solver.solver import Solution
from isgd.stream.stream import Stream

# At the usual gap, a fit of many rows can be a whole standard error from the optimum.
TIGHT_TOL = 1e-10
# Two matrices of this side are kept, and each row costs their size in operations.
MAX_COLUMNS = 2000
# t₀ of `after_chunk`, in rows for each column.
_WARM_UP = 50
# An uncentred column loses twice this many digits: its level over its spread.
_FAR_FROM_ZERO = 100.0


def obstacle(loss: Loss, n_outputs: int, n_columns: int, has_l1: bool) -> str | None:
    """Why no rows could give this model valid intervals."""
    if loss.has_kink:
        return (
            f"the {loss.name} loss is not smooth, so it has no curvature to invert. "
            'Bootstrap it, or use a smooth loss such as "log_loss" or Huber'
        )
    if has_l1:
        return (
            "an L1 penalty selects and shrinks coefficients, which are then far from "
            "normal. Refit the chosen columns without it, on rows that did not choose"
        )
    if n_outputs > 1:
        return (
            "softmax fixes only differences between the classes' coefficients. Fit the "
            "two classes that you want to compare"
        )
    if n_columns > MAX_COLUMNS:
        return (
            f"{n_columns} columns are too many: the covariance matrix is limited to "
            f"{MAX_COLUMNS}"
        )
    return None


def obstacle_to(problem: Problem, penalty: Penalty) -> str | None:
    if not (penalty.is_smooth or penalty.selects):
        return (
            "a coefficient at or near one of its bounds is far from normal. Refit "
            "without bounds, or bootstrap"
        )
    return obstacle(problem.loss, problem.n_outputs, problem.n_columns, penalty.selects)


def after_fit(problem: Problem, penalty: Penalty, solution: Solution) -> Inference:
    summary = problem.summary
    if reason := obstacle_to(problem, penalty):
        return Unavailable(reason)
    if solution.interrupted or solution.failure:
        cause = solution.failure or "It was interrupted."
        return Unavailable(
            f"the fit did not reach an optimum. {cause.removesuffix('.')}"
        )
    far = np.abs(summary.mean) > _FAR_FROM_ZERO * np.sqrt(summary.variance)
    # Centring a rare column would make it collinear with the intercept, or dense.
    centred = far | (summary.storage.stores_zeros & (summary.density > 0.5))
    centre = np.where(centred & problem.fit_intercept, summary.mean, 0.0)
    sums = problem.data.total(
        sums_at_model,
        problem.loss,
        solution.coef,
        solution.intercept,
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
        l2=problem.to_user(penalty.l2)[0][0],
        squared_scale=summary.variance / np.maximum(summary.density, 1e-300),
    )


def _largest_label(part: Partition) -> float:
    return float(part.batch.y.max(initial=0))


@np.errstate(all="ignore")  # what overflows is left for the covariance to refuse
def after_chunk(
    before: Inference, stream: Stream, loss: Loss, batch: Batch, margins: Floats
) -> Inference:
    """The statistics once `stream` has learned `batch`.

    Each row's loss is expanded around its `margins` from just before it was learned.
    The sum of these parabolas is least about where an exact fit would be.
    """
    rule, weight = stream.rule, batch.weight
    n_new = len(batch.y) if weight is None else int(np.count_nonzero(weight))
    known = before if isinstance(before, SandwichStatistics) else None
    if not n_new or not (known or before is NO_ROWS):
        return before
    if reason := obstacle(loss, stream.n_outputs, stream.n_columns, rule.l1 > 0):
        return Unavailable(reason)
    if stream.n_rows != n_new + (known.n_rows if known else 0):
        return MISSED_ROWS
    counted = np.ones(n_new, bool) if weight is None else weight > 0
    if known is None:
        first = int(counted.argmax())
        centre = _first_centre(batch.rows.between(first, first + 1))
        sums, largest = SandwichSums.zeros(len(centre)), 0.0
        centre *= rule.fit_intercept
    else:
        sums, centre, largest = known.sums, known.centre, known.largest_label
    # Early rows met a poor model, so row t gets the share (t / (t + t₀))².
    ages = (stream.n_rows - n_new) + counted.cumsum()
    shares = (ages / (ages + _WARM_UP * stream.n_columns)) ** 2
    if weight is not None:
        shares *= weight / stream.state.totals["weight_unit"]
    if loss.has_log_link:
        ceilings = np.maximum.accumulate(np.maximum(batch.y * counted, largest))
        margins = _clipped(
            loss.code.power, margins, batch.y / (10 * ages + 1), ceilings
        )
        largest = float(ceilings[-1])
    sums = sums.plus(sums_of(batch, loss, margins, shares, centre))
    return SandwichStatistics(
        sums,
        centre,
        stream.n_rows,
        rule.fit_intercept,
        True,
        largest,
        *stream.ridge(),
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
