from typing import Any

from isgd.common.types import Floats

def minimize(
    hessian: Any,
    penalty: Any,
    start: Floats,
    gradient: Floats,
    factor: Any,
    plan: tuple[int, float, float, float, float, bool],
) -> tuple[Floats, Floats, float, bool, int, int]: ...
