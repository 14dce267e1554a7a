"""A Dask array or frame as blocks of rows, with their labels, weights and offsets."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array
import numpy as np

from isgd.common.types import Array, Data
from isgd.data.batch import Batch
from isgd.data.containers import (
    column_names,
    counting_from,
    is_lazy,
    is_table,
    unspelled_array,
)
from isgd.parallel.cluster import Cluster, Held
from isgd.parallel.row_order import shuffled_together
from isgd.solver.rows.partition import Partition

# The number of columns, and their names.
Header = tuple[int, Sequence[object] | None]


def _header(X: Data) -> Header:
    return X.shape[-1], column_names(X)


def template(X: Data) -> Data:
    """No rows, with X's width and column names."""
    if is_table(X):
        return X._meta
    if not isinstance(X, dask.array.Array):
        raise ValueError(
            "X must have rows and columns, but it is a Dask series. Pass X.to_frame()."
        )
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(
            f"X must have rows and a known number of columns, but its shape is "
            f"{X.shape}. Reshape it, or call compute_chunk_sizes()."
        )
    return np.empty((0, X.shape[1]))


class Blocks:
    """Computes X, and keeps it on the workers. `others` have a value for each row."""

    def __init__(self, X: Data, **others: Data) -> None:
        self._X, self._get = X, dask.base.get_scheduler(collections=[X])
        lazy = {"X": X} | {name: data for name, data in others.items() if is_lazy(data)}
        shuffled = shuffled_together(X, **others)
        _finish_releases(self._get)
        # In one graph, so that the steps that they share run once. The workers keep a
        # block only while its future lives, and a task on a list of blocks holds none.
        self._kept = dask.persist(
            *(_delayed(data, optimize=not shuffled) for data in lazy.values()),
            scheduler=self._get,
        )
        blocks = dict(zip(lazy, self._kept, strict=True))
        lengths = dask.compute(
            {name: _lengths(lazy[name], blocks[name]) for name in lazy},
            scheduler=self._get,
        )[0]
        self._ends = [*pairwise(accumulate(lengths["X"], initial=0))]
        if not sum(lengths["X"]):
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        self._columns = [blocks["X"]] + [
            _recut(name, blocks[name], lengths[name], self._ends)
            if name in lazy
            else _cut(name, data, self._ends)
            for name, data in others.items()
        ]

    def pop_last(self) -> tuple[Sequence[Data], int]:
        """Fetch the blocks of the last of `others`, and leave it out from now on."""
        last = zip(self._columns.pop(), self._ends, strict=True)
        blocks = [block for block, (start, stop) in last if stop > start]
        return dask.compute(*blocks, scheduler=self._get), self._ends[-1][1]

    def _tasks(self, function: Callable[..., Any], with_x: bool = True) -> list[Any]:
        """function(first row, X, *others) of each block that has rows."""
        task = _task(function)
        return [
            task(start, X if with_x else stop - start, *others)
            for (start, stop), X, *others in zip(
                self._ends, *self._columns, strict=True
            )
            if stop > start
        ]

    def map(
        self, function: Callable[..., Any], *, with_x: bool = True
    ) -> Sequence[Any]:
        """function(X, *others) of each block that has rows. X's length can stand in."""
        tasks = self._tasks(partial(_counted, function), with_x)
        return dask.compute(*tasks, scheduler=self._get)

    def partitions(
        self, read: Callable[..., Batch], n_outputs: int, design: Header | None = None
    ) -> Cluster:
        """`read` turns a block into a batch, whose columns are X's or else `design`."""
        header = _header(template(self._X))
        n_columns, names = design or header
        held = self._tasks(partial(_hold, read, header, names, n_outputs))
        return Cluster(held, self._get, n_columns, names)


def mapped(
    function: Callable[[Data, Data], Array], X: Data, offset: Data, like: Array
) -> Data:
    """function(X, offset) of each block, lazily. `like` is its result for no rows."""
    optimize = not (shuffled := shuffled_together(X, offset=offset))
    if shuffled:
        _finish_releases(dask.base.get_scheduler(collections=[X]))
    paired = is_lazy(offset) and _same_blocks(X, offset, shuffled)
    if paired and optimize:
        # Select the columns, but join no files: each would join a different number.
        X, offset, optimize = X.simplify(), offset.simplify(), False
    blocks, lengths = _delayed(X, optimize=optimize), _known_lengths(X)
    if offset is None or np.isscalar(offset):
        offsets = [offset] * len(blocks)
    elif paired:
        offsets = _delayed(offset, optimize=optimize)
    else:
        lengths = dask.compute(*_lengths(X, blocks))
        ends = [*pairwise(accumulate(lengths, initial=0))]
        if is_lazy(offset):
            offsets = _delayed(offset, optimize=optimize)
            offsets = _recut(
                "offset", offsets, dask.compute(*_lengths(offset, offsets)), ends
            )
        else:
            offsets = _cut("offset", offset, ends)
    if lengths is None:
        task, places = _task(partial(_in_partition, function)), [*range(len(blocks))]
    else:
        task = _task(partial(_counted, function))
        places = [*accumulate(lengths[:-1], initial=0)]
    pieces = [
        dask.array.from_delayed(
            task(places[k], block, offsets[k]),
            (lengths[k] if lengths else np.nan, *like.shape[1:]),
            meta=like,
        )
        for k, block in enumerate(blocks)
    ]
    return dask.array.concatenate(pieces)


