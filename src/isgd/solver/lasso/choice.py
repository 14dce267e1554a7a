"""Which problems `Descent` takes, and how it reads their rows."""

from isgd.data.batch import Batch
from isgd.data.table import Table
from isgd.model.losses import Loss
from isgd.solver import policy
from isgd.solver.lasso.shared import Each, SharedRows, in_turn
from isgd.solver.lasso.tall import Tall
from isgd.solver.lasso.wide import DenseColumns, SparseColumns
from isgd.solver.problem import Problem

Kind = type[Tall | DenseColumns | SparseColumns]


def kind_for(batch: Batch, loss: Loss) -> Kind | None:
    """None for a piecewise loss, and where a copy of the columns could be too large."""
    rows = batch.rows
    if loss.is_piecewise:
        return None
    if not rows.stores_zeros:
        is_in_memory = isinstance(rows, Table) or not rows.is_mapped
        fits = is_in_memory and rows.n_stored + rows.n_rows <= policy.MOST_COPIED
        return SparseColumns if fits else None
    if loss.n_outputs == 1 and policy.is_tall(rows.n_rows, rows.n_columns):
        return Tall
    return None if rows.is_mapped else DenseColumns


def shared_rows(
    kind: Kind, batch: Batch, problem: Problem, each: Each = in_turn
) -> SharedRows:
    """Centred as for this problem."""
    return kind(batch, problem.loss, problem.to_x(problem.centre)[:-1], each)


def rows_for_one(problem: Problem) -> SharedRows | None:
    """A single fit on many rows does better with the general loop's samples."""
    if not (whole := problem.data.whole):
        return None
    kind = kind_for(whole.batch, problem.loss)
    if kind is None or kind is Tall:
        return None
    return shared_rows(kind, whole.batch, problem)
