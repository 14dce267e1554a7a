from isgd.common.types import Array, Floats, Integers
from isgd.data.symmetric import Compressed, Symmetric

def survey(half: Symmetric, degrees: Array, below: Array) -> None: ...
def choose(half: Symmetric, order: Integers, marks: Array) -> None: ...
def split(
    half: Symmetric, places: Array, coupling: Compressed, rest: Symmetric
) -> None: ...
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
def count_pairs(matrix: Compressed, hubs: Array) -> tuple[float, float]: ...
def plus_gram(
    base: Symmetric,
    matrix: Compressed,
    weights: Floats,
    counts: Array,
    hubs: Array,
    diagonal: Floats,
) -> tuple[Floats, Array, Array]: ...
