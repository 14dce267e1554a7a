"""Rows in one memory, shared out among threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend

from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.containers import counting_from
from isgd.data.design import Design
from isgd.data.margins import checked_margins
from isgd.parallel.blas import single_threaded_blas
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Each, Partitions, Result, derived, in_turn

# A thread needs this many values to gain more than starting and waking it costs.
LEAST_VALUES = 2**20
# A row's loss costs about as much as this many of its values.
_ROW_VALUES = 16
# In a fit it also needs this many for each column, of which it keeps its own copies.
_VALUES_A_COLUMN = 16


class Threads(Partitions):
    """`whole`, cut before each of `cuts`. Use it in a `with` block."""

    def __init__(self, whole: Partition, cuts: Sequence[int]) -> None:
        ends = pairwise([0, *cuts, whole.batch.rows.n_rows])
        super().__init__([whole.between(start, stop) for start, stop in ends])
        self.whole: Partition = whole
        self.n_threads, self._cuts = len(self), cuts

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.enter_context(single_threaded_blas())
        self._pool = self._stack.enter_context(ThreadPoolExecutor(self.n_threads - 1))
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def each(
        self, function: Callable[[Any], Result], items: Sequence[Any]
    ) -> list[Result]:
        with single_threaded_blas():  # again, as another fit may have lifted its limit
            return _on_threads(self._pool, function, items)

    def derived(self, change: Callable[[Batch], Batch]) -> "Threads":
        return Threads(derived(self.whole, change), self._cuts)


def _on_threads(
    pool: ThreadPoolExecutor, function: Callable[[Any], Result], items: Sequence[Any]
) -> list[Result]:
    """The caller takes the first item. Of several errors, the earliest is raised."""
    # Each thread has its own handling of overflow.
    others = pool.map(np.errstate(**np.geterr())(function), items[1:])
    return [function(items[0]), *others]


@contextmanager
def on_threads(n_threads: int) -> Iterator[Each]:
    """A map for items of any number and length. Those not begun end with an error."""
    if n_threads == 1:
        yield in_turn
        return
    with single_threaded_blas(), ThreadPoolExecutor(n_threads) as pool:

        def each(
            function: Callable[[Any], Result], items: Sequence[Any]
        ) -> list[Result]:
            if len(items) < 2:
                return in_turn(function, items)
            return [*pool.map(function, items)]

        yield each


def checked_n_jobs(n_jobs: object) -> int | None:
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, Integral) or isinstance(n_jobs, bool) or not n_jobs:
        raise ValueError(f"n_jobs must be None or an integer but 0, got {n_jobs!r}.")
    return int(n_jobs)


def _n_threads(n_jobs: object, most: int) -> int:
    if most < 2 or checked_n_jobs(n_jobs) is None:
        return 1
    if get_active_backend()[0].nesting_level:
        # joblib tells its processes their share of the cores; its threads have none.
        share = os.environ.get("OMP_NUM_THREADS", "")
        most = min(most, max(int(share), 1) if share.isdecimal() else 1)
    return min(effective_n_jobs(n_jobs), most)


def shared_out(whole: Partition, n_jobs: object) -> Partitions:
    """On as many of `n_jobs` threads as the rows can keep busy."""
    rows = whole.batch.rows
    work = rows.n_stored + _ROW_VALUES * rows.n_rows
    least = max(LEAST_VALUES // whole.n_outputs, _VALUES_A_COLUMN * rows.n_columns)
    n_threads = _n_threads(n_jobs, work // least)
    if n_threads == 1:
        return Partitions([whole])
    return Threads(whole, rows.even_cuts(n_threads))


def margins(
    rows: Design,
    coef: Floats,
    intercept: Floats,
    offset: Floats | None,
    names: Sequence[object] | None,
    n_jobs: object,
) -> Floats:
    """`checked_margins` on threads, and for a memory map block by block."""
    n_outputs, n_stored = len(intercept), rows.n_stored
    n_threads = _n_threads(n_jobs, n_stored * n_outputs // LEAST_VALUES)
    if not rows.has_rows:
        return checked_margins(rows, lambda at: coef[:, at], intercept, offset, names)
    if n_threads == 1 and not rows.is_mapped:
        return checked_margins(rows, coef, intercept, offset, names)
    result = np.empty((rows.n_rows, n_outputs) if n_outputs > 1 else rows.n_rows)
    block_rows = rows.block_rows()

    def fill(ends: tuple[int, int]) -> None:
        for start in range(*ends, block_rows):
            stop = min(start + block_rows, ends[1])
            block = rows.between(start, stop)
            with counting_from(start):
                result[start:stop] = checked_margins(
                    block.loaded() if rows.is_mapped else block,
                    coef,
                    intercept,
                    None if offset is None else offset[start:stop],
                    names,
                )

    with ThreadPoolExecutor(max(n_threads - 1, 1)) as pool:
        _on_threads(
            pool, fill, [*pairwise([0, *rows.even_cuts(n_threads), rows.n_rows])]
        )
    return result
