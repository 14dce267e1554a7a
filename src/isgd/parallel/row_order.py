"""Refuse Dask collections whose rows may not line up.

Rows are matched by position, and two runs of a shuffle order them differently. A
shuffle that is yet to run shows in the graph. One that was persisted shows only in the
order of the index, or in the names of the last steps.
"""

import re
from typing import Any, NamedTuple

import dask
import numpy as np

from isgd.common.types import Data
from isgd.data.containers import is_lazy

_SHUFFLE = re.compile(r"((disk|p2p|task|simple)shuffle|hashjoinp2p|broadcastjoin)-\w+")
# The steps that end set_index and merge, and replace the index that would tell.
_AFTER_SHUFFLE = re.compile("sort_index|blockwisemerge|hashjoinp2p|broadcastjoin")


def shuffled_together(X: Data, **others: Data) -> bool:
    """Whether X comes from a shuffle, which then must be that of all the others.

    Dask's optimizer would give each selection of columns a run of its own, so such
    collections must not be optimized.
    """
    shuffles = _shuffles(X)
    for name, data in others.items():
        if data is None or np.isscalar(data):
            continue
        if _shuffles(data) != shuffles:
            raise ValueError(
                f"The rows of X and {name} cannot be matched: they do not come from "
                "the same Dask shuffle (as in set_index, merge or sort_values), whose "
                "order changes from run to run. Pass columns of one Dask frame, or "
                "call frame = frame.persist() before you take arrays from it."
            )
    require_same_order(X, **others)
    return bool(shuffles)


def require_same_order(X: Data, **others: Data) -> None:
    """Of frames and series that were persisted apart. Only those are read."""
    sources = _persisted(X)
    for name, data in others.items():
        own = _persisted(data)
        if own == sources or not (hasattr(X, "loc") and hasattr(data, "loc")):
            continue
        first, second = _index_of(X), _index_of(data)
        is_permuted = first.labels == second.labels and first.order != second.order
        ran_twice = all(
            any(map(_AFTER_SHUFFLE.search, names))
            for names in (sources - own, own - sources)
        )
        if is_permuted or (ran_twice and not first.is_key):
            raise ValueError(
                f"The rows of X and {name} cannot be matched: they were persisted or "
                "computed apart, after a step that can order them anew in each run (as "
                "in set_index, merge or sort_values). Call frame = frame.persist() and "
                f"pass its columns. If they do match by position, pass {name}.values."
            )


def _shuffles(data: Data) -> set[str]:
    """Those yet to run. A persisted result keeps the name, but is no longer a call."""
    graph = data.__dask_graph__() if is_lazy(data) else {}
    keys = {key[0]: key for key in graph if isinstance(key, tuple)}
    tasks = {name: graph[keys[name]] for name in keys if _SHUFFLE.fullmatch(str(name))}
    return {name for name, task in tasks.items() if _is_call(task)}


def _is_call(task: Any) -> bool:
    return callable(task[0] if isinstance(task, tuple) else getattr(task, "func", None))


def _persisted(data: Data) -> set[str]:
    """The names of the persisted frames that a Dask frame or series is made from."""
    steps = data.expr.walk() if is_lazy(data) and hasattr(data, "loc") else ()
    kept = (step for step in steps if type(step).__name__ == "FromGraph")
    return {str(step.operand("keys")[0][0]) for step in kept}


class _Index(NamedTuple):
    """Sums modulo 2⁶⁴ of the labels' hashes h, which do not depend on the cuts."""

    length: int
    labels: int  # Σ hᵢ
    order: int  # Σ i hᵢ
    is_key: bool  # whether it is a column that tells a partition's rows apart


def _index_of(data: Data) -> _Index:
    if not is_lazy(data):
        return _index_of_block(data)
    tasks = map(dask.delayed(_index_of_block, pure=False), data.to_delayed())
    parts = dask.compute(*tasks, scheduler=dask.base.get_scheduler(collections=[data]))
    length = labels = order = 0
    for part in parts:
        order += part.order + length * part.labels
        length, labels = length + part.length, labels + part.labels
    return _Index(length, labels % 2**64, order % 2**64, all(p.is_key for p in parts))


def _index_of_block(block: Any) -> _Index:
    from pandas.util import hash_pandas_object  # type: ignore[import-untyped]

    hashes = hash_pandas_object(index := block.index).to_numpy()
    order = hashes @ np.arange(len(index), dtype=np.uint64)
    is_key = index.name is not None and index.is_unique
    return _Index(len(index), int(hashes.sum()), int(order), is_key)
