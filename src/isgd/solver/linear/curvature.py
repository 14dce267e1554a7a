"""The loss's Hessian H = Z'W Z at a point, as sums over all rows.

Z has the centred columns and then the intercept's. Where a piecewise loss has a slope
but no curvature, W has a little, since a kink lies ahead.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Chosen
from isgd.data.symmetric import Symmetric
from isgd.model.losses import as_loss
from isgd.solver.objective import Point
from isgd.solver.rows.partition import Partition, RowState, Snapshot

_SQUARES = as_loss("squared_error")


class Weighting(NamedTuple):
    """W, as a partition needs to know it."""

    snapshot: Snapshot
    floor: float

    def of(self, part: Partition) -> Floats:
        """Each row's weight. For softmax it is a mean over the classes."""
        context, state = self.snapshot.sweep.context, part.state_at(self.snapshot)
        weights, (_, y, weight, _) = state.curvatures, part.batch
        if context.loss.is_piecewise:
            scores = context.loss.derivatives(y, state.margins)[0]
            weights = weights + self.floor * (scores != 0)
        weights = weights * (context.per_weight / max(context.n_outputs - 1, 1))
        return weights if weight is None else np.multiply(weights, weight, out=weights)

    def blocks(self, part: Partition) -> Iterator[tuple[Batch, Floats]]:
        weights = self.of(part)
        return ((batch, weights[place]) for place, batch in part.blocks())


class Curvature:
    def __init__(self, point: Point, kink_ahead: float) -> None:
        """`kink_ahead` is that little, over the mean curvature."""
        self.point, self.problem = point, point.objective.problem
        self.weighting = Weighting(point.snapshot, kink_ahead * point.curvature)

    def times(self, step: Floats) -> Floats:
        """H step, in one read. It squares no column, so it keeps their last digits."""
        problem = self.problem
        term = _product if problem.n_outputs == 1 else _class_product
        found = problem.data.total(term, self.weighting, problem.to_x(step))
        return problem.to_theta(found)

    def dense(self) -> Floats:
        """Z'W Z, with a row for each row of θ."""
        return self.problem.data.total(_dense, self.weighting, self.problem.in_x(None))

    def sparse(self) -> Symmetric:
        """The same in the pairs that occur."""
        return self.problem.data.total(_sparse, self.weighting, self.problem.in_x(None))


def _product(part: Partition, weighting: Weighting, step: Floats) -> Floats:
    """It is the gradient of weighted least squares with labels of 0."""
    context = weighting.snapshot.sweep.context._replace(loss=_SQUARES, per_weight=1.0)
    total = np.zeros(step.shape)
    for batch, weights in weighting.blocks(part):
        zeros = Batch(batch.rows, np.zeros(len(weights)), weights, None)
        scratch = RowState(*np.empty((3, len(weights))))
        total += _SQUARES.sweep(zeros, context, step, None, scratch).gradient
    return total


def _class_product(part: Partition, weighting: Weighting, step: Floats) -> Floats:
    """A row's own Hessian is diag p − p p'."""
    sweep, total = weighting.snapshot.sweep, np.zeros(step.shape)
    loss, per_weight, centre = sweep.context
    centre = np.zeros(len(step) - 1) if centre is None else centre
    for place, (rows, _, weight, _) in part.blocks():
        p = loss.predict(part.margins_at(sweep)[place])
        moves = rows.product(step[:-1].T, step[-1] - centre @ step[:-1])
        moves -= np.einsum("ik,ik->i", p, moves)[:, None]
        moves *= p if weight is None else p * weight[:, None]
        total[:-1] += (moves.T @ rows.matrix()).T
        total[-1] += moves.sum(axis=0)
    total[:-1] -= np.outer(centre, total[-1])
    return total * per_weight


def _chosen(batch: Batch, weighting: Weighting, columns: Integers | None) -> Chosen:
    centre = weighting.snapshot.sweep.context.centre
    return Chosen(np.arange(len(batch.y)), columns, centre)


def _dense(part: Partition, weighting: Weighting, columns: Integers | None) -> Floats:
    terms = (
        batch.rows.gram(_chosen(batch, weighting, columns), [weights])[0][0]
        for batch, weights in weighting.blocks(part)
    )
    return reduce(operator.iadd, terms)


def _sparse(
    part: Partition, weighting: Weighting, columns: Integers | None
) -> Symmetric:
    centre = weighting.snapshot.sweep.context.centre
    return part.batch.rows.symmetric_gram(columns, centre, weighting.of(part))
