"""Which problems `Descent` takes, and how it reads their rows."""

import numpy as np

from isgd.data.batch import Batch
from isgd.data.by_columns import ByColumns
from isgd.data.table import Table
from isgd.model.losses import Loss
from isgd.solver.lasso.shared import SharedRows
from isgd.solver.lasso.tall import SparseTall, Tall
from isgd.solver.lasso.wide import DenseColumns, SparseColumns
from isgd.solver.policy import tuning
from isgd.solver.problem import Problem
from isgd.solver.rows.partitions import Each, in_turn

Kind = type[Tall | DenseColumns | SparseColumns]


def kind_for(batch: Batch, loss: Loss, *, is_alone: bool = False) -> Kind | None:
    """None for a piecewise loss, and where the general loop's samples do better."""
    rows, is_softmax = batch.rows, loss.n_outputs > 1
    is_tall = not is_alone and tuning.is_tall(rows.n_rows, rows.n_columns)
    is_sampled = is_softmax and is_tall and rows.n_rows > tuning.SAMPLED_ROWS
    if loss.is_piecewise or is_sampled:
        return None
    is_frame = isinstance(rows, Table | ByColumns)
    is_copied = is_frame or not rows.stores_zeros
    if is_copied and rows.n_stored + rows.n_rows > tuning.MOST_COPIED:
        return None
    if is_tall and not is_softmax and rows.stores_zeros:
        return Tall
    if rows.is_mapped and not is_frame:
        return None
    if rows.stores_zeros:
        return DenseColumns
    return SparseTall if is_tall and not is_softmax else SparseColumns


def shared_rows(
    kind: Kind, batch: Batch, problem: Problem, each: Each = in_turn
) -> SharedRows:
    """Centred as for this problem."""
    if isinstance(rows := batch.rows, ByColumns):
        batch = batch._replace(rows=rows.take(np.arange(rows.n_rows)))
    return kind(batch, problem.loss, problem.to_x(problem.centre)[:-1], each)


def rows_for_one(problem: Problem) -> SharedRows | None:
    """A single fit on many rows does better with the general loop's samples."""
    if not (whole := problem.data.whole):
        return None
    if not tuning.descends_alone(whole.batch.rows.n_rows, problem.n_columns):
        return None
    kind = kind_for(whole.batch, problem.loss, is_alone=True)
    return shared_rows(kind, whole.batch, problem) if kind else None
