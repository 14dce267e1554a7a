"""Streams with outliers, skewed columns, drift and sorted rows."""

import math
import warnings

import numpy as np
import pytest
import reference
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone

import isgd
from isgd import ISGDClassifier, ISGDRegressor

# A wide stream is a narrow one with 80 levels of no effect beside it.
either_width = pytest.mark.parametrize("wide", [False, True], ids=["narrow", "wide"])
ROBUST = [isgd.Huber(1.0), isgd.Quantile(0.5), isgd.Quantile(0.9)]


def padded(X, wide):
    if not wide:
        return X
    n = len(X)
    levels = sparse.csr_array((np.ones(n), np.arange(n) % 80, np.arange(n + 1)))
    return sparse.hstack([sparse.csr_array(X), levels], format="csr")


def labels(loss, u, rng):
    if loss == "log_loss":
        return (rng.random(len(u)) < expit(u)) * 1.0
    if loss == "poisson":
        return rng.poisson(np.exp(u)) * 1.0
    if loss == "gamma":
        return rng.gamma(2, np.exp(u) / 2)
    return u + rng.standard_normal(len(u))


def drawn(loss, n_rows, coef=(1, 2), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, len(coef)))
    return X, labels(loss, X @ coef, rng)


def learn(model, X, y, **rows):
    if isinstance(model, ISGDClassifier):
        rows["classes"] = [0, 1]
    return model.partial_fit(X, y, **rows)


def estimator(loss, **options):
    return (ISGDClassifier if loss == "log_loss" else ISGDRegressor)(loss, **options)


def slopes(model):
    return model.coef_.ravel()[:2]


def gap(model, X, y, weight=None):
    def objective(fitted, X):
        u = X @ fitted.coef_.ravel() + fitted.intercept_
        return np.average(reference.loss_value(model.loss, y, u), weights=weight)

    best, constant = (objective(clone(model).fit(Z, y, weight), Z) for Z in (X, 0 * X))
    return (objective(model, X) - best) / (constant - best)


# Outliers.


@either_width
@pytest.mark.parametrize("options", [{}, {"alpha": 0}], ids=str)
@pytest.mark.parametrize("value", [999_999, -1e4, 300])
@pytest.mark.parametrize("row", [0, 1, 2, 9, 5000])
def test_an_outlier_that_agrees_with_the_model_does_no_harm(row, value, options, wide):
    X, y = drawn("log_loss", 60_000)
    X[row, 0], y[row] = value, value > 0
    model = learn(ISGDClassifier(**options), padded(X, wide), y)
    np.testing.assert_allclose(slopes(model), [1, 2], atol=0.15 if wide else 0.06)


def test_a_rare_column_recovers_from_an_outlier_in_its_first_row():
    X, y = drawn("log_loss", 100_000)
    X[np.arange(len(X)) % 10 != 9, 0] = 0
    y = labels("log_loss", X @ [1, 2], np.random.default_rng(1))
    X[9, 0], y[9] = 1e4, 1
    np.testing.assert_allclose(slopes(learn(ISGDClassifier(), X, y)), [1, 2], atol=0.1)


@either_width
@pytest.mark.parametrize("row", [0, 1, 5])
@pytest.mark.parametrize("loss", ["poisson", "gamma", *ROBUST], ids=str)
def test_an_outlying_label_among_the_first_rows(loss, row, wide):
    X, y = drawn(loss, 50_000, (0.5, -0.3))
    y[row] = 999
    model = ISGDRegressor(loss).partial_fit(padded(X, wide), y)
    exact = ISGDRegressor(loss).fit(X, y)
    np.testing.assert_allclose(slopes(model), exact.coef_, atol=0.06)


@either_width
@pytest.mark.parametrize("row", [0, 5])
@pytest.mark.parametrize("loss", ["poisson", *ROBUST], ids=str)
def test_an_outlier_among_the_first_rows(loss, row, wide):
    X, y = drawn(loss, 50_000, (-0.5, 0.3))
    X[row, 0], y[row] = 999, 0 if loss == "poisson" else -500
    model = ISGDRegressor(loss).partial_fit(padded(X, wide), y)
    np.testing.assert_allclose(slopes(model), [-0.5, 0.3], atol=0.04)


def one_heavy_row(loss, label, row, heaviest=1e6):
    X, y = drawn(loss, 20_000, (0.5, -0.3))
    weight = np.ones(len(y))
    weight[row], y[row] = heaviest, label
    return X, y, weight


