"""Find the rows that some combination of columns sets apart, such as a level of zeros.

After a Newton step that moves the margins by m, the scores q − v m sum to 0 against
every column. If they all keep their signs, no direction can lower all losses for ever
(Stiemke's lemma). A sign flips at |m| ≈ 1. So at an optimum the rows that a step still
moves that far are the separated ones, and what the others leave open has no estimate.
"""

from collections.abc import Callable

import numpy as np

from isgd.exceptions import InferenceError
from isgd.inference.information import Information
from isgd.inference.lines import Model, Reader
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions

# Each round finds the rows that run off fastest. Two or three find them all.
_MOST_ROUNDS = 20


def without_separated(
    data: Partitions, information: Information, optimum: Callable[[], Model] | None
) -> Information:
    """`information` has no ridge. Unless it is at its optimum, `optimum` finds that."""
    n_escaped = 0
    for _ in range(_MOST_ROUNDS):
        reader = information.reader
        further = reader._replace(escapes=(*reader.escapes, information.newton_step()))
        before, n_escaped = n_escaped, data.total(count_escaped, further)
        if n_escaped == before:
            return information
        if optimum:
            further, optimum, n_escaped = reader._replace(model=optimum()), None, 0
        information = Information(data, further, information.layout)
    raise InferenceError(
        "ever more rows turn out to be separated from the others. Use fewer columns, "
        "or merge rare levels"
    )


def count_escaped(part: Partition, reader: Reader) -> int:
    blocks = reader.blocks(part)
    return sum(int(np.count_nonzero(reader.escaped(batch))) for _, batch in blocks)
