from isgd._types import Batch, Floats, Integers
from isgd.solver.messages import Frame, PassPlan

def count(
    batch: Batch,
    frame: Frame,
    plan: PassPlan,
    margins: Floats,
    visits: Integers,
    scratch: Floats,
    counts: Floats,
) -> None: ...
def step(
    batch: Batch,
    frame: Frame,
    plan: PassPlan,
    margins: Floats,
    visits: Integers,
    scratch: Floats,
    shares: Floats,
    time: float,
    table: Floats,
) -> None: ...
