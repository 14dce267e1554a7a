from isgd._types import Batch, Floats, Integers
from isgd.solver.messages import Frame

def step(
    batch: Batch, frame: Frame, visits: Integers, columns: Floats, memory: Floats
) -> float: ...
def add_changes(
    tables: Floats, shares: Floats, weights: Floats, start: int, stop: int
) -> None: ...
