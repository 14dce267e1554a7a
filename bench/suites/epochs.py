"""A fit of three shuffled epochs against scikit-learn's SGD; ns per row and epoch.

"x floor" is our time over that of `X @ w`. Both sides use the same constant rate, small
enough for explicit steps, so their objectives should be close.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDClassifier, SGDRegressor

import isgd
from bench.data import dense_rows, generated, sparse_rows
from bench.harness import Options, Row, race
from bench.problem import Model, Problem

EPOCHS = 3
WIDTHS = (5, 10, 20, 50, 100, 500, 2000)
# alpha, l1_ratio, average
RULES = {
    "no penalty": (0.0, 0.0, False),
    "L2": (1e-6, 0.0, False),
    "L1": (1e-6, 1.0, False),
    "L2, averaged": (1e-6, 0.0, True),
}


def _compare(problem: Problem, average: bool, seconds: float) -> Row:
    X, y, alpha, loss = problem.X, problem.y, float(problem.alpha), problem.loss
    rate = 0.05 if sparse.issparse(X) else 0.02 / X.shape[1]
    shared: dict[str, Any] = {
        "alpha": alpha,
        "l1_ratio": problem.l1_ratio,
        "average": average,
    }
    implicit = isgd.ImplicitSGD(loss.name, rate, **shared)
    explicit = (SGDClassifier if loss.classifies else SGDRegressor)(
        loss.name,
        penalty="l1" if problem.l1 else "l2" if alpha else None,
        learning_rate="constant",
        eta0=rate,
        max_iter=EPOCHS,
        tol=None,
        random_state=0,
        **shared,
    )
    coef = np.ones(X.shape[1])
    fits = partial(implicit.fit, X, y, epochs=EPOCHS), partial(explicit.fit, X, y)
    ours, peer, floor = race(*fits, lambda: X @ coef, seconds=seconds)
    nanoseconds = 1e9 / (EPOCHS * len(y))
    return {
        "isgd ns": ours.seconds * nanoseconds,
        "sklearn ns": peer.seconds * nanoseconds,
        "speedup": peer.seconds / ours.seconds,
        "x floor": ours.seconds / EPOCHS / floor.seconds,
        "isgd F": problem.objective(Model.of(implicit)),
        "sklearn F": problem.objective(Model.of(explicit)),
        "isgd MB": ours.megabytes,
        "sklearn MB": peer.megabytes,
    }


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each shape, loss and rule. A full run's X takes 100 MB."""
    entries = 250_000 if options.quick else 12_500_000
    shapes = {
        f"dense {width}": partial(dense_rows, entries // width, width)
        for width in (WIDTHS[1::3] if options.quick else WIDTHS)
    }
    for power in (14,) if options.quick else (14, 20):
        shapes[f"CSR 50 of 2^{power}"] = partial(sparse_rows, entries // 75, 2**power)
    for shape, make in shapes.items():
        for loss in ("squared_error", "log_loss"):
            cases = {f"{shape}, {loss}, {name}": rule for name, rule in RULES.items()}
            if wanted := list(filter(options.wants, cases)):
                plain = generated(make(), loss)
            for case in wanted:
                alpha, l1_ratio, average = cases[case]
                problem = replace(plain, alpha=alpha, l1_ratio=l1_ratio)
                yield {"case": case} | _compare(
                    problem, average, 0 if options.quick else 0.5
                )
