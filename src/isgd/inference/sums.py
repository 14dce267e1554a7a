"""The sums over rows from which a sandwich covariance follows.

With z = (x − centre, 1), a row has the score q = −∂ℓ/∂u, the curvature v = ∂²ℓ/∂u² and
a share c in the estimate: its weight, less if it came early in a stream.
"""

from typing import NamedTuple, Self

import numpy as np

from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Chosen
from isgd.data.margins import checked_margins
from isgd.model.losses import Loss
from isgd.solver.rows.partition import Partition


class SandwichSums(NamedTuple):
    bread: Floats  # Σ c v z z'
    meat: Floats  # Σ c² q² z z'
    target: Floats  # Σ c (q + v (u − offset)) z: Σ c q z at θ is target − bread θ
    cross: Floats  # Σ c² q z, for the meat's cross term with a penalty's gradient
    score_sum: Floats  # Σ c q z, each q as the stream met it
    shares: Floats  # Σ c and Σ c²

    @classmethod
    def zeros(cls, n_columns: int) -> Self:
        size = n_columns + 1
        shapes = [(size, size), (size, size), (size,), (size,), (size,), (2,)]
        return cls(*(np.zeros(shape) for shape in shapes))

    def widened(self, places: Integers, n_columns: int) -> Self:
        wide, places = self.zeros(n_columns), np.append(places, [n_columns])
        for new, old in zip(wide[:-1], self[:-1], strict=True):
            new[np.ix_(*[places] * old.ndim)] = old
        return wide._replace(shares=self.shares)

    def plus(self, other: "SandwichSums") -> "SandwichSums":
        with np.errstate(all="ignore"):
            return SandwichSums(*map(np.add, self, other))


def sums_at_model(
    part: Partition,
    loss: Loss,
    coef: Floats,
    intercept: Floats,
    centre: Floats,
    weight_unit: float,
) -> SandwichSums:
    """This partition's term after a fit."""
    total = SandwichSums.zeros(len(centre))
    for _, batch in part.blocks():
        margins = checked_margins(batch.rows, coef, intercept, batch.offset)
        weight = np.ones(len(margins)) if batch.weight is None else batch.weight
        total = total.plus(sums_of(batch, loss, margins, weight / weight_unit, centre))
    return total


def sums_of(
    batch: Batch, loss: Loss, margins: Floats, shares: Floats, centre: Floats
) -> SandwichSums:
    """What overflows here is left for the covariance to refuse."""
    score, curvature = loss.derivatives(batch.y, margins)
    score[shares == 0] = curvature[shares == 0] = 0
    with np.errstate(all="ignore"):
        score *= shares
        curvature *= shares
        own = margins if batch.offset is None else margins - batch.offset
        linear = np.stack([score + curvature * own, shares * score, score])
        chosen = Chosen(np.arange(len(margins)), None, centre)
        matrices, vectors = batch.rows.gram(chosen, [curvature, score * score], linear)
        totals = np.array([shares.sum(), shares @ shares])
    return SandwichSums(*matrices, *vectors, totals)  # type: ignore[call-arg]
