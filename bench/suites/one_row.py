"""One row at a time; microseconds per row.

Each library gets its rows in its own form, made beforehand. The first table learns 20
numbers, and "loss" is the mean over all rows after the pass; scikit-learn sees only the
first fiftieth of them. The second predicts and then learns events of string fields, at
each library's defaults, and "loss" is progressive.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import vowpalwabbit
from river import linear_model, optim
from sklearn.linear_model import SGDClassifier, SGDRegressor

import isgd
from bench.calls.events import events
from bench.data import dense_rows, generated
from bench.harness import Options, Row, race
from bench.problem import Model, Problem

RATE = 0.005
Pass = tuple[int, Callable[[], Model]]


def _isgd(problem: Problem) -> Pass:
    rows = list(zip(problem.X, problem.y.tolist(), strict=True))

    def learn() -> Model:
        model = isgd.ImplicitSGD(problem.loss.name, RATE)
        for x, y in rows:
            model.learn_one(x, y)
        return Model.of(model)

    return len(rows), learn


def _sklearn(problem: Problem) -> Pass:
    rows = [
        (problem.X[i : i + 1], problem.y[i : i + 1])
        for i in range(len(problem.y) // 50)
    ]
    kind = SGDClassifier if problem.loss.classifies else SGDRegressor
    first = {"classes": [0.0, 1.0]} if problem.loss.classifies else {}

    def learn() -> Model:
        model = kind(
            problem.loss.name, penalty=None, learning_rate="constant", eta0=RATE
        )
        model.partial_fit(*rows[0], **first)
        for x, y in rows[1:]:
            model.partial_fit(x, y)
        return Model.of(model)

    return len(rows), learn


def _river(problem: Problem) -> Pass:
    features = (dict(enumerate(x)) for x in problem.X.tolist())
    rows = list(zip(features, problem.y.tolist(), strict=True))
    classifies = problem.loss.classifies
    kind: Any = (
        linear_model.LogisticRegression if classifies else linear_model.LinearRegression
    )
    rate = RATE if classifies else RATE / 2  # its squared loss lacks the factor ½

    def learn() -> Model:
        model = kind(optimizer=optim.SGD(rate), intercept_lr=rate)
        for x, y in rows:
            model.learn_one(x, y)
        return Model(np.array([model.weights[j] for j in rows[0][0]]), model.intercept)

    return len(rows), learn


def _vowpal_wabbit(problem: Problem) -> Pass:
    classifies, columns = problem.loss.classifies, problem.X.shape[1]
    lines = [
        f"{label:g} | " + " ".join(f"{j}:{value:.6g}" for j, value in enumerate(x))
        for x, label in zip(
            problem.X, 2 * problem.y - 1 if classifies else problem.y, strict=True
        )
    ]
    loss = f"logistic -l {RATE}" if classifies else f"squared -l {RATE / 2}"

    def learn() -> Model:
        model = vowpalwabbit.Workspace(
            f"--quiet --sgd --power_t 0 --loss_function {loss}"
        )
        for line in lines:
            model.learn(line)
        return Model(
            np.array([model.get_weight(j) for j in range(columns)]), model.predict("|")
        )

    return len(lines), learn


LIBRARIES = {
    "isgd": _isgd,
    "scikit-learn": _sklearn,
    "river": _river,
    "VW": _vowpal_wabbit,
}


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each case and library."""
    yield from _vectors(options)
    yield from events(options)


def _vectors(options: Options) -> Iterator[Row]:
    for loss in filter(options.wants, ("squared_error", "log_loss")):
        problem = generated(dense_rows(2000 if options.quick else 20_000, 20), loss)
        counts, calls = zip(
            *(prepare(problem) for prepare in LIBRARIES.values()), strict=True
        )
        results = race(*calls, seconds=0 if options.quick else 2)
        for library, count, result in zip(LIBRARIES, counts, results, strict=True):
            yield {
                "case": f"{loss}, {library}",
                "us per row": 1e6 * result.seconds / count,
                "x isgd": result.seconds / count / (results[0].seconds / counts[0]),
                "loss": problem.objective(result.result),
                "MB": result.megabytes,
            }
