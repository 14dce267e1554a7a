from isgd.common.types import Array, Floats, Integers
from isgd.data.symmetric import Compressed, Symmetric

def survey(half: Symmetric, degrees: Array, below: Array) -> None: ...
def choose(half: Symmetric, order: Integers, marks: Array) -> None: ...
def split(
    half: Symmetric, places: Array, coupling: Compressed, rest: Symmetric
) -> None: ...
def add_densely(half: Symmetric, matrix: Floats) -> None: ...
def multiply(
    half: Symmetric,
    matrix: Compressed,
    weights: Floats,
    vectors: Floats,
    products: Floats,
) -> None: ...
def column_sums(
    matrix: Compressed, weights: Floats, counts: Array, squares: Floats
) -> None: ...
def count_pairs(matrix: Compressed, hubs: Array) -> tuple[float, float, float]: ...
def write_hubs(
    matrix: Compressed, hubs: Array, factors: Floats, first: int, block: Floats
) -> None: ...
def plus_gram(
    base: Symmetric,
    matrix: Compressed,
    weights: Floats,
    counts: Array,
    hubs: Array,
    block: Floats | None,
    diagonal: Floats,
) -> tuple[Floats, Array, Array]: ...
