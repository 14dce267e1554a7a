"""Where the signal dwarfs the noise, a default fit still gives what users look at."""

import numpy as np
import pytest
from hard_problems import word_counts
from scipy import sparse
from scipy.special import expit

import isgd

STORAGES = pytest.mark.parametrize("storage", [np.array, sparse.csr_array])


@pytest.mark.parametrize("slope", [2, 200, 1e4])
@pytest.mark.parametrize("level", [0.05, 0.5, 0.95])
def test_a_quantile_has_its_share_of_rows_below_it(level, slope):
    t = np.arange(2000.0)[:, None]
    y = slope * t[:, 0] + np.random.default_rng(0).normal(size=len(t))
    below = y < isgd.ISGDRegressor(isgd.Quantile(level)).fit(t, y).predict(t)
    assert below.mean() == pytest.approx(level, abs=0.005 if level != 0.5 else 0.015)


@STORAGES
@pytest.mark.parametrize("largest", [1e7, 1e11])
@pytest.mark.parametrize(
    "loss", ["poisson", isgd.Tweedie(1.2), "squared_error"], ids=str
)
def test_every_group_gets_its_own_mean(loss, largest, storage):
    groups = np.arange(4).repeat(200)
    y = np.random.default_rng(0).poisson(np.array([0.5, 20, 300, largest])[groups])
    X = np.eye(4)[:, 1:]
    model = isgd.ISGDRegressor(loss).fit(storage(X[groups]), y)
    np.testing.assert_allclose(model.predict(X), y.reshape(4, -1).mean(1), rtol=0.01)


@STORAGES
@pytest.mark.parametrize("largest", [1e4, 1e6])
@pytest.mark.parametrize("loss", ["squared_error", isgd.Huber(5.0)], ids=str)
def test_one_huge_coefficient_does_not_drown_the_others(loss, largest, storage):
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(20_000, 50)), np.append(largest, rng.normal(size=49))
    y = X @ coef + rng.normal(size=len(X))
    least = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y, None)[1][0]
    found = np.sum((y - isgd.ISGDRegressor(loss).fit(storage(X), y).predict(X)) ** 2)
    assert found <= least * (1 + 1e-6)


def test_a_wide_ridge_resolves_the_noise():
    rng = np.random.default_rng(0)
    X = word_counts(3000, 6000, rng)
    y = 1e4 * X[:, [0]].toarray()[:, 0] + rng.normal(size=3000)
    factor = np.append(1e-9, np.ones(5999))
    model = isgd.ISGDRegressor(alpha=1e-2, penalty_factor=factor).fit(X, y)
    design = sparse.hstack([X, np.ones((3000, 1))], format="csc")
    ridge = sparse.diags(np.append(30 * factor, 0))
    exact = sparse.linalg.spsolve((design.T @ design + ridge).tocsc(), design.T @ y)
    np.testing.assert_allclose(model.predict(X), design @ exact, atol=0.02)


def test_precise_proportions_are_fitted_precisely():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 20))
    y = expit(X[:, 0] + 1e-4 * X[:, 1] + 1e-4 * rng.normal(size=len(X)))
    model = isgd.ISGDRegressor("log_loss").fit(X, y)
    np.testing.assert_allclose(model.coef_[1:4], [1e-4, 0, 0], atol=3e-6)


@pytest.mark.parametrize(
    "loss",
    ["squared_error", "poisson", "gamma", isgd.Huber(), isgd.Quantile()],
    ids=str,
)
def test_an_exact_fit_ends(loss):
    X = np.random.default_rng(0).normal(size=(500, 4))
    margins = X @ [1, -0.5, 0, 0.25] + 2
    y = np.exp(margins) if loss in ("poisson", "gamma") else margins
    model = isgd.ISGDRegressor(loss).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-7, atol=1e-7)
