from isgd._types import Batch, Floats
from isgd.solver.messages import Frame, Kept

def accumulate(
    batch: Batch,
    frame: Frame,
    coef: Floats,
    inverse_metric: Floats | None,
    gradient: Floats,
    diagonal: Floats | None,
    kept: Kept,
    scratch: Floats,
) -> tuple[float, float]: ...
def padded_table(n_columns: int, n_classes: int) -> Floats: ...
