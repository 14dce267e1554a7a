"""Partitions that stay on Dask's workers.

Dask may rebuild a partition after a worker dies, or hand a task an older copy. Calls
name the snapshot that they rely on, so the result is the same to the bit.
"""

import operator
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Concatenate

import dask
import numpy as np

from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.model.losses.base import Sums
from isgd.parallel.blas import single_threaded_blas
from isgd.solver.rows.partition import Partition, Snapshot, Sweep, added
from isgd.solver.rows.partitions import Arguments, Partitions, Result, derived

# No task adds up more results than this, and no more reach the client.
FAN_IN = 16
# In nanoseconds: a round trip, one task in the scheduler, one number on the wire.
_ROUND_TRIP, _TASK, _NUMBER = 10e6, 1e6, 30.0
# The workers that wait out a round trip. A constant keeps the route reproducible.
_MOST_WAITING = 8
# Beyond this many columns times partitions, a call's arguments go once to each worker
# and not with each task, though that takes one more hop.
_MOST_REPEATED = 10_000
# Dask's configuration belongs to the process, so overlapping fits share one change.
_lock, _change, _users = threading.Lock(), ExitStack(), set[object]()


class Held:
    """A partition on a worker."""

    def __init__(self, part: Partition) -> None:
        self.part = part

    def __sizeof__(self) -> int:
        """Dask moves a task to its data, and spills, by this figure."""
        batch = self.part.batch
        rows, arrays = batch.rows, (*batch[1:], *self.part.state)
        stored = rows.n_stored * (rows.values.itemsize + 4 * (not rows.stores_zeros))
        return stored + sum(getattr(array, "nbytes", 0) for array in arrays)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self.part).update(aligned(vars(self.part)))


class Cluster(Partitions):
    """`held` are delayed `Held`, and `get` is the scheduler that runs them."""

    def __init__(
        self,
        held: Sequence[Any],
        get: Callable[..., Any],
        n_columns: int,
        names: Sequence[object] | None,
    ) -> None:
        self._held, self._get = dask.persist(*held, scheduler=get), get
        self._graph = {
            key: task for one in self._held for key, task in one.dask.items()
        }
        self.n_columns, self.names, self.whole = n_columns, names, None
        self.call_cost = _ROUND_TRIP * min(len(self), _MOST_WAITING) + _TASK * len(self)
        self.number_cost = _NUMBER * len(self)
        # The workers' row state, with its importance and that one's slope in the floor.
        self._profile: Sweep | None = None
        self._known: tuple[object, float, float] = (None, 0.0, 0.0)

    def __len__(self) -> int:
        return len(self._held)

    def map(
        self,
        function: Callable[Concatenate[Partition, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        task = partial(_call, function, args, kwargs)
        return self._run(task, len(self))

    def total(
        self,
        function: Callable[Concatenate[Partition, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        task = partial(_call, function, args, kwargs)
        return added(self._run(task, FAN_IN))

    def sweep(self, sweep: Sweep) -> Sums:
        self._profile = self._profile if sweep.inverse is None else sweep
        snapshot = Snapshot(sweep, self._profile)
        sums, base, slope = added(
            self._run(partial(_call, _sweep, (snapshot,), {}), FAN_IN)
        )
        self._known = (_numbers(snapshot), base, slope)
        return sums

    def importance(self, snapshot: Snapshot, floor: float) -> float:
        """It is linear in `floor`, so the last sweep has usually brought it."""
        numbers, base, slope = self._known
        if numbers == _numbers(snapshot):
            return base + floor * slope
        return super().importance(snapshot, floor)

    def derived(self, change: Callable[[Batch], Batch]) -> "Cluster":
        held = map(dask.delayed(partial(_derived, change), pure=False), self._held)
        return Cluster([*held], self._get, self.n_columns, self.names)

    def _run(self, task: Callable[[Held], Any], most: int) -> list[Any]:
        """The task's results, added up by neighbours until at most `most` are left."""
        # Dask ignores locality within a large group of tasks, so each call is its own.
        token, graph = uuid.uuid4().hex, dict(self._graph)
        keys = [(f"isgd-{token}", k) for k in range(len(self))]
        call: tuple[Any, ...] = (task,)
        if self.n_columns * len(self) > _MOST_REPEATED:
            graph[shared := f"isgd-arguments-{token}"] = task
            call = (operator.call, shared)
        for key, held in zip(keys, self._held, strict=True):
            graph[key] = (*call, held.key)
        while len(keys) > most:
            groups = [keys[k : k + FAN_IN] for k in range(0, len(keys), FAN_IN)]
            keys = [(f"isgd-sum-{token}-{len(keys)}", k) for k in range(len(groups))]
            graph |= {
                key: (added, group) for key, group in zip(keys, groups, strict=True)
            }
        with _large_graphs(), single_threaded_blas():
            return [*map(aligned, self._get(graph, keys))]


@contextmanager
def _large_graphs() -> Iterator[None]:
    """Coefficients belong in the graph: scattered ones would die with their worker."""
    user, quiet = object(), {"distributed.admin.large-graph-warning-threshold": 2**62}
    try:
        with _lock:
            if not _users:
                _change.enter_context(dask.config.set(quiet))
            _users.add(user)
        yield
    finally:
        with _lock:
            _users.discard(user)
            if not _users:
                _change.close()


def aligned(value: Any) -> Any:
    """Arrays come off the wire at any address, and the kernels need them aligned."""
    if isinstance(value, np.ndarray):
        return np.require(value, requirements="A")
    if isinstance(value, Design):
        vars(value).update(aligned(vars(value)))
    if isinstance(value, dict):
        return {key: aligned(entry) for key, entry in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(aligned, value))
    return value


def _call(
    function: Callable[..., Result],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    held: Held,
) -> Result:
    with np.errstate(all="ignore"):
        return function(held.part, *aligned(args), **aligned(kwargs))


def _numbers(snapshot: Snapshot) -> list[int | None]:
    return [sweep and sweep.number for sweep in snapshot]


def _sweep(part: Partition, snapshot: Snapshot) -> tuple[Sums, float, float]:
    sums, high = part.sweep(snapshot.sweep), 2.0**400
    # A floor far above all curvatures gives the slope without cancellation.
    return sums, part.importance(snapshot, 0.0), part.importance(snapshot, high) / high


def _derived(change: Callable[[Batch], Batch], held: Held) -> Held:
    return Held(derived(held.part, change))
