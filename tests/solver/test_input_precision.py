"""Columns that are equal but for the rounding of their type are tied."""

import numpy as np
import pandas as pd
import pytest
from hard_problems import labels
from scipy import sparse

import isgd


def temperatures(rng):
    celsius = rng.normal(15, 8, 2000)
    return np.column_stack([celsius, 1.8 * celsius + 32])


def kelvins(rng):
    celsius = rng.normal(37, 0.05, 2000)
    return np.column_stack([celsius, celsius + 273.15])


def shares(rng):
    return rng.dirichlet(np.ones(5), 2000)


def totals(rng):
    parts = rng.lognormal(size=(50_000, 30))
    return np.column_stack([parts, parts.sum(axis=1)])


def beside_a_double(X):
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(constant=1.0)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, beside_a_double])
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("columns", [temperatures, kelvins, shares, totals])
def test_float32_ties_are_not_fitted_to_their_rounding(columns, loss, container):
    rng = np.random.default_rng(0)
    X = columns(rng)
    y, model = labels(loss, X, rng), isgd.ISGDRegressor(loss)
    expected = model.fit(X, y).coef_ * X.std(axis=0)
    found = model.fit(container(X.astype(np.float32)), y).coef_[: X.shape[1]]
    np.testing.assert_allclose(found * X.std(axis=0), expected, atol=5e-3)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e-5), (np.float64, 1e-9)])
def test_a_difference_above_the_rounding_still_counts(dtype, size):
    x, hidden = np.random.default_rng(0).normal(size=(2, 2000))
    X = np.column_stack([x, x + size * hidden]).astype(dtype)
    assert isgd.ISGDRegressor().fit(X, hidden).score(X, hidden) > 0.999


def test_a_tiny_difference_counts_among_correlated_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 200)) + 5 * rng.normal(size=(1000, 1))
    hidden, other, noise = rng.normal(size=(3, 1000))
    X[:, 1], X[:, 3] = X[:, 0] + 1e-10 * hidden, X[:, 2] + 1e-3 * other
    y = hidden + 0.3 * noise
    assert isgd.ISGDRegressor(random_state=0).fit(X, y).score(X, y) > 0.9


def test_a_direction_whose_curvature_has_faded_is_no_tie():
    X = np.zeros((4, 10), np.float32)
    X[0, :4], X[1, 4:8] = [1, -0.5, -1, 0.875], [-0.875, -0.75, -0.125, -0.5]
    X[3, [3, 5, 8, 9]] = -0.25, 0.5, 0.75, -0.375
    X[3, 2] = 0.125
    model = isgd.ISGDRegressor(isgd.Tweedie(1.5)).fit(X, [0, 1, 0, 1], [1, 0.5, 1, 1])
    assert model.converged_
    assert model.predict(X)[[0, 2]].max() < 1e-20


@pytest.mark.parametrize(
    "loss", ["squared_error", "poisson", isgd.Huber(0.3), isgd.Quantile(0.3)], ids=str
)
def test_the_rounding_of_a_wide_hessian_is_no_curvature(loss):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40, 100)) + 30 * rng.normal(size=(40, 1))
    X, y = np.vstack([rows, rows[:10]]), rng.poisson(3, 50) + 1.0
    for order in (rng.permutation(50) for _ in range(4)):
        model = isgd.ISGDRegressor(loss, random_state=0).fit(X[order], y[order])
        margins, Z = X @ model.coef_, (X - X.mean(axis=0)) / X.std(axis=0)
        least = np.linalg.lstsq(Z, margins - margins.mean(), 1e-10)[0] / X.std(axis=0)
        np.testing.assert_allclose(model.coef_, least, atol=1e-4)
        np.testing.assert_allclose(model.predict(rows[10:]), y[10:40], rtol=0.05)
