"""Each public call on many shapes and layouts, beside scikit-learn and `X @ w`.

Columns have unit scale, which suits the peer. "result" is the ratio of our objective
to the peer's after training, so a speedup counts only where it is about 1 or less.
"""

import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn import linear_model, metrics
from sklearn.preprocessing import StandardScaler

import isgd
from bench.data import dense_rows, generated, sparse_rows
from bench.harness import Options, Row, race
from bench.losses import Loss
from bench.problem import Model, Problem

Call = Callable[[], Any]
Cell = tuple[str, Call, list[Call], Problem | None]

DENSE = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    "float32": np.float32,
    "pandas": lambda X: pd.DataFrame(X).rename(columns=str),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}
SPARSE = {"CSR": lambda X: X, "CSC": sparse.csc_matrix}
SHAPES = [(100, 2), (3000, 30), (2_000_000, 3), (200_000, 70), (12_000, 900)]
SPARSE_SHAPES = [(200, 2**12), (150_000, 2**15), (100_000, 2**24)]
RATE, ALPHA = 0.003, 1e-4


def _their_sgd(loss: str = "log_loss", **options: Any) -> Any:
    kind = linear_model.SGDClassifier
    if loss in ("squared_error", "huber"):
        kind = linear_model.SGDRegressor
    fixed = {"learning_rate": "constant", "eta0": RATE, "max_iter": 1, "tol": None}
    return kind(loss, **fixed | {"alpha": ALPHA} | options)


def _scaled(learn: Any, scaler: Any, X: Any) -> Any:
    return learn(scaler.partial_fit(X).transform(X))


def _by_layout(problem: Problem, X: Any) -> Iterator[Cell]:
    y = problem.y
    optimizer, sgd = isgd.ImplicitSGD("log_loss", RATE, alpha=ALPHA), _their_sgd()
    yield (
        "ImplicitSGD.fit",
        partial(optimizer.fit, X, y),
        [partial(sgd.fit, X, y)],
        problem,
    )
    theirs = partial(_their_sgd(shuffle=False).partial_fit, y=y, classes=[0, 1])
    ours = partial(optimizer.partial_fit, X, y)
    yield "ImplicitSGD.partial_fit", ours, [partial(theirs, X)], None
    # The estimator scales its columns, so the peer must too.
    scaler = StandardScaler(with_mean=not sparse.issparse(X))
    ours = partial(isgd.ISGDClassifier(alpha=ALPHA).partial_fit, X, y, classes=[0, 1])
    peers = [partial(_scaled, theirs, scaler, X)]
    yield "ISGDClassifier.partial_fit", ours, peers, None
    model = isgd.ISGDClassifier(alpha=ALPHA)
    solvers = ["lbfgs", "liblinear" if sparse.issparse(X) else "newton-cholesky"]
    exact = partial(linear_model.LogisticRegression, C=1 / (ALPHA * len(y)), tol=1e-5)
    if problem.X.shape[1] > 2**20:
        solvers.remove("lbfgs")  # its history alone takes gigabytes
    peers = [partial(exact(solver=solver).fit, X, y) for solver in solvers]
    yield "ISGDClassifier.fit", partial(model.fit, X, y), peers, problem
    ours, theirs = cache(partial(model.fit, X, y)), cache(partial(sgd.fit, X, y))
    for name in ("decision_function", "predict", "predict_proba"):
        yield (
            f"ISGDClassifier.{name}",
            lambda name=name: getattr(ours(), name)(X),
            [lambda name=name: getattr(theirs(), name)(X)],
            None,
        )
    yield (
        "ISGDClassifier.score",
        lambda: ours().score(X, y),
        [lambda: theirs().score(X, y)],
        None,
    )
    trained = cache(partial(optimizer.fit, X, y))
    yield (
        "ImplicitSGD.predict",
        lambda: trained().predict(X),
        [lambda: theirs().predict_proba(X)],
        None,
    )
    yield (
        "ImplicitSGD.objective",
        lambda: trained().objective(X, y),
        [lambda: metrics.log_loss(y, theirs().predict_proba(X))],
        None,
    )


