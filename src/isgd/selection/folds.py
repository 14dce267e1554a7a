"""A fold is a vector of weights over the same X, and the rows that it holds out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from isgd.common.types import Data, Floats, Integers
from isgd.selection.task import Task

# Held-out rows are copied and multiplied in blocks of about this many values.
_BLOCK_VALUES = 2**17


class Fold(NamedTuple):
    train: Integers
    test: Integers  # only rows that can tell one alpha from another

    @classmethod
    def checked(cls, task: Task, number: int, train: Data, test: Data) -> "Fold":
        weight, n_rows = task.batch.weight, task.batch.rows.n_rows
        train, test = _indices(train, n_rows, number), _indices(test, n_rows, number)
        if not (len(train) if weight is None else weight[train].any()):
            raise ValueError(
                f"Fold {number} of cv trains on no row of a weight above zero."
            )
        counted = train if weight is None else train[weight[train] > 0]
        test = test if weight is None else test[weight[test] > 0]
        # A class that is absent has no finite intercept. It sinks further with each
        # warm start, and its rows' loss would then swamp the effect of alpha.
        y = task.batch.y
        return cls(train, test[task.loss.learnable(y[counted], y[test])])

    def training(self, task: Task) -> Task:
        batch = task.batch
        weight = np.bincount(self.train, minlength=len(batch.y)).astype(np.float64)
        if batch.weight is not None:
            weight *= batch.weight
        return replace(task, batch=batch._replace(weight=weight))


def _indices(rows: Data, n_rows: int, number: int) -> Integers:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (
        rows.size
        and (rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= n_rows)).any())
    ):
        raise ValueError(f"Fold {number} of cv must list rows from 0 to {n_rows - 1}.")
    return rows.astype(np.int64, copy=False)


def weight_of(task: Task, rows: Integers) -> float:
    weight = task.batch.weight
    return float(len(rows) if weight is None else weight[rows].sum())


@np.errstate(over="ignore")  # an infinite deviance is the worst score
def mean_deviances(
    task: Task, rows: Integers, coefs: Floats, intercepts: Floats
) -> Floats:
    """The weighted mean deviance on these rows of each model of a path."""
    (n_models, n_outputs, _), batch = coefs.shape, task.batch
    totals = np.zeros(n_models)
    table = np.asfortranarray(coefs.reshape(n_models * n_outputs, -1))
    size = max(_BLOCK_VALUES // (batch.rows.row_size + len(table)), 2 * len(table))
    for start in range(0, len(rows), size):
        chosen = rows[start : start + size]
        margins = batch.rows.take(chosen).product(table, intercepts.ravel())
        margins = margins.reshape(len(chosen), n_models, n_outputs)
        if batch.offset is not None:
            margins += batch.offset[chosen].reshape(len(chosen), 1, n_outputs)
        margins = margins.reshape((-1, n_outputs) if n_outputs > 1 else -1)
        values = task.loss.half_deviance(batch.y[chosen].repeat(n_models), margins)
        weight = np.ones(len(chosen)) if batch.weight is None else batch.weight[chosen]
        totals += weight @ values.reshape(len(chosen), n_models)
    return 2 * totals / weight_of(task, rows)
