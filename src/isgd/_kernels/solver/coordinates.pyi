from isgd.common.types import Floats

def descend(
    matrix: Floats,
    l1: Floats,
    point: Floats,
    gradient: Floats,
    n_sweeps: int,
    enough: float,
    share: float,
) -> tuple[float, bool]: ...
