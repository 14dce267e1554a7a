"""What a user sees of an optimizer besides its update rule."""

import _thread
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from samples import IN_PLACE_LAYOUTS, assert_same_model, parameters, sample
from scipy import sparse

import isgd

optimizers = pytest.mark.parametrize(
    "kind", [isgd.ImplicitSGD, isgd.SGD, isgd.GradientDescent]
)


def visits(rows, **fit):
    """How often each row is learned: a visit moves the row's own column by 1."""
    model = isgd.SGD(isgd.Quantile(0.5), 2.0, fit_intercept=False)
    return model.fit(
        sparse.eye_array(rows, format="csr"), np.full(rows, 1e6), **fit
    ).coef_


def visiting_order(rows, **fit):
    """The time of each row's visit, read from the rate 1 / t."""
    model = isgd.SGD("squared_error", isgd.InverseTime(1), fit_intercept=False)
    model.fit(sparse.eye_array(rows, format="csr"), np.ones(rows), **fit)
    return np.rint(1 / model.coef_)


@pytest.mark.parametrize("rows", [1, 2, 3, 17, 256, 257, 100_003])
def test_a_shuffled_epoch_visits_each_row_once(rows):
    assert np.array_equal(visits(rows, epochs=2), np.full(rows, 2))


def test_shuffling_mixes_rows_and_depends_on_the_seed():
    first, second = (visiting_order(10_000, random_state=seed) for seed in (0, 1))
    for other in (np.arange(10_000), np.roll(first, 1), np.roll(first, 100), second):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.04


def test_each_epoch_is_shuffled_anew():
    X, y = sample()
    order = np.argsort(visiting_order(len(y)))
    once = isgd.SGD("squared_error", 0.1).partial_fit(X[order], y[order])
    assert_same_model(isgd.SGD("squared_error", 0.1).fit(X, y), once)
    twice = isgd.SGD("squared_error", 0.1).fit(X, y, epochs=2)
    assert not np.allclose(twice.coef_, once.partial_fit(X[order], y[order]).coef_)


def test_replace_draws_rows_uniformly():
    counts = visits(20_000, replace=True)
    assert counts.sum() == 20_000
    shares = np.bincount(counts.astype(int))[:3] / 20_000
    np.testing.assert_allclose(shares, np.exp(-1) * np.array([1, 1, 0.5]), atol=0.015)


def test_history_has_a_row_for_each_epoch():
    X, y = sample(columns=20)
    model = isgd.ImplicitSGD(
        "squared_error", isgd.InverseTime(9, 20), alpha=0.03, l1_ratio=1
    )
    history = model.fit(X, y, epochs=3).history_
    np.testing.assert_allclose(history["rate"], 9 / (20 + len(y) * np.arange(1, 4)))
    assert 0 < history["nonzeros"][-1] == np.count_nonzero(model.coef_) < 20


def test_partial_fit_continues_after_fit():
    X, y = sample()
    model = isgd.ImplicitSGD("squared_error", isgd.InverseTime(1), average=True)
    model.fit(X, y, shuffle=False).partial_fit(X, y)
    whole = isgd.ImplicitSGD("squared_error", isgd.InverseTime(1), average=True)
    assert_same_model(model, whole.fit(X, y, shuffle=False, epochs=2))


def test_an_unfinished_batch_waits_for_the_next_call():
    X, y = sample(rows=10)
    model = isgd.SGD("squared_error", 0.1, batch_size=4)
    assert model.fit(X, y).n_updates_ == 3
    assert model.partial_fit(X, y).n_updates_ == 5
    assert model.partial_fit(X[:2], y[:2]).n_updates_ == 6


def test_gradient_descent_reaches_the_ridge_solution():
    X, y = sample()
    model = isgd.GradientDescent("squared_error", 0.5, momentum=0.8, alpha=0.1)
    Z = np.column_stack([X, np.ones(len(y))])
    exact = np.linalg.solve(
        Z.T @ Z / len(y) + np.diag([0.1] * 6 + [0]), Z.T @ y / len(y)
    )
    np.testing.assert_allclose(
        parameters(model.fit(X, y, epochs=300)), exact, atol=1e-10
    )


@optimizers
def test_coefficients_once_read_do_not_change(kind):
    X, y = sample()
    model = kind("squared_error", 0.1).fit(X, y)
    earlier, values = model.coef_, model.coef_.tolist()
    assert model.partial_fit(X, y).coef_.tolist() != values
    assert earlier.tolist() == values


@optimizers
def test_progress_bar_appears_only_on_request(kind, capsys):
    quiet = kind("squared_error", 0.1).fit(*sample(), epochs=2)
    assert capsys.readouterr() == ("", "")
    assert_same_model(
        kind("squared_error", 0.1).fit(*sample(), epochs=2, progress=True), quiet, 0
    )
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("columns", [6, 300_000])
def test_ctrl_c_stops_a_fit_and_leaves_a_usable_model(columns):
    """Here each row sweeps all columns, so a wide epoch takes minutes."""
    X = sparse.eye_array(2_000_000, columns, format="csr")
    y = np.ones(X.shape[0])
    model = isgd.SGD("squared_error", 0.01, momentum=0.5, alpha=1e-6, l1_ratio=1)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.fit(X, y, epochs=100_000)
    timer.join()
    assert np.isfinite(model.partial_fit(X[:10], y[:10]).predict(X[:10])).all()


@pytest.mark.parametrize("layout", IN_PLACE_LAYOUTS)
def test_rows_are_read_in_place(layout):
    X, y = sample(rows=50_000, columns=12, density=1)
    X = IN_PLACE_LAYOUTS[layout](X)
    model = isgd.ImplicitSGD("squared_error", 0.1, alpha=0.01, average=True)
    tracemalloc.start()
    model.fit(X, y, epochs=2).partial_fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 16 * len(y)


def test_optimizers_do_not_import_scikit_learn():
    script = (
        "import sys, isgd\n"
        "isgd.ImplicitSGD('poisson', 1.0).fit([[1.0]], [2.0]).predict([[1.0]])\n"
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
