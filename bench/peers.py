"""Other libraries' exact solvers, each set to minimise a problem's own objective."""

import multiprocessing
import signal
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import glum
import numpy as np
import rehline
import skglm
import snapml
from scipy import sparse
from sklearn import linear_model, svm

from bench.cache import remembered
from bench.exact import Optimum
from bench.problem import Model, Problem
from bench.rscript import FAMILIES
from bench.standardised import WIDEST_HESSIAN

TARGET_GAP, KINKED_TARGET_GAP = 1e-5, 1e-3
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
    model = glum.GeneralizedLinearRegressor(
        family=FAMILIES[problem.loss.name],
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


def liblinear_kinked(problem: Problem, tol: float, **options: Any) -> Any:
    """Dual coordinate descent for a ridge with the hinge or the median's loss."""
    C = 1 / (float(problem.alpha) * len(problem.y))
    options = {"tol": tol, "max_iter": MANY, "random_state": 0} | options
    if problem.loss.classifies:
        model = svm.LinearSVC(C=C, loss="hinge", **options)
    else:
        model = svm.LinearSVR(C=C / 2, **options)
    return model.fit(problem.X, problem.y)


def rehline_kinked(problem: Problem, tol: float, **options: Any) -> Any:
    """The same for the hinge and any quantile, on dense rows."""
    C = 1 / (float(problem.alpha) * len(problem.y))
    options = {"C": C, "tol": tol, "max_iter": MANY} | options
    if problem.loss.classifies:
        model = rehline.plq_Ridge_Classifier(
            {"name": "svm"}, multi_class="ovr", **options
        )
    else:
        loss = {"name": "QR", "qt": problem.loss.parameter}
        model = rehline.plq_Ridge_Regressor(loss, **options)
    return model.fit(problem.X, problem.y)


def _kinked_solvers(problem: Problem) -> dict[str, Solver]:
    """Both penalise the intercept, and less so as its constant column grows."""
    kinds: dict[str, Any] = {}
    if problem.loss.classifies or problem.loss.parameter == 0.5:
        kinds["liblinear"] = liblinear_kinked
    if not sparse.issparse(problem.X):
        kinds["ReHLine"] = rehline_kinked
    return {
        f"{name}, intercept x{scale}": partial(solve, intercept_scaling=scale)
        for scale in (1, 10)
        for name, solve in kinds.items()
    }


def solvers(problem: Problem) -> dict[str, Solver]:
    """The peers that can solve the problem, the usual winners first."""
    if problem.loss.kinked:
        return _kinked_solvers(problem)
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


def _tighten(
    name: str, problem: Problem, best: Optimum, limit: float, pipe: Connection
) -> None:
    """Send the first tolerance that will do. A fit over the limit ends the process."""
    warnings.simplefilter("ignore")
    solve, is_kinked = solvers(problem)[name], problem.loss.kinked
    # A small fit first, so that compiling a peer's code is not counted against it.
    few = np.random.default_rng(0).permutation(len(problem.y))[:300]
    signal.setitimer(signal.ITIMER_PROF, 120)
    solve(problem.take(few), 0.1)
    for tol in [1.0, 0.3] * is_kinked + TOLERANCES:
        signal.setitimer(signal.ITIMER_PROF, limit)
        start = time.process_time()
        fitted = solve(problem, tol)
        seconds = time.process_time() - start
        signal.setitimer(signal.ITIMER_PROF, 0)
        gap = best.gap(problem, Model.of(fitted))
        if gap <= (KINKED_TARGET_GAP if is_kinked else TARGET_GAP):
            pipe.send(Finisher(seconds, name, tol))
            return
    pipe.send(None)


def finish(name: str, problem: Problem, best: Optimum, limit: float) -> Finisher | None:
    """Tighten the peer's tolerance in a child process, within `limit` CPU s a fit."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=_tighten, args=(name, problem, best, limit, theirs))
    child.start()
    theirs.close()
    try:
        found: Finisher | None = ours.recv()
        return found
    except EOFError:
        child.join()
        if child.exitcode != -signal.SIGPROF:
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
            limit = 0.1 + 1.3 * min(found).seconds if found else patience
            if finisher := finish(name, problem, best, limit):
                found.append(finisher)
        return sorted(found)

    return remembered(cache, f"peers by CPU time {problem.fingerprint}", search)
