"""The estimators' losses and penalties, small chunks, and files."""

import pickle
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler

import isgd
from bench.calls.common import ALPHA, RATE, Cell, scaled, their_sgd
from bench.data import dense_rows
from bench.losses import Loss
from bench.ours import fit_call
from bench.peers import liblinear_kinked, rehline_kinked
from bench.problem import Problem


def by_model(problem: Problem) -> Iterator[Cell]:
    """All cells of this file."""
    for group in (_regressions, _classifiers, _kinks, _many_classes, _small_chunks):
        yield from group(problem)


def _is_very_wide(problem: Problem) -> bool:
    """Beyond this the peers that use L-BFGS or coordinate descent take many minutes."""
    return problem.X.shape[1] > 2**20


def _lasso_alpha(X: Any, y: Any) -> float:
    """A twentieth of the strength that zeroes every coefficient."""
    return float(np.abs(X.T @ (y - y.mean())).max() / len(y) / 20)


def _regressions(problem: Problem) -> Iterator[Cell]:
    X, n = problem.X, len(problem.y)
    y = np.exp(problem.y + dense_rows(n, 1)[:, 0] / 2)
    l1 = _lasso_alpha(X, y)
    nets = [
        partial(linear_model.ElasticNet, l1, precompute=gram)
        for gram in {False, not sparse.issparse(X)}
    ]
    cases = {
        "squared_error": (ALPHA, 0, [linear_model.Ridge(ALPHA * n)]),
    }
    if not _is_very_wide(problem):
        cases["lasso"] = (l1, 1, [net(l1_ratio=1) for net in nets])
        cases["elastic net"] = (l1, 0.5, [net(l1_ratio=0.5) for net in nets])
        cases |= {
            name: (ALPHA, 0, [linear_model.TweedieRegressor(power=power, alpha=ALPHA)])
            for name, power in {"poisson": 1, "gamma": 2, "tweedie": 1.5}.items()
        }
    for name, (alpha, l1_ratio, peers) in cases.items():
        loss = Loss("squared_error" if l1_ratio else name, 1.5 * (name == "tweedie"))
        task = Problem(X, y, loss, alpha=alpha, l1_ratio=l1_ratio)
        calls = [partial(peer.set_params(tol=1e-5).fit, X, y) for peer in peers]
        yield f"ISGDRegressor.fit, {name}", fit_call(task), calls, task
    if not _is_very_wide(problem):
        # The peer also estimates a scale, so the objectives differ.
        ours = isgd.ISGDRegressor(isgd.Huber(1.35), alpha=ALPHA)
        peer = linear_model.HuberRegressor(alpha=ALPHA * n)
        calls = partial(ours.fit, X, y), [partial(peer.fit, X, y)]
        yield "ISGDRegressor.fit, huber", *calls, None
    if n <= 3000:  # the peer solves a linear programme
        task = Problem(X, y, Loss("quantile", 0.5), alpha=l1, l1_ratio=1)
        peers = [partial(linear_model.QuantileRegressor(alpha=l1).fit, X, y)]
        yield "ISGDRegressor.fit, quantile", fit_call(task), peers, task


def _classifiers(problem: Problem) -> Iterator[Cell]:
    X, y, n = problem.X, problem.y, len(problem.y)
    l1 = _lasso_alpha(X, y)
    lasso = linear_model.LogisticRegression(
        C=1 / (l1 * n), l1_ratio=1, solver="liblinear"
    )
    task = Problem(X, y, Loss("log_loss"), alpha=l1, l1_ratio=1)
    yield "ISGDClassifier.fit, lasso", fit_call(task), [partial(lasso.fit, X, y)], task


def _classes(problem: Problem, n_classes: int) -> Any:
    """Of equal size, in the order of a noisy label."""
    n = len(problem.y)
    return (dense_rows(n, 1)[:, 0] + problem.y).argsort().argsort() * n_classes // n


