"""A fit's scalar sums over rows: counts, weights, dispersions and deviances."""

from typing import NamedTuple

import numpy as np

from isgd.common.types import Floats
from isgd.inference.lines import Reader
from isgd.solver.rows.partition import Partition, added


class Totals(NamedTuple):
    """Over the rows that count, in `Reader.weight_unit`."""

    n_rows: int
    weight: float
    squared_weight: float
    squared_score: float
    curvature: float
    variance: float
    pearson: float
    # These count separated rows too.
    half_deviance: float
    null_half_deviance: float


def totals_of(part: Partition, reader: Reader, null_intercept: Floats) -> Totals:
    terms = []
    for _, batch in reader.blocks(part):
        lines, margins = reader.lines(batch), reader.margins(batch)
        k, squares = lines.n_classes, lines.score**2
        # Under softmax Σ (y − p)² / p is Σ y / p − 1.
        weight = lines.weight[::k]
        pearson = np.where(squares > 0, squares / lines.variance, 0).sum()
        null = np.zeros(margins.shape) + null_intercept
        null += 0 if batch.offset is None else batch.offset
        terms.append(
            Totals(
                int(np.count_nonzero(weight)),
                float(weight.sum()),
                float(weight @ weight),
                float(squares.sum()),
                float(lines.curvature.sum()),
                float(lines.variance.sum()),
                float(pearson - (k > 1) * weight.sum()),
                *(
                    batch.weighted_sum(reader.loss.half_deviance(batch.y, at))
                    / reader.weight_unit
                    for at in (margins, null)
                ),
            )
        )
    return added(terms)
