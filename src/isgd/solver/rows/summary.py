"""Weighted statistics of the columns and labels, from one read of X."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from isgd.common.types import Array, Floats
from isgd.data import validation
from isgd.data.containers import counting_from
from isgd.data.design import Design
from isgd.model.losses import Loss
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions

# Between 1 / LIMIT and LIMIT, no product that the solver forms leaves float64.
LIMIT = 1e100


class Summary(NamedTuple):
    total_weight: float
    n_counted: int  # rows of positive weight
    n_stored: int  # their entries
    storage: type[Design]
    epsilon: Floats | float  # the relative rounding of each column's values
    perfect_loss: float  # F_perfect: no model's mean loss is lower
    label_mean: Floats  # of y, or each class's share
    offset_mean: float
    offset_max: float
    mean: Floats
    variance: Floats
    density: Floats  # the share of non-zeros
    full_columns: Array | bool  # those that every row stores
    is_shuffled: bool = True  # whether each partition seems a random sample of all

    @property
    def n_effective(self) -> float:
        """Weights count as repeats, unless they are too small to be meant so."""
        return max(self.total_weight, self.n_counted)


@np.errstate(all="ignore")  # sizes out of range are refused by name
def summarize(data: Partitions, loss: Loss) -> Summary:
    found = data.map(_summarize, loss)
    total = sum(weight for weight, _ in found)
    if total == 0:
        raise ValueError("sample_weight is zero for every row.")
    if not 1 / LIMIT**2 < total < LIMIT**2:
        raise ValueError(f"sample_weight sums to {total:g}. Rescale it.")
    parts, sizes = zip(*(rest for _, rest in found if rest is not None), strict=True)
    _check_sizes(reduce(np.maximum, sizes), data.names)
    return parts[0] if len(parts) == 1 else _merged(parts)


def _summarize(
    part: Partition, loss: Loss
) -> tuple[float, tuple[Summary, Floats] | None]:
    """The weight; unless it is out of range, a summary and the sizes of X and y."""
    rows, y, weight, offset = part.batch
    total = float(len(y) if weight is None else weight.sum())
    if not LIMIT**-3 < total < LIMIT**2:
        _refuse_non_finite(part)
        return total, None
    mean, variance, density, sizes = rows.moments(weight, total)
    sizes = np.concatenate([sizes, [max(y.max(), -y.min())]])
    if not sizes.max() < LIMIT:
        _refuse_non_finite(part)
        _check_sizes(np.where(sizes < LIMIT, 0, sizes), part.names)
    n_counted = len(y) if weight is None else int(np.count_nonzero(weight))
    offset_mean = offset_max = 0.0
    if offset is not None and part.n_outputs == 1:
        offset_mean = float(offset.sum() if weight is None else offset @ weight) / total
        counted = True if weight is None else weight > 0
        offset_max = float(offset.max(where=counted, initial=-math.inf))
    blocks = part.blocks(read_x=False)
    summary = Summary(
        total,
        n_counted,
        rows.n_stored * n_counted // len(y),
        type(rows),
        rows.epsilon,
        sum(loss.perfect_total(block.y, block.weight) for _, block in blocks) / total,
        loss.label_mean(y, weight, total),
        offset_mean,
        offset_max,
        mean,
        variance,
        density,
        rows.full_columns,
    )
    return total, (summary, sizes)


def _refuse_non_finite(part: Partition) -> None:
    for place, batch in part.blocks():
        with counting_from(part.first_row + place.start):
            validation.refuse_non_finite(batch.rows, part.names)


def _check_sizes(sizes: Floats, names: Sequence[object] | None) -> None:
    """Of each column, and then of y."""
    bad = ~(sizes < LIMIT) | (sizes < 1 / LIMIT) & (sizes > 0)
    if bad[j := int(bad.argmax())]:
        name = (
            "y" if bad[-1] else f"X's column {j if names is None else repr(names[j])}"
        )
        raise ValueError(
            f"{name} must be between {1 / LIMIT:g} and {LIMIT:g} in size. Rescale it."
        )


def _merged(parts: Sequence[Summary]) -> Summary:
    total = sum(part.total_weight for part in parts)
    shares = np.array([part.total_weight / total for part in parts])

    def mean_of(values: list[Floats]) -> Floats:
        # Around the first, so that a value that all parts share stays exact.
        mean = values[0].copy()
        for share, value in zip(shares[1:], values[1:], strict=True):
            mean += share * (value - values[0])
        return mean

    mean = mean_of([part.mean for part in parts])
    shifts = [(part.mean - mean) ** 2 for part in parts]
    variance = mean_of([part.variance + shifts[k] for k, part in enumerate(parts)])
    return Summary(
        total,
        sum(part.n_counted for part in parts),
        sum(part.n_stored for part in parts),
        min((part.storage for part in parts), key=lambda kind: kind.stores_zeros),
        reduce(np.maximum, [part.epsilon for part in parts]),
        float(shares @ [part.perfect_loss for part in parts]),
        mean_of([part.label_mean for part in parts]),
        float(shares @ [part.offset_mean for part in parts]),
        max(part.offset_max for part in parts),
        mean,
        variance.clip(0),
        mean_of([part.density for part in parts]).clip(0, 1),
        reduce(np.logical_and, [part.full_columns for part in parts]),
        # The squared error of a random sample's standardised mean is 1 / its size.
        all(
            (shift / np.maximum(variance, 1e-300)).mean() < 2 / part.n_counted
            for part, shift in zip(parts, shifts, strict=True)
        ),
    )
