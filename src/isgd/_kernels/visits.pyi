from isgd._types import Floats, Integers
from isgd.solver.messages import Kept

def total_load(
    weight: Floats | None, per_weight: float, kept: Kept, floor: float
) -> float: ...
def choose(
    weight: Floats | None,
    per_weight: float,
    kept: Kept,
    floor: float,
    per_load: float,
    split: bool,
    key: int,
    visits: Integers,
    shares: Floats,
) -> int: ...
def shuffle(visits: Integers, shares: Floats, key: int) -> None: ...
