"""`converged_` is true only within `tol`, and a warning says why it is not."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from hard_problems import LOSSES, fit_and_gap, labels, raw_problem, word_counts
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import isgd
from bench.exact import gradients_at_null, optimum
from bench.ours import fit_estimator
from bench.problem import Problem
from isgd._kernels.solver import dual


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-9])
@pytest.mark.parametrize("name", ["squared_error", "log_loss", "poisson", "softmax"])
def test_the_reported_gap_covers_the_true_one(name, tol):
    problem = raw_problem(name, 20_000, seed=3)
    fitted, gap = fit_and_gap(problem, tol=tol)
    assert gap - 1e-12 <= fitted.history_["gap"][-1] <= tol


def test_too_few_rounds_warn_with_the_gap():
    problem = raw_problem("poisson", 20_000)
    with pytest.warns(ConvergenceWarning, match=r"max_iter=1 rounds the gap may be"):
        fitted, gap = fit_and_gap(problem, max_iter=1)
    assert not fitted.converged_
    assert fitted.n_iter_ == 1
    assert 1e-6 < gap <= fitted.history_["gap"][-1]


def test_a_signal_between_nearly_equal_columns_is_not_missed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 6))
    hidden = rng.normal(size=len(X))
    X[:, 1] = X[:, 0] + 1e-7 * hidden
    y = X[:, 2] + 0.1 * hidden + 0.1 * rng.normal(size=len(X))
    residual = y - isgd.ISGDRegressor().fit(X, y).predict(X)
    assert residual.std() == pytest.approx(0.1, rel=0.01)


def test_columns_that_differ_in_two_rows_are_told_apart():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 5))
    X[:, 1] = X[:, 0]
    X[[17, 90_000], 1] += 1
    y = X[:, 2] + 50 * (X[:, 1] - X[:, 0]) + rng.normal(size=len(X))
    assert fit_and_gap(Problem(X, y, LOSSES["squared_error"]))[1] <= 1e-6


@pytest.mark.parametrize("density", [0.02, 0.004])
@pytest.mark.parametrize("form", ["zeros", "a level", "sparse", "wide"])
def test_a_wild_value_does_not_hide_a_rare_column(form, density):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2000, 3))
    X[:, 0] *= rng.random(len(X)) < density
    y = (3 * X[:, 0] + X[:, 1] + rng.logistic(size=len(X)) > 0).astype(float)
    words = sparse.random(len(X), 5000 if form == "wide" else 1, 0.002, random_state=0)
    X[:, 0] += 100 * (form == "a level")

    def first_coefficient():
        given = sparse.hstack([X, words]) if form in ("sparse", "wide") else X
        return isgd.ISGDClassifier(alpha=1e-4).fit(given, y).coef_[0, 0]

    clean = first_coefficient()
    X[y.argmax(), 0] = 999_999_999
    assert first_coefficient() == pytest.approx(clean, abs=0.05)


@pytest.mark.parametrize("wild", [1e5, 999_999_999])
@pytest.mark.parametrize("name", ["log_loss", "hinge"])
def test_a_wild_value_does_not_hide_its_column(name, wild):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2000, 3))
    y = (X[:, 0] + X[:, 1] + rng.logistic(size=len(X)) > 0).astype(float)
    model = isgd.ISGDClassifier(name, alpha=1e-4)
    clean = model.fit(X, y).coef_
    X[y.argmax(), 0] = wild  # a row that this column would classify rightly anyway
    np.testing.assert_allclose(model.fit(X, y).coef_, clean, atol=0.05)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_separable_classes_are_named(n_classes, storage):
    X = np.random.default_rng(0).normal(size=(300, 4))
    y = X[:, :n_classes].argmax(axis=1)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = isgd.ISGDClassifier(alpha=0).fit(storage(X), y)
    assert not model.converged_
    assert np.isfinite(model.coef_).all()
    assert model.score(X, y) == 1
    assert isgd.ISGDClassifier().fit(storage(X), y).converged_


def test_a_level_without_events_is_not_separation():
    problem = raw_problem("poisson", 5000)
    problem.y[problem.X[:, -2] == 1] = 0
    assert fit_and_gap(problem)[1] <= 1e-6


@pytest.mark.parametrize("loss", ["squared_error", "poisson", isgd.Quantile(0.3)])
def test_when_no_column_helps_the_constant_is_the_answer(loss):
    X = np.array([[1.0], [1.0], [2.0], [2.0]] * 3)
    model = isgd.ISGDRegressor(loss).fit(X, [1.0, 3.0] * 6)
    assert model.converged_
    assert model.coef_ == pytest.approx(0, abs=1e-12)


def test_rare_events_leave_the_hinge_at_the_constant():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 10)), rng.random(5000) < 0.01
    model = isgd.ISGDClassifier("hinge").fit(X, y)
    assert not model.coef_.any()
    assert model.intercept_ == pytest.approx(-1)


def test_a_strong_l1_is_not_taken_for_proof_of_zero():
    problem = raw_problem("log_loss", 20_000)
    problem = replace(problem, alpha=0.9 * gradients_at_null(problem)[0], l1_ratio=1)
    fitted, gap = fit_and_gap(problem)
    assert np.count_nonzero(fitted.coef_) == 1
    assert gap <= 1e-5


def test_a_wide_unpenalised_fit_converges_on_its_estimate():
    rng = np.random.default_rng(2)
    X = sparse.csr_array(word_counts(60_000, 4500, rng, per_row=8))
    y = X @ rng.normal(size=4500) + rng.normal(size=60_000)
    design = sparse.hstack([X, np.ones((60_000, 1))], format="csr")
    scaled = design / np.sqrt(design.power(2).sum(axis=0) + 1e-9)
    least = sparse.linalg.lsqr(scaled, y, atol=1e-13, btol=1e-13)[3] ** 2
    found = np.sum((y - isgd.ISGDRegressor().fit(X, y).predict(X)) ** 2)
    assert found - least <= 1e-6 * (y.var() * len(y) - least)


@pytest.mark.parametrize("seed", range(25))
def test_small_odd_problems_with_tied_columns(seed):
    rng = np.random.default_rng(seed)
    name = ["quantile", "huber", "tweedie", "squared_error", "hinge"][seed % 5]
    rows, columns = rng.integers(8, 120), rng.integers(5, 40)
    X = rng.lognormal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.5)
    X[:, :3] = np.eye(3)[np.arange(rows) % 3]
    X[:, 3] = 2 * X[:, 4]
    X *= 10.0 ** rng.uniform(-3, 3, columns)
    y = labels(name, X, rng)
    y[:2] = 0, 1
    problem = Problem(X, y, LOSSES[name], alpha="auto" if name == "hinge" else 0.0)
    gap = fit_and_gap(problem, optimum(problem))[1]
    assert gap <= (1e-3 if problem.loss.kinked else 1e-6)


@pytest.mark.parametrize("nudge", [-1e-9, -1e-14, 0, 1e-14])
@pytest.mark.parametrize("name", ["squared_error", "log_loss", "poisson", "softmax"])
def test_l1_at_the_alpha_that_zeroes_everything(name, nudge):
    problem = raw_problem(name, 3000)
    alpha = gradients_at_null(problem)[0] * (1 + nudge)
    fitted = fit_estimator(replace(problem, alpha=alpha, l1_ratio=1))
    assert fitted.n_iter_ < 10
    assert np.abs(fitted.coef_ * problem.X.std(axis=0)).max() < 1e-7


def beside_many_ids(*columns):
    rows = np.arange(len(columns[0]))
    ids = sparse.csr_array((np.ones(len(rows)), (rows, rows % 5000)))
    return sparse.hstack([ids, np.column_stack(columns)], format="csr")


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_a_wide_fit_finds_the_signal_between_two_timestamps(alpha):
    rng = np.random.default_rng(0)
    start, duration = 1.7e12 + rng.uniform(0, 3e10, 10_000), rng.uniform(0, 500, 10_000)
    y = duration / 100 + rng.normal(size=10_000)
    model = isgd.ISGDRegressor(alpha=alpha)
    expected = model.fit(beside_many_ids(start, duration), y).coef_[-1]
    found = model.fit(beside_many_ids(start, start + duration), y).coef_[-1]
    assert found == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("wild", [9_999_999_999, 1.7e12])
def test_a_wild_value_does_not_hide_its_column_in_a_wide_fit(wild):
    rng = np.random.default_rng(0)
    x = rng.normal(size=10_000)
    y, model = x + rng.normal(size=10_000) > 0, isgd.ISGDClassifier(alpha=1e-3)
    clean = model.fit(beside_many_ids(x), y).coef_[0, -1]
    x[y.argmax()] = wild
    assert model.fit(beside_many_ids(x), y).coef_[0, -1] == pytest.approx(
        clean, rel=1e-2
    )


@pytest.mark.parametrize("loss", [isgd.Huber(1.0), isgd.Quantile(0.5)], ids=str)
def test_how_far_out_an_outlier_lies_does_not_matter_to_a_robust_loss(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y, model = X @ [1, 2] + rng.normal(size=200), isgd.ISGDRegressor(loss)
    y[0] = 100
    expected = model.fit(X, y).coef_
    for far in (1e6, 99_999_999_999):
        y[0] = far
        np.testing.assert_allclose(model.fit(X, y).coef_, expected, atol=0.03)
    y[0] = 1e30
    with pytest.raises(ValueError, match="Clip them"):
        model.fit(X, y)


@pytest.mark.parametrize("seed", range(4))
def test_ties_break_alike_for_dense_and_sparse_at_the_default_tol(seed):
    rng = np.random.default_rng(seed)
    X, y = (rng.random((50, 500)) < 0.5) * 1.0, rng.normal(size=50)
    dense = isgd.ISGDRegressor().fit(X, y).coef_
    stored = isgd.ISGDRegressor().fit(sparse.csr_array(X), y).coef_
    np.testing.assert_allclose(stored, dense, atol=1e-8)


def test_ctrl_c_keeps_the_progress_of_dual_passes(monkeypatch):
    rng = np.random.default_rng(0)
    X = word_counts(700, 6000, rng)
    y, calls, step = labels("log_loss", X, rng), iter(range(3)), dual.step

    def interrupting(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(dual, "step", interrupting)
    model = isgd.ISGDClassifier("hinge", alpha=1e-3)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert not model.converged_
    assert model.score(X, y) > 0.85


def test_coefficients_do_not_run_off_where_the_loss_is_flat():
    X, y = np.c_[[0, 0, 999_999, 0, 0.375]], np.arange(5)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        shares = isgd.ISGDClassifier(alpha=0).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(shares[y, y], [1 / 3, 1 / 3, 1, 1 / 3, 1], atol=1e-2)


def test_a_tiny_ridge_does_not_hide_a_signal_between_nearly_equal_columns():
    rng = np.random.default_rng(1)
    X, hidden = rng.normal(size=(10_000, 1000)), rng.normal(size=10_000)
    X[:, 1] = X[:, 0] + 1e-7 * hidden
    y = rng.random(10_000) < 1 / (1 + np.exp(-X[:, 0] - hidden))
    coef = isgd.ISGDClassifier(alpha=1e-18).fit(X, y).coef_[0]
    assert 1e-7 * coef[1] == pytest.approx(1, abs=0.3)
