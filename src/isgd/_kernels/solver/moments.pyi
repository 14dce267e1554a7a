from isgd.common.types import Floats
from isgd.data.design import Design

def accumulate(
    design: Design,
    weight: Floats | None,
    per_weight: float,
    table: Floats,
    total: float,
) -> float: ...
