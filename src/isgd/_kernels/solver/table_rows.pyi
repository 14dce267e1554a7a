from collections.abc import Sequence

from isgd.common.types import Array, Floats, Integers
from isgd.data.design import Design
from isgd.data.table import Table, Term

def compress(table: Table, values: Floats, columns: Array, starts: Array) -> None: ...
def gather(
    table: Design,
    numbers: Sequence[Term],
    centre: Floats | None,
    rows: Integers,
    block: Floats,
) -> None: ...
def count(
    table: Table,
    coded: Sequence[Term],
    slots: Array,
    rows: Integers,
    weight: Floats,
    block: Floats,
    crossed: Floats,
    half: Floats | None,
) -> None: ...