def _by_rule(problem: Problem) -> Iterator[Cell]:
    """One epoch of each rule. The peer runs the nearest rule that it has."""
    X, y = problem.X, problem.y
    l1, net = {"penalty": "l1"}, {"penalty": "elasticnet", "l1_ratio": 0.5}
    gravity = isgd.TruncatedGradient(ALPHA)
    implicit, explicit = isgd.ImplicitSGD, isgd.SGD
    rules: dict[str, tuple[Any, dict[str, Any], dict[str, Any]]] = {
        "L1": (implicit, {"l1_ratio": 1}, l1),
        "elastic net": (implicit, {"l1_ratio": 0.5}, net),
        "averaged": (implicit, {"average": True}, {"average": True}),
        "truncated": (implicit, {"alpha": 0, "truncation": gravity}, l1),
        "rate 1e9": (
            implicit,
            {"learning_rate": 1e9, "alpha": 0},
            {"eta0": 1e9, "alpha": 0},
        ),
        "vanishing weights": (implicit, {"alpha": 100}, {"alpha": 100}),
        "plain": (explicit, {}, {}),
        "batches of 32": (explicit, {"batch_size": 32}, {}),
        "full batch": (isgd.GradientDescent, {}, {}),
    }
    if X.shape[1] <= 2**15:
        rules["momentum"] = (explicit, {"momentum": 0.9}, {})
    for name, (kind, options, theirs) in rules.items():
        ours = kind("log_loss", **{"learning_rate": RATE, "alpha": ALPHA} | options)
        peer = partial(_their_sgd(**theirs).fit, X, y)
        yield f"{kind.__name__}.fit, {name}", partial(ours.fit, X, y), [peer], None
    ftrl = isgd.FTRL("log_loss", 0.1, l1=1)
    yield (
        "FTRL.fit",
        partial(ftrl.fit, X, y),
        [partial(_their_sgd(**l1).fit, X, y)],
        None,
    )
    losses = {"squared_error": "squared_error", "hinge": "hinge", isgd.Huber(): "huber"}
    losses |= {
        isgd.Quantile(): "huber",
        "poisson": "log_loss",
        isgd.Tweedie(): "log_loss",
    }
    for loss, nearest in losses.items():
        ours, peer = implicit(loss, RATE, alpha=ALPHA), _their_sgd(nearest)
        calls = partial(ours.fit, X, y), [partial(peer.fit, X, y)]
        yield f"ImplicitSGD.fit, {loss}", *calls, None


