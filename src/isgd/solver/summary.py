"""Weighted statistics of the columns and labels, from one read of X."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from isgd import _validation
from isgd._aligned import aligned_zeros
from isgd._conversion import counting_from
from isgd._kernels import moments
from isgd._types import Floats
from isgd.solver.messages import Summary
from isgd.solver.partition import Partition
from isgd.solver.partitions import Partitions

# Between 1 / LIMIT and LIMIT, no product that the solver forms leaves float64.
LIMIT = 1e100


@np.errstate(all="ignore")  # sizes out of range are refused by name
def summarize(data: Partitions) -> tuple[Summary, bool]:
    """Also whether the rows seem well mixed, so that each partition is like all."""
    found = data.map(_summarize)
    total = sum(weight for weight, _ in found)
    if total == 0:
        raise ValueError("sample_weight is zero for every row.")
    if not 1 / LIMIT**2 < total < LIMIT**2:
        raise ValueError(f"sample_weight sums to {total:g}. Rescale it.")
    parts, sizes = zip(*(rest for _, rest in found if rest is not None), strict=True)
    _check_sizes(sizes[0] if len(sizes) == 1 else np.max(sizes, axis=0), data.names)
    if len(parts) == 1:
        return parts[0], True
    merged = _merge(parts)
    return merged, all(_resembles(part, merged) for part in parts)


def _summarize(part: Partition) -> tuple[float, tuple[Summary, Floats] | None]:
    """The weight; unless it is out of range, a summary and the sizes of X and y."""
    rows, y, weight, offset = part.batch
    total = float(len(y) if weight is None else weight.sum())
    if not LIMIT**-3 < total < LIMIT**2:
        _refuse_non_finite(part)
        return total, None
    mean, variance, density, sizes = _column_moments(part, total)
    sizes[-1] = max(y.max(), -y.min())
    if not sizes[-1] < LIMIT:
        raise ValueError(_out_of_range("y"))
    n_counted = len(y) if weight is None else int(np.count_nonzero(weight))
    if part.n_outputs > 1:
        label_mean = np.bincount(y.astype(np.intp), weight, part.n_outputs) / total
    else:
        label_mean = np.array([(y.sum() if weight is None else y @ weight) / total])
    offset_mean = offset_max = 0.0
    if offset is not None and part.n_outputs == 1:
        offset_mean = float(offset.sum() if weight is None else offset @ weight) / total
        counted = True if weight is None else weight > 0
        offset_max = float(offset.max(where=counted, initial=-math.inf))
    summary = Summary(
        total,
        n_counted,
        rows.n_stored * n_counted // len(y),
        rows.columns is None,
        label_mean,
        offset_mean,
        offset_max,
        mean,
        variance,
        density,
        rows.epsilon,
    )
    return total, (summary, sizes)


def _column_moments(
    part: Partition, total: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Mean, variance, density, and sizes with room for one more."""
    rows = part.batch.rows
    dense = rows.columns is None
    table = aligned_zeros(*((4, rows.n_columns) if dense else (rows.n_columns, 4)))
    seen = 0.0
    for batch, _ in part.blocks():
        seen = moments.accumulate(batch, 1 / total, table, seen)
    origin, present, first, second = table if dense else table.T
    summed = seen if dense else np.maximum(present, 1e-300)
    # For a constant column both sums are 0; its size then counts instead.
    sizes = np.zeros(rows.n_columns + 1)
    size = np.maximum(np.sqrt(second), np.abs(first))
    np.maximum(size, np.abs(origin) * (present > 0), out=sizes[:-1])
    if not sizes.max() < LIMIT:
        _refuse_non_finite(part)
        _check_sizes(np.where(sizes < LIMIT, 0, sizes), part.names)
    shift = first / summed
    mean, variance = origin + shift, np.maximum(second / summed - shift * shift, 0)
    density = np.minimum(present / seen, 1)
    if not dense:
        variance = density * (variance + (1 - density) * mean * mean)
        mean *= density
    return mean, variance, density, sizes


def _refuse_non_finite(part: Partition) -> None:
    for k, (batch, _) in enumerate(part.blocks()):
        with counting_from(part.first_row + k * part.rows_a_call):
            _validation.refuse_non_finite(batch.rows, part.names)


def _check_sizes(sizes: Floats, names: Sequence[object] | None) -> None:
    """Of each column, and then of y."""
    bad = ~(sizes < LIMIT) | (sizes < 1 / LIMIT) & (sizes > 0)
    if bad[-1]:
        raise ValueError(_out_of_range("y"))
    if bad[j := int(bad.argmax())]:
        label = j if names is None else repr(names[j])
        raise ValueError(_out_of_range(f"X's column {label}"))


def _out_of_range(name: str) -> str:
    return f"{name} must be between {1 / LIMIT:g} and {LIMIT:g} in size. Rescale it."


def _resembles(part: Summary, whole: Summary) -> bool:
    """Whether its columns' means are about as close as those of a random sample."""
    scatter = (part.mean - whole.mean) ** 2 / np.maximum(whole.variance, 1e-300)
    return bool(scatter.mean() < 2 / part.n_counted)


def _merge(parts: Sequence[Summary]) -> Summary:
    total = sum(part.total_weight for part in parts)
    shares = np.array([part.total_weight / total for part in parts])

    def mean_of(values: list[Floats]) -> Floats:
        # Around the first, so that a value that all parts share stays exact.
        mean = values[0].copy()
        for share, value in zip(shares[1:], values[1:], strict=True):
            mean += share * (value - values[0])
        return mean

    mean = mean_of([part.mean for part in parts])
    return Summary(
        total,
        sum(part.n_counted for part in parts),
        sum(part.n_stored for part in parts),
        all(part.all_dense for part in parts),
        mean_of([part.label_mean for part in parts]),
        float(shares @ [part.offset_mean for part in parts]),
        max(part.offset_max for part in parts),
        mean,
        mean_of([part.variance + (part.mean - mean) ** 2 for part in parts]).clip(0),
        mean_of([part.density for part in parts]).clip(0, 1),
        reduce(np.maximum, [part.epsilon for part in parts]),
    )
