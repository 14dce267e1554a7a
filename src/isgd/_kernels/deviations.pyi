from isgd._types import Array, Batch, Floats

def accumulate(
    batch: Batch,
    per_weight: float,
    centre: Floats,
    index: Array | None,
    scratch: Floats,
    shares: Floats,
    logs: Floats,
) -> None: ...
