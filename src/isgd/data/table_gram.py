"""A table's sparse Gram matrix, by counting.

Columns have *positions*: the numbers, the intercept, and then the coded terms, the
narrowest first. Of two terms, the later one holds their pairs. Each of its levels has
a *line* of sums with the first positions, as many as the rows can fill. Its pairs with
other terms are listed by level, and added up at the end.
"""

from bisect import bisect_right
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from isgd._kernels.solver import levels, table_gram
from isgd.common.types import Array, Floats
from isgd.data.symmetric import Symmetric

if TYPE_CHECKING:
    from isgd.data.table import Table, Term

# A term's lines may have a cell for each row, or this many.
_FEW_CELLS = 2**12


class Counter(NamedTuple):
    """A coded term's sums; see table_gram.pyx."""

    term: "Term"
    offset: int
    n_summed: int
    lines: Floats
    pairs: Array  # 12 bytes each


def _counter(term: "Term", a: int, offsets: list[int]) -> Counter:
    assert term.codes is not None
    n_rows, n_lines = len(term.codes), term.width + 1
    most = max(_FEW_CELLS, n_rows) / n_lines
    n_summed = max(bisect_right(offsets, most, hi=a + 1) - 1, 0)
    lines = np.zeros((n_lines, offsets[n_summed] + 2))
    if n_listed := a - n_summed:
        counts = levels.totals(term.codes, term.width, None)
        lines.view(np.int64)[1:, -1] = n_listed * counts[:-1].cumsum()
    pairs = np.empty((n_listed * n_rows, 3), np.int32)
    return Counter(term, offsets[a], n_summed, lines, pairs)


def counted_gram(
    table: "Table", slots: Array, centre: Floats | None, weights: Floats
) -> Symmetric:
    """Σ w z z' in the columns that have `slots`, which ascend. Only numbers centre."""
    used = [term for term in table.terms if slots[term.span].max() >= 0]
    numbers = [term for term in used if term.codes is None]
    coded = [term for term in used if term.codes is not None]
    coded.sort(key=lambda term: term.width)
    k, last = len(numbers) // 4 * 4 + 4, int(slots.max(initial=-1)) + 1
    offsets = [*accumulate((term.width + 1 for term in coded), initial=k)]
    places = np.full(offsets[-1], -1, np.int32)  # of each position in the result
    places[: len(numbers) + 1] = [*(slots[term.first] for term in numbers), last]
    for term, offset in zip(coded, offsets, strict=False):
        places[offset + 1 : offset + 1 + term.width] = slots[term.span]
    counters = [_counter(term, a, offsets) for a, term in enumerate(coded)]
    square = np.zeros((k, k))
    table_gram.count(table, numbers, counters, centre, weights, square)

    room = k * k + sum(own.lines.size + len(own.pairs) for own in counters)
    gram, size = Symmetric.with_room(last + 1, room), 0
    firsts = [term.first for term in (*numbers, *coded)]
    firsts.insert(len(numbers), table.n_columns)
    for j in sorted(range(len(firsts)), key=firsts.__getitem__):
        if j > len(numbers):
            own = counters[j - len(numbers) - 1]
            size = table_gram.write(own, places, len(numbers), gram, size)
            continue
        gram.data[size : size + j] = square[j, :j]
        gram.diagonal[places[j]] = square[j, j]
        gram.indices[size : size + j], gram.indptr[places[j] + 1] = places[:j], j
        size += j
    np.cumsum(gram.indptr, out=gram.indptr)
    return gram
