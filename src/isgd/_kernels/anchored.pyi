from isgd._types import Array, Batch, Floats, Integers
from isgd.solver.messages import Frame, PassPlan

def count(
    batch: Batch,
    frame: Frame,
    index: Array | None,
    margins: Floats,
    visits: Integers,
    scratch: Floats,
    counts: Floats,
) -> None: ...
def step(
    batch: Batch,
    frame: Frame,
    index: Array | None,
    margins: Floats,
    visits: Integers,
    scratch: Floats,
    plan: PassPlan,
    shares: Floats,
    time: float,
    table: Floats,
) -> None: ...
