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
    np.testing.assert_allclose(gaps, [1, *estimator.history_["gap"]], atol=1e-16)


def test_one_epoch_is_a_curve(ax):
    X, y = sample(rows=2000)
    model = isgd.ImplicitSGD("squared_error", 0.002).fit(X, y)
    epochs, losses = plot.history(model, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(epochs, np.arange(1, 11) / 10)
    assert losses.mean() == pytest.approx(model.history_["loss"][0])
    assert plot.history(model.partial_fit(X, y)).lines[0].get_xdata()[-1] == 2


def test_runs_are_named_by_what_differs(ax):
    X, y = sample(rows=50)
    for momentum, label in ((0, None), (0.5, None), (0.5, None), (0.9, "_a $1 or $2")):
        model = isgd.SGD("squared_error", 0.01, momentum=momentum)
        plot.history(
            model.fit(X, y, records_per_epoch=5), label=label, optimum=0, ax=ax
        )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "momentum=0",
        "momentum=0.5, run 2",
        "momentum=0.5, run 3",
        "\N{ZERO WIDTH SPACE}_a \\$1 or \\$2",
    ]
    assert np.array_equal(ax.lines[3].get_ydata(), model.history_["objective"])
    assert ax.get_yscale() == "log"


def test_a_divergence_can_be_drawn(ax):
    with pytest.raises(isgd.DivergenceError) as caught:
        isgd.GradientDescent("squared_error", 2.5).fit(*sample(), epochs=99)
    losses = plot.history(caught.value, ax=ax).lines[0].get_ydata()
    assert len(losses) > 2
    assert losses[-1] > 10 * losses[0]


def test_a_path_names_its_largest_coefficients_and_draws_the_deviance(ax):
    X, _ = sample(rows=200, columns=4)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = isgd.ISGDRegressorCV(alphas=6).fit(frame, X @ [1, 9, 0.5, -4])
    assert plot.path(model, labels=2, ax=ax) is ax
    named = [text.get_text() for text in ax.get_legend().get_texts()]
    assert named == ["b", "d", "held-out deviance"]
    expected = model.coef_path_[:, 3] * X[:, 3].std()
    np.testing.assert_allclose(lines(ax)["d"].get_ydata(), expected)
    assert len(ax.collections[0].get_segments()) == 2
    assert np.array_equal(ax.figure.axes[1].lines[0].get_ydata(), -model.mean_scores_)


def test_a_loaded_path_ignores_units_and_marks_the_choice(tmp_path):
    X, y = sample(rows=200, columns=3)
    model, drawn = isgd.ISGDRegressorCV(alphas=9, l1_ratio=[0, 1], rule="1se"), []
    for units in (1, [1e-4, 1, 1e6]):
        model.fit(X * units, y).save(tmp_path / "model.npz")
        ax = plot.path(isgd.load(tmp_path / "model.npz"))
        drawn.append([lines(ax)[name].get_ydata() for name in ("x0", "x1", "x2")])
    np.testing.assert_allclose(*drawn, atol=1e-3)
    assert ax.lines[-1].get_xdata()[0] == model.alpha_
    assert f"l1_ratio={model.l1_ratio_:g}" in ax.get_xlabel()
    bars = np.array(ax.figure.axes[1].collections[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(np.ptp(bars, axis=1), 2 * model.score_errors_)


def test_a_softmax_path_names_the_classes():
    X, _ = sample(rows=200, columns=3)
    model = isgd.ISGDClassifierCV(alphas=[0.1, 0.01], cv=2, scoring="accuracy")
    ax = plot.path(model.fit(X, X.argmax(axis=1)), labels=9, standardize=False)
    assert np.array_equal(lines(ax)["2: x2"].get_ydata(), model.coef_path_[:, 2, 2])


def test_coefficients_show_the_clearest_with_their_intervals(ax):
    X, noise = sample(rows=300, columns=4)
    model = isgd.ISGDRegressor(inference=True).fit(X, X @ [0, 20, 0, -9] + noise)
    assert plot.coefficients(model, level=0.8, top=2, standardize=False, ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x1", "x3"]
    bars = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(bars, model.conf_int(0.8)[[2, 4]])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_units_do_not_change_the_coefficients_picture(method):
    X, y = sample(rows=500, columns=3)
    models = [
        getattr(isgd.ISGDRegressor(inference=True), method)(X * units, y)
        for units in (1 / X.std(axis=0), [1e-4, 1, 1e6])
    ]
    for model in models:
        bars = np.array(plot.coefficients(model).collections[0].get_segments())
        np.testing.assert_allclose(bars[:, :, 0], models[0].conf_int()[1:], 1e-3)


@pytest.mark.parametrize("inference", [False, True])
def test_relativities_are_ratios_of_the_groups_means(inference, ax):
    rng = np.random.default_rng(0)
    band = rng.choice(
        ["$0 to $5", "$5 to $9", "more", "rare"], 400, p=[0.4, 0.3, 0.27, 0.03]
    )
    frame, y = pd.DataFrame({"band": band}), rng.poisson(3, 400)
    model = isgd.ISGDRegressor("poisson", inference=inference).fit(frame, y)
    plot.relativities(model, "band", top=3, ax=ax).figure.canvas.draw()
    means = pd.Series(y).groupby(band).mean().to_numpy()[:3]
    np.testing.assert_allclose(ax.lines[1].get_xdata(), means / means[0], 1e-3)
    assert ax.get_yticklabels()[0].get_text() == r"band=\$0 to \$5 (base)"
    if inference:
        table = model.coef_table(exponentiate=True)[["lower", "upper"]]
        bars = np.array(ax.collections[0].get_segments())[:, :, 0]
        np.testing.assert_allclose(bars, table[1:4])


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
        (lambda: plot.relativities(isgd.ISGDRegressor().fit(*sample()), 0), "factors"),
        (lambda: plot.learning_rates(*sample(), rates=[]), "rates"),
    ],
)
def test_a_refused_call_opens_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not plt.get_fignums()
