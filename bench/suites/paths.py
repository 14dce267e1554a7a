"""CPU seconds for 5-fold cross-validation over 50 alphas, and the gap along the path.

Peers get isgd's alphas and folds, and the loosest tolerance at which single fits at
the fifth alpha and at the best one reach a gap of 1e-5. "gap" is isgd's worst over the
whole path, and a peer's at its final model. A peer is stopped once it has taken ten
times as long.
"""

import multiprocessing
import signal
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from sklearn.model_selection import KFold

import isgd
from bench import peers
from bench.cache import remembered
from bench.data import real_sets
from bench.exact import newton_gap, null_model, optimum
from bench.harness import Options, Row
from bench.losses import Array
from bench.path_peers import SEARCHES, Folds, Search
from bench.problem import Model, Problem
from bench.workloads import narrow_indices

CASES = {
    "lasso": ("adult", "fremtpl2", "imdb5k", "diamonds", "breast_cancer", "diabetes"),
    "ridge": ("adult", "fremtpl2", "imdb5k"),
}
PATIENCE = 10


def _report(search: Any, few: Any, limit: float, pipe: Connection) -> None:
    few()  # so that compiling a peer's code is not counted against it
    signal.setitimer(signal.ITIMER_PROF, limit)
    start = time.process_time()
    found = search()
    pipe.send((time.process_time() - start, *found))


def _within(
    limit: float,
    search: Search,
    problem: Problem,
    alphas: Array,
    folds: Folds,
    tol: float,
) -> tuple[float, float, Model] | None:
    """Seconds, alpha and model, from a child process that the limit can stop."""
    rows = np.random.default_rng(0).permutation(len(problem.y))[:300]
    small = replace(problem, X=problem.X[rows], y=problem.y[rows], offset=None)
    few = partial(search, small, alphas[:2], list(KFold(2).split(rows)), 0.1)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    whole = partial(search, problem, alphas, folds, tol)
    child = context.Process(target=_report, args=(whole, few, limit, theirs))
    child.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        child.join()
        if child.exitcode != -signal.SIGPROF:
            raise RuntimeError(f"The peer ended with code {child.exitcode}") from None
        return None
    finally:
        child.join()


def _tolerance(
    solver: str, problem: Problem, limit: float, options: Options
) -> float | None:
    def search() -> peers.Finisher | None:
        best = optimum(problem, options.cache)
        return peers.finish(solver, problem, best, max(limit / 10, 3))

    key = f"loosest tol {solver} {problem.fingerprint}"
    finisher = remembered(options.cache, key, search)
    return finisher.tol if finisher else None


def _rows(case: str, problem: Problem, options: Options) -> Iterator[Row]:
    def row(name: str, taken: object, ratio: object, gap: object, alpha: object) -> Row:
        cells = {"seconds": taken, "x isgd": ratio, "gap": gap, "best alpha": alpha}
        return {"case": case, **cells, "by": name}

    def gap(alpha: float, model: Model) -> float:
        penalised = replace(problem, alpha=alpha)
        quick = newton_gap(penalised, model, null)
        if quick > peers.TARGET_GAP:  # it overstates where a column is about to enter
            return optimum(penalised, options.cache).gap(penalised, model)
        return quick

    folds = list(KFold(5, shuffle=True, random_state=0).split(problem.y))
    kind = isgd.ISGDClassifierCV if problem.loss.classifies else isgd.ISGDRegressorCV
    # Like the peers', the penalty is in the columns' own units.
    penalty = {
        "l1_ratio": problem.l1_ratio,
        "penalty_factor": np.ones(problem.X.shape[1]),
    }
    ours = kind(problem.loss.name, cv=folds, **penalty)
    start = time.process_time()
    ours.fit(problem.X, problem.y, offset=problem.offset)
    seconds, null = time.process_time() - start, problem.objective(null_model(problem))
    path = zip(ours.alphas_, ours.coef_path_, ours.intercept_path_, strict=True)
    worst = max(gap(alpha, Model(w.ravel(), np.squeeze(b))) for alpha, w, b in path)
    yield row("isgd", seconds, 1.0, worst, ours.alpha_)
    if options.alone:
        return

    limit = max(PATIENCE * seconds, 5)
    at_best, near_top = (
        replace(problem, alpha=float(f"{alpha:.1g}"))
        for alpha in (ours.alpha_, ours.alphas_[4])
    )
    solvers = ["glum"] if problem.loss.name == "poisson" else peers.solvers(at_best)
    for solver in filter(SEARCHES.__contains__, solvers):
        name, search = SEARCHES[solver]
        if (tol := _tolerance(solver, at_best, limit, options)) is None:
            yield row(f"{name}: one fit takes too long", None, None, None, None)
            continue
        if (top_tol := _tolerance(solver, near_top, limit, options)) is None:
            name += ": misses the gap at large alphas"
        tol = min(tol, top_tol or tol)
        if ran := _within(limit, search, problem, ours.alphas_, folds, tol):
            yield row(name, ran[0], ran[0] / seconds, gap(*ran[1:]), ran[1])
        else:
            yield row(name, f">{limit:.0f}", f">{limit / seconds:.0f}", None, None)


def run(options: Options) -> Iterator[Row]:
    """Yield a row for isgd and for each peer, on each set and penalty."""
    loaders = real_sets(options.data)
    for penalty, names in CASES.items():
        for name in ["diabetes"] if options.quick else names:
            case = f"{penalty}: {name}"
            if name in loaders and name in names and options.wants(case):
                problem = replace(loaders[name](), l1_ratio=float(penalty == "lasso"))
                narrow_indices(problem.X)
                with warnings.catch_warnings(action="ignore"):
                    yield from _rows(case, problem, options)
