"""Samples of a partition's rows: by importance for steps and Hessians, or by weight.

A row's importance is weight · (curvature + floor) · norm; see sampling.pyx.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from isgd._kernels.solver import sampling
from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Chosen
from isgd.solver.rows.partition import Partition, RowState, Snapshot


class Sample(NamedTuple):
    """A plan to draw rows by their importance at a snapshot."""

    snapshot: Snapshot
    floor: float
    importance: float  # of all partitions
    size: float  # draws over all partitions; infinite for each row once
    key: int


def draws(
    part: Partition, sample: Sample, importance: float
) -> tuple[Integers, Floats]:
    """Rows, heavy ones several times, and the share of all weight that each stands for.

    They come in row order, but a memory map's blocks come in random order.
    """
    rows, shares = _room(sample, importance, math.inf)
    size, is_mapped = 0, part.batch.rows.is_mapped
    for start in part.shuffled_blocks(sample.key) if is_mapped else [0]:
        place = slice(
            start, start + part.block_rows if is_mapped else len(part.batch.y)
        )
        count = _draw(part, sample, place, rows[size:], shares[size:], repeat=True)
        rows[size : size + count] += start
        size += count
    return rows[:size], shares[:size]


def shuffle(part: Partition, rows: Integers, shares: Floats, key: int) -> None:
    """Shuffle draws; in a memory map, only within its blocks."""
    for low, high in pairwise(_block_ends(part, rows)):
        sampling.shuffle(rows[low:high], shares[low:high], part.key_at(key, low))


def runs(
    part: Partition, rows: Integers, most: int, margins: Floats
) -> Iterator[tuple[Batch, Floats, Integers, slice]]:
    """Cut draws after every `most`, and where they leave a block of a map.

    Yields a batch, its `margins`, the drawn rows in it, and their place among `rows`.
    """
    design, size = part.batch.rows, part.block_rows
    for low, high in pairwise(_block_ends(part, rows)):
        batch, start = part.batch, int(rows[low] // size * size) * design.is_mapped
        own = rows[low:high] - start if start else rows[low:high]
        known = margins[start:]
        if design.is_mapped and design.row_cost:  # so only these are put in row order
            drawn, own = np.unique(own, return_inverse=True)
            batch, known = batch.between(start, start + size).take(drawn), known[drawn]
        elif design.is_mapped:
            batch = part.paged_in(start)
        for a, b in pairwise([low, *range((low // most + 1) * most, high, most), high]):
            yield batch, known, own[a - low : b - low], slice(a, b)


def _block_ends(part: Partition, rows: Integers) -> list[int]:
    """Where draws begin, leave one block of a map for another, and end."""
    ends, size = [0], part.block_rows
    for start in range(0, len(rows) if part.batch.rows.is_mapped else 0, size):
        blocks = rows[start : start + size + 1] // size
        ends += (start + 1 + np.flatnonzero(np.diff(blocks))).tolist()
    return [*ends, len(rows)]


def distinct_draws(
    part: Partition, sample: Sample
) -> Iterator[tuple[Batch, RowState, Integers, Floats]]:
    """Block by block, in row order, and with no row twice."""
    whole = part.state_at(sample.snapshot)
    per_weight = sample.snapshot.sweep.context.per_weight
    for place, batch in part.blocks():
        state = whole.at(place)
        total = sampling.total_importance(batch.weight, per_weight, state, sample.floor)
        rows, shares = _room(sample, total, len(batch.y))
        count = _draw(part, sample, place, rows, shares, repeat=False)
        yield batch, state, rows[:count], shares[:count]


def _draw(
    part: Partition,
    sample: Sample,
    place: slice,
    rows: Integers,
    shares: Floats,
    *,
    repeat: bool,
) -> int:
    weight = part.batch.weight
    return sampling.draw(
        None if weight is None else weight[place],
        sample.snapshot.sweep.context.per_weight,
        part.state_at(sample.snapshot).at(place),
        sample.floor,
        sample.size / sample.importance,
        repeat,
        part.key_at(sample.key, place.start),
        rows,
        shares,
    )


def _room(sample: Sample, importance: float, most: float) -> tuple[Integers, Floats]:
    """For the draws from rows of this total importance, to six standard deviations."""
    expected = sample.size * importance / sample.importance if importance else 0.0
    room = int(min(expected + 6 * math.sqrt(expected) + 16, most)) + 1
    return np.empty(room, np.int64), np.empty(room)


def probe(part: Partition, columns: Integers, per_weight: float) -> Floats:
    """A few rows, one from each stretch of 1 / `per_weight` in weight, as an array."""
    found = [np.empty((0, len(columns)))]
    for place, (rows, y, weight, _) in part.blocks(read_x=False):
        totals = None if weight is None else weight.cumsum()
        total = len(y) if totals is None else totals[-1:].sum()
        marks = np.empty(math.ceil(total * per_weight))
        sampling.uniforms(part.key_at(0, place.start), marks)
        marks = (marks + np.arange(len(marks))) / per_weight
        marks = marks[marks < total]
        drawn = marks.astype(int) if totals is None else totals.searchsorted(marks)
        some = Chosen(np.arange(len(drawn)), columns)
        found += [z[:, :-1].copy() for _, z in rows.take(drawn).dense_blocks(some)]
    return np.vstack(found)
