"""Each equivalence with scikit-learn that docs/migrating.md claims."""

import numpy as np
import pytest
from sklearn import linear_model as sk
from sklearn.feature_selection import SelectFromModel

import isgd
from isgd import ISGDClassifier, ISGDRegressor

rng = np.random.default_rng(0)
X, WEIGHT = rng.normal(size=(200, 4)), rng.uniform(1, 5, 200)
Y = X @ [1, -0.5, 0.2, 0] + rng.normal(size=200)
AMOUNTS, LABELS, N = np.exp(Y / 2), Y > 0, WEIGHT.sum()
TIGHT = {"tol": 1e-10, "max_iter": 10_000}
EXACT = {
    "logistic": (
        sk.LogisticRegression(C=0.1, **TIGHT),
        ISGDClassifier(alpha=10 / N),
        LABELS,
    ),
    "softmax": (
        sk.LogisticRegression(C=0.1, **TIGHT),
        ISGDClassifier(alpha=10 / N),
        np.digitize(Y, [-1, 1]),
    ),
    "ridge": (sk.Ridge(50), ISGDRegressor(alpha=50 / N), Y),
    "lasso": (sk.Lasso(0.1, **TIGHT), ISGDRegressor(alpha=0.1, l1_ratio=1), Y),
    "elastic net": (
        sk.ElasticNet(0.1, l1_ratio=0.3, **TIGHT),
        ISGDRegressor(alpha=0.1, l1_ratio=0.3),
        Y,
    ),
    "poisson": (
        sk.PoissonRegressor(**TIGHT),
        ISGDRegressor("poisson", alpha=1),
        AMOUNTS,
    ),
    "gamma": (sk.GammaRegressor(**TIGHT), ISGDRegressor("gamma", alpha=1), AMOUNTS),
    "tweedie": (
        sk.TweedieRegressor(power=1.5, **TIGHT),
        ISGDRegressor(isgd.Tweedie(1.5), alpha=1),
        AMOUNTS,
    ),
    "quantile": (
        sk.QuantileRegressor(quantile=0.7, alpha=0.05),
        ISGDRegressor(isgd.Quantile(0.7), alpha=0.05, l1_ratio=1),
        Y,
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_solvers(name):
    theirs, ours, y = EXACT[name]
    ours.set_params(tol=1e-6 if name == "quantile" else 1e-10).fit(X, y, WEIGHT)
    np.testing.assert_allclose(ours.coef_, theirs.fit(X, y, WEIGHT).coef_, atol=1e-3)


@pytest.mark.parametrize("weight", [np.ones(200), WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("penalty", "alpha", "l1_ratio"),
    [("l2", 0.1, 0), ("l1", 0.1, 1), ("elasticnet", 0.1, 0.3), (None, 0, 0)],
)
@pytest.mark.parametrize("loss", ["squared_error", "huber", "hinge", "log_loss"])
def test_sgd(loss, penalty, alpha, l1_ratio, weight):
    theirs, ours, y = sk.SGDClassifier, ISGDClassifier(loss), LABELS
    if loss in ("squared_error", "huber"):
        theirs, y = sk.SGDRegressor, Y
        ours = ISGDRegressor(isgd.Huber(0.7) if loss == "huber" else loss)
    steps = {
        "learning_rate": "invscaling",
        "eta0": 0.2 if y is LABELS else 0.05,
        "power_t": 0.5,
        "tol": None,
    }
    theirs = theirs(loss, penalty=penalty, alpha=0.1, l1_ratio=0.3, epsilon=0.7)
    theirs.set_params(**steps, max_iter=2000, random_state=0)
    ours.set_params(alpha=alpha / weight.mean(), l1_ratio=l1_ratio, tol=1e-6)
    for model in (theirs, ours):
        model.fit(X, y, sample_weight=weight)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=0.02)


@pytest.mark.parametrize(("l1_ratio", "factor"), [(1, np.std), (0, np.var)])
def test_a_penalty_factor_stands_for_the_scaler(l1_ratio, factor):
    raw = X * [1, 10, 0.1, 100]
    theirs = sk.Lasso(0.1, **TIGHT) if l1_ratio else sk.Ridge(0.1 * len(X))
    expected = theirs.fit(raw / raw.std(0), Y).coef_
    for given in (factor(raw, axis=0), "scale"):
        ours = ISGDRegressor(
            alpha=0.1, l1_ratio=l1_ratio, penalty_factor=given, tol=1e-10
        )
        np.testing.assert_allclose(
            ours.fit(raw, Y).coef_ * raw.std(0), expected, atol=1e-4
        )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ISGDRegressor(alpha=0.1, l1_ratio=1), sk.Lasso(0.1)),
        (isgd.ISGDRegressorCV(alphas=[0.1], l1_ratio=[1]), sk.Lasso(0.1)),
        (ISGDRegressor(alpha=0.1), sk.Ridge(20)),
    ],
)
def test_selection_keeps_the_same_columns(ours, theirs):
    found, expected = (SelectFromModel(one).fit(X, Y) for one in (ours, theirs))
    assert found.get_support().tolist() == expected.get_support().tolist()
