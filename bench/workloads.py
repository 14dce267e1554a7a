"""The problems on which time to answer is measured, in groups."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bench.data import (
    correlated,
    generated,
    independent,
    real_sets,
    shipped,
    sparse_rows,
)
from bench.exact import gradients_at_null
from bench.harness import Options
from bench.losses import Loss
from bench.problem import Problem

Loader = Callable[[], Problem]


def _ridge(load: Loader, alpha: float | None = 1e-4) -> Problem:
    """With no alpha, scikit-learn's default strength."""
    problem = load()
    return replace(
        problem, X=narrow_indices(problem.X), alpha=alpha or 1 / len(problem.y)
    )


def _lasso(load: Loader, share: float) -> Problem:
    """L1 at a share of the smallest alpha that zeroes every coefficient."""
    problem = load()
    alpha = share * gradients_at_null(problem)[0]
    return replace(
        problem, X=narrow_indices(problem.X), alpha=float(f"{alpha:.2g}"), l1_ratio=1.0
    )


def _with_loss(load: Loader, loss: Loss) -> Problem:
    return replace(load(), loss=loss)


def narrow_indices(X: Any) -> Any:
    """Several peers refuse 64-bit indices."""
    if sparse.issparse(X):
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X


def _words(rows: int, columns: int) -> Problem:
    return generated(sparse_rows(rows, columns, zipf=True))


def workloads(options: Options) -> dict[str, dict[str, Loader]]:
    """A loader for each case of each group. Real sets join when `--data` has them."""
    if options.quick:
        return {
            "ridge": {
                "1e4 x 20 correlated": partial(_ridge, partial(correlated, 10**4, 20))
            }
        }
    real = real_sets(options.data)

    def among(names: list[str], penalise: Any, *arguments: Any) -> dict[str, Loader]:
        return {
            name: partial(penalise, real[name], *arguments)
            for name in names
            if name in real
        }

    ridge = among(["adult", "fremtpl2"], _ridge) | {
        "1e6 x 100 independent": lambda: _ridge(lambda: independent(10**6, 100)),
        "1e6 x 100 correlated": lambda: _ridge(lambda: correlated(10**6, 100)),
        "1e5 x 1000 correlated": lambda: _ridge(lambda: correlated(10**5, 1000)),
        "5e5 x 2^18 sparse": lambda: _ridge(lambda: _words(500_000, 2**18), None),
    }
    lasso = among(["a9a", "imdb5k", "rcv1_small"], _lasso, 0.02)
    lasso |= among(["adult", "diamonds", "fremtpl2"], _lasso, 1e-6) | {
        "1e5 x 200 independent": lambda: _lasso(
            lambda: independent(10**5, 200, active=0.1), 0.02
        ),
        "2e4 x 1000 least squares": lambda: _lasso(
            lambda: independent(20_000, 1000, "squared_error", 0.05), 0.02
        ),
        "1e5 x 2^16 sparse": lambda: _lasso(lambda: _words(10**5, 2**16), 0.005),
    }
    softmax = among(["digits", "mnist5k", "reuters_r8"], _ridge, 1e-2) | {
        "1e5 x 100 independent": lambda: _ridge(
            lambda: independent(10**5, 100, "softmax")
        ),
        "1e5 x 50 correlated": lambda: _ridge(lambda: correlated(10**5, 50, "softmax")),
    }
    hinge, median = Loss("hinge"), Loss("quantile", 0.5)
    kinks = {
        f"{name}, hinge": partial(_with_loss, load, hinge)
        for name, load in among(["a9a", "imdb5k"], _ridge, None).items()
    }
    for name, loss, drawn in [
        ("hinge", hinge, "log_loss"),
        ("hinge, 10 classes", hinge, "softmax"),
        ("median", median, "squared_error"),
    ]:
        load = partial(_ridge, partial(independent, 20_000, 50, drawn), None)
        kinks[f"2e4 x 50 independent, {name}"] = partial(_with_loss, load, loss)
    return {"ridge": ridge, "L1": lasso, "softmax": softmax, "kinks": kinks}


def small_workloads() -> dict[str, Loader]:
    """Problems of under 1,000 rows."""
    loaders: dict[str, Loader] = {
        name: partial(shipped, name) for name in ("diabetes", "breast_cancer", "wine")
    }
    for loss in ("squared_error", "log_loss", "poisson"):
        for rows, columns in ((100, 5), (900, 50)):
            loaders[f"{rows} x {columns} {loss}"] = partial(
                independent, rows, columns, loss
            )
    return {name: partial(_ridge, load, None) for name, load in loaders.items()}
