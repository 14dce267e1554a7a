"""How often 95% intervals cover the truth after one pass of 50,000 simulated rows.

"width" is the mean ratio of a stream's intervals to those of an exact fit of the same
rows, and "widest" the largest such mean of any one coefficient.

The Huber cases have 2,000 rows, of which about the stated number lie within delta.
They count only the intervals that are not refused.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

import numpy as np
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


def _huber_study(n_within: int, n_runs: int) -> Row:
    rng, n_rows = np.random.default_rng(0), 2000
    loss = isgd.Huber(special.ndtri(0.5 + n_within / n_rows / 2))
    covered: dict[str, list[bool]] = {"partial_fit": [], "fit": []}
    for _ in range(n_runs):
        X, y = rng.standard_normal((n_rows, 4)), rng.standard_normal(n_rows)
        for method, hits in covered.items():
            model = getattr(isgd.ISGDRegressor(loss, inference=True), method)(X, y)
            with suppress(isgd.InferenceError):
                hits.extend(model.conf_int().prod(axis=1) < 0)
    stream, fit = (100 * np.mean(hits) if hits else None for hits in covered.values())
    return {
        "intervals": len(covered["fit"]),
        "stream %": stream,
        "fit %": fit,
        "width": None,
        "widest": None,
    }


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each loss, width and correlation, and for each Huber delta."""
    for loss, columns, kind in product(LOSSES, (5, 20), CORRELATIONS):
        if options.wants(case := f"{loss}, {columns} columns, {kind}"):
            n_runs = 2 if options.quick else 2000 // columns
            yield {"case": case} | _study(loss, columns, CORRELATIONS[kind], n_runs)
    for n_within in (5, 25, 100, 1000):
        if options.wants(case := f"huber, {n_within} rows within delta"):
            yield {"case": case} | _huber_study(n_within, 2 if options.quick else 400)
