"""Standard errors against statsmodels, against their formula and against the truth."""

import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import LAYOUTS, parameters, sample, targets, weights_and_offsets
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import isgd
from isgd import InferenceError, ISGDClassifier, ISGDRegressor

FAMILIES = {
    "squared_error": sm.families.Gaussian(),
    "log_loss": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    isgd.Tweedie(1.4): sm.families.Tweedie(var_power=1.4),
}


def inferring(loss="squared_error", **options):
    return ISGDRegressor(loss, inference=True, cov_type="HC0", **options)


def announced(by_fit, reason):
    return pytest.warns(RuntimeWarning, match=reason) if by_fit else nullcontext()


def hc0(loss, X, y, sample_weight=None, offset=None, intercept=True):
    weight = np.ones(len(y)) if sample_weight is None else sample_weight
    kept, offset = weight > 0, np.zeros(len(y)) if offset is None else offset
    X = sm.add_constant(X) if intercept else X
    return sm.GLM(
        y[kept], X[kept], FAMILIES[loss], offset=offset[kept], var_weights=weight[kept]
    ).fit(cov_type="HC0", tol=1e-12)


@pytest.mark.parametrize("loss", FAMILIES, ids=str)
@pytest.mark.parametrize("extras", [{}, weights_and_offsets(400)], ids=["plain", "all"])
def test_a_fit_agrees_with_statsmodels(loss, extras):
    X, y = sample(loss, rows=400)
    X = X * np.logspace(-3, 3, 6) + [0, 0, 50, 0, 0, 0]
    model, expected = inferring(loss).fit(X, y, **extras), hc0(loss, X, y, **extras)
    np.testing.assert_allclose(model.standard_errors_, expected.bse, rtol=1e-4)
    shift = (model.conf_int(0.8) - expected.conf_int(0.2)) / expected.bse[:, None]
    assert abs(shift).max() < 1e-3


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("density", [0.05, 0.8])
def test_layout_changes_nothing(layout, density):
    X, y = sample("poisson", rows=600, density=density)
    errors = inferring("poisson").fit(LAYOUTS[layout](X), y).standard_errors_
    np.testing.assert_allclose(errors, hc0("poisson", X, y).bse, rtol=1e-4)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_timestamp_loses_no_digits(layout, method):
    X, y = sample(rows=3000, density=1)
    near, far = (
        getattr(inferring(), method)(layout(X + level * np.eye(6)[0]), y)
        for level in (0, 1e9)
    )
    np.testing.assert_allclose(
        far.standard_errors_[1:], near.standard_errors_[1:], 1e-3
    )


def test_threads_sum_to_the_same_errors():
    X, y = sample("poisson", rows=100_000, columns=8)
    one, two = (inferring("poisson", n_jobs=n).fit(X, y) for n in (1, 2))
    np.testing.assert_allclose(two.standard_errors_, one.standard_errors_, rtol=1e-5)


def test_no_intercept_has_no_error():
    X, y = sample(rows=200)
    model = inferring(fit_intercept=False).fit(X, y)
    expected = hc0("squared_error", X, y, intercept=False).bse
    np.testing.assert_allclose(model.standard_errors_, [0, *expected], rtol=1e-6)
    assert "intercept" not in model.summary()


@pytest.mark.parametrize(
    "model",
    [
        ISGDClassifier(alpha=0.05, inference=True, tol=1e-20),
        ISGDClassifier(alpha=0.05, penalty_factor=[0, 1, 9], inference=True, tol=1e-20),
        inferring(isgd.Huber(0.4), tol=1e-20),
    ],
    ids=["ridge", "factors", "huber"],
)
def test_errors_measure_each_rows_influence(model):
    """The infinitesimal jackknife, from refits alone."""
    X, y = sample(model.loss, rows=50, columns=3)
    weight = np.random.default_rng(0).uniform(0.5, 2, 50)

    model.set_params(cov_type="HC0")

    def estimate(weight):
        model.fit(X, y, weight)
        return np.append(model.intercept_, model.coef_)

    moved = np.array([estimate(weight * (1 + 1e-4 * row)) for row in np.eye(50)])
    expected = np.linalg.norm((moved - estimate(weight)) / 1e-4, axis=0)
    np.testing.assert_allclose(model.standard_errors_, expected, rtol=2e-3)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_unit_of_the_weights_does_not_matter(method):
    X, y = sample(rows=300)
    weight = weights_and_offsets(300)["sample_weight"]
    one, other = (getattr(inferring(), method)(X, y, weight * k) for k in (1, 1e9))
    np.testing.assert_allclose(one.standard_errors_, other.standard_errors_, rtol=1e-6)


