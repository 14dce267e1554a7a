from isgd.common.types import Array, Floats, Integers
from isgd.data.design import Design

def write(
    design: Design,
    centre: Floats | None,
    index: Array | None,
    rows: Integers,
    factors: Floats | None,
    blank: Floats,
    out: Floats,
) -> None: ...
def add(
    design: Design,
    centre: Floats | None,
    index: Array | None,
    rows: Integers,
    factors: Floats,
    out: Floats,
) -> None: ...
def count(design: Design, index: Array | None, rows: Integers, out: Floats) -> None: ...
def compress(
    design: Design,
    centre: Floats | None,
    index: Array | None,
    width: int,
    values: Floats,
    columns: Array,
    starts: Array,
) -> None: ...
