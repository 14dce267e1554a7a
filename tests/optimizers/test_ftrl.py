"""FTRL against the algorithm as its paper states it."""

import pickle

import numpy as np
import pytest
import reference
from samples import (
    IN_PLACE_LAYOUTS,
    assert_same_model,
    parameters,
    sample,
    weights_and_offsets,
)
from scipy import sparse

import isgd


def leader(loss, X, y, sample_weight, offset, rate, beta=1.0, l1=0.0, l2=0.0):
    """Coefficients and then the intercept."""
    X = np.column_stack([X, np.ones(len(y))])
    penalised = np.arange(X.shape[1]) < X.shape[1] - 1
    z, n, w = np.zeros((3, X.shape[1]))
    for x, label, s, shift in zip(X, y, sample_weight, offset, strict=True):
        g = -s * reference.score(loss, label, x @ w + shift) * x
        z += g - (np.sqrt(n + g**2) - np.sqrt(n)) / rate * w
        n += g**2
        active = abs(z) > l1 * penalised
        precision = (beta + np.sqrt(n)) / rate + l2 * penalised
        w = np.zeros_like(w)
        w[active] = (np.sign(z) * l1 * penalised - z)[active] / precision[active]
    return w


@pytest.mark.parametrize("loss", reference.LOSSES, ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"l1": 0.4, "l2": 2.0, "beta": 0.3}, {"beta": 0.0}], ids=str
)
def test_follows_the_paper(loss, options):
    X, y = sample(loss, rows=60, columns=21, density=0.2)
    rows = weights_and_offsets(60)
    expected = leader(loss, X, y, **rows, rate=0.3, **options)
    for store in IN_PLACE_LAYOUTS.values():
        model = isgd.FTRL(loss, 0.3, **options).partial_fit(store(X), y, **rows)
        np.testing.assert_allclose(parameters(model), expected, atol=1e-10)
        assert np.array_equal(parameters(model) == 0, expected == 0)
        assert model.n_updates_ == np.count_nonzero(rows["sample_weight"])


def test_rows_chunks_pickles_and_epochs_agree():
    X, y = sample("log_loss")
    whole = isgd.FTRL("log_loss", 0.5, l1=0.1).fit(X, y, epochs=2, shuffle=False)
    pieces = isgd.FTRL("log_loss", 0.5, l1=0.1)
    for x, label in zip(X, y, strict=True):
        pieces = pickle.loads(pickle.dumps(pieces.learn_one(x, label)))
    for rows in np.split(np.arange(len(y)), [1, 1, 17]):
        pieces.partial_fit(X[rows], y[rows])
    assert_same_model(pieces, whole, tolerance=0)
    assert pieces.history_["loss"] == pytest.approx(whole.history_["loss"].mean())


def test_the_penalty_weighs_against_the_sum_of_losses():
    X, y = sample(rows=200)
    model = isgd.FTRL("squared_error", 0.5, l1=1.0, l2=3.0).fit(X, y)
    w, losses = model.coef_, (y - model.predict(X)) ** 2 / 2
    expected = (losses.sum() + abs(w).sum() + 1.5 * w @ w) / 200
    assert model.objective(X, y) == pytest.approx(expected)


def test_coef_init_is_where_it_starts():
    model = isgd.FTRL("squared_error", 0.5, l1=0.2, l2=1.0, fit_intercept=False)
    model.fit([[1.0, 0.0]], [2.0], coef_init=[2.0, -3.0])
    assert parameters(model) == pytest.approx([2, -3, 0])
    with pytest.raises(ValueError, match="coef_init"):
        isgd.FTRL("squared_error", 0.5, beta=0).fit([[1.0]], [2.0], coef_init=[1.0])


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("value", "error"), [(np.nan, ValueError), (1e200, isgd.DivergenceError)]
)
def test_a_refused_call_changes_nothing(store, value, error):
    X, y = sample(rows=10, columns=400, density=0.01)
    model, twin = (isgd.FTRL("squared_error", 0.5).fit(X, y) for _ in range(2))
    bad = X.copy()
    bad[7, 3] = value
    with pytest.raises(error, match="row 7"):
        model.partial_fit(store(bad), y)
    with pytest.raises(error):
        model.learn_one(bad[7], y[7])
    assert_same_model(model.partial_fit(X, y), twin.partial_fit(X, y), tolerance=0)


def test_a_finite_blow_up_is_reported():
    X, y = sample()
    with pytest.raises(isgd.DivergenceError, match="the loss rose"):
        isgd.FTRL("squared_error", 1.0).fit(1e6 * X, y)


@pytest.mark.parametrize(
    "option",
    [{"learning_rate": isgd.InverseTime(1)}, {"beta": -1}, {"l1": np.nan}, {"l2": "1"}],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        isgd.FTRL("log_loss", **{"learning_rate": 0.1} | option)
