"""Time a row in chunks of 10,000, and memory and accuracy over a very long stream."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.preprocessing import StandardScaler

import isgd
from bench.data import dense_rows, generated, sparse_rows
from bench.harness import Options, Row, race, traced
from bench.ours import loss_argument
from bench.problem import Model, Problem
from bench.streaming.common import (
    CHUNK,
    chunks,
    one_pass,
    wabbit,
    wabbit_lines,
    wabbit_model,
)

SHAPES = {
    "dense 10": (400_000, partial(dense_rows, columns=10)),
    "dense 40": (400_000, partial(dense_rows, columns=40)),
    "dense 100": (100_000, partial(dense_rows, columns=100)),
    "dense 1000": (20_000, partial(dense_rows, columns=1000)),
    "CSR 50 of 2^16": (100_000, partial(sparse_rows, columns=2**16, zipf=True)),
    "CSR 50 of 2^20": (100_000, partial(sparse_rows, columns=2**20, zipf=True)),
}


def _scikit_learn(parts: list[Problem]) -> Model:
    loss, centres = parts[0].loss, not sparse.issparse(parts[0].X)
    scaler = StandardScaler(with_mean=centres)
    model = (SGDClassifier if loss.classifies else SGDRegressor)(loss_argument(loss))
    first = {"classes": np.unique(parts[0].y)} if loss.classifies else {}
    for part in parts:
        model.partial_fit(scaler.partial_fit(part.X).transform(part.X), part.y, **first)
        first = {}
    coef, intercept = Model.of(model)
    coef = (coef.T / scaler.scale_).T
    return Model(coef, intercept - scaler.mean_ @ coef if centres else intercept)


def _race(problem: Problem, folder: Path, seconds: float) -> Row:
    train, test = problem.take(slice(2000, None)), problem.take(slice(2000))
    parts = chunks(train)
    with open(folder / "rows", "w") as file:
        for part in parts:
            file.writelines(f"{line}\n" for line in wabbit_lines(part))
    # The first run writes the cache, and the timed ones read nothing else.
    from_cache = partial(wabbit, train, f"-d {folder}/rows --cache_file {folder}/cache")
    learner = from_cache()
    is_softmax = problem.loss.name == "softmax"  # of which it has no single model
    theirs = None if is_softmax else wabbit_model(learner, train.X.shape[1])
    learner.finish()
    ours, scaled, cached = race(
        partial(one_pass, parts),
        partial(_scikit_learn, parts),
        lambda: from_cache().finish(),
        seconds=seconds,
    )
    return {
        "ns per row": 1e9 * ours.seconds / len(train.y),
        "x sklearn": scaled.seconds / ours.seconds,
        "x VW": cached.seconds / ours.seconds,
        "held-out loss": test.objective(ours.result),
        "sklearn's": test.objective(scaled.result),
        "VW's": theirs and test.objective(theirs),
    }


def speeds(options: Options) -> Iterator[Row]:
    """Against scikit-learn behind a scaler, and Vowpal Wabbit on its own cache."""
    for shape, (rows, make) in SHAPES.items():
        for loss in ("squared_error", "log_loss", "softmax"):
            if options.wants(case := f"speed, {shape}, {loss}"):
                share = 20 if options.quick else 5 if loss == "softmax" else 1
                X = make(2000 + rows // share)
                with TemporaryDirectory() as folder:
                    seconds = 0 if options.quick else 3
                    yield {"case": case} | _race(
                        generated(X, loss), Path(folder), seconds
                    )


def long_stream(options: Options) -> Iterator[Row]:
    """Fresh rows of a known linear model, far off centre and at mixed scales.

    The excess loss of the exact fit to n rows is 11 / (2n) on average.
    """
    if not options.wants("long stream"):
        return
    rng, model = np.random.default_rng(0), isgd.ISGDRegressor()
    scales, truth = np.geomspace(1e-3, 1e3, 10), np.linspace(-1, 1, 10)

    def learn(n_chunks: int) -> Any:
        for _ in range(n_chunks):
            Z = rng.standard_normal((CHUNK, 10))
            model.partial_fit((Z + 50) * scales, Z @ truth + rng.standard_normal(CHUNK))

    seen = 0
    for power in range(4, 7 if options.quick else 9):
        measured = traced(partial(learn, (10**power - seen) // CHUNK))
        seen, slopes = 10**power, model.coef_ * scales
        errors = np.append(slopes - truth, model.intercept_ + 50 * slopes.sum())
        yield {
            "case": f"long stream, 1e{power} rows",
            "peak MB": measured.megabytes,
            "excess loss": errors @ errors / 2,
            "exact fit's mean": 11 / (2 * seen),
        }
