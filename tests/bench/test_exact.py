"""The benchmark's exact solver against other libraries': every gap rests on it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, optimize, sparse, stats
from sklearn import linear_model, svm

from bench.data import dense_rows, generated
from bench.exact import newton_gap, null_model, optimum
from bench.losses import Loss
from bench.problem import Model, Problem

ROWS, ALPHA = 200, 0.02
C, TIGHT = 1 / (ALPHA * ROWS), {"tol": 1e-8, "max_iter": 10_000}


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("labels", "loss", "l1_ratio", "peer"),
    [
        ("squared_error", None, 0.5, linear_model.ElasticNet(ALPHA, **TIGHT)),
        ("log_loss", None, 0, linear_model.LogisticRegression(C=C, **TIGHT)),
        ("softmax", None, 0, linear_model.LogisticRegression(C=C, **TIGHT)),
        ("poisson", None, 0, linear_model.PoissonRegressor(alpha=ALPHA, **TIGHT)),
        (
            "poisson",
            Loss("tweedie", 1.5),
            0,
            linear_model.TweedieRegressor(power=1.5, alpha=ALPHA, **TIGHT),
        ),
        ("log_loss", Loss("hinge"), 0, svm.SVC(C=C, kernel="linear", tol=1e-8)),
        (
            "squared_error",
            Loss("quantile", 0.8),
            None,
            linear_model.QuantileRegressor(quantile=0.8, alpha=0),
        ),
    ],
)
def test_optimum_agrees_with_scikit_learn(labels, loss, l1_ratio, peer, store):
    X = dense_rows(ROWS, 5) + 1
    problem = replace(generated(X, labels), X=store(X), loss=loss or Loss(labels))
    if l1_ratio is not None:
        problem = replace(problem, alpha=ALPHA, l1_ratio=l1_ratio)
    gap = optimum(problem).gap(problem, Model.of(peer.fit(X, problem.y)))
    assert abs(gap) < (1e-5 if problem.loss.kinked else 1e-10)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_one_newton_step_measures_a_small_gap(l1_ratio):
    problem = replace(generated(dense_rows(ROWS, 9)), alpha=ALPHA, l1_ratio=l1_ratio)
    best, near = optimum(problem), optimum(replace(problem, alpha=1.02 * ALPHA)).model
    expected = best.gap(problem, near)
    assert newton_gap(problem, near, best.null) == pytest.approx(expected, rel=0.05)


def assert_agrees(problem, rival, gap=1e-8):
    assert abs(optimum(problem).gap(problem, rival)) < gap


@pytest.mark.parametrize("shift", [0, 1e3])
@pytest.mark.parametrize("signal", [0.1, 1e6])
def test_the_gap_is_a_share_of_the_explained_or_the_remaining_loss(signal, shift):
    rng = np.random.default_rng(0)
    x, noise = linalg.qr(np.c_[np.ones(50), rng.normal(size=(50, 2))])[0].T[1:3]
    problem = Problem(x[:, None], shift + signal * x + noise, Loss("squared_error"))
    gap = optimum(problem).gap(problem, Model(np.array([signal + 0.01]), shift))
    assert gap == pytest.approx((0.01 / min(signal, 1)) ** 2, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "y", "floor"),
    [("squared_error", [-3, -1, 1, 3], 1e-12), ("log_loss", [0, 0, 1, 1], 1e-8)],
)
def test_a_perfect_fit_has_a_floor(name, y, floor):
    problem = Problem(np.c_[[-3.0, -1, 1, 3]], np.array(y, float), Loss(name))
    best = optimum(problem)
    assert best.best < 1e-7 * floor * best.null
    assert best.gap(problem, null_model(problem)) == pytest.approx(1 / floor)


@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie", "negative_binomial"])
def test_large_counts_keep_each_groups_mean(name):
    means = np.repeat([0.5, 20, 300, 1e9], 20)
    y = np.random.default_rng(0).poisson(means) + 1.0 * (name == "gamma")
    problem = Problem(np.eye(4).repeat(20, axis=0)[:, 1:], y, Loss(name, 1.5))
    found = np.exp(problem.margins(optimum(problem).model))[::20]
    np.testing.assert_allclose(found, y.reshape(4, 20).mean(axis=1), 1e-6)


def test_the_negative_binomial_is_scipys():
    y, u, loss = np.arange(9.0), np.linspace(3, -2, 9), Loss("negative_binomial", 0.4)
    perfect, fitted = (
        stats.nbinom.logpmf(y, 1 / 0.4, 1 / (1 + 0.4 * mean)) for mean in (y, np.exp(u))
    )
    np.testing.assert_allclose(loss.value(y, u), perfect - fitted)
    below, at, above = (loss.value(y, u + h) for h in (-1e-4, 0, 1e-4))
    differences = (above - below) / 2e-4, (above - 2 * at + below) / 1e-8
    np.testing.assert_allclose(loss.derivatives(y, u), differences, 1e-5)


@pytest.mark.parametrize("class_weight", [{1: 3.0}, "balanced"])
@pytest.mark.parametrize("name", ["log_loss", "softmax"])
def test_class_weights_without_an_intercept(name, class_weight):
    options = {"class_weight": class_weight, "fit_intercept": False}
    problem = replace(generated(dense_rows(ROWS, 5) + 1, name), alpha=ALPHA, **options)
    peer = linear_model.LogisticRegression(C=1 / ALPHA / problem.n_rows, **TIGHT)
    assert_agrees(
        problem, Model.of(peer.set_params(**options).fit(problem.X, problem.y))
    )


def test_a_proportion_is_two_weighted_rows():
    X, y = dense_rows(ROWS, 5), np.random.default_rng(0).integers(0, 5, ROWS) / 4
    peer = linear_model.LogisticRegression(C=C, **TIGHT)
    peer.fit(np.vstack([X, X]), np.repeat([1, 0], ROWS), np.append(y, 1 - y))
    assert_agrees(Problem(X, y, Loss("log_loss"), alpha=ALPHA), Model.of(peer))


def test_hinge_takes_each_class_against_the_rest():
    X, y = dense_rows(ROWS, 5), np.arange(ROWS) % 3.0
    X[:, :3] += np.eye(3)[y.astype(int)]
    peers = [svm.SVC(C=C, kernel="linear", tol=1e-8).fit(X, y == k) for k in range(3)]
    coefs, intercepts = zip(*map(Model.of, peers), strict=True)
    rival = Model(np.column_stack(coefs), np.array(intercepts))
    assert_agrees(Problem(X, y, Loss("hinge"), alpha=ALPHA), rival, 1e-4)


@pytest.mark.parametrize("columns", [6, 400])
@pytest.mark.parametrize("positive", [False, True])
def test_scale_is_a_penalty_on_standardised_columns(positive, columns):
    raw = generated(
        dense_rows(ROWS, columns) * np.geomspace(0.1, 10, columns), "squared_error"
    )
    options = {"penalty_factor": "scale", "bounds": (0, None) if positive else None}
    problem = replace(raw, alpha=ALPHA, l1_ratio=0.5, **options)
    peer = linear_model.ElasticNet(ALPHA, positive=positive, **TIGHT)
    peer.fit(raw.X / (scales := raw.X.std(axis=0)), raw.y)
    assert_agrees(problem, Model(peer.coef_ / scales, peer.intercept_))


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
def test_bounds_agree_with_bounded_least_squares(store):
    raw = generated(dense_rows(ROWS, 5) + 1, "squared_error")
    lower, upper = np.array([[0.5, -np.inf, 0, -0.01, -9], [2, -0.5, 9, 0.01, 9]])
    box = np.append(lower, -np.inf), np.append(upper, np.inf)
    found = optimize.lsq_linear(np.c_[raw.X, np.ones(ROWS)], raw.y, box, "bvls").x
    problem = replace(raw, X=store(raw.X), bounds=(lower, upper))
    assert_agrees(problem, Model(np.clip(found[:-1], lower, upper), found[-1]))
    assert problem.objective(Model(np.zeros(5), 0)) == np.inf


@pytest.mark.parametrize("upper", [None, 0.9])
@pytest.mark.parametrize("signal", [1, 1e6])
def test_a_quantile_with_l1_agrees_with_a_linear_programme(signal, upper):
    rng = np.random.default_rng(0)
    X, factors = rng.lognormal(size=(60, 4)), np.array([0, 0, 1, 2.0])
    y = signal * X[:, 0] + X[:, 1] + X[:, 2] + rng.normal(size=60)
    uppers = np.array([np.inf, *[upper or np.inf] * 3])
    options = {"penalty_factor": factors, "bounds": (None, uppers)}
    problem = Problem(X, y, Loss("quantile", 0.8), alpha=ALPHA, l1_ratio=1, **options)
    # Coefficients, intercept and residuals, each as a positive and a negative part.
    A = np.c_[X, np.ones(60), np.eye(60)]
    costs = [np.r_[ALPHA * factors, 0, np.full(60, q / 60)] for q in (0.8, 0.2)]
    bounds = [(0, most) for most in np.r_[uppers, np.full(61 + 65, np.inf)]]
    parts = optimize.linprog(np.ravel(costs), None, None, np.c_[A, -A], y, bounds).x
    found = parts[:5] - parts[65:70]
    assert_agrees(problem, Model(found[:4], found[4]), 1e-4)