def _finish_releases(get: Callable[..., Any] | None) -> None:
    """Have a cluster forget the tasks of earlier calls before it gets the next graph.

    A client releases them in its own thread, which a new graph can overtake. Two graphs
    of one frame share keys but may fuse them differently, and the scheduler would mix
    the old tasks with the new. Any request waits for that thread.
    """
    if hasattr(client := getattr(get, "__self__", None), "nthreads"):
        client.nthreads()  # type: ignore[union-attr]


def _task(function: Callable[..., Any]) -> Callable[..., Any]:
    return dask.delayed(function, pure=False, traverse=False)


def _delayed(data: Data, *, optimize: bool) -> list[Any]:
    if not isinstance(data, dask.array.Array):
        return data.to_delayed(optimize_graph=optimize)
    whole_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    return whole_rows.to_delayed(optimize_graph=optimize).ravel().tolist()


def _known_lengths(data: Data) -> Sequence[int] | None:
    known = isinstance(data, dask.array.Array) and not np.isnan(data.shape[0])
    return data.chunks[0] if known else None


def _lengths(data: Data, blocks: list[Any]) -> list[Any]:
    """Numbers, or tasks that count."""
    return [*(_known_lengths(data) or map(_task(_length), blocks))]


def _length(block: Data) -> int:
    return block.shape[0]


def _same_blocks(X: Data, other: Data, shuffled: bool) -> bool:
    """Whether both are cut at the same known places, or by the same shuffle."""
    if isinstance(X, dask.array.Array) or isinstance(other, dask.array.Array):
        return False
    return bool((shuffled or X.known_divisions) and X.divisions == other.divisions)


def _require_rows(name: str, n_rows: int, ends: list[tuple[int, int]]) -> None:
    if n_rows != ends[-1][1]:
        raise ValueError(
            f"{name} must have one value for each of X's {ends[-1][1]} rows, "
            f"but it has {n_rows}."
        )


def _cut(name: str, data: Data, ends: list[tuple[int, int]]) -> list[Any]:
    """Values in this process, cut to X's blocks."""
    if data is None or np.isscalar(data):
        return [data] * len(ends)
    values = np.atleast_1d(unspelled_array(data))
    _require_rows(name, len(values), ends)
    return [_task(np.asanyarray)(values[start:stop]) for start, stop in ends]


def _recut(
    name: str, blocks: list[Any], lengths: Sequence[int], ends: list[tuple[int, int]]
) -> list[Any]:
    """Blocks of these lengths, cut to X's. Rows are matched by position."""
    _require_rows(name, sum(lengths), ends)
    if [*lengths] == [stop - start for start, stop in ends]:
        return blocks
    starts, pieces = np.cumsum([0, *lengths[:-1]]), []
    for start, stop in ends:
        first, last = starts.searchsorted([start, max(start, stop - 1)], "right") - 1
        skipped = start - int(starts[first])
        pieces.append(_task(_joined)(blocks[first : last + 1], skipped, stop - start))
    return pieces


def _joined(blocks: list[Data], skipped: int, length: int) -> Data:
    """In the blocks' own container, which knows their missing values."""
    rows = slice(skipped, skipped + length)
    if hasattr(blocks[0], "iloc"):
        import pandas as pd  # type: ignore[import-untyped]

        return pd.concat(blocks).iloc[rows]
    masked = any(map(np.ma.isMaskedArray, blocks))
    return (np.ma.concatenate if masked else np.concatenate)(blocks)[rows]


def _counted(function: Callable[..., Any], first_row: int, *blocks: Data) -> Any:
    with counting_from(first_row):
        return function(*blocks)


def _in_partition(function: Callable[..., Any], k: int, *blocks: Data) -> Any:
    """For a block whose first row is unknown until all before it are computed."""
    try:
        return function(*blocks)
    except ValueError as error:
        raise ValueError(f"In partition {k}: {error}") from error


def _hold(
    read: Callable[..., Batch],
    header: Header,
    names: Sequence[object] | None,
    n_outputs: int,
    first_row: int,
    *blocks: Data,
) -> Held:
    if _header(blocks[0]) != header:
        raise ValueError(
            f"X's block from row {first_row} on has other columns than X declares."
        )
    batch = _counted(read, first_row, *blocks)
    return Held(Partition(batch, n_outputs, names, first_row))
