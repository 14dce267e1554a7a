from typing import Any

from isgd.common.types import Array, Floats, Integers

def add_diagonal(matrix: Any, ridge: Floats, diagonal: Floats) -> None: ...
def choose(matrix: Any, order: Integers, place: Integers) -> None: ...
def take(
    matrix: Any,
    rows: Integers,
    place: Integers,
    values: Floats,
    columns: Array,
    starts: Array,
) -> None: ...
def plus_gram(
    base: Any, matrix: Any, weights: Floats
) -> tuple[Floats, Array, Array]: ...
