"""A table's sparse Gram matrix, by counting.

Of two terms, the wider one holds their pairs. A narrow term sums them in a dense
rectangle as the rows go by. A wide one sorts the rows, and sums one level at a time.
"""

from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from isgd._kernels.solver import table_gram
from isgd.common.types import Array, Floats
from isgd.data.symmetric import Symmetric

if TYPE_CHECKING:
    from isgd.data.table import Table, Term

# A rectangle may have this many cells, or as many as there are rows up to the second.
_FEW_CELLS, _MOST_CELLS = 2**12, 2**19


class Layout(NamedTuple):
    """*Positions*: the numbers, the intercept, and the coded terms, narrowest first."""

    table: "Table"
    numbers: list["Term"]
    coded: list["Term"]
    offsets: Array  # each coded term's position for the code −1, and then the end
    slots: Array  # each position's place in the result, or −1
    centre: Floats | None
    weights: Floats


def _layout(
    table: "Table", slots: Array, centre: Floats | None, weights: Floats
) -> Layout:
    used = [term for term in table.terms if slots[term.span].max() >= 0]
    numbers = [term for term in used if term.codes is None]
    coded = [term for term in used if term.codes is not None]
    coded.sort(key=lambda term: term.width)
    n_lanes = len(numbers) // 4 * 4 + 4
    offsets = [*accumulate((term.width + 1 for term in coded), initial=n_lanes)]
    places = np.full(offsets[-1], -1, np.int32)
    places[: len(numbers)] = slots[[term.first for term in numbers]]
    places[len(numbers)] = slots.max(initial=-1) + 1
    for term, offset in zip(coded, offsets, strict=False):
        places[offset + 1 : offset + 1 + term.width] = slots[term.span]
    firsts = np.array(offsets, np.int32)
    return Layout(table, numbers, coded, firsts, places, centre, weights)


def counted_gram(
    table: "Table", slots: Array, centre: Floats | None, weights: Floats
) -> Symmetric:
    """Σ w z z' in the columns that have `slots`, which ascend. Only numbers centre."""
    layout = _layout(table, slots, centre, weights)
    numbers, coded, offsets = layout.numbers, layout.coded, layout.offsets.tolist()
    n_rows, k = table.n_rows, offsets[0]
    sizes = [(term.width + 1) * (offsets[a] + 1) for a, term in enumerate(coded)]
    most = max(_FEW_CELLS, min(2 * n_rows, _MOST_CELLS))
    n_narrow = sum(size <= most for size in sizes)
    firsts = np.cumsum([k * k, *sizes[:n_narrow]]).astype(np.int32)
    table_gram.add_lines(layout, n_narrow, cells := np.zeros(firsts[-1]), firsts)
    room = k * k + sum(
        min(sizes[a], a * n_rows + k * term.width) for a, term in enumerate(coded)
    )
    gram = Symmetric.with_room(int(layout.slots[len(numbers)]) + 1, room)
    size, orders = 0, {}
    lines = [(term.first, ~j) for j, term in enumerate(numbers)]
    lines += [(term.first, a) for a, term in enumerate(coded)]
    for _, a in [*sorted(lines), (None, ~len(numbers))]:
        if a < 0:
            own = cells[None, ~a * k : ~a * k + ~a + 1]
            size = table_gram.write_lines(layout, own, ~a, gram, size)
        elif a < n_narrow:
            own = cells[firsts[a] : firsts[a + 1]].reshape(-1, offsets[a] + 1)
            size = table_gram.write_lines(layout, own, offsets[a], gram, size)
        else:
            _, width, codes, _ = coded[a]
            assert codes is not None
            if (key := codes.ctypes.data) not in orders:  # slopes share their codes
                orders[key] = table_gram.sort_rows(codes, width)
            size = table_gram.write_sorted(layout, a, orders[key], gram, size)
    np.cumsum(gram.indptr, out=gram.indptr)
    return gram
