"""Momentum changes the way to the optimum of an L1 problem, and not the optimum."""

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

import isgd

_rng = np.random.default_rng(0)
X = _rng.standard_normal((200, 6))
Y = X @ [2, -1, 0.5, 0.1, 0, 0] + 1 + 0.3 * _rng.standard_normal(200)

pytestmark = pytest.mark.parametrize(
    "inertia",
    [{}, {"momentum": 0.9}, {"momentum": 0.5, "nesterov": True}],
    ids=["plain", "momentum", "nesterov"],
)


def exact(l1_ratio):
    return ElasticNet(0.2, l1_ratio=l1_ratio, tol=1e-14).fit(X, Y)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_gradient_descent_reaches_the_elastic_net(inertia, l1_ratio):
    model = isgd.GradientDescent(
        "squared_error", 0.1, alpha=0.2, l1_ratio=l1_ratio, **inertia
    ).fit(X, Y, epochs=1000)
    best = exact(l1_ratio)
    np.testing.assert_allclose(model.coef_, best.coef_, atol=1e-9)
    assert np.array_equal(model.coef_ == 0, best.coef_ == 0)
    w = best.coef_
    penalty = 0.2 * (l1_ratio * abs(w).sum() + (1 - l1_ratio) * w @ w / 2)
    least = np.mean((Y - best.predict(X)) ** 2) / 2 + penalty
    assert model.objective(X, Y) == pytest.approx(least)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("l1_method", ["cumulative", "subgradient"])
@pytest.mark.parametrize("batch_size", [1, 20])
@pytest.mark.parametrize("falls", ["with time", "with a power"])
def test_sgd_nears_the_elastic_net(inertia, l1_ratio, l1_method, batch_size, falls):
    scale = 1 - inertia.get("momentum", 0)
    rate = isgd.InverseTime(4 * scale, 100)
    if falls == "with a power":
        rate = isgd.InversePower(0.3 * scale, 0.6)
    penalty = {"alpha": 0.2, "l1_ratio": l1_ratio, "l1_method": l1_method}
    model = isgd.SGD("squared_error", rate, batch_size=batch_size, **penalty, **inertia)
    model.fit(X, Y, epochs=400)
    np.testing.assert_allclose(model.coef_, exact(l1_ratio).coef_, atol=0.02)


@pytest.mark.parametrize(("period", "error"), [(1, 1e-9), (3, 0.02)])
def test_gravity_is_an_l1_penalty(inertia, period, error):
    rule = isgd.TruncatedGradient(0.2, period=period)
    model = isgd.GradientDescent("squared_error", 0.005, truncation=rule, **inertia)
    model.fit(X, Y, epochs=6000)
    np.testing.assert_allclose(model.coef_, exact(1).coef_, atol=error)
