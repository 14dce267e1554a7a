"""Which of a partition's rows a pass or a matrix visits, and in what order."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from isgd._kernels import visits
from isgd._types import Batch, Floats, Integers
from isgd.solver.messages import Frame, Kept, Sample
from isgd.solver.partition import Partition


class Run(NamedTuple):
    """Consecutive visits that one kernel call can make."""

    batch: Batch
    kept: Kept
    rows: Integers  # in `batch`
    place: slice  # among all visits


def runs(part: Partition, rows: Integers, most: int) -> Iterator[Run]:
    """Cut visits after every `most`, and where they leave a block of a map."""
    block, start = (part.batch, part.kept), None
    for done in range(0, len(rows), most):
        some = rows[done : done + most]
        if not part.is_mapped:
            yield Run(*block, some, slice(done, done + len(some)))
            continue
        for low, high in pairwise(_block_ends(part, some)):
            if start != (first := int(some[low] - some[low] % part.rows_a_call)):
                block, start = part.paged_in(first), first
            yield Run(*block, some[low:high] - first, slice(done + low, done + high))


def chosen_visits(
    part: Partition, frame: Frame, sample: Sample, load: float
) -> tuple[Integers, Floats]:
    """Rows to visit, and the share of all weight that each stands for.

    They come in row order, but a memory map's blocks come in random order.
    """
    rows, shares = _room(sample, load, math.inf)
    size, step = 0, part.rows_a_call if part.is_mapped else len(part.batch.y) + 1
    for start in part.shuffled_blocks(sample.key) if part.is_mapped else [0]:
        room = rows[size:], shares[size:]
        count = _choose(part, frame, sample, start, start + step, *room, split=True)
        rows[size : size + count] += start
        size += count
    return rows[:size], shares[:size]


def shuffle(part: Partition, rows: Integers, shares: Floats, key: int) -> None:
    """Shuffle visits; in a memory map, only within its blocks."""
    ends = _block_ends(part, rows) if part.is_mapped else [0, len(rows)]
    for low, high in pairwise(ends):
        visits.shuffle(rows[low:high], shares[low:high], part.key_at(key, low))


def _block_ends(part: Partition, rows: Integers) -> list[int]:
    """Where visits begin, leave one block for another, and end."""
    ends, size = [0], part.rows_a_call
    for start in range(0, len(rows), size):
        blocks = rows[start : start + size + 1] // size
        ends += (start + 1 + np.flatnonzero(np.diff(blocks))).tolist()
    return [*ends, len(rows)]


def sampled(
    part: Partition, frame: Frame, sample: Sample
) -> Iterator[tuple[Batch, Kept, Integers, Floats]]:
    """Visits block by block, in row order, and with no row twice."""
    for k, (batch, kept) in enumerate(part.blocks()):
        load = visits.total_load(batch.weight, frame.per_weight, kept, sample.floor)
        rows, shares = _room(sample, load, len(batch.y))
        ends = k * part.rows_a_call, k * part.rows_a_call + len(batch.y)
        count = _choose(part, frame, sample, *ends, rows, shares, split=False)
        yield batch, kept, rows[:count], shares[:count]


def _choose(
    part: Partition,
    frame: Frame,
    sample: Sample,
    start: int,
    stop: int,
    rows: Integers,
    shares: Floats,
    *,
    split: bool,
) -> int:
    weight = part.batch.weight
    return visits.choose(
        None if weight is None else weight[start:stop],
        frame.per_weight,
        part.kept.between(start, stop),
        sample.floor,
        sample.size / sample.load,
        split,
        part.key_at(sample.key, start),
        rows,
        shares,
    )


def _room(sample: Sample, load: float, most: float) -> tuple[Integers, Floats]:
    """For the visits to rows that have this `load`."""
    expected = sample.size * load / sample.load if load else 0.0
    room = int(min(expected + 6 * math.sqrt(expected) + 16, most)) + 1
    return np.empty(room, np.int64), np.empty(room)
