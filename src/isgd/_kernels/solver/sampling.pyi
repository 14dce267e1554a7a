from isgd.common.types import Floats, Integers
from isgd.solver.rows.partition import RowState

def total_importance(
    weight: Floats | None, per_weight: float, state: RowState, floor: float
) -> float: ...
def draw(
    weight: Floats | None,
    per_weight: float,
    state: RowState,
    floor: float,
    per_importance: float,
    repeat: bool,
    key: int,
    sample: Integers,
    shares: Floats,
) -> int: ...
def shuffle(sample: Integers, shares: Floats, key: int) -> None: ...
def uniforms(key: int, out: Floats) -> None: ...
