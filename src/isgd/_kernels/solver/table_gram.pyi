from isgd.common.types import Array, Floats
from isgd.data.symmetric import Symmetric
from isgd.data.table import Table, Term
from isgd.data.table_gram import Counter

def count(
    table: Table,
    numbers: list[Term],
    coded: list[Counter],
    centre: Floats | None,
    weights: Floats,
    square: Floats,
) -> None: ...
def write(
    coded: Counter, places: Array, intercept: int, half: Symmetric, size: int
) -> int: ...
