"""Partitions that stay on Dask's workers.

A partition remembers its last sweep, but Dask may rebuild it after a worker dies, or
hand a task an older copy. So each call brings the sweeps that it relies on, and a
partition that has not seen them runs them first. The result is the same to the bit.
"""

import operator
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Concatenate, NamedTuple

import dask
import numpy as np

from isgd._types import Batch, Floats
from isgd.scaling.blas import single_threaded_blas
from isgd.solver.messages import Frame, Sums
from isgd.solver.partition import Partition
from isgd.solver.partitions import Arguments, Partitions, Result, added, derived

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


class Sweep(NamedTuple):
    token: str
    frame: Frame
    theta: Floats
    inverse_metric: Floats | None


class Held:
    """A partition on a worker."""

    def __init__(self, part: Partition) -> None:
        self.part = part
        # The tokens of its last sweep with a profile, and of its last of all.
        self._profiled = self._last = ""

    def __sizeof__(self) -> int:
        """Dask moves a task to its data, and spills, by this figure."""
        batch = self.part.batch
        arrays = (*batch.rows[:3], *batch[1:], *self.part.kept)
        return sum(getattr(array, "nbytes", 0) for array in arrays)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self.part).update(aligned(vars(self.part)))

    def sweep(self, sweep: Sweep) -> Sums:
        profiles = sweep.inverse_metric is not None
        self._last, self._profiled = "", "" if profiles else self._profiled
        sums = self.part.sweep(*aligned(sweep[1:]))
        self._last = sweep.token
        if profiles:
            self._profiled = sweep.token
        return sums

    def catch_up(self, profiled: Sweep | None, last: Sweep | None) -> None:
        if profiled and profiled.token != self._profiled:
            self.sweep(profiled)
        if last and last.token != self._last:
            self.sweep(last)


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
        self._profiled: Sweep | None = None
        self._last: Sweep | None = None
        self._load = self._floor_load = 0.0

    def __len__(self) -> int:
        return len(self._held)

    def map(
        self,
        function: Callable[Concatenate[Partition, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        task = partial(_call, self._profiled, self._last, function, args, kwargs)
        return self._run(task, len(self))

    def total(
        self,
        function: Callable[Concatenate[Partition, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        task = partial(_call, self._profiled, self._last, function, args, kwargs)
        return added(self._run(task, FAN_IN))

    def sweep(self, frame: Frame, theta: Floats, inverse_metric: Floats | None) -> Sums:
        self._last = Sweep(uuid.uuid4().hex, frame, theta, inverse_metric)
        earlier = self._profiled
        if inverse_metric is not None:
            earlier, self._profiled = None, self._last
        results = self._run(partial(_sweep, earlier, self._last), FAN_IN)
        sums, self._load, self._floor_load = added(results)
        return sums

    def load(self, frame: Frame, floor: float) -> float:
        """It is linear in `floor`, so the sweep has brought it."""
        return self._load + floor * self._floor_load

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
    if isinstance(value, dict):
        return {key: aligned(entry) for key, entry in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(aligned, value))
    return value


def _call(
    profiled: Sweep | None,
    last: Sweep | None,
    function: Callable[..., Result],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    held: Held,
) -> Result:
    with np.errstate(all="ignore"):
        held.catch_up(profiled, last)
        return function(held.part, *aligned(args), **aligned(kwargs))


def _sweep(
    profiled: Sweep | None, sweep: Sweep, held: Held
) -> tuple[Sums, float, float]:
    with np.errstate(all="ignore"):
        held.catch_up(profiled, None)
        sums = held.sweep(sweep)
    # A floor far above all curvatures gives the slope without cancellation.
    load, high = held.part.load(sweep.frame, 0.0), 2.0**400
    return sums, load, held.part.load(sweep.frame, high) / high


def _derived(change: Callable[[Batch], Batch], held: Held) -> Held:
    return Held(derived(held.part, change))
