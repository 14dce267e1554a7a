"""How often default 95% intervals cover the truth, on simulated rows.

The first cases compare one pass over 50,000 rows with a fit. "width" is the mean ratio
of the stream's intervals to the fit's, and "widest" the largest of any one coefficient.
The Huber cases have 2,000 rows, of which about the stated number lie within delta.
The cases named "fit" have unequal noise where the loss allows it. Coverage counts only
the intervals that are given, and "none %" is the share that is refused with a reason.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, special

import isgd
from bench.harness import Options, Row
from bench.losses import Array

LOSSES = ("squared_error", "log_loss", "poisson")
CORRELATIONS = {"independent": 0.0, "correlated": 0.8}


def _columns(rng: np.random.Generator, shape: tuple[int, int], rho: float) -> Array:
    """Unit variances, and the correlation rho^k between columns k apart."""
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return np.asarray(signal.lfilter([1], [1, -rho], noise, axis=1))


def _labels(rng: np.random.Generator, loss: str, X: Array, u: Array) -> Array:
    if loss == "log_loss":
        return np.asarray(rng.random(len(u)) < special.expit(u), dtype=float)
    if loss == "poisson":
        return np.asarray(rng.poisson(np.exp(u)), dtype=float)
    return np.asarray(u + (0.5 + np.abs(X[:, 0])) * rng.standard_normal(len(u)))


def _study(loss: str, columns: int, rho: float, n_runs: int) -> Row:
    rng = np.random.default_rng(0)
    covariance = rho ** np.abs(np.subtract.outer(*[np.arange(columns)] * 2))
    coef = rng.standard_normal(columns)
    coef *= (0.5 if loss == "poisson" else 1.0) / np.sqrt(coef @ covariance @ coef)
    truth, bounds = np.append(0.3, coef), []
    for _ in range(n_runs):
        X = _columns(rng, (50_000, columns), rho)
        y = _labels(rng, loss, X, truth[0] + X @ coef)
        model = isgd.ISGDRegressor(loss, inference=True)
        bounds.append([model.partial_fit(X, y).conf_int(), model.fit(X, y).conf_int()])
    low, high = np.transpose(bounds)  # coefficient, stream or fit, run
    covered = (low < truth[:, None, None]) & (truth[:, None, None] < high)
    widths = (high - low).mean(axis=2)
    ratios = widths[:, 0] / widths[:, 1]
    return {
        "intervals": covered[:, 0].size,
        "stream %": 100 * covered[:, 0].mean(),
        "fit %": 100 * covered[:, 1].mean(),
        "width": ratios.mean(),
        "widest": ratios.max(),
    }


# A model's intervals, and the truth that they should cover.
Trial = tuple[Array, Any]


def _bounds(model: Any) -> Array:
    try:
        return np.asarray(model.conf_int())
    except isgd.InferenceError:
        return np.full((model.coef_.size + 1, 2), np.nan)


def _huber(method: str, n_within: int, rng: np.random.Generator) -> Trial:
    loss = isgd.Huber(special.ndtri(0.5 + n_within / 2000 / 2))
    X, y = rng.standard_normal((2000, 4)), rng.standard_normal(2000)
    return _bounds(getattr(isgd.ISGDRegressor(loss, inference=True), method)(X, y)), 0


def _ordinary(loss: str, n_rows: int, rng: np.random.Generator) -> Trial:
    X, truth = _columns(rng, (n_rows, 5), 0.5), np.array([0.3, 0.4, -0.3, 0, 0.2, 0])
    y = _labels(rng, loss, X, truth[0] + X @ truth[1:])
    return _bounds(isgd.ISGDRegressor(loss, inference=True).fit(X, y)), truth


def _softmax(rng: np.random.Generator) -> Trial:
    X = _columns(rng, (1000, 3), 0.5)
    truth = np.array([[0.3, 0.5, -0.5, 0], [-0.3, 0, 0.4, 0.2], [0, -0.3, 0, 0.5]])
    margins = np.pad(truth[:, 0] + X @ truth[:, 1:].T, ((0, 0), (1, 0)))
    y = np.argmax(margins + rng.gumbel(size=margins.shape), axis=1)
    return _bounds(isgd.ISGDClassifier(inference=True).fit(X, y)), truth


def _quantile(level: float, rng: np.random.Generator) -> Trial:
    X, z = rng.uniform(0, 2, (1000, 4)), special.ndtri(level)
    y = X[:, 1] + (0.5 + X[:, 0]) * rng.standard_normal(1000)
    model = isgd.ISGDRegressor(isgd.Quantile(level), inference=True).fit(X, y)
    return _bounds(model), np.array([z / 2, z, 1, 0, 0])


def _clustered(loss: str, rng: np.random.Generator) -> Trial:
    """The columns do nothing, but they and the noise both vary by cluster."""
    group = np.arange(1500) // 30
    X = rng.standard_normal((1500, 3)) + rng.standard_normal((50, 3))[group]
    y = _labels(rng, loss, X, rng.normal(0, 0.5, 50)[group])
    model = isgd.ISGDRegressor(loss, inference=True).fit(X, y, clusters=group)
    return _bounds(model)[1:], 0


def _few_treated(n_treated: int, rng: np.random.Generator) -> Trial:
    group = np.arange(500) // 10
    y = rng.standard_normal(50)[group] + rng.standard_normal(500)
    model = isgd.ISGDRegressor(inference=True)
    return _bounds(model.fit((group < n_treated)[:, None], y, clusters=group))[1:], 0


def _panel(rng: np.random.Generator) -> Trial:
    person = np.arange(600) // 3
    X = rng.standard_normal((600, 3)) + (
        effect := rng.standard_normal(200)[person, None]
    )
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(person=pd.Categorical(person))
    y = _labels(rng, "squared_error", X, effect[:, 0])
    return _bounds(isgd.ISGDRegressor(inference=True).fit(frame, y))[1:4], 0


def _thin(loss: str, n_rows: int, rng: np.random.Generator) -> Trial:
    X = np.column_stack([np.arange(500) < n_rows, rng.standard_normal(500)])
    y = _labels(rng, loss, X, 0.5 + 0.3 * X[:, 1])
    return _bounds(isgd.ISGDRegressor(loss, inference=True).fit(X, y))[1], 0


def _exposed(rng: np.random.Generator) -> Trial:
    X = (np.arange(2000) < 25)[:, None]
    y = rng.random(2000) < special.expit(4 * X[:, 0] - 3)
    return _bounds(isgd.ISGDClassifier(inference=True).fit(X, y))[1], 4


def _trials() -> Iterator[tuple[str, Callable[[np.random.Generator], Trial]]]:
    for method, n in product(("partial_fit", "fit"), (5, 25, 100, 1000)):
        yield f"huber, {method}, {n} rows within delta", partial(_huber, method, n)
    for loss, n in product(LOSSES, (100, 1000)):
        yield f"fit: {loss}, {n} rows", partial(_ordinary, loss, n)
    yield "fit: softmax, 4 classes", _softmax
    for level in (0.5, 0.9):
        yield f"fit: quantile {level}", partial(_quantile, level)
    for loss in LOSSES:
        yield f"fit: {loss}, 50 clusters", partial(_clustered, loss)
    for n in (2, 3, 5, 10):
        yield f"fit: {n} of 50 clusters treated", partial(_few_treated, n)
    yield "fit: 200 levels of 3 rows", _panel
    for loss, n in product(LOSSES, (1, 2, 3, 5, 10)):
        yield f"fit: {loss}, a level of {n}", partial(_thin, loss, n)
    yield "fit: 25 exposed rows", _exposed


def _repeated(trial: Callable[[np.random.Generator], Trial], n_runs: int) -> Row:
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        bounds, truths = zip(*(trial(rng) for _ in range(n_runs)), strict=True)
    low, high = np.moveaxis(bounds, -1, 0)
    covered = ((low < truths[0]) & (truths[0] < high))[~np.isnan(low)]
    return {
        "runs": n_runs,
        "intervals": covered.size,
        "covered %": 100 * covered.mean() if covered.size else None,
        "none %": 100 * np.isnan(low).mean(),
    }


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each loss, width and correlation, and then for each design."""
    for loss, columns, kind in product(LOSSES, (5, 20), CORRELATIONS):
        if options.wants(case := f"{loss}, {columns} columns, {kind}"):
            n_runs = 2 if options.quick else 2000 // columns
            yield {"case": case} | _study(loss, columns, CORRELATIONS[kind], n_runs)
    for case, trial in _trials():
        if options.wants(case):
            # Clustered errors cover near 94%, and 400 runs place that only within 1.5.
            n_runs = 2000 if "clusters" in case else 400
            yield {"case": case} | _repeated(trial, 2 if options.quick else n_runs)
