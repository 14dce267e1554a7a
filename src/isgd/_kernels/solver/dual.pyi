from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.solver.rows.partition import Context

def table_width(n_classes: int) -> int: ...
def step(
    batch: Batch,
    context: Context,
    sample: Integers,
    columns: Floats,
    memory: Floats,
    trends: Floats | None,
    momentum: float,
    turn: int,
) -> float: ...
def add_changes(
    tables: Floats, shares: Floats, weights: Floats, start: int, stop: int
) -> None: ...
