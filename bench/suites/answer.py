"""Seconds to the optimum, against the quickest peer that reaches a gap of 1e-5.

Each peer runs at the loosest tolerance that gets it there. Finding those takes minutes,
so pass `--cache`. A speedup counts only beside a gap of at most 1e-5, or for the hinge
and quantile losses 1e-3.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import geometric_mean

import numpy as np

from bench import peers
from bench.data import correlated
from bench.exact import optimum
from bench.harness import Measurement, Options, Row, race
from bench.ours import fit_estimator
from bench.problem import Model, Problem
from bench.workloads import small_workloads, workloads


def _compare(problem: Problem, options: Options, *, to_default: bool = False) -> Row:
    best = optimum(problem, options.cache)
    fit = partial(fit_estimator, problem)
    name, peer = None, None
    if to_default:
        name, (ours, peer) = (
            "default",
            race(fit, partial(peers.default_solver, problem)),
        )
    elif not (finishers := peers.finishers(problem, best, options.cache)):
        (ours,) = race(fit)
    elif options.alone:
        (ours,) = race(fit)
        name, peer = finishers[0].name, Measurement(finishers[0].seconds, 0, None)
    else:
        close = [one for one in finishers if one.seconds < 1.2 * finishers[0].seconds]
        solvers = peers.solvers(problem)
        ours, *others = race(
            fit, *(partial(solvers[one.name], problem, one.tol) for one in close)
        )
        peer, quickest = min(
            zip(others, close, strict=True), key=lambda pair: pair[0].seconds
        )
        name = quickest.name
    ran = peer if peer and peer.result is not None else None
    return {
        "isgd s": ours.seconds,
        "peer s": peer and peer.seconds,
        "speedup": peer and peer.seconds / ours.seconds,
        "gap": best.gap(problem, Model.of(ours.result)),
        "peer gap": ran and best.gap(problem, Model.of(ran.result)),
        "rounds": int(np.max(ours.result.n_iter_)),
        "converged": bool(ours.result.converged_),
        "isgd MB": ours.megabytes,
        "peer MB": ran and ran.megabytes,
        "quickest peer": name,
    }


def _growth(rows: int, columns: int) -> Row:
    large = replace(correlated(10 * rows, columns), alpha=1e-4)
    small = large.take(slice(rows))
    before, after = race(partial(fit_estimator, small), partial(fit_estimator, large))
    return {
        "isgd s": before.seconds,
        "10x rows s": after.seconds,
        "time ratio": after.seconds / before.seconds,
        "bytes/row": after.peak_bytes / (10 * rows),
    }


def _rows(options: Options) -> Iterator[Row]:
    groups = workloads(options) | (
        {} if options.quick else {"small": small_workloads()}
    )
    for group, loaders in groups.items():
        speedups = []
        for name, load in loaders.items():
            if options.wants(case := f"{group}: {name}"):
                row = {"case": case} | _compare(
                    load(), options, to_default=group == "small"
                )
                speedups += [row["speedup"]] if row["speedup"] else []
                yield row
        if len(speedups) > 1:
            yield {
                "case": f"{group}: geometric mean",
                "speedup": geometric_mean(speedups),
            }
    for rows, columns in [(2000, 20)] if options.quick else [(10**5, 20), (10**5, 100)]:
        if options.wants(case := f"growth: {rows} x {columns} correlated"):
            yield {"case": case} | _growth(rows, columns)


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each workload and the geometric mean of each group."""
    with warnings.catch_warnings(action="ignore"):
        yield from _rows(options)
