"""Default fits against independent exact solvers. Any warning fails a test."""

from dataclasses import replace

import numpy as np
import pytest
from hard_problems import LOSSES, fit_and_gap, labels, raw_problem, word_counts
from scipy import sparse
from sklearn.linear_model import ElasticNet, LogisticRegression, QuantileRegressor

import isgd
from bench.exact import gradients_at_null, optimum, promised_gap
from bench.ours import fit_estimator
from bench.problem import Model, Problem


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "weights+offsets"])
@pytest.mark.parametrize("rows", [400, 40_000])
@pytest.mark.parametrize("name", LOSSES)
def test_raw_sorted_rows_reach_the_optimum(name, rows, extras):
    problem = raw_problem(name, rows // 4 if LOSSES[name].kinked else rows, 1, extras)
    best = optimum(problem)
    for X in (problem.X, sparse.csr_array(problem.X)):
        fitted, gap = fit_and_gap(replace(problem, X=X), best)
        assert fitted.converged_
        assert gap <= promised_gap(problem)
        assert not fitted.coef_[..., -1].any()


@pytest.mark.parametrize("name", ["squared_error", "log_loss", "softmax", "poisson"])
def test_implicit_steps_do_the_work_on_a_large_problem(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 40))
    X = (X + 0.6 * X[:, :1] + 3) * rng.lognormal(size=40)
    problem = Problem(X, labels(name, X, rng), LOSSES[name], alpha=1e-4)
    fitted, gap = fit_and_gap(problem, best := optimum(problem))
    assert gap <= promised_gap(problem)
    by_steps = fitted.history_[fitted.history_["metric"] == "diagonal"][-1]
    perfect = fitted.history_["objective"][-1] - problem.objective(Model.of(fitted))
    assert by_steps["objective"] - perfect - best.best <= 1e-5 * (best.null - best.best)
    assert fitted.n_iter_ <= 7


@pytest.mark.parametrize("flaw", [None, "twins", "heavy rows"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("name", ["squared_error", "log_loss", "softmax", "poisson"])
def test_uncorrelated_columns_need_no_pass(name, l1_ratio, flaw, monkeypatch):
    """The flaws are ones that a look at a few rows does not show."""
    monkeypatch.delattr("isgd.solver.methods.svrg._local_pass")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 40 if name == "softmax" else 130))
    y = labels(name, X, rng)
    if flaw == "twins":
        X[:, 0] = X[:, 1] + 0.01 * X[:, 0]
    if flaw == "heavy rows":
        X[1:4] *= 20
    X = (X + 3) * rng.lognormal(size=X.shape[1])
    problem = Problem(X, y, LOSSES[name], alpha=1e-3, l1_ratio=l1_ratio)
    assert fit_and_gap(problem, optimum(problem))[1] <= promised_gap(problem)


def proven_optimum(problem):
    """A tight fit, once NumPy has checked the conditions for an L1 optimum."""
    model = Model.of(fit_estimator(problem, tol=1e-24))
    gradient = problem.gradient(model)
    # Centred, or the rounding of the intercept's gradient counts 2000 times.
    centred = gradient.coef - np.outer(problem.moments[0], gradient.intercept)
    score, zero = -centred / problem.l1, model.coef == 0
    assert np.abs(gradient.intercept).max() < 1e-9
    assert np.abs(score[zero]).max() < 1 + 1e-3
    np.testing.assert_allclose(score[~zero], np.sign(model.coef[~zero]), atol=1e-3)
    return model


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("rank", [1, 5, 11])
@pytest.mark.parametrize("name", ["squared_error", "log_loss", "poisson", "softmax"])
def test_l1_finds_the_exact_support(name, rank, l1_ratio):
    problem = raw_problem(name, 800, seed=2)
    alpha = 0.7 * gradients_at_null(problem)[rank] / l1_ratio
    problem = replace(problem, alpha=alpha, l1_ratio=l1_ratio)
    best = optimum(problem)
    # The oracle stops short along the shift of all classes, which only L1 resists.
    exact = proven_optimum(problem) if name == "softmax" else best.model
    for X in (problem.X, sparse.csr_array(problem.X)):
        fitted, gap = fit_and_gap(replace(problem, X=X), best)
        assert gap <= 1e-5
        differing = (fitted.coef_.T.squeeze() != 0) != (exact.coef != 0)
        assert differing.reshape(13, -1).any(axis=1).sum() <= 1


