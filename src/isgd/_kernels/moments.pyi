from isgd._types import Batch, Floats

def accumulate(
    batch: Batch, per_weight: float, table: Floats, total: float
) -> float: ...