def test_the_summary_names_columns_and_gives_their_numbers():
    X, y = sample("log_loss", rows=500, columns=2)
    frame = pd.DataFrame(X, columns=["age", "income"])
    model = ISGDClassifier(alpha=0, inference=True, cov_type="HC0")
    model.fit(frame, np.where(y, "yes", "no"))
    expected, text = hc0("log_loss", X, y), model.summary(0.9)
    (line,) = [line for line in text.splitlines() if line.startswith("age")]
    numbers = [expected.params, expected.bse, expected.tvalues, expected.pvalues]
    np.testing.assert_allclose(
        [float(cell.strip("<")) for cell in line.split()[1:]],
        np.column_stack([*numbers, expected.conf_int(0.1)])[1],
        atol=6e-3,
    )
    assert repr(text) == text
    assert "95%" in text
    assert "penalised" not in text
    assert "penalised" in model.set_params(alpha=0.01).fit(frame, y).summary()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("factor", [None, "scale", [1, 2, 3]])
def test_auto_means_no_penalty(method, factor):
    X, y = sample("log_loss", rows=300, columns=3)
    classes = {"classes": [0, 1]} if method == "partial_fit" else {}
    auto, none = (
        getattr(ISGDClassifier(inference=True, **options), method)(X, y, **classes)
        for options in ({"penalty_factor": factor}, {"alpha": 0})
    )
    np.testing.assert_allclose(auto.conf_int(), none.conf_int(), rtol=1e-9)
    assert auto.alpha == "auto"
    assert "penalised" not in auto.summary()


def test_the_default_classifier_covers_a_large_effect_of_few_rows():
    rng, covered = np.random.default_rng(0), []
    exposed = (np.arange(2000) < 25)[:, None]
    for _ in range(200):
        y = rng.random(2000) < expit(4 * exposed[:, 0] - 3)
        low, high = ISGDClassifier(inference=True).fit(exposed, y).conf_int()[1]
        covered.append(low < 4 < high)
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("model", "shape", "reason"),
    [
        (ISGDRegressor(), (50, 3), "inference=True"),
        (inferring(alpha=0.01, l1_ratio=0.5), (50, 3), "L1"),
        (inferring(alpha=1.0), (6, 5), "too many for 6 rows"),
        (inferring(alpha=1.0), (5, 2001), "2001 columns are too many"),
    ],
)
def test_invalid_intervals_are_refused_with_the_reason(model, shape, reason, method):
    X, y = sample(rows=shape[0], columns=shape[1])
    with announced(model.inference and method == "fit", reason):
        model = getattr(ISGDRegressor(**model.get_params()), method)(X, y)
    with pytest.raises(InferenceError, match=reason):
        model.conf_int()
    assert not hasattr(model, "standard_errors_")
    assert reason in " ".join(model.summary().split())
    assert "std err" not in model.summary()


@pytest.mark.parametrize(
    ("loss", "reason"), [("log_loss", "softmax"), ("hinge", "smooth")]
)
def test_a_stream_of_several_classes_is_refused_but_listed(loss, reason):
    X, _ = sample(rows=60)
    model = ISGDClassifier(loss, inference=True)
    model.partial_fit(X, np.arange(60) % 3, classes=[0, 1, 2])
    with pytest.raises(InferenceError, match=reason):
        model.conf_int()
    assert "2: x5" in model.summary()


def test_a_kink_is_refused_for_classes_and_on_a_stream():
    X, y = sample(rows=60)
    with announced(True, "not smooth"):
        hinge = ISGDClassifier("hinge", alpha=1, inference=True).fit(
            X, np.arange(60) % 3
        )
    for model in (hinge, inferring(isgd.Quantile()).partial_fit(X, y)):
        with pytest.raises(InferenceError, match="not smooth"):
            model.conf_int()


@pytest.mark.parametrize("alpha", [0, "auto"])
def test_only_the_collinear_columns_lose_their_errors(alpha):
    X, y = sample("log_loss", rows=4000, columns=4)
    wide = np.column_stack([X, X[:, 0] - 3 * X[:, 1], np.zeros(4000)])
    model = ISGDClassifier(alpha=alpha, inference=True).fit(wide, y)
    with pytest.warns(
        RuntimeWarning, match=r"Collinear or constant \(x0, x1, x4, x5\)"
    ):
        errors = model.standard_errors_
    assert np.flatnonzero(np.isnan(errors)).tolist() == [1, 2, 5, 6]
    expected = hc0("log_loss", X, y).bse
    np.testing.assert_allclose(errors[[0, 3, 4]], expected[[0, 3, 4]], rtol=1e-2)
    assert "nan" not in model.summary()
    assert (model.set_params(alpha=0.1).fit(wide[:, :-1], y).standard_errors_ > 0).all()


