"""What a model keeps of its rows for inference, after a fit and along a stream."""

from typing import Any, NamedTuple, Self

import numpy as np

from isgd.common import checks
from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.design import Chosen, Design
from isgd.inference.sums import Sandwich, sums_at_model, sums_of
from isgd.model.losses import Loss
from isgd.model.losses.log_link import LogLinkLoss
from isgd.model.penalties import Penalty
from isgd.saving.checks import require_finite, saved_array
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition
from isgd.solver.solver import Solution
from isgd.stream.state import Field
from isgd.stream.stream import Stream

# At the usual gap, a fit of many rows can be a whole standard error from the optimum.
TIGHT_TOL = 1e-10
# Two matrices of this side are kept, and each row costs their size in operations.
MAX_COLUMNS = 2000
# A stream's rows count for a quarter after this many a column.
_WARM_UP = 50
# An uncentred column loses twice this many digits: its level over its spread.
_FAR_FROM_ZERO = 100.0
MISSED_ROWS = (
    "some rows were learned with inference=False or in an interrupted call. Start "
    "again with inference=True"
)


class Ridge(NamedTuple):
    """The L2 penalty and the columns' sizes, one value for each column of X."""

    l2: Floats
    squared_scale: Floats  # variance over share of non-zeros
    fading: bool = False  # only in stored models, whose alpha="auto" was a weak ridge


class Evidence(NamedTuple):
    sums: Sandwich
    centre: Floats
    ridge: Ridge
    n_rows: int  # of positive weight
    fit_intercept: bool
    streamed: bool
    largest_label: float

    def snapshot(self) -> dict[str, Any]:
        parts = {"sums": self.sums._asdict(), "ridge": self.ridge._asdict()}
        return self._asdict() | parts

    @classmethod
    def restore(cls, saved: dict[str, Any], n_columns: int) -> Self:
        sums, ridge = Sandwich(**saved["sums"]), Ridge(**saved["ridge"])
        for array, blank in zip(sums, Sandwich.zeros(n_columns), strict=True):
            saved_array("a sum for inference", array, blank.shape)
        for array in (saved["centre"], *ridge[:2]):
            require_finite("a column's term", saved_array("it", array, (n_columns,)))
        checks.whole("n_rows", saved["n_rows"], low=0)
        checks.number("largest_label", saved["largest_label"])
        return cls(**saved)._replace(sums=sums, ridge=ridge)


def obstacle(loss: Loss, n_outputs: int, n_columns: int, has_l1: bool) -> str | None:
    """Why no rows could give this model valid intervals."""
    if loss.code.width == 0:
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
    has_l1 = not penalty.is_smooth
    return obstacle(problem.loss, problem.n_outputs, problem.n_columns, has_l1)


def after_fit(problem: Problem, penalty: Penalty, solution: Solution) -> Evidence | str:
    """The evidence, or why there is none."""
    summary = problem.summary
    if reason := obstacle_to(problem, penalty):
        return reason
    if solution.interrupted or solution.failure:
        cause = solution.failure or "It was interrupted."
        return f"the fit did not reach an optimum. {cause.removesuffix('.')}"
    far = np.abs(summary.mean) > _FAR_FROM_ZERO * np.sqrt(summary.variance)
    # Centring a rare column would tie it to the intercept, or fill in sparse rows.
    centred = far | (summary.storage.stores_zeros & (summary.density > 0.5))
    centre = np.where(centred & problem.fit_intercept, summary.mean, 0.0)
    sums = problem.data.total(
        sums_at_model,
        problem.loss.code,
        solution.coef,
        solution.intercept,
        centre,
        summary.total_weight / summary.n_counted,
    )
    squared_scale = summary.variance / np.maximum(summary.density, 1e-300)
    ridge = Ridge(problem.to_user(penalty.l2)[0][0], squared_scale)
    n_rows = int(summary.n_counted)
    largest = max(problem.data.map(_largest_label))
    return Evidence(sums, centre, ridge, n_rows, problem.fit_intercept, False, largest)


def _largest_label(part: Partition) -> float:
    return float(part.batch.y.max(initial=0))


@np.errstate(all="ignore")  # what overflows is left for the covariance to refuse
def after_chunk(
    before: Evidence | str | None,
    stream: Stream,
    loss: Loss,
    batch: Batch,
    margins: Floats,
) -> Evidence | str | None:
    """The same once `stream` has learned `batch`. None stands for no rows yet.

    Each row's loss is expanded around its `margins` from just before it was learned.
    The sum of these parabolas is least about where an exact fit would be.
    """
    rule, weight = stream.rule, batch.weight
    n_new = len(batch.y) if weight is None else int(np.count_nonzero(weight))
    if isinstance(before, str) or not n_new:
        return before
    if reason := obstacle(loss, stream.n_outputs, stream.n_columns, rule.l1 > 0):
        return reason
    if stream.n_rows != n_new + (before.n_rows if before else 0):
        return MISSED_ROWS
    counted = np.ones(n_new, bool) if weight is None else weight > 0
    if before is None:
        first = int(counted.argmax())
        centre = _first_centre(batch.rows.between(first, first + 1))
        sums, largest = Sandwich.zeros(len(centre)), 0.0
        centre *= rule.fit_intercept
    else:
        sums, centre, largest = before.sums, before.centre, before.largest_label
    # Early rows met a poor model, so they fade in.
    ages = (stream.n_rows - n_new) + counted.cumsum()
    shares = (ages / (ages + _WARM_UP * stream.n_columns)) ** 2
    if weight is not None:
        shares *= weight / stream.state.totals["weight_unit"]
    if isinstance(loss, LogLinkLoss):
        ceilings = np.maximum.accumulate(np.maximum(batch.y * counted, largest))
        margins = _tamed(loss.code.power, margins, batch.y / (10 * ages + 1), ceilings)
        largest = float(ceilings[-1])
    sums = sums.plus(sums_of(batch, loss.code, margins, shares, centre))
    ridge, n_rows = _ridge_of(stream), stream.n_rows
    return Evidence(sums, centre, ridge, n_rows, rule.fit_intercept, True, largest)


def _tamed(power: float, margins: Floats, floors: Floats, ceilings: Floats) -> Floats:
    """One wild margin, once exponentiated, would outweigh all other rows for good.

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


def _ridge_of(stream: Stream) -> Ridge:
    rule, totals, table = stream.rule, stream.state.totals, stream.state.table[:, 0]
    scatter = table[:, Field.SQUARES] - table[:, Field.TOTAL] ** 2 / totals["weight"]
    squared_scale = np.maximum(scatter, 0) / np.maximum(table[:, Field.PRESENT], 1e-300)
    l2 = (
        np.full(len(table), rule.l2) if rule.factors is None else rule.l2 * rule.factors
    )
    if rule.scaled:
        l2 *= squared_scale
    return Ridge(l2, squared_scale)
