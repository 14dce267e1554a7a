"""Rounds on the rows in place. Fits share each read, and each Hessian's products."""

from functools import cached_property
from typing import Any

import numpy as np

from isgd._kernels.solver import products
from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Chosen, Design
from isgd.data.storages import Dense
from isgd.model.losses import Loss
from isgd.solver.lasso.shared import Costs, Evaluation, Hessian, SharedRows, Steps
from isgd.solver.methods.proximal import Form, Unknowns
from isgd.solver.policy import prices
from isgd.solver.rows.overlap import Overlap
from isgd.solver.rows.partition import added
from isgd.solver.rows.partitions import Each


class MatrixHessian(Hessian):
    """`slots` has each unknown's place in the matrix, or −1."""

    def __init__(
        self, curvature: Floats, alpha: float, matrix: Floats, slots: Integers
    ) -> None:
        super().__init__(curvature, alpha, len(matrix))
        self._lines, self._slots = Dense.of(matrix), slots

    def form(self, chosen: Integers, unknowns: Any, ridge: Floats) -> Form | None:
        slots = self._slots[chosen]
        return None if slots.min() < 0 else Form(Unknowns(self._lines, slots), ridge)


class Tall(SharedRows):
    """For one margin."""

    has_columns = False

    def __init__(self, batch: Batch, loss: Loss, centre: Floats, each: Each) -> None:
        super().__init__(batch, loss, each)
        self.centre, self._shares = centre, list[Floats]()
        self._covered = np.zeros(len(centre) + 1, bool)
        self._waiting: dict[int, Hessian] = {}  # by the id of the fit's share
        self._shared_alpha = -1.0

    def share_of(self, weight: Floats | None) -> Floats:
        self._shares.append(super().share_of(weight))
        return self._shares[-1]

    def unknowns(self, chosen: Integers) -> None:
        return None

    def evaluate(
        self,
        share: Floats,
        chosen: Integers,
        unknowns: Any,
        theta: Floats,
        margins: Floats | None,
    ) -> Steps[Evaluation]:
        coef = np.zeros((1, len(self.centre)))
        coef[0, chosen[:-1]] = theta[:-1]
        margins = (yield self._product, coef) + self._offset
        margins += theta[-1] - coef[0] @ self.centre
        loss, slopes, curvature = products.expand(
            self._loss.code, self._y, share, margins
        )
        whole = yield from self.whole_gradient(slopes)
        return Evaluation(loss, margins, slopes, curvature, whole[chosen], whole)

    def _product(self, lines: Floats) -> Floats:
        def part(place: slice, block: Design) -> Floats:
            return products.with_rows(block, lines, False)

        return np.concatenate(self._by_blocks(part), axis=1)

    def costs(self, unknowns: Any, theta: Floats) -> Costs:
        width = int(np.count_nonzero(self._covered))
        return Costs(*prices.tall_costs(self.rows, width, len(self._shares)))

    @cached_property
    def _overlap(self) -> Overlap:
        return Overlap(self._shares)

    def hessian(
        self, share: Floats, at: Evaluation, needed: Integers, alpha: float
    ) -> Hessian:
        """The first for each alpha serves all fits, at the margins of this one."""
        is_shared = alpha != self._shared_alpha or not self._covered[needed].all()
        self._covered[needed] = True
        slots = np.where(self._covered, np.cumsum(self._covered) - 1, -1)
        columns = None if self._covered.all() else np.flatnonzero(self._covered[:-1])
        ones = np.ones(len(share))
        curvature = products.expand(self._loss.code, self._y, ones, at.margins)[2]
        curvature = np.fmin(curvature, 1e100)  # held-out rows may have overflowed

        def gram(rows: Integers, weight: Floats) -> Floats:
            chosen = Chosen(rows, columns, self.centre)
            return self.rows.gram(chosen, [weight * curvature[0, rows]])[0][0]

        overlap = self._overlap if is_shared else Overlap([share])
        matrices = overlap.totals(gram, self._each)
        for own, matrix in zip(overlap.weights, matrices, strict=True):
            self._waiting[id(own)] = MatrixHessian(
                own * curvature, alpha, matrix, slots
            )
        self._shared_alpha = alpha
        return self._waiting.pop(id(share))

    def latest(self, share: Floats, hessian: Hessian | None) -> Hessian | None:
        return self._waiting.pop(id(share), hessian)


class SparseTall(Tall):
    """SciPy multiplies a copy of the rows, in blocks that depend on X alone."""

    def __init__(self, batch: Batch, loss: Loss, centre: Floats, each: Each) -> None:
        super().__init__(batch, loss, centre, each)
        self._blocks = self._by_blocks(
            lambda place, block: (place, block.matrix().astype(np.float64, copy=False))
        )

    def _product(self, lines: Floats) -> Floats:
        parts = self._each(lambda block: (block[1] @ lines.T).T, self._blocks)
        margins = np.empty((len(lines), self.rows.n_rows))
        return np.concatenate(parts, axis=1, out=margins)

    def _transposed_product(self, lines: Floats) -> Floats:
        parts = self._each(lambda block: lines[:, block[0]] @ block[1], self._blocks)
        return added(parts)
