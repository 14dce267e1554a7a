"""Seconds from a frame with category columns to the optimum, against the quickest peer.

Each peer runs at the loosest tolerance that reaches a gap of 1e-5. Finding those takes
minutes, so pass `--cache`. Where all peers are cut off, the speedup is a lower bound.
F* is exact up to 600 coefficients, and beyond that the least objective that any solver
found, a peer at a tight tolerance among them. A speedup counts only beside a gap of at
most 1e-5. Bytes a row are beyond the frame itself.
"""

import warnings
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import numpy as np
from threadpoolctl import threadpool_limits

import isgd
from bench.harness import Options, Row, race
from bench.tables.cases import crossed, tables
from bench.tables.peers import Peer, available, fit_glum, peers
from bench.tables.search import Trial, gap, standings, trials
from bench.tables.table import Table, fit_frame

# Rows and levels, and then ten times as many of either or both.
GROWTH = [
    ((400_000, 10_000), (4_000_000, 10_000)),
    ((400_000, 10_000), (400_000, 100_000)),
    ((3_000_000, 100_000), (3_000_000, 1_000_000)),
    ((300_000, 100_000), (3_000_000, 1_000_000)),
]
SHAPES = [(2_000_000, 20), (400_000, 100), (60_000, 700)]


def _timed_again(
    finishers: list[Trial], rivals: dict[str, Peer], table: Table
) -> Iterator[Trial]:
    """More fits by the quickest peer and any close to it; of slow ones, one."""
    for one in finishers:
        if one.is_cut_off:
            yield one
        elif one.seconds <= finishers[0].seconds + min(finishers[0].seconds, 2):
            repeats = int(np.clip(3 / one.seconds, 1, 10))
            yield from trials(one.name, rivals[one.name], table, [one.tol] * repeats)


def _compare(table: Table, options: Options) -> Row:
    rivals = {} if options.quick else peers(table)
    null, best, finishers = standings(table, rivals, options.cache)
    (ours,) = race(partial(fit_frame, table), seconds=0 if options.quick else 2)
    runs = finishers if options.alone else _timed_again(finishers, rivals, table)
    peer = min(runs, default=None)
    objective = table.objective_of(ours.result)
    best = min(best, objective)
    return {
        "rows": len(table.y),
        "coefs": table.problem.X.shape[1],
        "isgd s": ours.seconds,
        "peer s": peer
        and (f"over {peer.seconds:g}" if peer.is_cut_off else peer.seconds),
        "speedup": peer and peer.seconds / ours.seconds,
        "gap": gap(objective, null, best),
        "peer gap": peer and gap(peer.objective, null, best),
        "rounds": int(np.max(ours.result.n_iter_)),
        "converged": bool(ours.result.converged_),
        "bytes/row": ours.peak_bytes / len(table.y),
        "peer tol": peer and peer.tol,
        "quickest peer": peer and peer.name,
    }


def _prediction(table: Table) -> Row:
    """The mean of each row. The time to predict does not depend on the accuracy."""
    model = fit_frame(table)
    mean = model.predict_proba if table.loss == "log_loss" else model.predict
    with threadpool_limits(1):
        rough = fit_glum(table, solver="lbfgs", max_iter=1)
        ours, peer = race(
            partial(mean, table.frame, offset=table.offset),
            partial(rough.predict, table.frame, offset=table.offset),
        )
    return {
        "isgd s": ours.seconds,
        "glum s": peer.seconds,
        "speedup": peer.seconds / ours.seconds,
        "bytes/row": ours.peak_bytes / len(table.y),
    }


def _growth(small: Table, large: Table) -> Row:
    before, after = race(partial(fit_frame, small), partial(fit_frame, large))
    return {
        "isgd s": before.seconds,
        "10x s": after.seconds,
        "time ratio": after.seconds / before.seconds,
        "bytes/row": before.peak_bytes / len(small.y),
        "10x bytes/row": after.peak_bytes / len(large.y),
    }


def _column_order(n_rows: int, n_columns: int) -> Row:
    """A logistic fit on correlated numbers in Fortran order, against C order."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns)) + rng.standard_normal((n_rows, 1))
    y = rng.logistic(X @ rng.standard_normal(n_columns) / n_columns**0.5) > 0
    fit = isgd.ISGDClassifier().fit
    rows, columns = race(partial(fit, X, y), partial(fit, np.asfortranarray(X), y))
    return {
        "by rows s": rows.seconds,
        "by columns s": columns.seconds,
        "time ratio": columns.seconds / rows.seconds,
        "X MB": X.nbytes / 1e6,
        "MB": columns.megabytes,
    }


def _rows(options: Options) -> Iterator[Row]:
    fit_frame(crossed(2000, 20))  # so that no case pays for the imports
    cases, speedups = tables(options), []
    for name, load in cases.items():
        if options.wants(case := f"fit: {name}"):
            yield (row := {"case": case} | _compare(load(), options))
            speedups += [row["speedup"]] if row["speedup"] else []
    for name, load in cases.items():
        case = f"predict: {name}"
        if name.endswith("ridge") and options.wants(case) and available("glum"):
            yield {"case": case} | _prediction(load())
    for small, large in [((2000, 20), (20_000, 200))] if options.quick else GROWTH:
        sizes = ("{} x {}".format(*one) for one in (small, large))
        if options.wants(case := "growth: {} to {} levels".format(*sizes)):
            yield {"case": case} | _growth(crossed(*small), crossed(*large))
    for shape in [(2000, 5)] if options.quick else SHAPES:
        if options.wants(case := "column order: {} x {}".format(*shape)):
            yield {"case": case} | _column_order(*shape)
    if len(speedups) > 1:
        yield {
            "case": f"fit: geometric mean of {len(speedups)}",
            "speedup": geometric_mean(speedups),
            "least": min(speedups),
        }


def run(options: Options) -> Iterator[Row]:
    """Yield rows for fits, prediction and growth, and last the fits' geometric mean."""
    with warnings.catch_warnings(action="ignore"):
        yield from _rows(options)
