"""Each picture shows the model's own numbers, on the Axes that it is given."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from samples import sample

import isgd
from isgd import plot


@pytest.fixture
def ax():
    return plt.subplots()[1]


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def test_only_the_plots_import_matplotlib():
    script = """
import sys, isgd
isgd.ISGDRegressorCV(alphas=2, cv=2).fit([[0], [1], [2], [3]], [0, 1, 2, 4])
assert "matplotlib" not in sys.modules
isgd.plot.history
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_history_of_optimizers_and_estimators(ax):
    X, y = sample("poisson", rows=200)
    optimizer = isgd.ImplicitSGD("poisson", 0.05).fit(X, y, epochs=7)
    assert plot.history(optimizer, ax=ax) is ax
    assert np.array_equal(ax.lines[0].get_ydata(), optimizer.history_["loss"])
    estimator = isgd.ISGDRegressor("poisson").fit(X, y)
    gaps = plot.history(estimator).lines[0].get_ydata()
    np.testing.assert_allclose(gaps, estimator.history_["gap"], atol=1e-20)


def test_a_path_names_its_largest_coefficients_and_draws_the_deviance(ax):
    X, _ = sample(rows=200, columns=4)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = isgd.ISGDRegressorCV(alphas=6).fit(frame, X @ [1, 9, 0.5, -4])
    assert plot.path(model, labels=2, ax=ax) is ax
    named = [text.get_text() for text in ax.get_legend().get_texts()]
    assert named == ["b", "d", "held-out deviance"]
    assert np.array_equal(lines(ax)["d"].get_ydata(), model.coef_path_[:, 3])
    assert len(ax.collections[0].get_segments()) == 2
    assert np.array_equal(ax.figure.axes[1].lines[0].get_ydata(), -model.mean_scores_)


def test_a_softmax_path_names_the_classes():
    X, _ = sample(rows=200, columns=3)
    model = isgd.ISGDClassifierCV(alphas=[0.1, 0.01], cv=2, scoring="accuracy")
    ax = plot.path(model.fit(X, X.argmax(axis=1)), labels=9)
    assert np.array_equal(lines(ax)["2: x2"].get_ydata(), model.coef_path_[:, 2, 2])


def test_coefficients_show_the_clearest_with_their_intervals(ax):
    X, noise = sample(rows=300, columns=4)
    model = isgd.ISGDRegressor(inference=True).fit(X, X @ [0, 20, 0, -9] + noise)
    assert plot.coefficients(model, level=0.8, top=2, ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x1", "x3"]
    bars = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(bars, model.conf_int(0.8)[[2, 4]])


def test_learning_rates_mark_where_explicit_steps_diverge(ax):
    X, y = sample(rows=300)
    assert plot.learning_rates(X, y, rates=[0.01, 100], average=True, ax=ax) is ax
    expected = [
        isgd.ImplicitSGD("squared_error", rate, average=True).fit(X, y).objective(X, y)
        for rate in (0.01, 100)
    ]
    np.testing.assert_allclose(lines(ax)["implicit"].get_ydata(), expected)
    assert np.isnan(lines(ax)["explicit"].get_ydata()).tolist() == [False, True]
    assert lines(ax)["explicit, diverged"].get_xdata().tolist() == [100]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.history(isgd.ISGDRegressor()), "history_"),
        (lambda: plot.path(isgd.ISGDRegressor().fit(*sample())), "ISGDRegressorCV"),
        (lambda: plot.coefficients(isgd.ISGDRegressor().fit(*sample())), "inference"),
        (lambda: plot.learning_rates(*sample(), rates=[]), "rates"),
    ],
)
def test_a_refused_call_opens_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not plt.get_fignums()