@pytest.mark.parametrize("heaviest", [1e3, 1e6])
@pytest.mark.parametrize("row", [0, 1, 5, 50])
@pytest.mark.parametrize(
    ("loss", "label"),
    [
        *((loss, 2) for loss in ["squared_error", "poisson", "gamma", *ROBUST]),
        *[("poisson", 0), ("log_loss", 0), ("log_loss", 1)],
    ],
    ids=str,
)
def test_one_early_row_outweighs_the_rest(loss, label, row, heaviest):
    X, y, weight = one_heavy_row(loss, label, row, heaviest)
    # The lighter row pins a high quantile until late, so its optimum is on the move.
    limit = 0.15 if (loss, heaviest) == (ROBUST[2], 1e3) else 0.03
    assert gap(learn(estimator(loss), X, y, sample_weight=weight), X, y, weight) < limit


@pytest.mark.parametrize("row", [0, 50, 19_000])
@pytest.mark.parametrize("heaviest", [1, 130])
def test_a_row_that_the_sums_hide_is_not_saved(row, heaviest, tmp_path):
    X, y, weight = one_heavy_row("poisson", 1, row, heaviest)
    ISGDRegressor("poisson").partial_fit(X, y, weight).save(tmp_path / "m")
    assert X[row, 0].tobytes() not in (tmp_path / "m").read_bytes()


def test_a_heavy_row_is_saved_and_counts_in_the_errors(tmp_path):
    X, y, weight = one_heavy_row("log_loss", 1, 50, 3000)
    model = ISGDClassifier(inference=True)
    whole, exact = learn(clone(model), X, y, sample_weight=weight), clone(model)
    for rows in np.split(np.arange(len(y)), [1, 50, 51, 5000]):
        learn(model, X[rows], y[rows], sample_weight=weight[rows]).save(tmp_path / "m")
        model = isgd.load(tmp_path / "m")
    assert np.array_equal(model.coef_, whole.coef_)
    ratios = model.standard_errors_ / exact.fit(X, y, weight).standard_errors_
    assert ratios.min() > 1 and ratios.max() < 1.5


@pytest.mark.parametrize("n_columns", [2, 70])
@pytest.mark.parametrize("weights", ["a light first row", "lognormal", "by class"])
def test_weighted_rows_get_the_errors_of_fit(weights, n_columns):
    X, y = drawn("log_loss", 50_000, np.resize([0.2, -0.1], n_columns))
    weight = {
        "a light first row": np.append(0.01, np.ones(len(y) - 1)),
        "lognormal": np.random.default_rng(1).lognormal(0, 1, len(y)),
        "by class": 1 + 19 * y,
    }[weights]
    model = ISGDClassifier(inference=True)
    errors = learn(clone(model), X, y, sample_weight=weight).standard_errors_
    ratios = errors / model.fit(X, y, weight).standard_errors_
    assert np.median(ratios) == pytest.approx(1, abs=0.05 if n_columns == 2 else 0.3)


def test_a_half_life_forgets_a_heavy_row():
    X, y, weight = one_heavy_row("poisson", 0, 50)
    model = ISGDRegressor("poisson", half_life=500).partial_fit(X, y, weight)
    np.testing.assert_allclose(slopes(model), [0.5, -0.3], atol=0.08)


@pytest.mark.parametrize("shape", [1.5, 2.5])
def test_pareto_counts(shape):
    X, _ = drawn("poisson", 50_000)
    y = np.floor(
        np.random.default_rng(1).pareto(shape, len(X)) * np.exp(X @ [0.5, -0.3])
    )
    assert gap(ISGDRegressor("poisson").partial_fit(X, y), X, y) < 0.01


def covers(seed, loss, sigma, slope, outlier):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, sigma, 10_000)
    x[seed] = outlier or x[seed]
    y = labels(loss, slope * (x - 1), rng)
    model = learn(estimator(loss, inference=True), x[:, None], y)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        error = model.standard_errors_[1]  # none counts as a miss
    return abs(model.coef_.item() - slope) < 1.96 * error


@pytest.mark.parametrize(
    "cases",
    [
        [("poisson", 2, -1, None), ("log_loss", 2, 1, None)],
        [("poisson", 3, -1, None), ("log_loss", 3, 1, None)],
        [("log_loss", 0.5, 1, 1e5), ("poisson", 0.5, -1, 1e3)],
    ],
    ids=["skewed columns", "very skewed columns", "outliers"],
)
def test_intervals_cover(cases):
    covered = [covers(seed, *case) for case in cases for seed in range(200)]
    assert 0.92 <= np.mean(covered) <= 0.97


