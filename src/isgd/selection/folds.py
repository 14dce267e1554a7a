"""A fold is a vector of weights over the same X, and the rows that it holds out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from isgd._conversion import as_matrix
from isgd._types import Array, Data, Floats, Integers
from isgd.losses import Hinge, LogLinkLoss, LogLoss, Loss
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
        return cls(train, test[_are_learnable(task, counted, test)])

    def training(self, task: Task) -> Task:
        batch = task.batch
        weight = np.bincount(self.train, minlength=len(batch.y)).astype(np.float64)
        if batch.weight is not None:
            weight *= batch.weight
        return replace(task, batch=batch._replace(weight=weight))


def _are_learnable(task: Task, train: Integers, test: Integers) -> Array:
    """Which `test` rows are of a class that `train` sets against another.

    An absent class has no finite intercept. It sinks further with each warm start, and
    the loss of that class's rows would then swamp the effect of alpha. Counts that are
    all 0 have none either, so they can score no row.
    """
    y = task.batch.y
    if task.n_outputs > 1:
        seen = np.bincount(y[train].astype(np.intp), minlength=task.n_outputs) > 0
        return seen[y[test].astype(np.intp)] & (seen.sum() > 1)
    if isinstance(task.loss, LogLinkLoss):
        return np.full(len(test), y[train].any())
    has_sides = isinstance(task.loss, Hinge | LogLoss)
    one_sided = has_sides and (y[train].max() == 0 or y[train].min() == 1)
    return np.full(len(test), not one_sided)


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


def mean_deviances(
    task: Task, rows: Integers, coefs: Floats, intercepts: Floats
) -> Floats:
    """The weighted mean deviance on these rows of each model of a path."""
    (n_models, n_outputs, _), batch = coefs.shape, task.batch
    matrix, totals = as_matrix(batch.rows), np.zeros(n_models)
    table = np.ascontiguousarray(coefs.reshape(n_models * n_outputs, -1).T)
    size = _BLOCK_VALUES // (batch.rows.n_stored // len(batch.y) + table.shape[1]) + 1
    for start in range(0, len(rows), size):
        chosen = rows[start : start + size]
        margins = (matrix[chosen] @ table).reshape(len(chosen), n_models, n_outputs)
        margins += intercepts
        if batch.offset is not None:
            margins += batch.offset[chosen].reshape(len(chosen), 1, n_outputs)
        values = _half_deviances(task.loss, batch.y[chosen], margins)
        weight = np.ones(len(chosen)) if batch.weight is None else batch.weight[chosen]
        with np.errstate(over="ignore"):
            totals += weight @ values
    return 2 * totals / weight_of(task, rows)


def _half_deviances(loss: Loss, y: Floats, margins: Floats) -> Floats:
    """From margins of shape (rows, models, outputs) to (rows, models)."""
    n_rows, n_models, n_outputs = margins.shape
    if n_outputs == 1:
        values = loss.half_deviance(y.repeat(n_models), margins.ravel())
        return values.reshape(n_rows, n_models)
    if isinstance(loss, Hinge):
        signs = np.where(y[:, None, None] == np.arange(n_outputs), 1.0, -1.0)
        return np.maximum(1 - signs * margins, 0).sum(axis=2)
    own = margins[np.arange(n_rows), :, y.astype(np.intp)]
    return logsumexp(margins, axis=2) - own
