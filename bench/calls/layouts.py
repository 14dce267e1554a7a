"""The main calls, which are timed in every layout."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from scipy import sparse
from sklearn import linear_model, metrics
from sklearn.preprocessing import StandardScaler

import isgd
from bench.calls.common import ALPHA, RATE, Cell, scaled, their_sgd
from bench.problem import Problem


def by_layout(problem: Problem, X: Any) -> Iterator[Cell]:
    """`X` holds the rows of `problem`."""
    y = problem.y
    optimizer, sgd = isgd.ImplicitSGD("log_loss", RATE, alpha=ALPHA), their_sgd()
    yield (
        "ImplicitSGD.fit",
        partial(optimizer.fit, X, y),
        [partial(sgd.fit, X, y)],
        problem,
    )
    theirs = partial(their_sgd(shuffle=False).partial_fit, y=y, classes=[0, 1])
    ours = partial(optimizer.partial_fit, X, y)
    yield "ImplicitSGD.partial_fit", ours, [partial(theirs, X)], None
    # The estimator scales its columns, so the peer must too.
    scaler = StandardScaler(with_mean=not sparse.issparse(X))
    ours = partial(isgd.ISGDClassifier(alpha=ALPHA).partial_fit, X, y, classes=[0, 1])
    peers = [partial(scaled, theirs, scaler, X)]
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
