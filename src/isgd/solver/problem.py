"""The mean loss as a function of the solver's own coordinates.

A point θ has a row for each column that can matter and a last row for the intercept,
with a column for each output. Coefficients are in the user's units; the intercept is
the margin at `centre`.
"""

import copy
import math
from functools import cached_property

import numpy as np

from isgd._types import EPSILON, Floats, Integers, LossCode
from isgd.losses import Family, Loss
from isgd.solver.correlation import is_uncorrelated
from isgd.solver.messages import Frame, Sample, Sums
from isgd.solver.partition import Partition
from isgd.solver.partitions import Partitions
from isgd.solver.summary import summarize
from isgd.solver.typical import Typical, typical_of


class Problem:
    """With several outputs, y is a class index and the loss is softmax."""

    def __init__(
        self, data: Partitions, loss: Loss, n_outputs: int, fit_intercept: bool
    ) -> None:
        self.data, self.loss = data, loss
        self.n_outputs, self.fit_intercept = n_outputs, fit_intercept
        summary, self.is_mixed = summarize(data)
        self.summary = summary
        self.n_columns = len(summary.mean)

        self.scales: Floats | None = None  # once a penalty needs them; see scales.py
        centre, spread = None, summary.variance
        if fit_intercept and summary.all_dense:
            centre = summary.mean
        else:
            # Centring a column that some sparse rows lack would fill it in.
            centred = (summary.density >= 1) & fit_intercept
            spread = spread + np.where(centred, 0, summary.mean) ** 2
            if centred.any():
                centre = np.where(centred, summary.mean, 0)
        self.live: Integers | None = None if spread.all() else np.flatnonzero(spread)
        self.frame = Frame(loss.code, n_outputs, 1 / summary.total_weight, centre)
        # Each column's mean square about its centre.
        self.spread = self.own(spread, 1.0)
        self.centre = self.own(
            np.zeros(self.n_columns) if centre is None else centre, 0
        )

    def with_loss(self, loss: Loss) -> "Problem":
        """The same rows, whose least loss must be the same too."""
        other = copy.copy(self)
        other.loss, other.frame = loss, self.with_code(loss.code)
        return other

    def own(self, values: Floats, for_intercept: float) -> Floats:
        """From a value for each of X's columns to one for each row of θ."""
        own = np.empty(self.n_columns + 1 if self.live is None else len(self.live) + 1)
        own[:-1] = values if self.live is None else values[self.live]
        own[-1] = for_intercept
        return own

    def in_x(self, columns: Integers | None) -> Integers | None:
        """Where in X these rows of θ are. None stands for all, on both sides."""
        if columns is None or self.live is None:
            return self.live if columns is None else columns
        return self.live[columns]

    @cached_property
    def _with_intercept(self) -> Integers | None:
        return None if self.live is None else np.append(self.live, self.n_columns)

    def for_x(self, values: Floats) -> Floats:
        if self._with_intercept is None:
            return values
        full = np.zeros((self.n_columns + 1, *values.shape[1:]))
        full[self._with_intercept] = values
        return full

    def to_user(self, theta: Floats) -> tuple[Floats, Floats]:
        """Coefficients of shape (outputs, columns), and intercepts."""
        coef = self.for_x(theta)[:-1].T.copy()
        return coef, theta[-1] - self.centre @ theta

    def from_user(self, coef: Floats, intercept: Floats) -> Floats:
        theta = np.zeros((len(self.spread), self.n_outputs))
        theta[:-1] = coef.T if self.live is None else coef.T[self.live]
        if self.fit_intercept:
            centre = self.frame.centre
            theta[-1] = intercept if centre is None else intercept + coef @ centre
        return theta

    def with_code(self, code: LossCode) -> Frame:
        return Frame(code, *self.frame[1:])

    def sweep(self, theta: Floats, code: LossCode, metric: Floats | None) -> Sums:
        """The mean loss and its derivatives. A `metric` asks for the profile too."""
        coef = self.for_x(theta)
        inverse_metric = None if metric is None else self.for_x(1 / metric)
        sums = self._sweep(self.with_code(code), coef, inverse_metric)
        gradient, diagonal = sums.gradient, sums.diagonal
        if self._with_intercept is not None:
            gradient = gradient[self._with_intercept]
            diagonal = None if diagonal is None else diagonal[self._with_intercept]
        if not self.fit_intercept:
            gradient[-1] = 0
        return Sums(sums.loss, sums.curvature, gradient, diagonal)

    def sweep_intercept(self, intercept: Floats, code: LossCode) -> Sums:
        """The same for w = 0, without reading X."""
        frame = Frame(code, self.n_outputs, self.frame.per_weight, None)
        return self._sweep(frame, intercept[None], None)

    def _sweep(self, frame: Frame, coef: Floats, inverse_metric: Floats | None) -> Sums:
        self.data.n_sweeps += 1
        return self.data.sweep(frame, coef, inverse_metric)

    @cached_property
    def is_uncorrelated(self) -> bool:
        """False where a few dense rows are not at hand to tell."""
        whole = self.data.whole
        if whole is None or whole.is_mapped or not whole.is_dense:
            return False
        if self.summary.density.mean() < 0.5:  # they would miss most dummies
            return False
        spread = self.for_x(self.spread)[:-1]
        return is_uncorrelated(whole.batch, self.frame.centre, spread)

    @cached_property
    def column_rounding(self) -> Floats:
        """The rounding in each column, from its input or our sums, over its spread."""
        level = np.abs(self.centre) / np.sqrt(self.spread)
        epsilon = self.own(np.broadcast_to(self.summary.epsilon, self.n_columns), 0)
        # The cap keeps a column of few digits from being taken for a constant.
        return np.minimum(np.maximum(epsilon, 300 * EPSILON) * (1 + level), 0.1)

    @cached_property
    def typical(self) -> Typical:
        return typical_of(self.data, self.summary)

    @cached_property
    def least_loss(self) -> float:
        """No model's mean loss is lower."""
        if self.loss.code.family < Family.LOGISTIC or self.n_outputs > 1:
            return 0.0
        return self.data.total(Partition.least_loss, self.frame)

    def sample(self, floor: float, size: float, key: int) -> Sample:
        """A plan for `size` visits, by importance at the last sweep."""
        if not 0 < (load := self.data.load(self.frame, floor)) < math.inf:
            raise ValueError(
                "The curvature left the range of float64. Rescale X, y, offset or "
                "sample_weight, or lower alpha."
            )
        return Sample(floor, load, size, key)
