"""Weighted statistics of the columns and labels, from one read of X."""

import math

import numpy as np

from isgd import _validation
from isgd._kernels import moments
from isgd._types import Floats
from isgd.solver.messages import Summary
from isgd.solver.partition import Partition, Partitions

# Between 1 / LIMIT and LIMIT, no product that the solver forms leaves float64.
LIMIT = 1e100


def summarize(data: Partitions) -> Summary:
    parts = [part for part in data.map(_summarize) if part is not None]
    if not parts:
        raise ValueError("sample_weight is zero for every row.")
    return parts[0] if len(parts) == 1 else _merge(parts)


def _summarize(part: Partition) -> Summary | None:
    rows, y, weight, offset = part.batch
    total = float(len(y) if weight is None else weight.sum())
    if total == 0:
        _validation.refuse_non_finite(rows, part.names)
        return None
    if not 1 / LIMIT**2 < total < LIMIT**2:
        raise ValueError(f"sample_weight sums to {total:g}. Rescale it.")
    n_counted = len(y) if weight is None else int(np.count_nonzero(weight))
    if part.n_outputs > 1:
        label_mean = np.bincount(y.astype(np.intp), weight, part.n_outputs) / total
    else:
        if (size := max(y.max(), -y.min())) and not 1 / LIMIT < size < LIMIT:
            raise ValueError(_out_of_range("y"))
        label_mean = np.array([(y.sum() if weight is None else y @ weight) / total])
    offset_mean = offset_max = 0.0
    if offset is not None and part.n_outputs == 1:
        offset_mean = float(offset.sum() if weight is None else offset @ weight) / total
        counted = True if weight is None else weight > 0
        offset_max = float(offset.max(where=counted, initial=-math.inf))
    return Summary(
        total,
        n_counted,
        rows.n_stored * n_counted // len(y),
        rows.columns is None,
        label_mean,
        offset_mean,
        offset_max,
        *_column_moments(part, total),
    )


def _column_moments(part: Partition, total: float) -> tuple[Floats, Floats, Floats]:
    rows = part.batch.rows
    dense = rows.columns is None
    table = np.zeros((4, rows.n_columns) if dense else (rows.n_columns, 4))
    seen = 0.0
    for batch, _ in part.blocks():
        seen = moments.accumulate(batch, 1 / total, table, seen)
    origin, present, first, second = table if dense else table.T
    summed = seen if dense else np.maximum(present, 1e-300)
    # For a constant column both sums are 0; its size then counts instead.
    size = np.maximum(np.sqrt(second), np.abs(first))
    size = np.maximum(size, np.abs(origin) * (present > 0))
    if not size.max() < LIMIT or ((size < 1 / LIMIT) & (size > 0)).any():
        _validation.refuse_non_finite(rows, part.names)
        j = int((~(size < LIMIT) | (size < 1 / LIMIT) & (size > 0)).argmax())
        label = j if part.names is None else repr(part.names[j])
        raise ValueError(_out_of_range(f"X's column {label}"))
    shift = first / summed
    mean, variance = origin + shift, np.maximum(second / summed - shift * shift, 0)
    density = present / seen
    if not dense:
        variance = density * (variance + (1 - density) * mean * mean)
        mean *= density
    return mean, variance, density


def _out_of_range(name: str) -> str:
    return f"{name} must be between {1 / LIMIT:g} and {LIMIT:g} in size. Rescale it."


def _merge(parts: list[Summary]) -> Summary:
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
        mean_of([part.variance + (part.mean - mean) ** 2 for part in parts]),
        mean_of([part.density for part in parts]),
    )
