from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.solver.rows.partition import Context, RowState

def accumulate(
    batch: Batch,
    context: Context,
    coef: Floats,
    preconditioner: Floats | None,
    gradient: Floats,
    diagonal: Floats | None,
    state: RowState,
) -> tuple[float, float]: ...
def padded_tables(n_columns: int, n_classes: int) -> Floats: ...
