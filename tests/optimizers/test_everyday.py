"""Searches, scores and the history, as users call them."""

import pickle

import numpy as np
import pytest
from samples import sample
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import isgd

KINDS = pytest.mark.parametrize(
    "kind", [isgd.ImplicitSGD, isgd.SGD, isgd.GradientDescent, isgd.FTRL]
)


@KINDS
@pytest.mark.parametrize(
    ("loss", "scoring"),
    [("poisson", None), ("log_loss", "neg_log_loss"), ("hinge", "accuracy")],
)
def test_a_search_finds_the_rate_that_a_loop_finds(kind, loss, scoring):
    X, y = sample(loss, rows=300)
    y = y if loss == "poisson" else y.round()
    rates, options = [1e-4, 3e-2], {"scoring": scoring, "cv": 3, "error_score": "raise"}
    search = GridSearchCV(kind(loss, 1.0), {"learning_rate": rates}, **options)
    scores = [
        cross_val_score(kind(loss, rate), X, y, params={"epochs": 3}, **options).mean()
        for rate in rates
    ]
    search.fit(X, y, epochs=3)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], scores)
    best = kind(loss, rates[np.argmax(scores)]).fit(X, y, epochs=3)
    assert np.array_equal(search.predict(X), best.predict(X))


def test_a_pipeline_gives_probabilities():
    X, y = sample("log_loss", rows=300)
    model = make_pipeline(StandardScaler(), isgd.ImplicitSGD("log_loss", 0.1)).fit(X, y)
    ones = model.predict(X)
    np.testing.assert_allclose(
        model.predict_proba(X), np.column_stack([1 - ones, ones])
    )
    assert not hasattr(clone(model)[-1], "coef_")
    for loss in ("hinge", "poisson"):
        assert not hasattr(isgd.SGD(loss, 0.1), "predict_proba")


@pytest.mark.parametrize(
    ("loss", "oracle"),
    [
        ("squared_error", metrics.r2_score),
        ("poisson", lambda *a, **k: metrics.d2_tweedie_score(*a, power=1, **k)),
        ("log_loss", metrics.d2_log_loss_score),
        ("hinge", metrics.accuracy_score),
    ],
)
def test_scores_agree_with_scikit_learn(loss, oracle):
    X, y = sample(loss, rows=300)
    y, weight = y.round(), np.arange(300) % 3
    model = isgd.ImplicitSGD(loss, 0.05).fit(X, y)
    expected = oracle(y, model.predict(X), sample_weight=weight)
    assert model.score(X, y, sample_weight=weight) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_score_needs_the_offset_of_training(method):
    X, y = sample("poisson", rows=100)
    model = getattr(isgd.SGD("poisson", 0.01), method)(X, y, offset=X[:, 0] / 9)
    with pytest.raises(ValueError, match="trained with an offset"):
        pickle.loads(pickle.dumps(model)).score(X, y)


@KINDS
def test_new_options_keep_the_weights(kind):
    X, y = sample(rows=100)
    model = kind("squared_error", 0.05).fit(X, y + 3, epochs=9)
    before = model.predict(X)
    for bad in ({"learning_rate": -1}, {"rate": 1}):
        with pytest.raises(ValueError, match="rate"):
            model.set_params(**bad)
    assert model.set_params(learning_rate=0.05).n_updates_ > 0
    model.set_params(learning_rate=1e-9).partial_fit(X, y - 50)
    np.testing.assert_allclose(model.predict(X), before, atol=1e-4)
    fresh = kind("squared_error", 1e-9).fit(X, y)
    assert np.array_equal(model.fit(X, y).coef_, fresh.coef_)


@pytest.mark.parametrize("average", [False, True])
def test_records_hold_the_objective_of_the_reported_model(average, tmp_path):
    X, y = sample("poisson", rows=120)
    options = {"alpha": 0.1, "average": average}
    model = isgd.ImplicitSGD("poisson", 0.2, **options)
    history = model.fit(X, y, epochs=2, shuffle=False, records_per_epoch=3).history_
    stream = isgd.ImplicitSGD("poisson", 0.2, **options)
    expected = [
        stream.partial_fit(X[rows], y[rows]).objective(X, y)
        for rows in np.split(np.arange(120), 3) * 2
    ]
    np.testing.assert_allclose(history["objective"], expected, 1e-8)
    np.testing.assert_allclose(history["epoch"], np.arange(1, 7) / 3)
    assert history["loss"].mean() == pytest.approx(stream.history_["loss"][0])
    model.save(tmp_path / "model.npz")
    assert np.array_equal(isgd.load(tmp_path / "model.npz").history_, history)
    assert len(model.partial_fit(X, y).history_) == 7


@pytest.mark.parametrize("records", [None, 4])
@pytest.mark.parametrize("rate", [3.0, 1e30])
def test_a_divergence_carries_its_history(rate, records):
    X, y = sample(rows=100)
    with pytest.raises(isgd.DivergenceError) as caught:
        model = isgd.SGD("squared_error", rate, batch_size=25)
        model.fit(X, y, epochs=99, records_per_epoch=records)
    losses = pickle.loads(pickle.dumps(caught.value)).history_["loss"]
    assert not losses[-1] < 2 * np.mean(y * y)
    assert not hasattr(model, "coef_")
