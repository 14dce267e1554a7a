from isgd.common.types import Floats, Integers

def screen(
    table: Floats,
    theta: Floats,
    gradient: Floats,
    earlier: Floats,
    ahead: float,
    least: float,
) -> tuple[Integers, Floats]: ...
def extrapolated(
    table: Floats, theta: Floats, earlier: Floats, ahead: float
) -> Floats: ...
def penalty(
    table: Floats, theta: Floats, alpha: float, gradient: Floats | None = None
) -> float: ...
def reach(table: Floats, theta: Floats, moved: Floats) -> float: ...
def drift(earlier: Floats, curvature: Floats) -> tuple[float, float]: ...
