"""Other libraries' exact solvers, each set to minimise a problem's own objective."""

import multiprocessing
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import glum
import numpy as np
import skglm
import snapml
from scipy import sparse
from sklearn import linear_model

from bench.cache import remembered
from bench.exact import Optimum
from bench.harness import timed
from bench.problem import Model, Problem
from bench.standardised import WIDEST_HESSIAN

TARGET_GAP = 1e-5
TOLERANCES = [10.0**-digits for digits in range(1, 13)]
MANY = 100_000

Solver = Callable[[Problem, float], Any]


def _logistic(problem: Problem, tol: float, **options: Any) -> Any:
    C = 1 / (float(problem.alpha) * len(problem.y))
    model = linear_model.LogisticRegression(
        C=C,
        l1_ratio=problem.l1_ratio,
        tol=tol,
        max_iter=MANY,
        random_state=0,
        **options,
    )
    return model.fit(problem.X, problem.y)


def _poisson(problem: Problem, tol: float, solver: str) -> Any:
    # scikit-learn has no offset; rates weighted by exposure have the same optimum.
    exposure = (
        np.ones(len(problem.y)) if problem.offset is None else np.exp(problem.offset)
    )
    alpha = float(problem.alpha) / exposure.mean()
    model = linear_model.PoissonRegressor(
        alpha=alpha, solver=solver, tol=tol, max_iter=MANY
    )
    return model.fit(problem.X, problem.y / exposure, sample_weight=exposure)


def _least_squares(problem: Problem, tol: float, **options: Any) -> Any:
    if problem.l1:
        model = linear_model.ElasticNet(
            problem.alpha, l1_ratio=problem.l1_ratio, tol=tol, max_iter=MANY, **options
        )
    else:
        model = linear_model.Ridge(float(problem.alpha) * len(problem.y), tol=tol)
    return model.fit(problem.X, problem.y)


def _glum(problem: Problem, tol: float) -> Any:
    families = {"squared_error": "normal", "log_loss": "binomial", "poisson": "poisson"}
    model = glum.GeneralizedLinearRegressor(
        family=families[problem.loss.name],
        alpha=problem.alpha,
        l1_ratio=problem.l1_ratio,
        gradient_tol=tol,
    )
    return model.fit(problem.X, problem.y, offset=problem.offset)


def _skglm(problem: Problem, tol: float) -> Any:
    kind = (
        skglm.SparseLogisticRegression if problem.loss.classifies else skglm.ElasticNet
    )
    model = kind(alpha=problem.alpha, l1_ratio=problem.l1_ratio, tol=tol, max_iter=200)
    return model.fit(problem.X, problem.y)


def _snap(problem: Problem, tol: float, dual: bool) -> Any:
    model = snapml.LogisticRegression(
        regularizer=float(problem.alpha) * len(problem.y),
        penalty="l1" if problem.l1 else "l2",
        dual=dual,
        tol=tol,
        max_iter=MANY,
        fit_intercept=True,
        n_jobs=1,
    )
    return model.fit(problem.X, problem.y)


def solvers(problem: Problem) -> dict[str, Solver]:
    """The peers that can solve the problem, the usual winners first."""
    loss, l1 = problem.loss.name, problem.l1 > 0
    narrow = problem.X.shape[1] * np.prod(problem.class_shape) <= WIDEST_HESSIAN
    binary, squares = loss == "log_loss", loss == "squared_error"
    linear = _poisson if loss == "poisson" else _logistic
    # liblinear penalises its intercept; a large constant column makes that negligible.
    liblinear = partial(_logistic, solver="liblinear")
    table: list[tuple[str, Solver, Any]] = [
        (
            "newton-cholesky",
            partial(linear, solver="newton-cholesky"),
            narrow and not l1,
        ),
        ("lbfgs", partial(linear, solver="lbfgs"), not l1),
        ("liblinear", liblinear, binary),
        (
            "liblinear, intercept x100",
            partial(liblinear, intercept_scaling=100),
            binary,
        ),
        (
            "liblinear, intercept x10000",
            partial(liblinear, intercept_scaling=1e4),
            binary and l1,
        ),
        ("liblinear dual", partial(liblinear, dual=True), binary and not l1),
        ("saga", partial(_logistic, solver="saga"), problem.loss.classifies),
    ]
    if squares:
        gram = narrow and l1 and not sparse.issparse(problem.X)
        table = [
            ("ElasticNet" if l1 else "Ridge", _least_squares, True),
            ("ElasticNet, Gram", partial(_least_squares, precompute=True), gram),
        ]
    table += [
        # On wide data glum's dense Hessian exhausts the memory.
        ("glum", _glum, loss != "softmax" and narrow),
        ("skglm", _skglm, (binary or squares) and l1),
        ("Snap ML dual", partial(_snap, dual=True), binary and not l1),
        ("Snap ML primal", partial(_snap, dual=False), binary),
    ]
    return {name: solve for name, solve, applies in table if applies}


def default_solver(problem: Problem) -> Any:
    """Fit with scikit-learn's default solver, tolerance and iteration limit."""
    rows, alpha = len(problem.y), float(problem.alpha)
    if problem.loss.classifies:
        return linear_model.LogisticRegression(C=1 / (alpha * rows)).fit(
            problem.X, problem.y
        )
    if problem.loss.name == "poisson":
        return linear_model.PoissonRegressor(alpha=alpha).fit(problem.X, problem.y)
    return linear_model.Ridge(alpha * rows).fit(problem.X, problem.y)


class Finisher(NamedTuple):
    """A peer at the loosest tolerance with which it reached the target gap."""

    seconds: float
    name: str
    tol: float


def _report_fits(
    solve: Solver, problem: Problem, best: Optimum, pipe: Connection
) -> None:
    warnings.simplefilter("ignore")
    # A small fit first, so that compiling a peer's code is not counted against it.
    few = np.random.default_rng(0).permutation(len(problem.y))[:300]
    solve(replace(problem, X=problem.X[few], y=problem.y[few], offset=None), 0.1)
    pipe.send("ready")
    for tol in TOLERANCES:
        seconds, fitted = timed(partial(solve, problem, tol))
        pipe.send((seconds, best.gap(problem, Model.of(fitted))))


def finish(name: str, problem: Problem, best: Optimum, limit: float) -> Finisher | None:
    """Tighten the peer's tolerance in a child process, which the limit can stop."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    arguments = (solvers(problem)[name], problem, best, theirs)
    child = context.Process(target=_report_fits, args=arguments)
    child.start()
    theirs.close()
    try:
        if not ours.poll(120):
            return None
        ours.recv()
        for tol in TOLERANCES:
            if not ours.poll(limit):
                break
            seconds, gap = ours.recv()
            if gap <= TARGET_GAP:
                return Finisher(seconds, name, tol)
        return None
    except EOFError:
        child.join()
        print(f"{name} ended with code {child.exitcode}", file=sys.stderr)
        return None
    finally:
        child.kill()
        child.join()


def finishers(problem: Problem, best: Optimum, cache: Path | None) -> list[Finisher]:
    """The peers that reach the target gap, quickest first; slow ones are dropped."""

    def search() -> list[Finisher]:
        found: list[Finisher] = []
        patience = min(30, 3 + 5e-7 * problem.X.size * np.prod(problem.class_shape))
        for name in solvers(problem):
            limit = 0.3 + 2 * min(found).seconds if found else patience
            if finisher := finish(name, problem, best, limit):
                found.append(finisher)
        return sorted(found)

    return remembered(cache, f"peers at the gap {problem.fingerprint}", search)
