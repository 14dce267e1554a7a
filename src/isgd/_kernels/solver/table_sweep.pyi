from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.data.table import Table
from isgd.solver.rows.partition import Context, RowState

def product(table: Table, coef: Floats, intercept: float, margins: Floats) -> None: ...
def add_gram_product(
    table: Design, centre: Floats | None, weights: Floats, coef: Floats, totals: Floats
) -> None: ...
def accumulate(
    batch: Batch,
    context: Context,
    coef: Floats,
    preconditioner: Floats | None,
    gradient: Floats,
    diagonal: Floats | None,
    state: RowState,
) -> tuple[float, float]: ...
def add_moments(
    table: Table, weight: Floats | None, per_weight: float, sums: Floats, seen: float
) -> float: ...