@pytest.mark.parametrize(
    "model",
    [inferring("poisson"), inferring("log_loss"), ISGDClassifier(inference=True)],
    ids=["poisson", "logistic", "auto"],
)
def test_a_column_that_separates_has_no_error(model):
    X, y = sample(model.loss, rows=2000, columns=3)
    rare = np.isin(np.arange(2000), np.flatnonzero(y == 0)[:40])
    model.fit(np.column_stack([X, rare]), y)
    with pytest.warns(RuntimeWarning, match=r"Separates the labels \(x3\)"):
        errors = model.standard_errors_
    expected = hc0(model.loss, X[~rare], y[~rare]).bse
    np.testing.assert_allclose(errors, [*expected, np.nan], rtol=2e-2)


@pytest.mark.parametrize("alpha", [0, "auto"])
def test_separable_classes_have_no_errors(alpha):
    x = np.linspace(-1, 1, 20)[:, None]
    with pytest.warns(ConvergenceWarning):
        model = ISGDClassifier(alpha=alpha, inference=True).fit(x, x[:, 0] > 0)
    with pytest.raises(InferenceError, match="separable"):
        model.conf_int()


def test_bad_requests():
    X, y = sample()
    with pytest.raises(NotFittedError):
        inferring().summary()
    with pytest.raises(ValueError, match="level"):
        inferring().fit(X, y).conf_int(95)
    for method in (ISGDRegressor.fit, ISGDRegressor.partial_fit):
        with pytest.raises(ValueError, match="inference"):
            method(ISGDRegressor(inference="yes"), X, y)
    refitted = inferring().fit(X, y).set_params(inference=False).fit(X, -y)
    assert not hasattr(refitted, "standard_errors_")


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "poisson"])
@pytest.mark.parametrize("n_fitted", [0, 2000])
def test_a_streams_intervals_cover_the_truth(loss, n_fitted):
    rng, truth = np.random.default_rng(0), np.array([0.2, 0.5, -0.3, 0.0, 0.1])
    scores = []
    for _ in range(100):
        X = rng.standard_normal((6000, 4))
        y = targets(loss, truth[0] + X @ truth[1:], rng)
        model = inferring(loss)
        if n_fitted:
            model.fit(X[:n_fitted], y[:n_fitted])
        model.partial_fit(X[n_fitted:], y[n_fitted:])
        estimate = np.append(model.intercept_, model.coef_)
        scores.append((estimate - truth) / model.standard_errors_)
    assert 0.88 < np.sqrt(np.mean(np.square(scores))) < 1.1


@pytest.mark.parametrize("loss", ["poisson", "gamma", isgd.Tweedie(1.4)], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_wild_early_margin_is_forgotten(loss, sign):
    X, y = sample(loss, rows=20_000, columns=1, density=1)
    X[:3, 0], y[:3] = [0, 1e-4, sign], [1, 5, 1]
    errors = inferring(loss).partial_fit(X, y).standard_errors_
    assert (errors < 2 * hc0(loss, X, y).bse).all()


def test_a_stream_that_is_still_far_off_says_so():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 1)) + 0.01 * rng.standard_normal((5000, 2))
    X = np.hstack([X, rng.standard_normal((5000, 70))])  # too wide for exact steps
    model = inferring().partial_fit(X, X[:, :2] @ [50, -50] + rng.normal(0, 0.1, 5000))
    low, high = model.conf_int()[1]
    assert model.coef_[0] < 40
    assert low < 50 < high


@pytest.mark.parametrize("alpha", ["auto", 0.05])
def test_a_penalised_stream_is_near_the_penalised_fit(alpha):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 3))
    y = rng.random(20_000) < expit(X @ [1, -2, 0])
    model = ISGDClassifier(alpha=alpha, penalty_factor=[1, 2, 3], inference=True)
    streamed = model.partial_fit(X, y, classes=[False, True]).standard_errors_[1:]
    distance = model.coef_ - model.fit(X, y).coef_
    expected = np.hypot(model.standard_errors_[1:], distance[0])
    np.testing.assert_allclose(streamed, expected, rtol=0.2)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("density", [0.08, 0.8])
