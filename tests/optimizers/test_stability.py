"""Inputs on which stochastic gradient descent is known to go wrong."""

import numpy as np
import pytest
from samples import assert_same_model, parameters, sample
from scipy import sparse
from sklearn import datasets

import isgd


def unscaled_line():
    x = np.random.default_rng(0).uniform(0, 1000, 200)
    return x[:, None], 2 * x + 1


def test_poisson_experiment_of_toulis_and_airoldi():
    rng = np.random.default_rng(0)
    truth, rate, rows = np.log([2, 4]), isgd.InverseTime(10 / 3), 20_000
    implicit, explicit_failures = [], 0
    for _ in range(400):
        X = np.eye(3, 2)[rng.choice(3, rows, p=[0.2, 0.2, 0.6])]
        y = rng.poisson(np.exp(X @ truth))
        model = isgd.ImplicitSGD("poisson", rate, fit_intercept=False)
        implicit.append(model.partial_fit(X, y).coef_ - truth)
        try:
            model = isgd.SGD("poisson", rate, fit_intercept=False).partial_fit(X, y)
            explicit_failures += np.linalg.norm(model.coef_ - truth) > 1
        except isgd.DivergenceError:
            explicit_failures += 1
    errors = np.linalg.norm(implicit, axis=1)
    assert np.median(errors) == pytest.approx(0.012, abs=0.002)
    assert errors.max() < 0.05
    variances = np.var(implicit, axis=0) / (10 / 3 / rows)
    np.testing.assert_allclose(variances, [0.8, 0.6154], rtol=0.2)
    assert 0.35 < explicit_failures / 400 < 0.55


@pytest.mark.parametrize(
    ("load", "loss"),
    [
        (lambda: datasets.load_diabetes(scaled=False), "squared_error"),
        (lambda: datasets.load_diabetes(scaled=False), "poisson"),
        (lambda: datasets.load_diabetes(scaled=False), "gamma"),
        (datasets.load_breast_cancer, "log_loss"),
        (datasets.load_breast_cancer, "poisson"),
        (datasets.load_breast_cancer, isgd.Tweedie(1.5)),
        (datasets.load_breast_cancer, isgd.NegativeBinomial(1e-10)),
        (lambda: datasets.load_diabetes(scaled=False), isgd.NegativeBinomial(1e4)),
    ],
)
def test_implicit_steps_stay_finite_on_raw_data(load, loss):
    data = load()
    for rate in np.logspace(-6, 12, 19):
        model = isgd.ImplicitSGD(loss, rate).fit(data.data, data.target, epochs=3)
        assert np.isfinite(parameters(model)).all()


@pytest.mark.parametrize("rows", [5, 20, 200])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"momentum": 0.9}], ids=str)
def test_explicit_steps_that_blow_up_say_so_even_while_finite(rows, method, options):
    X, y = unscaled_line()
    with pytest.raises(isgd.DivergenceError, match="rate"):
        getattr(isgd.SGD("squared_error", 0.01, **options), method)(X[:rows], y[:rows])


def test_gradient_descent_that_blows_up_says_so():
    with pytest.raises(isgd.DivergenceError):
        isgd.GradientDescent("squared_error", 0.01).fit(*unscaled_line(), epochs=3)


def test_learn_one_that_blows_up_says_so():
    model = isgd.SGD("squared_error", 0.01)
    X, y = unscaled_line()
    with pytest.raises(isgd.DivergenceError):
        for row in range(10):
            model.learn_one(X[row], y[row])


@pytest.mark.parametrize("kind", [isgd.SGD, isgd.GradientDescent])
@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
def test_a_last_step_that_overflows_is_not_kept(kind, store):
    X = store(np.eye(1, 100))
    model = kind("poisson", 0.1).fit(X, [2.0])
    with pytest.raises(isgd.DivergenceError):
        model.partial_fit(X, [2.0], offset=[1000.0])
    assert_same_model(model, kind("poisson", 0.1).fit(X, [2.0]), 0)


