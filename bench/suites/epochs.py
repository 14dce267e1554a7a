"""A fit of three shuffled epochs against scikit-learn's SGD; ns per row and epoch.

Both sides use the same rates. Only the small one suits explicit steps, so only there
should the objectives be close. "x floor" is our time over that of `X @ w`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDClassifier, SGDRegressor

import isgd
from bench.data import dense_rows, generated, sparse_rows
from bench.harness import Options, Row, race
from bench.problem import Model, Problem

EPOCHS = 3
ALPHA = 1e-6
WIDTHS = (5, 12, 50, 200, 1000)
# penalty, average
RULES = {
    "no penalty": (None, False),
    "L2": ("l2", False),
    "L1": ("l1", False),
    "L2 averaged": ("l2", True),
}


def _rates(X: Any) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each rate in our words and in scikit-learn's, whose default is 1/t."""
    small = 0.05 if sparse.issparse(X) else 0.02 / X.shape[1]
    return {
        f"rate {name}": (rate, {"learning_rate": "constant", "eta0": rate})
        for name, rate in {"small": small, "0.1": 0.1, "1.0": 1.0}.items()
    } | {
        "rate 1/t": (
            isgd.InverseTime(1 / ALPHA, ALPHA**-0.75),
            {"learning_rate": "optimal"},
        ),
        "rate 1/sqrt(t)": (
            isgd.InversePower(1.0, 0.5),
            {"learning_rate": "invscaling", "eta0": 1.0, "power_t": 0.5},
        ),
    }


def _compare(plain: Problem, rule: str, rate: str, seconds: float) -> Row:
    X, y, loss = plain.X, plain.y, plain.loss
    (penalty, average), (our_rate, their_rate) = RULES[rule], _rates(X)[rate]
    alpha, l1_ratio = ALPHA if penalty else 0.0, float(penalty == "l1")
    problem = replace(plain, alpha=alpha, l1_ratio=l1_ratio)
    implicit = isgd.ImplicitSGD(
        loss.name, our_rate, alpha=alpha, l1_ratio=l1_ratio, average=average
    )
    explicit = (SGDClassifier if loss.classifies else SGDRegressor)(
        loss.name,
        penalty=penalty,
        alpha=ALPHA,
        average=average,
        max_iter=EPOCHS,
        tol=None,
        random_state=0,
        **their_rate,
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
    """Yield a row for each shape, loss, rule and rate, then the range of the speedups.

    A full run's X takes 100 MB, or has a million rows.
    """
    entries = 50_000 if options.quick else 12_500_000
    shapes = {
        f"dense {width}": partial(dense_rows, min(entries // width, 10**6), width)
        for width in (WIDTHS[1::2] if options.quick else WIDTHS)
    }
    for power in (14,) if options.quick else (14, 20):
        shapes[f"CSR 50 of 2^{power}"] = partial(sparse_rows, entries // 75, 2**power)
    speedups: dict[str, list[float]] = {}
    for shape, make in shapes.items():
        X = make()
        for loss in ("squared_error", "log_loss"):
            group, plain = f"{shape}, {loss}", generated(X, loss)
            for rule, rate in product(RULES, _rates(X)):
                if options.wants(case := f"{group}, {rule}, {rate}"):
                    row = _compare(plain, rule, rate, 0 if options.quick else 0.5)
                    speedups.setdefault(group, []).append(row["speedup"])
                    yield {"case": case} | row
    for group, found in speedups.items():
        yield {
            "case": group,
            "least speedup": min(found),
            "geometric mean": geometric_mean(found),
            "most": max(found),
        }