def test_chunks_looks_and_saves_change_nothing(layout, density, tmp_path):
    X, y = sample("poisson", rows=900, density=density)
    X, extras = layout(X), weights_and_offsets(900)
    whole, model = (
        inferring("poisson").partial_fit(X, y, **extras),
        inferring("poisson"),
    )
    for part in map(slice, [0, 1, 1, 500, 700], [1, 1, 500, 700, 900]):
        model.partial_fit(X[part], y[part], *(one[part] for one in extras.values()))
        model.summary()
        model.save(tmp_path / "model.npz")
        model = pickle.loads(pickle.dumps(isgd.load(tmp_path / "model.npz")))
    np.testing.assert_allclose(model.standard_errors_, whole.standard_errors_, 1e-8)
    plain = ISGDRegressor("poisson").partial_fit(X, y, **extras)
    assert np.array_equal(model.coef_, plain.coef_)


@pytest.mark.parametrize("flags", [(False, True), (True, False), (True, False, True)])
def test_rows_that_inference_missed_are_noticed(flags):
    model = ISGDRegressor()
    for flag in flags:
        model.set_params(inference=flag).partial_fit(*sample())
    with pytest.raises(InferenceError, match="inference=False"):
        model.conf_int()


@pytest.mark.parametrize("options", [{}, {"alpha": 0.01, "l1_ratio": 1}])
def test_a_fit_saves_its_errors_or_its_reason(options, tmp_path):
    with announced(options, "L1"):
        model = inferring(**options).fit(*sample())
    model.save(tmp_path / "model.npz")
    assert isgd.load(tmp_path / "model.npz").summary() == model.summary()


def test_sums_of_the_wrong_shape_are_refused(tmp_path):
    path = tmp_path / "model.npz"
    inferring().fit(*sample()).save(path)
    with np.load(path) as file:
        arrays = dict(file)
    keys = [key for key in arrays if "evidence" in key or "covariance" in key]
    keys = [key for key in keys if len(arrays[key])]
    assert keys
    for key in keys:
        np.savez(path, **arrays | {key: arrays[key][1:]})
        with pytest.raises(ValueError, match="damaged"):
            isgd.load(path)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(("level", "intercept"), [(1, True), (0.1, True), (0, False)])
def test_a_constant_column_costs_only_its_own_error(
    level, intercept, alpha, layout, method
):
    X, y = sample(rows=20_000, columns=3)
    wide, narrow = (inferring(alpha=alpha, fit_intercept=intercept) for _ in range(2))
    getattr(wide, method)(layout(np.insert(X, 1, level, axis=1)), y)
    with pytest.warns(RuntimeWarning, match=r"constant \(x1\)"):
        errors = wide.standard_errors_
    # A stream's errors include its distance from the fit, and its early rows fade in.
    distance = np.delete(parameters(wide), 1) - parameters(narrow.fit(X, y))
    expected = np.hypot(narrow.standard_errors_, np.roll(distance, 1))
    tolerance = 1e-6 if method == "fit" else 0.2
    np.testing.assert_allclose(errors, np.insert(expected, 2, np.nan), tolerance)


def test_a_column_of_ones_may_stand_for_the_intercept():
    X, y = sample(rows=200)
    model = inferring(fit_intercept=False).fit(sm.add_constant(X), y)
    expected = hc0("squared_error", X, y).bse
    np.testing.assert_allclose(model.standard_errors_[1:], expected, rtol=1e-6)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("rows", [200, 2000])
def test_huber_with_too_small_a_delta_is_refused(rows, method):
    X, y = sample(rows=rows, columns=4)
    with announced(method == "fit", "Raise delta"):
        model = getattr(inferring(isgd.Huber()), method)(X, 1e4 * y)
    with pytest.raises(InferenceError, match=r"within delta=1, .* Raise delta"):
        model.conf_int()
    assert "std err" not in model.summary()
    model = getattr(inferring(isgd.Huber(5e3)), method)(X, 1e4 * y)
    assert (model.standard_errors_ > 0).all()


@pytest.mark.filterwarnings("ignore:There are no standard errors")
def test_the_huber_intervals_that_are_given_cover_the_truth():
    rng, covered = np.random.default_rng(0), []
    for noise in np.geomspace(1, 100, 400):
        X, y = rng.standard_normal((300, 3)), noise * rng.standard_normal(300)
        model = inferring(isgd.Huber()).fit(X, y)
        if hasattr(model, "standard_errors_"):
            covered.append(model.conf_int().prod(axis=1) < 0)
    assert len(covered) > 150
    assert np.mean(covered) > 0.91


def test_a_small_huber_sample_within_delta_is_least_squares():
    X, y = sample(rows=15, columns=2)
    errors = inferring(isgd.Huber(100)).fit(X, y).standard_errors_
    np.testing.assert_allclose(errors, hc0("squared_error", X, y).bse, rtol=1e-5)
