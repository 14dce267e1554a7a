"""The estimators' worst gap over five seeds at default settings, dense and CSR."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import isgd
from bench.data import real_sets
from bench.exact import Optimum, gradients_at_null, is_unique, optimum, promised_gap
from bench.harness import Options, Row, timed
from bench.losses import Loss
from bench.nist import read_certified
from bench.ours import fit_estimator
from bench.problem import Model, Problem
from bench.scales import with_scales

MOST_DENSE_ENTRIES = 50_000_000


def _other_losses(problem: Problem) -> list[Loss]:
    return {
        "squared_error": [
            Loss("huber", float(f"{problem.y.std() / 4:.2g}")),
            Loss("quantile", 0.5),
            Loss("quantile", 0.9),
        ],
        "log_loss": [Loss("hinge")],
        "poisson": [Loss("tweedie", 1.5)],
        "gamma": [Loss("tweedie", 1.8)],
    }.get(problem.loss.name, [])


def _l1_strengths(problem: Problem) -> dict[str, float]:
    """Three strengths, set by how many columns' gradients exceed them at w = 0."""
    gradients = gradients_at_null(problem)
    rows, columns = problem.X.shape
    most = min(np.count_nonzero(problem.moments[1]), rows // 2)
    levels = {"sparse": (0.02, 0.9), "medium": (0.3, 0.5)}
    levels["dense"] = (0.95, 0.1 if rows > 10 * columns else 0.5)
    return {
        name: float(f"{share * gradients[int(rank * most)]:.2g}")
        for name, (rank, share) in levels.items()
    }


def variants(raw: Problem) -> Iterator[tuple[str, Problem]]:
    """The set under its own loss, under others that suit its y, and with L1."""
    default = replace(raw, alpha="auto" if raw.loss.classifies else 0.0)
    yield f"default {raw.loss.name}", default
    for loss in _other_losses(raw):
        name = f"{loss.name} {loss.parameter:g}" if loss.parameter else loss.name
        yield name, replace(default, loss=loss)
    for level, l1 in _l1_strengths(raw).items():
        yield f"L1 {level}", replace(raw, alpha=l1, l1_ratio=1.0)
        yield f"elastic net {level}", replace(raw, alpha=2 * l1, l1_ratio=0.5)


def _storages(X: Any) -> dict[str, Any]:
    if not sparse.issparse(X):
        return {"dense": X, "CSR": sparse.csr_matrix(X)}
    return {"CSR": X} | (
        {"dense": X.toarray()} if np.prod(X.shape) <= MOST_DENSE_ENTRIES else {}
    )


def _judge(problem: Problem, best: Optimum, seeds: int) -> Row:
    with warnings.catch_warnings(record=True, action="always") as caught:
        fits = [
            timed(partial(fit_estimator, problem, random_state=seed))
            for seed in range(seeds)
        ]
    models = [Model.of(estimator) for _, estimator in fits]
    gap = max(best.gap(problem, model) for model in models)
    support = best.model.coef != 0
    mismatch = None
    if problem.l1 and is_unique(problem, best.model):
        mismatch = max(int(np.sum((model.coef != 0) != support)) for model in models)
    right_support = (mismatch or 0) <= max(1, 0.02 * support.sum())
    return {
        "gap": gap,
        "target": promised_gap(problem),
        "seconds": float(np.median([seconds for seconds, _ in fits])),
        "rounds": max(int(np.max(estimator.n_iter_)) for _, estimator in fits),
        "warnings": len(caught or []),
        "non-zeros": int(support.sum()),
        "mismatch": mismatch,
        "verdict": "ok"
        if gap <= promised_gap(problem) and right_support and not caught
        else "MISS",
    }


def _judge_certified(path: Path) -> Row:
    X, y, parameters, has_intercept = read_certified(path)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fitted = isgd.ISGDRegressor(tol=1e-20, fit_intercept=has_intercept).fit(X, y)
    found = np.append(fitted.intercept_, fitted.coef_)[-len(parameters) :]
    digits = float(-np.log10(np.max(np.abs(found / parameters - 1)) + 1e-16))
    verdict = "ok" if digits >= 6 else "warned" if caught else "MISS"
    return {"digits": digits, "warnings": len(caught or []), "verdict": verdict}


def _rows(options: Options) -> Iterator[Row]:
    for name, load in list(real_sets(options.data).items())[
        : 1 if options.quick else None
    ]:
        raw = load()
        storages = _storages(raw.X)
        for variant, plain in variants(raw):
            scaled = cache(partial(with_scales, plain))
            for storage, X in storages.items():
                if options.wants(case := f"{name}: {variant}, as {storage}"):
                    best = optimum(problem := scaled(), options.cache)
                    seeds = 1 if options.quick else 5
                    yield {"case": case} | _judge(replace(problem, X=X), best, seeds)
    for path in sorted(options.data.rglob("*.dat")) if options.data else []:
        if options.wants(case := f"NIST: {path.stem}"):
            yield {"case": case} | _judge_certified(path)


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each set, loss, penalty and storage, then the count of misses.

    "mismatch" counts coefficients that are zero in only one of our model and the exact
    one; it is left out where the optimum may not be unique.
    """
    verdicts = []
    for row in _rows(options):
        verdicts.append(row["verdict"])
        yield row
    yield {"case": "all", "cases": len(verdicts), "misses": verdicts.count("MISS")}
