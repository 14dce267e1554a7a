from isgd.common.types import Array, Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.solver.methods.svrg import Plan
from isgd.solver.rows.partition import Context

def new_table(
    design: Design, size: int, n_classes: int, bounded: bool
) -> tuple[Floats, list[Floats]]: ...
def step(
    batch: Batch,
    context: Context,
    index: Array | None,
    margins: Floats,
    rows: Integers,
    shares: Floats,
    time: float,
    plan: Plan,
    table: Floats,
) -> None: ...
