"""Seeded problems with the faults of real data, to be judged by `bench.exact`."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from bench.exact import optimum
from bench.losses import Loss
from bench.ours import fit_estimator
from bench.problem import Model, Problem

LOSSES = {
    "squared_error": Loss("squared_error"),
    "log_loss": Loss("log_loss"),
    "softmax": Loss("softmax"),
    "poisson": Loss("poisson"),
    "gamma": Loss("gamma"),
    "tweedie": Loss("tweedie", 1.4),
    "huber": Loss("huber", 0.3),
    "quantile": Loss("quantile", 0.8),
    "hinge": Loss("hinge"),
}


def labels(name, X, rng):
    """Drawn from a model on standardised columns."""
    dense = X.toarray() if sparse.issparse(X) else X
    u = dense / (dense.std(axis=0) + 1e-12) @ rng.normal(size=(X.shape[1], 3))
    u = np.clip((u - u.mean(axis=0)) / u.std(axis=0), -4, 4)
    match name:
        case "softmax":
            return np.argmax(u + rng.gumbel(size=u.shape), axis=1).astype(float)
        case "log_loss" | "hinge":
            return (rng.random(len(u)) < expit(2 * u[:, 0] - 0.5)).astype(float)
        case "poisson" | "tweedie":
            return rng.poisson(np.exp(u[:, 0] / 2)).astype(float)
        case "gamma":
            return rng.gamma(2, np.exp(u[:, 0] / 2))
    return 5 + u[:, 0] + rng.standard_t(3, len(u)) / 2


def raw_columns(rows, rng):
    """Correlated, skewed, far off centre, of wild scales, with rare dummies."""
    shared = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, 8))
    X = 0.1 * rng.normal(size=(rows, 8)) + shared
    X[:, :2] = np.exp(X[:, :2] / X[:, :2].std(axis=0))
    X[:, 2] += 2000
    X *= 10.0 ** rng.integers(-3, 5, 8)
    levels = rng.choice(5, rows, p=[0.6, 0.3, 0.06, 0.03, 0.01])
    return np.column_stack([X, np.eye(5)[levels][:, 1:], np.full(rows, 7.0)])


def raw_problem(name, rows, seed=0, extras=False):
    rng = np.random.default_rng(seed)
    X = raw_columns(rows, rng)
    y = labels(name, X, rng)
    order = np.argsort(y, kind="stable")
    weight = offset = None
    if extras:
        weight = rng.lognormal(size=rows) * (rng.random(rows) < 0.9)
        offset = rng.normal(size=(rows, 3) if name == "softmax" else rows) / 2
    alpha = "auto" if LOSSES[name].classifies else 0.0
    return Problem(X[order], y[order], LOSSES[name], weight, offset, alpha)


def word_counts(rows, columns, rng, per_row=12):
    words = (columns ** rng.random((rows, per_row))).astype(int) - 1
    starts = np.arange(rows + 1) * per_row
    X = sparse.csr_array((np.ones(words.size), words.ravel(), starts), (rows, columns))
    X.sum_duplicates()
    return X


def fit_and_gap(problem, best=None, **options):
    fitted = fit_estimator(problem, **options)
    return fitted, (best or optimum(problem)).gap(problem, Model.of(fitted))