def test_an_implicit_penalty_that_overflows_is_refused():
    options = {"alpha": 1e300, "l1_ratio": 1, "l1_method": "subgradient"}
    model = isgd.ImplicitSGD("squared_error", 1e300, **options)
    model.partial_fit([[1.0]], [1.0], sample_weight=[0])
    with pytest.raises(ValueError, match="overflow"):
        model.learn_one(np.ones(1), 1.0)
    assert model.coef_.tolist() == [0]


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "poisson", "hinge"])
@pytest.mark.parametrize("chunk", [1, 7])
def test_healthy_streams_are_not_called_divergent(loss, chunk):
    """Labels that the starting model fits exactly must not set the bar at zero."""
    X, y = sample(loss, rows=280)
    y[:30] = y[100:130] = 0
    model = isgd.SGD(loss, 0.1)
    for start in range(0, len(y), chunk):
        model.partial_fit(X[start : start + chunk], y[start : start + chunk])
    assert_same_model(model, isgd.SGD(loss, 0.1).partial_fit(X, y))


def test_implicit_steps_fit_the_line_on_which_explicit_ones_blow_up():
    model = isgd.ImplicitSGD("squared_error", 0.01).fit(*unscaled_line())
    assert model.coef_[0] == pytest.approx(2, abs=0.02)


def test_a_column_that_wakes_up_late_causes_no_overshoot():
    X = np.column_stack([np.full(600, 50.0), 1e4 * (np.arange(600) >= 545)])
    y = 3 + (np.arange(600) >= 545)
    model = isgd.ImplicitSGD("squared_error", 1.0)
    for x, label in zip(X, y, strict=True):
        model.learn_one(x, label)
        assert 2.9 < model.predict_one(x) <= label + 1e-9


def test_a_float32_value_whose_square_overflows_does_not_stop_learning():
    X, y = sample(rows=200)
    X[3, 0] = np.float32(2e19)
    single = isgd.ImplicitSGD("squared_error", 0.1).partial_fit(X.astype(np.float32), y)
    assert_same_model(single, isgd.ImplicitSGD("squared_error", 0.1).partial_fit(X, y))
    X, y = np.delete(X, 3, axis=0), np.delete(y, 3)
    without = isgd.ImplicitSGD("squared_error", 0.1).partial_fit(X, y)
    np.testing.assert_allclose(parameters(single), parameters(without), atol=0.02)


def test_poisson_with_large_counts():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 2000)
    model = isgd.ImplicitSGD("poisson", 1e-3, average=True)
    model.fit(x[:, None], rng.poisson(np.exp(5 + x)), epochs=20)
    np.testing.assert_allclose(parameters(model), [1, 5], atol=0.02)


def test_sparse_rows_get_the_same_intercept():
    X, y = datasets.load_diabetes(return_X_y=True)
    dense, csr = (
        isgd.SGD("squared_error", 0.01).fit(stored, y, epochs=5)
        for stored in (X, sparse.csr_array(X))
    )
    assert_same_model(csr, dense)


def test_l1_finds_the_same_support_in_chunks():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 50))
    y = X[:, :5].sum(axis=1) + 0.1 * rng.standard_normal(2000)
    whole, chunked = (
        isgd.ImplicitSGD("squared_error", 0.01, alpha=0.1, l1_ratio=1) for _ in range(2)
    )
    for rows in np.split(np.arange(2000), 200):
        chunked.partial_fit(X[rows], y[rows])
    assert_same_model(chunked, whole.partial_fit(X, y))
    assert np.flatnonzero(chunked.coef_).tolist() == [0, 1, 2, 3, 4]


def test_a_chunk_without_weight_changes_nothing():
    X, y = sample()
    for kind in (isgd.ImplicitSGD, isgd.SGD, isgd.GradientDescent):
        model, expected = (
            kind("squared_error", 0.1, alpha=0.1).fit(X, y) for _ in range(2)
        )
        assert_same_model(model.partial_fit(X, y, sample_weight=0 * y), expected, 0)