def _kinks(problem: Problem) -> Iterator[Cell]:
    """The peers often stop well short of the optimum, the binary hinge's above all.

    It has LIBLINEAR's own tolerance, and the others that of the Python classes.
    """
    X, n = problem.X, len(problem.y)
    cases = {"ISGDClassifier.fit, hinge": (problem.y, Loss("hinge"), 0.1)}
    if n <= 12_000:
        noisy = problem.y + np.random.default_rng(3).standard_normal(n)
        cases["ISGDRegressor.fit, median"] = noisy, Loss("quantile", 0.5), 1e-4
    if n <= 3000:
        many = 1.0 * _classes(problem, min(100, n // 10))
        cases["ISGDClassifier.fit, hinge, many classes"] = many, Loss("hinge"), 1e-4
    solvers = [liblinear_kinked]
    if n <= 12_000 and not sparse.issparse(X):
        solvers.append(rehline_kinked)
    for name, (y, loss, tol) in cases.items():
        task = Problem(X, y, loss, alpha=ALPHA)
        peers = [partial(solve, task, tol, max_iter=1000) for solve in solvers]
        yield name, fit_call(task), peers, task


def _many_classes(problem: Problem) -> Iterator[Cell]:
    X, n = problem.X, len(problem.y)
    if _is_very_wide(problem):
        return
    n_classes = 100 if n <= 3000 else 5
    y, name = _classes(problem, n_classes), f"{n_classes} classes"
    task = Problem(X, y * 1.0, Loss("softmax"), alpha=ALPHA)
    peer = linear_model.LogisticRegression(C=1 / (ALPHA * n), tol=1e-5)
    ours, theirs = fit_call(task), partial(peer.fit, X, y)
    yield f"ISGDClassifier.fit, {name}", ours, [theirs], task
    fitted, their_fit = cache(ours), cache(theirs)
    yield (
        f"ISGDClassifier.predict_proba, {name}",
        lambda: fitted().predict_proba(X),
        [lambda: their_fit().predict_proba(X)],
        None,
    )
    chunk = {"y": y, "classes": range(n_classes)}
    learn = partial(their_sgd(shuffle=False).partial_fit, **chunk)
    scaler = StandardScaler(with_mean=not sparse.issparse(X))
    yield (
        f"ISGDClassifier.partial_fit, {name}",
        partial(isgd.ISGDClassifier(alpha=ALPHA).partial_fit, X, **chunk),
        [partial(scaled, learn, scaler, X)],
        None,
    )


def _small_chunks(problem: Problem) -> Iterator[Cell]:
    X = problem.X
    few, y = slice(10), problem.y
    for kind in (partial(isgd.ImplicitSGD, "log_loss", RATE), isgd.ISGDClassifier):
        ours, theirs = kind(alpha=ALPHA), their_sgd()
        name = type(ours).__name__
        labels = {"classes": [0, 1]} if kind is isgd.ISGDClassifier else {}
        calls = partial(ours.partial_fit, X[few], y[few], **labels)
        peer = partial(theirs.partial_fit, X[few], y[few], [0, 1])
        yield f"{name}.partial_fit, 10 rows", calls, [peer], None
        calls(), peer()
        peers = [partial(theirs.predict, X[few])]
        yield f"{name}.predict, 10 rows", partial(ours.predict, X[few]), peers, None
        yield from _saving(name, ours, theirs)


def _saving(name: str, ours: Any, theirs: Any) -> Iterator[Cell]:
    """The peer is pickled, which neither checks nor flushes to the disk."""
    with tempfile.TemporaryDirectory() as folder:
        mine, other = Path(folder, "model.npz"), Path(folder, "model.pickle")
        calls = (
            partial(ours.save, mine),
            lambda: other.write_bytes(pickle.dumps(theirs)),
        )
        calls[0](), calls[1]()
        yield f"{name}.save", calls[0], [calls[1]], None
        peers = [lambda: pickle.loads(other.read_bytes())]
        yield f"{name} load", partial(isgd.load, mine), peers, None