@either_width
@pytest.mark.parametrize(("loss", "slope"), [("poisson", -1), ("log_loss", 1)])
@pytest.mark.parametrize("seed", range(3))
def test_a_skewed_column(loss, slope, seed, wide):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 2, (20_000, 1))
    model = learn(
        estimator(loss), padded(x, wide), labels(loss, slope * (x[:, 0] - 1), rng)
    )
    assert slopes(model)[0] == pytest.approx(slope, abs=0.1 if wide else 0.06)


@either_width
@pytest.mark.parametrize("is_base", [False, True])
@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_a_separated_coefficient_gets_no_interval(loss, is_base, wide):
    X, y = drawn(loss, 5000, (0, 0.5))
    group = X[:, 0] > 1.5
    X[:, 0], y[group] = group ^ is_base, 0
    X = np.c_[X, np.random.default_rng(1).standard_normal((5000, 70 * wide))]
    model = learn(estimator(loss, inference=True), X, y)
    with pytest.warns(RuntimeWarning, match="Separates the labels"):
        lower = model.conf_int()[:3, 0]
    assert np.isnan(lower).tolist() == [is_base, True, False]


# Drift.

CHANGES = {
    "a unit shrinks": (lambda X: X * [1e-3, 1], [1000, 2]),
    "a unit grows": (lambda X: X * [1e3, 1], [1e-3, 2]),
    "a level moves": (lambda X: X + np.array([1000, 0]), [1, 2]),
    "all signs flip": (lambda X: -X, [-1, -2]),
}


@either_width
@pytest.mark.parametrize(
    "loss", ["log_loss", "squared_error", isgd.Huber(1.0)], ids=str
)
@pytest.mark.parametrize("change", CHANGES)
def test_it_recovers_from_a_change_and_says_so_once(change, loss, wide):
    (changed, expected), (X, y), cut = CHANGES[change], drawn(loss, 120_000), 100_000
    X[cut:] = changed(X[cut:])
    X = padded(X, wide)
    model = learn(estimator(loss), X[:cut], y[:cut])
    before = model.recent_loss_
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in np.split(np.arange(cut, len(y)), 10):
            learn(model, X[rows], y[rows])
    # Rows in a larger unit may rule the fit to all rows, which is then the best.
    if caught or change != "a unit grows":
        (warning,) = caught
        assert (warning.category, warning.filename) == (isgd.DriftWarning, __file__)
    assert model.recent_loss_ < 1.15 * before
    np.testing.assert_allclose(slopes(model), expected, rtol=0.25)


def test_softmax_follows_a_change_of_classes():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30_000, 3))
    y = (3 * X + rng.gumbel(size=X.shape)).argmax(axis=1)
    y[25_000:] = (y[25_000:] + 1) % 3
    with pytest.warns(isgd.DriftWarning):
        model = ISGDClassifier().partial_fit(X, y, classes=[0, 1, 2])
    assert model.score(X[25_000:], y[25_000:]) > 0.75


@pytest.mark.parametrize("inference", [False, True])
def test_events_warn_of_drift_too(inference):
    X, y = drawn("squared_error", 1500)
    y[1000:] += 10
    model = ISGDRegressor(inference=inference).partial_fit(X[:1000], y[:1000])
    with pytest.warns(isgd.DriftWarning) as caught:
        for x, label in zip(X[1000:], y[1000:], strict=True):
            model.learn_one(x, label)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.predict_one([0, 0]) == pytest.approx(10, abs=0.5)


@either_width
@pytest.mark.filterwarnings("ignore::isgd.DriftWarning")
def test_chunks_and_saves_change_no_bit_while_it_follows_drift(wide, tmp_path):
    X, y = drawn("log_loss", 6000)
    X[3000:] *= -1
    X, model = padded(X, wide), ISGDClassifier()
    for rows in np.split(np.arange(6000), [1, 1501, 3010, 3333, 5000]):
        learn(model, X[rows], y[rows]).save(tmp_path / "model.npz")
        model = isgd.load(tmp_path / "model.npz")
    whole = learn(ISGDClassifier(), X, y)
    assert model.coef_[0, 1] < -1
    assert np.array_equal(model.coef_, whole.coef_)
    assert model.recent_loss_ == whole.recent_loss_