@pytest.mark.parametrize("alpha", [1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("name", ["log_loss", "squared_error", "poisson", "hinge"])
def test_wide_sparse_ridge(name, alpha):
    rng = np.random.default_rng(3)
    X = word_counts(700, 6000, rng)
    X = sparse.hstack([X, 1990 + 10 * rng.random((700, 1))], format="csr")
    weight = rng.integers(0, 3, 700).astype(float)
    problem = Problem(X, labels(name, X, rng), LOSSES[name], weight, alpha=alpha)
    fitted, gap = fit_and_gap(problem)
    assert gap <= promised_gap(problem)
    assert gap <= max(fitted.history_["gap"][-1], 1e-12)


def test_a_wide_hinge_is_the_same_dense_and_sparse():
    rng = np.random.default_rng(3)
    X = word_counts(900, 30_000, rng, per_row=30)
    X = X[:, X.sum(axis=0) > 0]
    assert X.shape[1] > 4096
    problem = Problem(X, labels("hinge", X, rng), LOSSES["hinge"], alpha="auto")
    values = [
        problem.objective(Model.of(fit_estimator(replace(problem, X=stored))))
        for stored in (X, X.toarray())
    ]
    assert values[1] == pytest.approx(values[0], abs=1e-3 * 2 * problem.y.mean())


def test_l1_on_raw_word_counts_matches_liblinear():
    rng = np.random.default_rng(4)
    X = sparse.csr_matrix(word_counts(1500, 8000, rng, per_row=40), dtype=float)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    y, alpha = labels("log_loss", X[:, :300], rng), 1.3e-3
    ours = isgd.ISGDClassifier(alpha=alpha, l1_ratio=1, fit_intercept=False).fit(X, y)
    exact = LogisticRegression(
        C=1 / (alpha * len(y)),
        solver="liblinear",
        fit_intercept=False,
        tol=1e-7,
        max_iter=10**4,
    )
    l1 = {"l1_ratio": 1} if exact.l1_ratio == 0 else {"penalty": "l1"}
    support = exact.set_params(**l1, random_state=0).fit(X, y).coef_ != 0
    assert support.sum() > 100
    assert ((ours.coef_ != 0) != support).sum() <= 0.02 * support.sum()
    np.testing.assert_allclose(ours.coef_, exact.coef_, atol=5e-3)


def test_elastic_net_with_more_columns_than_rows():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(60, 400)) + rng.normal(size=(60, 1))
    y = X[:, :4] @ [3, -2, 1, 1] + rng.normal(size=60)
    exact = ElasticNet(0.1, l1_ratio=0.8, tol=1e-13, max_iter=10**5).fit(X, y)
    ours = isgd.ISGDRegressor(alpha=0.1, l1_ratio=0.8, tol=1e-16).fit(X, y)
    np.testing.assert_allclose(ours.coef_, exact.coef_, atol=1e-7)
    np.testing.assert_array_equal(ours.coef_ != 0, exact.coef_ != 0)


@pytest.mark.parametrize("alpha", [0.0, 0.02])
@pytest.mark.parametrize("level", [0.05, 0.5, 0.9])
def test_quantiles_match_a_linear_programme(level, alpha):
    rng = np.random.default_rng(6)
    X = rng.lognormal(size=(300, 12)) * (rng.random((300, 12)) < 0.4)
    y = X @ rng.normal(size=12) + rng.standard_cauchy(300)

    def objective(coef, intercept):
        r = y - X @ coef - intercept
        return (
            np.maximum(level * r, (level - 1) * r).mean() + alpha * np.abs(coef).sum()
        )

    exact = QuantileRegressor(quantile=level, alpha=alpha).fit(X, y)
    ours = isgd.ISGDRegressor(isgd.Quantile(level), alpha=alpha, l1_ratio=1).fit(X, y)
    best = objective(exact.coef_, exact.intercept_)
    null = min(objective(np.zeros(12), constant) for constant in y)
    assert objective(ours.coef_, ours.intercept_) - best <= 1e-3 * (null - best)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
@pytest.mark.parametrize("shape", [(200, 12), (15, 40), (40, 4500)])
def test_ties_break_to_the_least_norm_on_standardised_columns(shape, storage):
    rng = np.random.default_rng(7)
    X = (
        rng.lognormal(size=shape)
        * (rng.random(shape) < 0.6)
        * rng.lognormal(size=shape[1])
    )
    X[:, 1] = 100 * X[:, 0]
    X[:, 2:5] = np.eye(3)[np.arange(len(X)) % 3]
    y, weight = rng.normal(size=len(X)), rng.integers(1, 4, len(X))
    repeated, targets = X.repeat(weight, axis=0), y.repeat(weight)
    scale = repeated.std(axis=0)
    standardised = (repeated - repeated.mean(axis=0)) / scale
    least = np.linalg.lstsq(standardised, targets - targets.mean(), rcond=1e-10)[0]
    ours = isgd.ISGDRegressor(tol=1e-20).fit(storage(X), y, sample_weight=weight)
    np.testing.assert_allclose(ours.coef_ * scale, least, atol=1e-8)


@pytest.mark.parametrize("degree", [5, 8])
def test_raw_polynomials_keep_their_digits(degree):
    x = np.arange(21.0)
    X = x[:, None] ** np.arange(1, degree + 1)
    truth = 10.0 ** -np.arange(1, degree + 1)
    fitted = isgd.ISGDRegressor(tol=1e-24).fit(X, 1 + X @ truth)
    np.testing.assert_allclose(fitted.coef_, truth, rtol=1e-6)


@pytest.mark.parametrize("name", ["squared_error", "poisson", "log_loss", "softmax"])
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_without_an_intercept_the_gradient_vanishes(name, storage):
    problem = replace(raw_problem(name, 20_000, extras=True), alpha=1e-3)
    stored = replace(problem, X=storage(problem.X))
    fitted = fit_estimator(stored, fit_intercept=False, tol=1e-16)
    assert not np.any(fitted.intercept_)
    gradient = problem.gradient(Model.of(fitted)).coef
    assert np.abs(gradient.T / np.abs(problem.X).mean(axis=0)).max() < 1e-6


@pytest.mark.parametrize("n_columns", [3, 9])
@pytest.mark.parametrize("name", ["squared_error", "log_loss", "softmax", "huber"])
def test_a_row_without_weight_may_hold_huge_values(name, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, n_columns))
    weight = 1.0 * (np.arange(200) != 5)
    problem = Problem(X, labels(name, X, rng), LOSSES[name], weight, alpha=1e-3)
    expected = fit_estimator(problem).coef_
    X[5] = 1e160
    np.testing.assert_allclose(fit_estimator(problem).coef_, expected)
