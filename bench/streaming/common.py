"""One pass of isgd and of Vowpal Wabbit over the same rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import vowpalwabbit
from scipy import sparse

import isgd
from bench.ours import loss_argument
from bench.problem import Model, Problem

CHUNK = 10_000
WABBIT_INTERCEPT = 11650396  # the hash of its constant feature


def splits(problem: Problem, count: int) -> Iterator[tuple[Problem, Problem]]:
    """Shuffled rows to learn from, and the fifth that is held out."""
    for seed in range(count):
        order = np.random.default_rng(seed).permutation(len(problem.y))
        cut = len(order) // 5
        yield problem.take(order[cut:]), problem.take(order[:cut])


def chunks(problem: Problem) -> list[Problem]:
    """The rows, CHUNK at a time."""
    starts = range(0, len(problem.y), CHUNK)
    return [problem.take(slice(start, start + CHUNK)) for start in starts]


def one_pass(parts: list[Problem], **options: Any) -> Model:
    """Stream the chunks through an estimator, at its defaults but for `options`."""
    loss = parts[0].loss
    kind: Any = isgd.ISGDClassifier if loss.classifies else isgd.ISGDRegressor
    estimator = kind(loss_argument(loss), **options)
    first = {}
    if loss.classifies:
        first = {"classes": np.arange(max(part.y.max() for part in parts) + 1)}
    for part in parts:
        estimator.partial_fit(
            part.X, part.y, sample_weight=part.weight, offset=part.offset, **first
        )
        first = {}
    return Model.of(estimator)


def wabbit_lines(problem: Problem) -> list[str]:
    """Rows as Vowpal Wabbit's text. It takes a numeric feature name as its index."""
    X = sparse.csr_array(problem.X)
    labels = 2 * problem.y - 1 if problem.loss.classifies else problem.y
    labels = problem.y + 1 if problem.loss.name == "softmax" else labels
    entries = list(map("{}:{:.7g}".format, X.indices.tolist(), X.data.tolist()))
    return [
        f"{label:.7g} | {' '.join(entries[start:stop])}"
        for label, start, stop in zip(labels, X.indptr[:-1], X.indptr[1:], strict=True)
    ]


def wabbit(problem: Problem, arguments: str = "") -> Any:
    """A learner at its defaults, with a weight for every column."""
    loss = "logistic" if problem.loss.classifies else "squared"
    bits = (problem.X.shape[1] - 1).bit_length()
    if problem.loss.name == "softmax":  # one against all, with a weight for each class
        n_classes = int(problem.y.max()) + 1
        bits += (n_classes - 1).bit_length()
        arguments += f" --oaa {n_classes}"
    return vowpalwabbit.Workspace(
        f"--quiet --loss_function {loss} -b {max(bits, 18)} {arguments}"
    )


def wabbit_model(learner: Any, columns: int) -> Model:
    """The weights with which it predicts."""
    coef = np.array([learner.get_weight(j) for j in range(columns)])
    return Model(coef, learner.get_weight(WABBIT_INTERCEPT))


def wabbit_pass(problem: Problem, lines: list[str], arguments: str = "") -> Model:
    """Learn the problem's lines once."""
    learner = wabbit(problem, arguments)
    for line in lines:
        learner.learn(line)
    return wabbit_model(learner, problem.X.shape[1])
