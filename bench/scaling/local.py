"""One machine: what a second thread gains, and what a memory map needs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bench.data import correlated, dense_rows, generated, sparse_rows
from bench.harness import Options, Row, timed, traced
from bench.ours import fit_estimator
from bench.problem import Problem


def mapped(X: Any, path: Path) -> Any:
    """X, read back from files as memory maps."""
    if sparse.issparse(X):
        X = X.copy()
        X.data = mapped(X.data, path.with_suffix(".data"))
        X.indices = mapped(X.indices, path.with_suffix(".indices"))
        return X
    # An earlier map of this path may still be open, so the file must be a new one.
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        np.save(file, X.copy(order="K"))
    return np.load(path, mmap_mode="r")


def _one_and_two(call: Callable[[int, int], Any], repeats: int) -> list[float]:
    """The median seconds of call(n_jobs, seed) on one thread and on two, in turn."""
    seconds = [
        [timed(partial(call, n_jobs, seed))[0] for n_jobs in (1, 2)]
        for seed in range(repeats)
    ]
    return list(np.median(seconds, axis=0))


def _speed_up(case: str, problem: Problem) -> Row:
    model = fit_estimator(problem)
    one, two = _one_and_two(
        lambda n_jobs, seed: fit_estimator(problem, n_jobs=n_jobs, random_state=seed), 5
    )
    predicting = _one_and_two(
        lambda n_jobs, _: model.set_params(n_jobs=n_jobs).predict(problem.X), 5
    )
    return {
        "case": case,
        "1 thread s": one,
        "2 threads s": two,
        "speed-up": one / two,
        "of predict": predicting[0] / predicting[1],
    }


def speed_ups(options: Options) -> Iterator[Row]:
    """Logistic ridge fits, the median over five seeds."""
    n = 10**5 if options.quick else 10**6
    cases = {
        f"threads: {n} x 100 independent": lambda: generated(dense_rows(n, 100)),
        f"threads: {n} x 100 correlated": lambda: correlated(n, 100),
        f"threads: {n} x 2^12 sparse": lambda: generated(
            sparse_rows(n, 2**12, per_row=20, zipf=True)
        ),
        f"threads: {n // 2} x 2^18 sparse": lambda: generated(
            sparse_rows(n // 2, 2**18, zipf=True)
        ),
    }
    for case in filter(options.wants, cases):
        problem = cases[case]()
        yield _speed_up(case, replace(problem, alpha=1 / len(problem.y)))


def mapped_memory(options: Options, folder: Path) -> Iterator[Row]:
    """Peak private memory at two heights gives the cost of a row, and the rest."""
    n = 6 * 10**5 if options.quick else 2 * 10**6
    whole_numbers = partial(np.random.default_rng(0).integers, -9, 10, dtype=np.int8)
    cases: dict[str, Callable[[], Problem]] = {
        "map: float64, logistic": lambda: generated(whole_numbers((n, 20)) * 1.0),
        "map: Fortran float32, Poisson": lambda: generated(
            np.asfortranarray(whole_numbers((n, 20)), np.float32), "poisson"
        ),
        "map: int8, lasso": lambda: replace(
            generated(whole_numbers((n, 20)), "squared_error"), alpha=0.01, l1_ratio=1.0
        ),
        "map: int8, softmax of 10": lambda: generated(
            whole_numbers((n // 3, 50)), "softmax"
        ),
        "map: CSR 2^12, logistic": lambda: replace(
            generated(sparse_rows(n // 2, 2**12, per_row=30)), alpha=1e-5
        ),
    }
    for case in filter(options.wants, cases):
        problem, peaks = cases[case](), []
        heights = len(problem.y) // 2, len(problem.y)
        for height in heights:
            X = mapped(problem.X[:height], folder / "memory")
            part = replace(problem, X=X, y=problem.y[:height])
            peaks.append(traced(partial(fit_estimator, part)).peak_bytes)
        per_row = (peaks[1] - peaks[0]) / (heights[1] - heights[0])
        yield {
            "case": case,
            "peak MB": peaks[1] / 1e6,
            "bytes a row": per_row,
            "other MB": (peaks[1] - per_row * heights[1]) / 1e6,
            "allowed a row": 48 * int(np.prod(problem.class_shape)),
        }