def _by_model(problem: Problem) -> Iterator[Cell]:
    X, n = problem.X, len(problem.y)
    amounts = np.exp(problem.y + dense_rows(n, 1)[:, 0] / 2)
    for loss, ours, peer in [
        (Loss("squared_error"), "squared_error", linear_model.Ridge(ALPHA * n)),
        (Loss("poisson"), "poisson", linear_model.PoissonRegressor(alpha=ALPHA)),
        (Loss("gamma"), "gamma", linear_model.GammaRegressor(alpha=ALPHA)),
        (
            Loss("tweedie", 1.5),
            isgd.Tweedie(1.5),
            linear_model.TweedieRegressor(power=1.5, alpha=ALPHA),
        ),
    ][: 1 if X.shape[1] > 2**20 else None]:  # beyond that, L-BFGS takes many minutes
        yield (
            f"ISGDRegressor.fit, {loss.name}",
            partial(isgd.ISGDRegressor(ours, alpha=ALPHA).fit, X, amounts),
            [partial(peer.set_params(tol=1e-5).fit, X, amounts)],
            Problem(X, amounts, loss, alpha=ALPHA),
        )
    few, y = slice(10), problem.y
    for kind in (partial(isgd.ImplicitSGD, "log_loss", RATE), isgd.ISGDClassifier):
        ours, theirs = kind(alpha=ALPHA), _their_sgd()
        name = type(ours).__name__
        labels = {"classes": [0, 1]} if kind is isgd.ISGDClassifier else {}
        calls = partial(ours.partial_fit, X[few], y[few], **labels)
        peer = partial(theirs.partial_fit, X[few], y[few], [0, 1])
        yield f"{name}.partial_fit, 10 rows", calls, [peer], None
        calls(), peer()
        peers = [partial(theirs.predict, X[few])]
        yield f"{name}.predict, 10 rows", partial(ours.predict, X[few]), peers, None
        yield from _saving(name, ours, theirs)
    classes = (dense_rows(n, 1)[:, 0] + y).argsort().argsort() * 100 // n
    if n <= 3000 and X.shape[1] <= 2**12:
        model = isgd.ISGDClassifier(alpha=ALPHA)
        peer = linear_model.LogisticRegression(C=1 / (ALPHA * n), tol=1e-5)
        calls = partial(model.fit, X, classes), [partial(peer.fit, X, classes)]
        many = Problem(X, classes * 1.0, Loss("softmax"), alpha=ALPHA)
        yield "ISGDClassifier.fit, 100 classes", *calls, many
        fitted, their_fit = cache(calls[0]), cache(calls[1][0])
        yield (
            "ISGDClassifier.predict_proba, 100 classes",
            lambda: fitted().predict_proba(X),
            [lambda: their_fit().predict_proba(X)],
            None,
        )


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


def _measure(case: str, cell: Cell, X: Any) -> Row:
    _, call, peers, problem = cell
    floor = [] if X is None else [partial(X.__matmul__, np.ones(X.shape[1]))]
    ours, *others = race(call, *peers, *floor, seconds=0.1)
    peer = min(others[: len(peers)], key=lambda other: other.seconds)
    result = None
    if problem is not None:
        values = [problem.objective(Model.of(one.result)) for one in (ours, peer)]
        result = values[0] / values[1]
    return {
        "case": case,
        "isgd ms": 1e3 * ours.seconds,
        "peer ms": 1e3 * peer.seconds,
        "speedup": peer.seconds / ours.seconds,
        "floor ms": 1e3 * others[-1].seconds if floor else None,
        "result": result,
    }


def _importing(statement: str) -> Call:
    return partial(subprocess.run, [sys.executable, "-c", statement], check=True)


def _rows(options: Options) -> Iterator[Row]:
    shapes = [(shape, DENSE) for shape in SHAPES]
    shapes += [(shape, SPARSE) for shape in SPARSE_SHAPES]
    for (rows, columns), layouts in shapes[:1] if options.quick else shapes:
        make = (
            dense_rows
            if layouts is DENSE
            else partial(sparse_rows, per_row=25, zipf=True)
        )
        drawn = generated(make(rows, columns))
        problem = Problem(drawn.X, drawn.y, drawn.loss, alpha=ALPHA)
        for layout, convert in layouts.items():
            groups = [_by_layout(problem, convert(problem.X))]
            if layout in ("C", "CSR"):
                groups += [_by_rule(problem), _by_model(problem)]
            for group in groups:
                for cell in group:
                    if options.wants(case := f"{rows} x {columns} {layout}: {cell[0]}"):
                        yield _measure(case, cell, problem.X)
    theirs = _importing("from sklearn.linear_model import SGDClassifier")
    for name in [] if options.quick else ["ImplicitSGD", "ISGDClassifier"]:
        if options.wants(case := f"import {name}"):
            cell = (case, _importing(f"from isgd import {name}"), [theirs], None)
            yield _measure(case, cell, None)


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each call, shape and layout."""
    with warnings.catch_warnings(action="ignore"):
        yield from _rows(options)
