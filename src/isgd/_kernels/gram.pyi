from isgd._types import Array, Batch, Floats, Integers

def collect(
    batch: Batch,
    centre: Floats | None,
    index: Array | None,
    visits: Integers,
    factors: Floats,
    scratch: Floats,
    out: Floats,
    outer: bool,
) -> None: ...
