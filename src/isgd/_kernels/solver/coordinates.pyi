from isgd.common.types import Floats

def descend(
    matrix: Floats,
    l1: Floats,
    low: Floats | None,
    high: Floats | None,
    point: Floats,
    gradient: Floats,
    n_sweeps: int,
    enough: float,
    share: float,
) -> tuple[float, bool]: ...
