"""The mean loss as a function of the solver's own coordinates.

A point θ has a row for each column of X that varies and a last row for the intercept,
with a column for each output. Coefficients are in the user's units; the intercept is
the margin at `centre`.
"""

import copy
import itertools
import math
from functools import cached_property

import numpy as np

from isgd.common.types import ALL, EPSILON, Floats, Integers
from isgd.model.losses.base import Loss, Sums
from isgd.solver.policy import tuning
from isgd.solver.rows.partition import Context, Partition, Snapshot, Sweep
from isgd.solver.rows.partitions import Partitions
from isgd.solver.rows.sampling import Sample, probe
from isgd.solver.rows.summary import summarize

_SWEEP_NUMBERS = itertools.count(1)


class Problem:
    def __init__(self, data: Partitions, loss: Loss, fit_intercept: bool) -> None:
        self.data, self.loss, self.fit_intercept = data, loss, fit_intercept
        self.summary = summary = summarize(data, loss)
        self.n_outputs, self.n_columns = loss.n_outputs, len(summary.mean)
        # Centring a column that some rows leave out would fill it in.
        centred = (summary.full_columns | (summary.density >= 1)) & fit_intercept
        centre = np.where(centred, summary.mean, 0)
        spread = summary.variance + (summary.mean - centre) ** 2
        self._centre = centre if centred.any() else None
        self._live: Integers | None = None if spread.all() else np.flatnonzero(spread)
        self._rows_in_x = (
            ALL if self._live is None else np.append(self._live, len(spread))
        )
        self.n_coefficients = int(np.count_nonzero(spread)) + 1  # the rows of θ
        # For each row of θ: the column's centre, and its mean square about that.
        self.centre, self.spread = self.from_x(centre, 0), self.from_x(spread, 1)
        self.sizes = np.sqrt(self.spread) + np.abs(self.centre)

    def with_loss(self, loss: Loss) -> "Problem":
        """The same rows under a smoothed version of the loss."""
        other = copy.copy(self)
        other.loss = loss
        return other

    def from_x(self, values: Floats, for_intercept: float) -> Floats:
        """From a value for each of X's columns to one for each row of θ."""
        found = np.empty(self.n_coefficients)
        found[:-1] = values if self._live is None else values[self._live]
        found[-1] = for_intercept
        return found

    def to_x(self, values: Floats) -> Floats:
        """The reverse, with zeros for the other columns and the intercept last."""
        if self._live is None:
            return values
        full = np.zeros((self.n_columns + 1, *values.shape[1:]))
        full[self._rows_in_x] = values
        return full

    def to_theta(self, values: Floats) -> Floats:
        """The reverse of `to_x`."""
        return values[self._rows_in_x]

    def in_x(self, rows: Integers | None) -> Integers | None:
        """The columns of X for these rows of θ. None stands for all, on both sides."""
        if rows is None or self._live is None:
            return self._live if rows is None else rows
        return self._live[rows]

    def in_theta(self, columns: Integers) -> Integers:
        return columns if self._live is None else self._live.searchsorted(columns)

    def to_user(self, theta: Floats) -> tuple[Floats, Floats]:
        """Coefficients of shape (outputs, columns), and intercepts."""
        return self.to_x(theta)[:-1].T.copy(), theta[-1] - self.centre @ theta

    def from_user(self, coef: Floats, intercept: Floats) -> Floats:
        theta = np.zeros((self.n_coefficients, self.n_outputs))
        theta[:-1] = coef.T if self._live is None else coef.T[self._live]
        if self.fit_intercept:
            theta[-1] = intercept + self.centre @ theta
        return theta

    @cached_property
    def column_rounding(self) -> Floats:
        """The rounding in each column, from its input or our sums, over its spread."""
        level = np.abs(self.centre) / np.sqrt(self.spread)
        epsilon = self.from_x(np.full(self.n_columns, self.summary.epsilon), 0)
        # The cap keeps a column of few digits from being taken for a constant.
        return np.minimum(np.maximum(epsilon, 300 * EPSILON) * (1 + level), 0.1)

    @cached_property
    def shift(self) -> Floats:
        """Each column's mean about its centre."""
        return self.from_x(self.summary.mean, 0) - self.centre

    @property
    def norm_weights(self) -> Floats:
        """Of several optima, a fit takes that of least Σ this · θ²."""
        variance = self.from_x(self.summary.variance, 0)
        return variance if self.fit_intercept else self.spread

    @cached_property
    def is_uncorrelated(self) -> bool:
        """For standardised rows, E (x·x')² is the sum of all squared correlations."""
        summary, whole = self.summary, self.data.whole
        # A few rows would miss most dummies, and remote rows make rounds dear.
        if summary.density.mean() < 0.5 or not whole:
            return False
        if whole.batch.rows.is_mapped and not whole.batch.rows.row_cost:
            return False
        columns = np.flatnonzero(self.to_x(self.spread)[:-1])
        rows = probe(whole, columns, tuning.PROBE_ROWS / summary.total_weight)
        z = (rows - self.centre[:-1]) / np.sqrt(self.spread[:-1])
        np.fill_diagonal(products := z @ z.T, 0)
        expected = len(z) * (len(z) - 1) * z.shape[1]
        return bool(np.vdot(products, products) < tuning.CORRELATED * expected)

    @cached_property
    def n_pairs(self) -> float:
        """Of stored entries in the same row, which a sparse Hessian has to add up."""
        return self.data.total(_n_pairs)

    def row_size(self, rows: Integers | None) -> float:
        """The mean number of non-zeros that X has in the columns of these rows of θ."""
        columns, density = self.in_x(rows), self.summary.density
        return float((density if columns is None else density[columns]).sum())

    def context(self, loss: Loss) -> Context:
        return Context(loss, 1 / self.summary.total_weight, self._centre)

    def sweep(
        self, loss: Loss, theta: Floats, preconditioner: Floats | None = None
    ) -> tuple[Sweep, Sums]:
        """The mean loss and its derivatives. A `preconditioner` asks for a profile."""
        inverse = None if preconditioner is None else self.to_x(1 / preconditioner)
        sweep = Sweep(
            next(_SWEEP_NUMBERS), self.context(loss), self.to_x(theta), inverse
        )
        value, curvature, gradient, diagonal = self.data.sweep(sweep)
        gradient = gradient[self._rows_in_x]
        if not self.fit_intercept:
            gradient[-1] = 0
        diagonal = None if diagonal is None else diagonal[self._rows_in_x]
        return sweep, Sums(value, curvature, gradient, diagonal)

    def sweep_intercept(self, loss: Loss, intercept: Floats) -> tuple[Sweep, Sums]:
        """The same with no coefficients, and without reading X."""
        context = Context(loss, 1 / self.summary.total_weight, None)
        sweep = Sweep(next(_SWEEP_NUMBERS), context, intercept[None], None)
        return sweep, self.data.sweep(sweep)

    def sample(self, snapshot: Snapshot, floor: float, size: float, key: int) -> Sample:
        if not 0 < (importance := self.data.importance(snapshot, floor)) < math.inf:
            raise ValueError(
                "The curvature left the range of float64. Rescale X, y, offset or "
                "sample_weight, or lower alpha."
            )
        return Sample(snapshot, floor, importance, size, key)


def _n_pairs(part: Partition) -> float:
    return sum(batch.rows.n_pairs() for _, batch in part.blocks(read_x=False))
