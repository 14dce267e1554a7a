import numpy as np
import pytest
import reference
from samples import sample, weights_and_offsets
from scipy.special import expit
from sklearn.metrics import mean_tweedie_deviance

import isgd
from isgd.model.losses import Loss, LossCode

losses = pytest.mark.parametrize("loss", reference.LOSSES, ids=str)


@losses
def test_objective(loss):
    X, y = sample(loss)
    rows = weights_and_offsets(len(y))
    model = isgd.ImplicitSGD(loss, 0.3, alpha=0.02, l1_ratio=0.25).fit(X, y)
    w, weight = model.coef_, rows["sample_weight"]
    values = reference.loss_value(loss, y, X @ w + model.intercept_ + rows["offset"])
    penalty = 0.005 * abs(w).sum() + 0.015 * w @ w / 2
    expected = weight @ values / np.count_nonzero(weight) + penalty
    assert model.objective(X, y, **rows) == pytest.approx(expected, rel=1e-12)


@losses
def test_predictions(loss):
    X, y = sample(loss)
    offset = np.linspace(-30, 30, len(y))
    model = isgd.ImplicitSGD(loss, 0.3).fit(X, y)
    u = X @ model.coef_ + model.intercept_ + offset
    links = {"log_loss": expit(u), "hinge": u > 0}
    log_links = ["poisson", "gamma", isgd.Tweedie(1.4), isgd.NegativeBinomial(0.6)]
    links |= dict.fromkeys(log_links, np.exp(u))
    np.testing.assert_allclose(model.decision_function(X, offset=offset), u, rtol=1e-12)
    np.testing.assert_allclose(
        model.predict(X, offset=offset), links.get(loss, u), rtol=1e-12
    )


def test_tweedie_is_half_the_deviance():
    X, y = sample("poisson")
    model = isgd.ImplicitSGD(isgd.Tweedie(1.7), 0.1).fit(X, y)
    deviance = mean_tweedie_deviance(y, model.predict(X), power=1.7)
    assert model.objective(X, y) == pytest.approx(deviance / 2, rel=1e-12)


def test_log_loss_at_extreme_margins():
    X, offset = np.zeros((2, 1)), [-1000.0, 1000.0]
    model = isgd.ImplicitSGD("log_loss", 0.1, fit_intercept=False).fit(X, [0, 1])
    assert model.predict(X, offset=offset).tolist() == [0, 1]
    assert model.objective(X, [1, 0], offset=offset) == 1000


@pytest.mark.parametrize(
    ("loss", "label"),
    [
        ("log_loss", -1),
        ("log_loss", 1.01),
        ("poisson", -1e-9),
        ("gamma", 0),
        (isgd.Tweedie(1.5), -1),
        (isgd.NegativeBinomial(0.5), -1),
        ("hinge", -1),
        ("hinge", 0.5),
    ],
    ids=str,
)
def test_labels_outside_the_range_are_refused(loss, label):
    X, y = sample(loss)
    model = isgd.ImplicitSGD(loss, 0.1).fit(X, y)
    y[11] = label
    for call in (model.fit, model.partial_fit, model.objective):
        with pytest.raises(ValueError, match=r"\by\b.*row 11"):
            call(X, y)
    with pytest.raises(ValueError, match=r"\by\b"):
        model.learn_one(X[11], y[11])
    assert model.n_updates_ == len(y)


@pytest.mark.parametrize("family", [-1, 99])
def test_an_unknown_family_is_refused(family):
    class Unknown(Loss):
        name, code = "unknown", LossCode(family)

    with pytest.raises(ValueError, match=f"no loss of family {family}"):
        isgd.ImplicitSGD(Unknown(), 0.1).fit(*sample())
