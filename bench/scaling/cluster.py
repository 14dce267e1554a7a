"""A cluster of two workers: time to the optimum, and the loss of a worker."""

import logging
import math
import os
import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import dask
import dask.array
import joblib
from distributed import Client, LocalCluster, wait

from bench.data import correlated
from bench.exact import Optimum, optimum
from bench.harness import Options, Row, timed
from bench.ours import fit_estimator
from bench.problem import Model, Problem

GAP = 1e-6
# The values of `max_iter` that each of dask-ml's solvers is given in turn.
LADDERS = {"newton": (2, 3, 4, 5), "lbfgs": (5, 10, 20, 40), "admm": (1, 2, 4, 8)}


@contextmanager
def two_workers() -> Iterator[Client]:
    """Processes of one thread each, on this machine alone."""
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def from_files(rows: Any, cuts: Sequence[int], folder: Path) -> Any:
    """A Dask array whose blocks the workers read from files, and can read again."""
    folder, blocks = Path(tempfile.mkdtemp(dir=folder)), []
    for k, (start, stop) in enumerate(pairwise([0, *cuts, rows.shape[0]])):
        joblib.dump(block := rows[start:stop], path := folder / str(k))
        task = dask.delayed(joblib.load)(path)
        blocks.append(dask.array.from_delayed(task, block.shape, meta=rows[:0]))
    return dask.array.concatenate(blocks)


def _dask_ml(problem: Problem, solver: str, max_iter: int) -> Any:
    from dask_ml.linear_model import LogisticRegression

    # It penalises the intercept too, so the objectives agree only without a penalty.
    model = LogisticRegression(C=1e12, solver=solver, max_iter=max_iter, tol=1e-12)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(problem.X, problem.y)


def _soonest(
    lazy: Problem, problem: Problem, best: Optimum, solver: str, limit: float
) -> Row:
    """The first of ever longer runs that reaches the gap, or that exceeds `limit`."""
    # The workers import it, and compile its kernels.
    _dask_ml(replace(lazy, X=lazy.X[::100], y=lazy.y[::100]), solver, 1)
    for max_iter in LADDERS[solver]:
        seconds, model = timed(partial(_dask_ml, lazy, solver, max_iter))
        if (gap := best.gap(problem, Model.of(model))) <= GAP or seconds > limit:
            break
    return {"seconds": seconds, "gap": gap, "rounds": max_iter}


def _bytes_between_workers(client: Client) -> int:
    sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return sum(sent.values())


def against_dask_ml(options: Options, folder: Path, client: Client) -> Iterator[Row]:
    """Unpenalised logistic regression on 8 blocks that the workers already hold."""
    n = 10**5 if options.quick else 400_000
    prefix = f"Dask: {n} x 50 correlated"
    names = ["isgd", "isgd, a worker killed", *(f"dask-ml {name}" for name in LADDERS)]
    if not any(options.wants(f"{prefix}, {name}") for name in names):
        return
    problem = correlated(n, 50)
    best, cuts = optimum(problem, options.cache), range(n // 8, n, n // 8)
    X, y = dask.persist(*(from_files(a, cuts, folder) for a in (problem.X, problem.y)))
    wait([X, y])
    lazy = replace(problem, X=X, y=y)

    def ours() -> Row:
        seconds, model = timed(partial(fit_estimator, lazy))
        gap = best.gap(problem, Model.of(model))
        return {"seconds": seconds, "gap": gap, "rounds": model.n_iter_}

    def line(name: str, run: Row) -> Row:
        return {
            "case": f"{prefix}, {name}",
            **run,
            "x isgd": run["seconds"] / first["seconds"],
        }

    ours()  # the workers import isgd
    before = _bytes_between_workers(client)
    first = min((ours() for _ in range(3)), key=lambda run: run["seconds"])
    moved = (_bytes_between_workers(client) - before) / 3
    yield {"case": prefix, "MB of X": X.nbytes / 1e6, "MB between workers": moved / 1e6}
    yield line("isgd", first)
    limit = math.inf  # the peer's best time so far
    for solver in LADDERS:
        if options.wants(f"{prefix}, dask-ml {solver}"):
            run = _soonest(lazy, problem, best, solver, limit)
            limit = min(limit, run["seconds"])
            yield line(f"dask-ml {solver}", run)
    worker = next(iter(client.run(os.getpid).values()))
    killer = threading.Timer(first["seconds"] / 2, os.kill, (worker, signal.SIGKILL))
    killer.start()
    yield line("isgd, a worker killed", ours())
    killer.join()
