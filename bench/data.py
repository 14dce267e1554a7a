"""Problems to measure on: generated, shipped with scikit-learn, or from a folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal, sparse, special
from sklearn import datasets

from bench.losses import Array, Loss
from bench.problem import Problem

TASKS = {"gaussian": "squared_error", "binomial": "log_loss", "multinomial": "softmax"}
SHIPPED = {
    "diabetes": (partial(datasets.load_diabetes, scaled=False), "squared_error"),
    "breast_cancer": (datasets.load_breast_cancer, "log_loss"),
    "wine": (datasets.load_wine, "softmax"),
    "digits": (datasets.load_digits, "softmax"),
}


def draw_targets(X: Any, loss: str, *, active: float = 1.0) -> Array:
    """Draw y from a random linear model that uses a share `active` of the columns."""
    rng = np.random.default_rng(1)
    rows, columns = X.shape
    shape = (columns, 10) if loss == "softmax" else (columns,)
    u = X @ (rng.standard_normal(shape) * (rng.random(shape) < active))
    u = (u - u.mean(axis=0)) / u.std(axis=0)
    if loss == "softmax":
        return np.asarray(
            np.argmax(2 * u + rng.gumbel(size=u.shape), axis=1), dtype=float
        )
    if loss == "log_loss":
        return np.asarray(rng.random(rows) < special.expit(2 * u), dtype=float)
    if loss == "poisson":
        return np.asarray(rng.poisson(np.exp(u / 2)), dtype=float)
    return np.asarray(u + rng.standard_normal(rows))


def dense_rows(rows: int, columns: int) -> Array:
    """Independent standard normal columns."""
    return np.random.default_rng(0).standard_normal((rows, columns))


def sparse_rows(
    rows: int, columns: int, *, per_row: int = 50, zipf: bool = False
) -> Any:
    """CSR rows of about unit norm, in columns drawn evenly or by Zipf's law."""
    rng = np.random.default_rng(0)
    place = rng.random(rows * per_row)
    rank = (10 * (1 + columns / 10) ** place - 10 if zipf else columns * place).astype(
        int
    )
    indices = rng.permutation(columns).astype(np.int32)[rank]
    values = rng.uniform(0.5, 1.5, len(indices)) / np.sqrt(per_row)
    starts = np.arange(rows + 1, dtype=np.int32) * per_row
    X = sparse.csr_matrix((values, indices, starts), shape=(rows, columns))
    X.sum_duplicates()
    return X


def generated(X: Any, loss: str = "log_loss", *, active: float = 1.0) -> Problem:
    """A problem on X with drawn targets."""
    return Problem(X, draw_targets(X, loss, active=active), Loss(loss))


def independent(
    rows: int, columns: int, loss: str = "log_loss", active: float = 1.0
) -> Problem:
    """A problem on independent standard normal columns."""
    return generated(dense_rows(rows, columns), loss, active=active)


def correlated(rows: int, columns: int, loss: str = "log_loss") -> Problem:
    """Neighbouring columns correlate 0.8; all are off centre, at scales 0.01 to 100."""
    rng = np.random.default_rng(2)
    X = signal.lfilter([0.6], [1, -0.8], dense_rows(rows, columns), axis=1)
    y = draw_targets(X, loss)
    X += rng.standard_normal(columns)
    X *= 10 ** rng.uniform(-2, 2, columns)
    return Problem(X, y, Loss(loss))


def _read_npz(path: Path) -> Problem:
    with np.load(path) as file:
        task = str(file["task"])
        loss = Loss(TASKS.get(task, task))
        return Problem(
            file["X"], file["y"], loss, file.get("weight"), file.get("offset")
        )


def _read_svmlight(path: Path) -> Problem:
    X, labels = datasets.load_svmlight_file(path)
    classes, y = np.unique(labels, return_inverse=True)
    return Problem(
        X, y.astype(float), Loss("log_loss" if len(classes) == 2 else "softmax")
    )


def shipped(name: str) -> Problem:
    """A raw set that comes with scikit-learn."""
    load, loss = SHIPPED[name]
    X, y = load(return_X_y=True)
    return Problem(X, y.astype(float), Loss(loss))


def real_sets(folder: Path | None) -> dict[str, Callable[[], Problem]]:
    """A loader for each set in the folder; with no folder, for each shipped set."""
    if folder is None:
        return {name: partial(shipped, name) for name in SHIPPED}
    return {
        path.name.removesuffix(suffix): partial(read, path)
        for suffix, read in ((".npz", _read_npz), (".svm.gz", _read_svmlight))
        for path in sorted(folder.glob(f"*{suffix}"))
    }
