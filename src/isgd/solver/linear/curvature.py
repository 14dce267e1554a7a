"""The loss's Hessian H = Z'W Z at a point, as sums over all rows.

Z has the centred columns and then the intercept's. Where a piecewise loss has a slope
but no curvature, W has a little, since a kink lies ahead.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from isgd.common.types import ALL, Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Chosen
from isgd.data.symmetric import Symmetric
from isgd.model.losses import as_loss
from isgd.solver.objective import Point
from isgd.solver.rows.partition import Partition, RowState, Sweep

_SQUARES = as_loss("squared_error")


class Weighting(NamedTuple):
    """W, as a partition needs to know it."""

    sweep: Sweep
    floor: float

    @property
    def scale(self) -> float:
        """For softmax, W is a mean over the classes."""
        context = self.sweep.context
        return context.per_weight / max(context.n_outputs - 1, 1)

    def curvatures(self, part: Partition, place: slice) -> Floats:
        context, margins = self.sweep.context, part.margins_at(self.sweep)
        if not context.loss.is_piecewise:
            return part.state.curvatures[place]
        scores = context.loss.derivatives(part.batch.y[place], margins[place])[0]
        return part.state.curvatures[place] + self.floor * (scores != 0)

    def of(self, part: Partition, place: slice = ALL) -> Floats:
        """Each row's weight."""
        weights = self.curvatures(part, place) * self.scale
        if (weight := part.batch.weight) is not None:
            weights *= weight[place]
        return weights

    def blocks(self, part: Partition) -> Iterator[tuple[Batch, Floats]]:
        return ((batch, self.of(part, place)) for place, batch in part.blocks())


class Curvature:
    def __init__(self, point: Point, kink_ahead: float) -> None:
        """`kink_ahead` is that little, over the mean curvature."""
        self.point, self.problem = point, point.objective.problem
        self.weighting = Weighting(point.sweep, kink_ahead * point.curvature)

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
    context = weighting.sweep.context._replace(loss=_SQUARES, per_weight=1.0)
    total, is_weighted = np.zeros(step.shape), part.batch.weight is not None
    coef = step * (1 if is_weighted else weighting.scale)  # which spares a copy of W
    if context.centre is not None:
        coef[-1] -= context.centre @ coef[:-1]
    for place, (rows, *_) in part.blocks():
        weights = (weighting.of if is_weighted else weighting.curvatures)(part, place)
        if rows.gram_product_kernel:
            rows.gram_product_kernel(rows, context.centre, weights, coef, total)
            continue
        batch = Batch(rows, np.zeros(rows.n_rows), weights, None)
        scratch = RowState(*np.empty((3, rows.n_rows)))
        rows.sweep_kernel(batch, context, coef, None, total, None, scratch)
    return total


def _class_product(part: Partition, weighting: Weighting, step: Floats) -> Floats:
    """A row's own Hessian is diag p − p p'."""
    sweep, total = weighting.sweep, np.zeros(step.shape)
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
    centre = weighting.sweep.context.centre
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
    centre = weighting.sweep.context.centre
    return part.batch.rows.symmetric_gram(columns, centre, weighting.of(part))
