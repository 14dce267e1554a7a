"""Several classes as one binary problem each, which is how hinge takes them."""

from collections.abc import Sequence

import numpy as np

from isgd._types import Batch
from isgd.solver.fit import Solution


def against_rest(batch: Batch, k: int) -> Batch:
    offset = None if batch.offset is None else batch.offset[:, k].copy()
    return Batch(batch.rows, (batch.y == k) * 1.0, batch.weight, offset)


def joined(solutions: Sequence[Solution]) -> Solution:
    if len(solutions) == 1:
        return solutions[0]
    coefs, intercepts, histories, failures, _ = zip(*solutions, strict=True)
    return Solution(
        np.vstack(coefs),
        np.concatenate(intercepts),
        np.concatenate(histories),
        next(filter(None, failures), None),
    )
