"""Bounds on the coefficients, against independent solvers."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from hard_problems import fit_and_gap, raw_problem, word_counts
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LinearRegression

import isgd
from bench.exact import gradients_at_null, promised_gap

NAMES = [
    "squared_error",
    "log_loss",
    "poisson",
    "gamma",
    "softmax",
    "huber",
    "quantile",
    "hinge",
]


def linear(rng, shape=(200, 12)):
    X = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    return X, X[:, :12] @ rng.normal(size=12) + rng.normal(size=shape[0])


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("kind", ["positive", "around 0", "away from 0"])
@pytest.mark.parametrize("name", NAMES)
def test_raw_problems_reach_the_bounded_optimum(name, kind, l1_ratio):
    problem = raw_problem(name, 600, extras=True)
    problem = replace(problem, X=problem.X[:, :-1])
    unit = 0.1 / problem.X.std(axis=0)
    low, high = {
        "positive": (0 * unit, np.inf * unit),
        "around 0": (-unit, 2 * unit),
        "away from 0": (np.where(np.arange(12) % 3, -np.inf, unit), 3 * unit),
    }[kind]
    smooth = replace(problem, loss=replace(problem.loss, smoothing=0.1))
    alpha = gradients_at_null(smooth)[9] if l1_ratio else 1e-7
    problem = replace(problem, alpha=alpha, l1_ratio=l1_ratio, bounds=(low, high))
    for X in (problem.X, sparse.csr_array(problem.X)):
        model, gap = fit_and_gap(replace(problem, X=X))
        assert gap <= promised_gap(problem)
        assert ((low <= model.coef_) & (model.coef_ <= high)).all()


@pytest.mark.parametrize("shape", [(200, 12), (30_000, 150)])
def test_positive_is_scikit_learns(shape):
    X, y = linear(np.random.default_rng(0), shape)
    for theirs, alpha in (
        (LinearRegression(positive=True), 0),
        (Lasso(0.1, positive=True, tol=1e-12), 0.1),
    ):
        ours = isgd.ISGDRegressor(alpha=alpha, l1_ratio=1, bounds=(0, None), tol=1e-14)
        np.testing.assert_allclose(
            ours.fit(X, y).coef_, theirs.fit(X, y).coef_, atol=1e-6
        )
        np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("hold", [np.array, lambda X: da.from_array(X, chunks=70)])
def test_coefficients_land_exactly_on_their_bounds(hold):
    X, y = linear(np.random.default_rng(1))
    exact = optimize.lsq_linear(X, y, (-0.3, 0.7), "bvls").x
    model = isgd.ISGDRegressor(bounds=(-0.3, 0.7), fit_intercept=False).fit(hold(X), y)
    np.testing.assert_allclose(model.coef_, exact, atol=1e-4)
    assert (
        np.isin(model.coef_, [-0.3, 0.7]).sum()
        == np.isin(exact.round(9), [-0.3, 0.7]).sum()
        > 3
    )


def test_a_wide_positive_ridge():
    rng = np.random.default_rng(0)
    X = word_counts(9000, 30_000, rng)
    y = X @ rng.normal(1, 1, 30_000) + rng.normal(size=9000)
    model = isgd.ISGDRegressor(alpha=1e-3, bounds=(0, None), tol=1e-10).fit(X, y)
    gradient = X.T @ (model.predict(X) - y) / 9000 + 1e-3 * model.coef_
    assert np.count_nonzero(model.coef_) > 4096
    assert np.abs(gradient[model.coef_ > 0]).max() < 1e-5
    assert gradient.min() > -1e-5


def test_constant_and_empty_columns_keep_their_bounds():
    X, y = linear(np.random.default_rng(2))
    wide = sparse.hstack([X, np.full((200, 1), 7.0), sparse.csr_array((200, 5000))])
    model, narrow = (
        isgd.ISGDRegressor(bounds=(0.5, 2)).fit(one, y) for one in (wide, X)
    )
    assert (model.coef_[12:] == 0.5).all()
    np.testing.assert_allclose(model.predict(wide), narrow.predict(X), atol=1e-2)


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
@pytest.mark.parametrize("kind", [isgd.ISGDClassifier, isgd.ISGDClassifierCV])
def test_each_class_can_have_its_own(kind, loss):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(300, 3))
    y, high = (
        (X + rng.normal(size=X.shape)).argmax(axis=1),
        np.diag([0.1, 0.2, 9]) + 0.1,
    )
    options = {"alphas": 4} if kind is isgd.ISGDClassifierCV else {}
    coef = kind(loss, bounds=(-0.1, high), **options).fit(X, y).coef_
    np.testing.assert_allclose(coef.diagonal()[:2], [0.2, 0.3], atol=1e-2)
    assert coef[2, 2] > 0.5
    assert ((coef >= -0.1) & (coef <= high)).all()


@pytest.mark.parametrize("bounds", [(0, None), (0.05, 0.6)])
@pytest.mark.parametrize("factor", [np.ones(12), 1.0 * (np.arange(12) > 1)])
def test_every_model_of_a_path_is_the_bounded_optimum(bounds, factor):
    X, y = linear(np.random.default_rng(4))
    options = {"bounds": bounds, "penalty_factor": factor, "tol": 1e-12}
    path = isgd.ISGDRegressorCV(alphas=8, **options).fit(X, y)
    assert (path.coef_path_[0, factor > 0] == bounds[0]).all()
    assert (path.coef_path_[1, factor > 0] > bounds[0]).any()
    for alpha, coef in zip(path.alphas_, path.coef_path_, strict=True):

        def objective(w, alpha=alpha):
            return (y - X @ w).var() / 2 + alpha * factor @ w

        exact = optimize.minimize(
            objective, coef + 0.01, bounds=[bounds] * 12, tol=1e-14
        )
        np.testing.assert_allclose(coef, exact.x, atol=1e-5)


def test_separable_classes_are_named_only_if_no_bound_stops_them():
    X, y = np.c_[[-2.0, -1, 1, 2]], [0, 0, 1, 1]
    assert isgd.ISGDClassifier(alpha=0, bounds=(None, 3)).fit(X, y).coef_ == 3
    with pytest.warns(ConvergenceWarning, match="separable"):
        isgd.ISGDClassifier(alpha=0, bounds=(0, None)).fit(X, y)


def test_streams_and_intervals_refuse_bounds():
    X, y = linear(np.random.default_rng(5))
    with pytest.warns(RuntimeWarning, match="bounds"):
        model = isgd.ISGDRegressor(bounds=(0, None), inference=True).fit(X, y)
    with pytest.raises(isgd.InferenceError, match="bounds"):
        model.conf_int()
    streaming = isgd.ISGDRegressor().partial_fit(X, y).set_params(bounds=(0, 1))
    for one in (model, streaming):
        with pytest.raises(ValueError, match="cannot keep bounds"):
            one.partial_fit(X, y)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        (0, "a pair"),
        ((1, 0), "no value for column 0"),
        (([0, np.nan], None), "no value for column 1"),
        ((np.inf, None), "no value"),
        (([0, 0, 0], None), "2 columns"),
        (("a", None), "bounds has 'a'"),
    ],
)
def test_bad_bounds_are_refused(bounds, message):
    with pytest.raises(ValueError, match=message):
        isgd.ISGDRegressor(bounds=bounds).fit(np.eye(2), [1, 2])


def test_bounds_are_saved(tmp_path):
    X, y = linear(np.random.default_rng(6))
    model = isgd.ISGDRegressor(bounds=(np.zeros(12), np.inf)).fit(X, y)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        isgd.load(tmp_path / "model").fit(X, y).coef_, model.coef_
    )
