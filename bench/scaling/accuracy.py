"""The gap in each mode, with rows sorted by target and cut unevenly."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
import numpy as np

from bench.data import real_sets
from bench.exact import optimum, promised_gap
from bench.harness import Options, Row
from bench.ours import fit_estimator
from bench.problem import Model, Problem
from bench.scales import with_scales
from bench.scaling.cluster import from_files
from bench.scaling.local import mapped
from bench.suites.accuracy import variants
from isgd.data import design
from isgd.parallel import threads

SETS = ("fremtpl2", "diamonds", "adult", "imdb5k", "digits")
COUNTS = (2, 9, 64)


def _cuts(n_rows: int, count: int) -> list[int]:
    """At random, and beyond two partitions with an empty one."""
    cuts = np.random.default_rng(count).integers(0, n_rows, count - 1)
    cuts[-1] = cuts[0]
    return sorted(cuts.tolist())


def _on_threads(problem: Problem, count: int, _: Path) -> Any:
    """`n_jobs` would cut evenly, and leave the smaller sets on one thread."""
    cuts = _cuts(len(problem.y), count)
    with patch.object(
        threads, "shared_out", lambda rows, _: threads.Threads(rows, cuts)
    ):
        return fit_estimator(problem)


def _on_a_map(problem: Problem, count: int, folder: Path) -> Any:
    """With blocks small enough that there are about `count`."""
    X = mapped(problem.X, folder / "accuracy")
    size = min((X.size + 16 * X.shape[0]) // count, X.size - 1)
    with patch.object(design, "MAPPED_VALUES", size):
        return fit_estimator(replace(problem, X=X))


def _on_dask(problem: Problem, count: int, folder: Path) -> Any:
    """One count runs on the cluster. This process gives the same bits sooner."""
    X = from_files(problem.X, _cuts(len(problem.y), count), folder)
    scheduler = {} if count == COUNTS[1] else {"scheduler": "sync"}
    with dask.config.set(scheduler), warnings.catch_warnings():
        # The labels travel in the graph.
        warnings.filterwarnings("ignore", "Sending large graph")
        return fit_estimator(replace(problem, X=X))


def sorted_partitions(options: Options, folder: Path) -> Iterator[Row]:
    """The worst gap, and the rounds with 2, 9 and 64 partitions."""
    sets = real_sets(options.data)
    modes = {"threads": _on_threads, "map": _on_a_map, "Dask": _on_dask}
    for name in (name for name in SETS if name in sets):
        for variant, problem in variants(sets[name]()):
            if not variant.startswith(("default", "L1 medium")):
                continue
            for mode, fit in modes.items():
                if not options.wants(case := f"sorted: {name}, {variant}, {mode}"):
                    continue
                problem = with_scales(problem)
                best = optimum(problem, options.cache)
                rows = problem.take(np.argsort(problem.y, kind="stable"))
                counts = COUNTS[:1] if options.quick else COUNTS
                models = [fit(rows, count, folder) for count in counts]
                gap = max(best.gap(problem, Model.of(model)) for model in models)
                right = gap <= promised_gap(problem) and all(
                    m.converged_ for m in models
                )
                yield {
                    "case": case,
                    "gap": gap,
                    "target": promised_gap(problem),
                    "rounds with 2/9/64": "/".join(str(m.n_iter_) for m in models),
                    "verdict": "ok" if right else "MISS",
                }
