"""Find a table's optimum, and the loosest tolerance at which each peer reaches it."""

import math
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import psutil
from threadpoolctl import threadpool_limits

from bench.cache import remembered
from bench.exact import null_model, optimum
from bench.tables.peers import Peer
from bench.tables.table import Table, fit_frame

TARGET_GAP = 1e-5
TOLERANCES = [10.0**-digits for digits in range(1, 11)]
TIGHT = 1e-8
PATIENCE = 30.0  # seconds of the processor, after which a peer's fit is cut off
WIDEST_EXACT = 600


class Trial(NamedTuple):
    """One fit by a peer. If it was cut off after `seconds`, it has no objective."""

    seconds: float
    objective: float
    name: str
    tol: float

    @property
    def is_cut_off(self) -> bool:
        """Whether it would have taken longer."""
        return math.isnan(self.objective)


class Standings(NamedTuple):
    """F₀, the least F found, and the finishers, quickest first.

    If there is none, the first peer that was cut off stands in.
    """

    null: float
    best: float
    finishers: list[Trial]


def gap(objective: float, null: float, best: float) -> float:
    """(F - F*) / min(F₀ - F*, F* - F_perfect), where F_perfect is 0."""
    return (objective - best) / min(null - best, best)


def _report(
    peer: Peer, table: Table, pipe: Connection, pipe_of_parent: Connection
) -> None:
    os.setpgid(0, 0)  # so that R ends with this process
    pipe_of_parent.close()  # so that this process ends with its parent
    with threadpool_limits(1):
        solve = peer(table)
        pipe.send("ready")
        while tol := pipe.recv():
            fit = solve(tol)
            pipe.send((fit.seconds, table.objective(fit)))


def _answers(pipe: Connection, child: psutil.Process, limit: float) -> bool:
    """Within `limit` seconds of work, which a busy machine does not shorten."""

    def worked() -> float:
        return sum(sum(one.cpu_times()[:2]) for one in [child, *child.children()])

    start = worked()
    while not pipe.poll(0.5):
        if worked() - start > limit:
            return False
    return True


def trials(
    name: str, peer: Peer, table: Table, tols: Sequence[float], limit: float = PATIENCE
) -> Iterator[Trial]:
    """Fit at each tolerance in a child process, until one takes `limit` seconds."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=_report, args=(peer, table, theirs, ours))
    child.start()
    theirs.close()
    try:
        watched = psutil.Process(child.pid)
        if _answers(ours, watched, PATIENCE) and ours.recv():
            for tol in tols:
                ours.send(tol)
                if not _answers(ours, watched, limit):
                    yield Trial(limit, math.nan, name, tol)
                    return
                yield Trial(*ours.recv(), name, tol)
    except EOFError:
        print(f"{name} failed", file=sys.stderr)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.join()


def _best(table: Table, peers: dict[str, Peer]) -> float:
    """The exact F* of a narrow table, or else the least F at a tight tolerance."""
    if table.problem.X.shape[1] <= WIDEST_EXACT:
        return optimum(table.problem).best
    best = table.objective_of(fit_frame(table, tol=TIGHT))
    for name, peer in list(peers.items())[:1]:
        for trial in trials(name, peer, table, [TIGHT]):
            best = best if trial.is_cut_off else min(best, trial.objective)
    return best


def standings(table: Table, peers: dict[str, Peer], cache: Path | None) -> Standings:
    """Try each peer, and drop it once it takes twice as long as the quickest."""
    problem = table.problem

    def search() -> Standings:
        null, best = problem.objective(null_model(problem)), _best(table, peers)
        found: list[Trial] = []
        cut_off: list[Trial] = []
        for name, peer in peers.items():
            limit = min(0.5 + 2 * min(found).seconds, PATIENCE) if found else PATIENCE
            for trial in trials(name, peer, table, TOLERANCES, limit):
                if trial.is_cut_off:
                    cut_off.append(trial)
                    break
                best = min(best, trial.objective)
                if gap(trial.objective, null, best) <= TARGET_GAP:
                    found.append(trial)
                    break
        found = [one for one in found if gap(one.objective, null, best) <= TARGET_GAP]
        return Standings(null, best, sorted(found) or cut_off[:1])

    return remembered(cache, f"table {problem.fingerprint} {list(peers)}", search)
