from isgd.common.types import Array, Floats
from isgd.data.batch import Batch

def add_non_zeros(
    batch: Batch,
    index: Array | None,
    centre: Floats | None,
    low: Floats,
    high: Floats,
    bins: Floats,
) -> None: ...
def add_zeros(
    weight: Floats, centre: Floats | None, low: Floats, high: Floats, bins: Floats
) -> None: ...