@pytest.mark.parametrize("half_life", ["auto", 200])
@pytest.mark.filterwarnings("ignore::isgd.DriftWarning")
def test_intervals_are_refused_while_recent_rows_count_for_more(half_life):
    X, y = drawn("squared_error", 4000)
    y[2000:] *= -1
    model = ISGDRegressor(inference=True, half_life=half_life).partial_fit(X, y)
    with pytest.raises(isgd.InferenceError, match=r"half_life=math\.inf"):
        model.conf_int()


@either_width
@pytest.mark.parametrize("loss", ["log_loss", "poisson", isgd.Quantile(0.5)], ids=str)
def test_a_half_life_forgets_in_silence(loss, wide):
    X, y = drawn(loss, 150_000, (0.5, -0.5))  # so long that the weights are rescaled
    X[140_000:] *= -1
    model = learn(estimator(loss, half_life=1000), padded(X, wide), y)
    np.testing.assert_allclose(slopes(model), [-0.5, 0.5], atol=0.15)


@pytest.mark.parametrize("half_life", [0, -1, math.nan, "never", None, True])
def test_a_bad_half_life_is_refused(half_life):
    with pytest.raises(ValueError, match="half_life"):
        ISGDRegressor(half_life=half_life).partial_fit(*drawn("squared_error", 9))


def test_recent_loss_covers_the_last_one_or_two_thousand_rows():
    X, y = drawn("squared_error", 3500)
    model = ISGDRegressor().partial_fit(X[:2000], y[:2000])
    early = 2000 * model.progressive_loss_
    late = 3500 * model.partial_fit(X[2000:], y[2000:]).progressive_loss_ - early
    assert model.recent_loss_ == pytest.approx(late / 1500)


@pytest.mark.parametrize(
    "loss", ["log_loss", "poisson", "squared_error", *ROBUST], ids=str
)
def test_shuffled_rows_give_no_warning(loss):
    for seed in range(40):
        X, y = drawn(loss, 2000, (1, -0.5, 0), seed)
        X[:, 2] = np.exp(2 * X[:, 2])
        model = learn(estimator(loss), X, y)
        assert np.array_equal(
            model.coef_, learn(estimator(loss, half_life=math.inf), X, y).coef_
        )


# Sorted rows.


def curved(loss, n_rows=20_000):
    """Correlated raw columns, and a truth that no linear model holds."""
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((n_rows, 8)) + rng.standard_normal((n_rows, 1))
    y = labels(loss, 0.3 * Z[:, :4].sum(axis=1) / 2 + 0.3 * np.sin(Z[:, 0]), rng)
    return (Z + np.arange(8) * 100) * np.geomspace(1e-3, 1e3, 8), y


@pytest.mark.parametrize("key", ["a column", "y"])
def test_least_squares_is_exact_in_any_order(key):
    X, y = curved("squared_error", 50_000)
    order = np.argsort(y if key == "y" else X[:, 0])
    model = ISGDRegressor(half_life=math.inf).partial_fit(X[order], y[order])
    assert gap(model, X, y) < 1e-5


@pytest.mark.parametrize("loss", ["log_loss", "poisson", "gamma"])
def test_other_losses_are_close_when_sorted_by_a_column(loss):
    X, y = curved(loss)
    model = estimator(loss, alpha=0, half_life=math.inf)
    assert gap(learn(clone(model), X, y), X, y) < 1e-3
    order = np.argsort(X[:, 0])
    assert gap(learn(model, X[order], y[order]), X, y) < 0.05


@pytest.mark.parametrize("key", ["a column", "y", "y, falling"])
@pytest.mark.parametrize("loss", ["log_loss", "poisson", "squared_error"])
def test_a_sorted_file_is_close_to_the_fit_or_warns(loss, key):
    X, y = curved(loss)
    order = np.argsort({"a column": X[:, 0], "y": y}.get(key, -y), kind="stable")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = learn(estimator(loss), X[order], y[order])
    assert [warning.category for warning in caught] == [isgd.DriftWarning] or (
        gap(model, X, y) < 0.02
    )


def test_a_few_rows_that_are_separated_by_chance_do_not_blow_up():
    rng, losses = np.random.default_rng(0), []
    for _ in range(100):
        X = rng.normal(5, 2, (220, 3))
        y = (X - 5) @ [1, -1, 0.5] + rng.logistic(size=220) > 0
        model = isgd.ISGDClassifier().partial_fit(X[:20], y[:20], classes=[False, True])
        losses.append(-model.predict_log_proba(X[20:])[range(200), y[20:] * 1].mean())
    assert np.mean(losses) < 0.5 and max(losses) < 1.2
