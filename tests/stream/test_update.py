"""The kernels against the update of docs/streams.md, written out in NumPy."""

import math

import numpy as np
import pytest
import reference
from scipy import optimize, sparse
from scipy.special import expit

import isgd

MEANS = {"squared_error": lambda u: u, "log_loss": expit}


def implicit_step(loss, y, margin, kappa, weight=1.0):
    """The move that solves move = weight * score(margin + move * kappa), and h."""
    far = weight * (y - MEANS[loss](margin))
    move = optimize.brentq(
        lambda move: weight * (y - MEANS[loss](margin + move * kappa)) - move,
        -abs(far) * 1.01,
        abs(far) * 1.01,
    )
    mean = MEANS[loss](margin + move * kappa)
    return move, weight * (mean * (1 - mean) if loss == "log_loss" else 1)


def narrow_steps(X, y, alpha):
    """Logistic loss. The kernel solves only now and then, and this at every row."""
    size = X.shape[1]
    H, target, theta = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    weight, exposure, curvature = 1.0, 0.0, 0.0
    for t, (x, label) in enumerate(zip(X, y, strict=True), 1):
        power = 3 * (t - 1) / (t + 99)
        weight *= 1 + power / t / (1 + (t - 1) / (145 + 5 * size))
        age = t / (size + 1)
        scales = H.diagonal() / curvature if curvature else np.ones(size)
        scales = np.clip(scales, 1 / (1 + (age / 10) ** 3), 1)
        damping = weight * scales / (1 + age / 20) / (1 + theta**2)
        damping *= 1 + 4 / (1 + age)
        inverse = np.linalg.inv(H + np.diag(damping + alpha * exposure))
        theta = inverse @ target
        if t == 3:
            H, target, exposure, curvature = 0 * H, 0 * target, 0.0, 0.0
        move, h = implicit_step("log_loss", label, x @ theta, x @ inverse @ x, weight)
        theta += move * inverse @ x
        H += h * np.outer(x, x)
        target += (move + h * x @ theta) * x
        exposure, curvature = exposure + weight, curvature + h
    return theta


def wide_steps(loss, X, y, alpha):
    """Dense rows without an intercept. Returns the model and its predictions."""
    p = X.shape[1]
    dual, precision, squares = np.zeros((3, p))
    mean, present, emphasis, review = np.zeros((4, p)), 0.0, 1.0, 0
    boost, slope, squared_slope, predictions = 0.0, 0.0, 0.0, []
    w = inverse_mean = scales = np.zeros(p)
    for t, (x, label) in enumerate(zip(X, y, strict=True), 1):
        predictions.append(x @ w)
        gradient = (
            (label - MEANS[loss](x @ w)) * (x * w) @ (mean[2] * scales * inverse_mean)
        )
        emphasis *= 1 + 2 / t
        limit = squares * (10 if present > 8 * emphasis else 1000) if t > 1 else np.inf
        squares = squares + np.minimum(emphasis * x * x, limit)
        present += emphasis
        scales = squares / present
        if t >= review:
            if squared_slope:
                boost -= 0.3 * slope / math.sqrt(squared_slope * (1 + 100 / t))
            boost, slope, width = min(max(boost, 0), 4), 0.0, 1 + p * (t - 1) / t
            damping = 0.15 * math.sqrt(width) * math.exp(boost)
            memory = 0.1 * width * math.exp(boost / 2)
            power = min(16, 0.7 + 20 * p * (t > 1) / t)
            review = t + 1 + min(t / 8, 255)

        inverse = 1 / (precision + damping * scales + alpha * (t - 1))
        move, h = implicit_step(loss, label, x @ (dual * inverse), x @ (x * inverse))
        dual += move * x
        added = h * x * x * np.minimum(1, memory * scales * inverse)
        dual += added * dual * inverse
        precision += added

        state = np.array(np.broadcast_arrays(dual, precision, damping, alpha * t))
        mean += (state - mean) * ((1 + power) / (t + 1 + power) if t > 1 else 1)
        inverse_mean = 1 / (mean[1] + mean[2] * scales + mean[3])
        w = mean[0] * inverse_mean
        if squared_slope:
            gradient = np.clip(
                gradient, *10 * math.sqrt(squared_slope / t) * np.r_[-1, 1]
            )
        slope, squared_slope = slope + gradient, squared_slope + gradient**2
    return w, np.array(predictions)


def rows(loss, n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    u = X @ rng.normal(0, 2 / math.sqrt(n_columns), n_columns)
    if loss == "log_loss":
        return X, (rng.random(n_rows) < expit(u)) * 1.0
    return X, u + rng.standard_normal(n_rows)


def stream(loss, **options):
    return isgd.ISGDRegressor(loss, fit_intercept=False, half_life=math.inf, **options)


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize(
    ("loss", "atol"), [("squared_error", 1e-10), ("log_loss", 2e-3)]
)
def test_wide_steps(loss, atol, alpha, store):
    """The kernel finds a logistic step's root only to about 1%."""
    X, y = rows(loss, 400, 70)
    coef, predictions = wide_steps(loss, X, y, alpha)
    model = stream(loss, alpha=alpha).partial_fit(store(X), y)
    np.testing.assert_allclose(model.coef_, coef, atol=atol)
    progressive = reference.loss_value(loss, y, predictions).mean()
    assert model.progressive_loss_ == pytest.approx(progressive, abs=atol)


@pytest.mark.parametrize("alpha", [0, 0.02])
def test_narrow_steps(alpha):
    """The standard errors are 0.05. The last rows are late enough to wait."""
    X, y = rows("log_loss", 3000, 5)
    model = stream("log_loss", alpha=alpha).partial_fit(X, y)
    np.testing.assert_allclose(model.coef_, narrow_steps(X, y, alpha), atol=5e-3)


@pytest.mark.parametrize("half_life", [math.inf, 500, 10])
@pytest.mark.parametrize("alpha", [0, 0.3])
def test_narrow_least_squares_is_the_weighted_fit(half_life, alpha):
    X, y = rows("squared_error", 3000, 2)
    y += X[:, 0] * np.linspace(0, 3, 3000)
    model = isgd.ISGDRegressor(alpha=alpha, half_life=half_life).partial_fit(X, y)
    Z, weight = np.c_[X, np.ones(3000)], 0.5 ** (np.arange(3000)[::-1] / half_life)
    H = Z.T * weight @ Z + np.diag([1, 1, 0]) * alpha * weight.sum()
    expected = np.linalg.solve(H, Z.T @ (weight * y))
    atol = 1e-3 if half_life > 10 or not alpha else 0.02
    np.testing.assert_allclose([*model.coef_, model.intercept_], expected, atol=atol)
