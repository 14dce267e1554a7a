"""Rounds on a copy of the working sets' columns. X is read only to check the others."""

import threading
from typing import Any

import numpy as np

from isgd._kernels.solver import products
from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.data.storages import Csr, Dense
from isgd.model.losses import Loss
from isgd.solver.lasso.shared import Costs, Evaluation, Hessian, SharedRows, Steps
from isgd.solver.methods.proximal import Form, Unknowns
from isgd.solver.policy import prices, tuning
from isgd.solver.rows.partitions import Each


class ColumnHessian(Hessian):
    """Its entries are products of the columns, which are taken when needed."""

    def __init__(self, curvature: Floats, alpha: float) -> None:
        super().__init__(curvature, alpha, curvature.shape[1])
        self._shares = None
        if len(curvature) > 1:
            self._shares = curvature / np.maximum(curvature.sum(axis=0), 1e-300)

    def form(self, chosen: Integers, unknowns: Any, ridge: Floats) -> Form:
        return Form(unknowns, ridge, self.curvature, self._shares)


class Wide(SharedRows):
    has_columns = True

    def _lines(self, columns: Integers) -> tuple[Design, Integers]:
        """Centred columns, and these ones' places. The one after X's last is all 1."""
        raise NotImplementedError

    def unknowns(self, chosen: Integers) -> Unknowns:
        n_outputs, n_columns = self._loss.n_outputs, self.rows.n_columns
        if n_outputs == 1:
            return Unknowns(*self._lines(chosen))
        outputs, columns = np.divmod(chosen, n_columns)
        outputs[-n_outputs:], columns[-n_outputs:] = range(n_outputs), n_columns
        return Unknowns(*self._lines(columns), outputs)

    def evaluate(
        self,
        share: Floats,
        chosen: Integers,
        unknowns: Any,
        theta: Floats,
        margins: Floats | None,
    ) -> Steps[Evaluation]:
        if margins is None:
            margins = self._offset.copy()
            products.with_columns(unknowns, theta, margins, False)
        loss, slopes, curvature = products.expand(
            self._loss.code, self._y, share, margins
        )
        products.with_columns(unknowns, gradient := np.empty(len(theta)), slopes, True)
        return Evaluation(loss, margins, slopes, curvature, gradient)
        yield  # it asks for nothing

    def hessian(
        self, share: Floats, at: Evaluation, needed: Integers, alpha: float
    ) -> Hessian:
        return ColumnHessian(at.curvature, alpha)


class DenseColumns(Wide):
    """A column is copied when a working set first has it."""

    def __init__(self, batch: Batch, loss: Loss, centre: Floats, each: Each) -> None:
        super().__init__(batch, loss, each)
        self.centre, self._lock = centre, threading.Lock()
        self._copy, self._n_copied = Dense.of(np.ones((1, self.rows.n_rows))), 1
        self._slots = np.full(len(centre) + 1, -1)
        self._slots[-1] = 0

    def _lines(self, columns: Integers) -> tuple[Design, Integers]:
        with self._lock:
            if (slots := self._slots[columns]).min() < 0:
                self._add(np.unique(columns[slots < 0]))
                slots = self._slots[columns]
            return self._copy, slots

    def _add(self, columns: Integers) -> None:
        start, stop, lines = self._n_copied, self._n_copied + len(columns), self._copy
        if stop > lines.n_rows:
            room = np.empty((min(4 * stop, len(self._slots)), lines.n_columns))
            room[:start] = lines.values[:start]
            self._copy = Dense.of(room)
        found = self.rows.values.take(columns, axis=1).T
        np.subtract(found, self.centre[columns, None], self._copy.values[start:stop])
        self._slots[columns], self._n_copied = np.arange(start, stop), stop

    def costs(self, unknowns: Any, theta: Floats) -> Costs:
        size = int(np.count_nonzero(theta))
        n_values = size * max(self.rows.n_rows, tuning.SHORT_COLUMN)
        return Costs(*prices.lasso_costs(size, n_values, 0.25))


class SparseColumns(Wide):
    """All are copied. Only those that every row stores are centred."""

    def __init__(self, batch: Batch, loss: Loss, centre: Floats, each: Each) -> None:
        super().__init__(batch, loss, each)
        X, n_rows = self.rows.loaded().matrix().tocsc(), self.rows.n_rows
        values = np.concatenate([X.data, np.ones(n_rows)])
        rows = np.concatenate([X.indices, np.arange(n_rows)], dtype=np.int32)
        starts = np.concatenate([X.indptr, [len(values)]], dtype=np.int32)
        self._sizes = np.diff(starts)
        self.centre = np.where(self._sizes[:-1] == n_rows, centre, 0)
        for j in np.flatnonzero(self.centre):
            values[starts[j] : starts[j + 1]] -= centre[j]
        self._copy = Csr(values, rows, starts, n_rows)

    def _lines(self, columns: Integers) -> tuple[Design, Integers]:
        return self._copy, columns

    def whole_gradient(self, slopes: Floats) -> Steps[Floats]:
        gradient = yield self._transposed_product, slopes
        if len(gradient) == 1:
            return gradient.ravel()
        return np.concatenate([gradient[:, :-1].ravel(), gradient[:, -1]])

    def _transposed_product(self, lines: Floats) -> Floats:
        return products.with_all_columns(self._copy, lines)

    def costs(self, unknowns: Any, theta: Floats) -> Costs:
        sizes = self._sizes[unknowns.slots[theta != 0]]
        size, n_values = len(sizes), int(sizes.sum())
        is_thin = size * size > tuning.THIN_COLUMNS * n_values
        return Costs(*prices.lasso_costs(size, n_values, 0.8), is_thin)
