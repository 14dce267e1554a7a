"""Inputs and options of `fit`, many of which other libraries get wrong."""

import _thread
import threading
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hard_problems import labels, raw_problem
from samples import long_indices, read_only, repeated, sample, unsorted
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import d2_pinball_score, d2_tweedie_score, r2_score

import isgd
from bench.ours import fit_estimator
from bench.problem import Model
from isgd import ISGDClassifier, ISGDRegressor
from isgd.solver.progress import History

close = np.testing.assert_allclose


def test_a_raw_line():
    x = np.random.default_rng(0).uniform(0, 1000, (200, 1))
    model = ISGDRegressor().fit(x, 2 * x[:, 0] + 1)
    close([*model.coef_, model.intercept_], [2, 1], rtol=1e-9)


def test_three_points():
    model = ISGDRegressor().fit([[0], [0.5], [1]], [0, 0.5, 1])
    close([*model.coef_, model.intercept_], [1, 0], atol=1e-12)


def test_one_row():
    model = ISGDRegressor().fit([[3.0, 4.0]], [5.0])
    assert model.coef_.tolist() == [0, 0]
    assert model.intercept_ == 5


@pytest.mark.parametrize("scale", [1e-90, 1e-3, 1e12, 1e90])
@pytest.mark.parametrize("loss", ["squared_error", isgd.Quantile(0.5)])
def test_coefficients_scale_with_y_and_the_columns(loss, scale):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    plain = ISGDRegressor(loss).fit(X, y).predict(X)
    close(ISGDRegressor(loss).fit(X, y * scale).predict(X) / scale, plain, rtol=1e-2)
    close(ISGDRegressor(loss).fit(X * scale, y).predict(X * scale), plain, rtol=1e-2)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_sizes_past_the_limit_are_refused(scale):
    X, y = sample()
    with pytest.raises(ValueError, match="y must be between"):
        ISGDRegressor().fit(X, y * scale)
    X[:, 2] *= scale
    for stored in (X, sparse.csr_array(X)):
        with pytest.raises(ValueError, match="column 2 must be between"):
            ISGDRegressor().fit(stored, y)


@pytest.mark.parametrize(
    "layout",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        long_indices,
        unsorted,
        repeated,
        read_only,
        np.asfortranarray,
        np.float32,
        lambda X: sparse.csr_array(X, dtype=np.float32),
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: X.astype(">f8"),
        np.ndarray.tolist,
    ],
)
@pytest.mark.parametrize("name", ["squared_error", "softmax"])
def test_every_layout_gives_the_same_model(name, layout):
    X, _ = sample(rows=3000, columns=30)
    y = labels(name, X, np.random.default_rng(0))
    kind = ISGDClassifier if name == "softmax" else ISGDRegressor
    expected, found = kind(tol=1e-18).fit(X, y), kind(tol=1e-18).fit(layout(X), y)
    close(found.coef_, expected.coef_, atol=1e-7)
    close(found.intercept_, expected.intercept_, atol=1e-7)


def test_diabetes_as_csr():
    X, y = load_diabetes(return_X_y=True)
    model = ISGDRegressor().fit(sparse.csr_array(X), y)
    close(model.coef_, LinearRegression().fit(X, y).coef_, rtol=1e-8)
    assert model.intercept_ == pytest.approx(y.mean())


@pytest.mark.parametrize("layout", [np.array, np.float32, long_indices])
def test_x_is_not_copied(layout):
    X, y = sample("log_loss", rows=40_000, columns=100)
    X, model = layout(X), ISGDClassifier()
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(y)


@pytest.mark.parametrize("name", ["squared_error", "log_loss"])
def test_rows_of_weight_zero_are_dropped(name):
    problem = raw_problem(name, 600)
    kind = ISGDClassifier if name == "log_loss" else ISGDRegressor
    X, y, weight = problem.X.copy(), problem.y, np.arange(600) % 2
    X[::2] *= 1e30
    weighted = kind(tol=1e-20).fit(X, y, sample_weight=weight)
    close(weighted.coef_, kind(tol=1e-20).fit(X[1::2], y[1::2]).coef_, rtol=1e-6)


@pytest.mark.parametrize("weight", [1e-30, 1000, 1e30])
def test_equal_weights_change_nothing(weight):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = ISGDRegressor(alpha=0.5).fit(X, y, sample_weight=np.full(len(y), weight))
    close(model.coef_, Ridge(0.5 * len(y)).fit(X, y).coef_, rtol=1e-8)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_default_penalty_ignores_units(n_classes):
    X, y = load_iris(return_X_y=True)
    X, y = X[y >= 3 - n_classes], y[y >= 3 - n_classes]
    other = X * [1000, 1, 1e-6, 1] + [0, 5000, 0, 0]
    expected = ISGDClassifier(tol=1e-16).fit(X, y).predict_proba(X)
    close(ISGDClassifier(tol=1e-16).fit(other, y).predict_proba(other), expected, 1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_penalty_factors_are_rescaled_columns(l1_ratio):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    options = {"alpha": 3.0, "l1_ratio": l1_ratio, "tol": 1e-20}
    factors = np.linspace(0.5, 5, 10)
    for factor, scale in [
        (factors, factors if l1_ratio else np.sqrt(factors)),
        ("scale", X.std(axis=0)),
    ]:
        weighted = ISGDRegressor(penalty_factor=factor, **options).fit(X, y)
        close(
            weighted.coef_ * scale,
            ISGDRegressor(**options).fit(X / scale, y).coef_,
            1e-7,
        )


def test_a_penalty_factor_of_zero_frees_its_column():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = ISGDRegressor(alpha=1e9, l1_ratio=1, penalty_factor=[0] + [1] * 9).fit(X, y)
    close(model.coef_, [np.polyfit(X[:, 0], y, 1)[0]] + [0] * 9, rtol=1e-6)


def test_scores_near_minus_a_thousand_still_give_probabilities():
    X, y = load_iris(return_X_y=True)
    model, offset = ISGDClassifier().fit(X, y), np.full((len(y), 3), -1000.0)
    close(model.predict_proba(X, offset), model.predict_proba(X), rtol=1e-9)
    assert np.isfinite(model.predict_log_proba(X * 1e4)).all()


def test_a_float32_value_whose_square_overflows():
    X, y = sample(rows=500)
    X = X.astype(np.float32)
    X[7, 0] = 2e19
    design = np.column_stack([X / np.abs(X).max(axis=0), np.ones(500)]).astype(float)
    exact = design @ np.linalg.lstsq(design, y, rcond=None)[0]
    close(ISGDRegressor().fit(X, y).predict(X), exact, atol=1e-6)


def test_large_counts():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, (20_000, 1))
    model = ISGDRegressor("poisson").fit(x, rng.poisson(np.exp(5 + x[:, 0])))
    close([*model.coef_, model.intercept_], [1, 5], rtol=1e-3)


def test_predicted_claims_sum_to_the_actual():
    rng = np.random.default_rng(0)
    X = raw_problem("poisson", 50_000).X
    exposure = rng.uniform(0.003, 1, len(X))
    y = rng.poisson(0.1 * exposure * np.exp(X[:, -3] + X[:, 4] / X[:, 4].std() / 3))
    model = ISGDRegressor("poisson").fit(X, y, offset=np.log(exposure))
    assert model.predict(X, np.log(exposure)).sum() == pytest.approx(y.sum(), rel=1e-3)
    assert model.coef_[-3] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-1, 1]),
        np.array([False, True]),
        np.array(["ham", "spam"]),
        np.array(["a", "b", "c"], object),
        np.array([3.0, 10.0, 2**40]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=str,
)
@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
def test_any_labels(classes, loss):
    index = np.arange(60) % len(classes)
    X = np.eye(3)[index] + np.random.default_rng(0).normal(size=(60, 3)) / 20
    model = ISGDClassifier(loss).fit(X, classes[index])
    np.testing.assert_array_equal(model.classes_, classes)
    np.testing.assert_array_equal(model.predict(X), classes[index])
    assert hasattr(model, "predict_proba") == (loss == "log_loss")


def test_hinge_is_one_against_the_rest():
    X, y = load_iris(return_X_y=True)
    model = ISGDClassifier("hinge").fit(X, y)
    for k in range(3):
        close(model.coef_[k], ISGDClassifier("hinge").fit(X, y == k).coef_[0])


def test_class_weights_are_row_weights():
    X, y = load_iris(return_X_y=True)
    X, y = X[30:], y[30:]
    for class_weight, factors in [
        ({0: 5, 2: 0.5}, [5, 1, 0.5]),
        ("balanced", [2, 0.8, 0.8]),
    ]:
        by_class = ISGDClassifier(class_weight=class_weight).fit(X, y)
        close(
            by_class.coef_, ISGDClassifier().fit(X, y, np.take(factors, y)).coef_, 1e-6
        )


def test_a_class_without_weight_is_never_predicted():
    X, y = load_iris(return_X_y=True)
    probabilities = ISGDClassifier().fit(X, y, y != 0).predict_proba(X[50:])
    assert probabilities[:, 0].max() < 1e-4


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names(frame):
    rng = np.random.default_rng(0)
    columns = {"age": rng.integers(18, 90, 50), "owner": rng.random(50) < 0.5}
    columns["income"] = rng.lognormal(10, size=50)
    y = 2 * columns["age"] - 7 * columns["owner"]
    model = ISGDRegressor().fit(frame(columns), y)
    assert model.feature_names_in_.tolist() == list(columns)
    close(model.coef_, [2, -7, 0], atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame(dict(reversed(columns.items()))))
    columns["income"][3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 3, column 'income'"):
        model.fit(frame(columns), y)


def test_score_is_d_squared():
    X, y = load_diabetes(return_X_y=True)
    weight = np.arange(len(y)) % 4
    for loss, metric, options in [
        ("squared_error", r2_score, {}),
        ("poisson", d2_tweedie_score, {"power": 1}),
        ("gamma", d2_tweedie_score, {"power": 2}),
        (isgd.Tweedie(1.3), d2_tweedie_score, {"power": 1.3}),
        (isgd.Quantile(0.7), d2_pinball_score, {"alpha": 0.7}),
    ]:
        model = ISGDRegressor(loss).fit(X, y)
        expected = metric(y, model.predict(X), sample_weight=weight, **options)
        assert model.score(X, y, weight) == pytest.approx(expected, rel=1e-4)


def test_score_gives_the_constant_model_the_offset():
    X, counts = sample("poisson", rows=300)
    exposure = np.linspace(0.1, 3, 300)
    model = ISGDRegressor("poisson").fit(X, counts, offset=np.log(exposure))
    rates = d2_tweedie_score(
        counts / exposure, model.predict(X), sample_weight=exposure, power=1
    )
    assert model.score(X, counts, offset=np.log(exposure)) == pytest.approx(rates)


@pytest.mark.parametrize(
    ("loss", "label", "offset"),
    [
        ("log_loss", 1, np.linspace(-1, 1, 7)),
        ("log_loss", 0, np.linspace(-1, 1, 7)),
        ("poisson", 0, np.linspace(-1, 1, 7)),
        ("poisson", 3, 0.3),
        ("log_loss", 0.2, 0.3),
        ("squared_error", 0.1, 0.7),
    ],
)
def test_score_is_0_where_a_constant_fits_exactly(loss, label, offset):
    X, y = sample(loss)
    model = ISGDRegressor(loss).fit(X, y)
    assert model.score(X[:7], np.full(7, label), offset=offset) == 0


def test_offsets_give_zero_labels_something_to_explain():
    X, y = sample()
    model, offset = ISGDRegressor().fit(X, y), np.linspace(-3, 3, 40)
    expected = r2_score(-offset, model.predict(X))
    assert model.score(X, 0 * y, offset=offset) == pytest.approx(expected)


def test_a_warm_start_saves_rounds_and_reaches_the_same_point():
    problem = raw_problem("log_loss", 20_000)
    model = ISGDClassifier(warm_start=True).fit(problem.X, problem.y)
    cold, first = model.n_iter_, model.predict_proba(problem.X)
    assert model.fit(problem.X, problem.y).n_iter_ < cold
    close(model.predict_proba(problem.X), first, atol=5e-3)
    model.coef_ *= 1e6
    close(model.fit(problem.X, problem.y).predict_proba(problem.X), first, atol=5e-3)


def test_the_same_seed_gives_the_same_bits():
    X, y = sample("log_loss", rows=20_000, columns=40)
    X = X.cumsum(axis=1)  # uncorrelated columns would need no random pass
    first, again, other = (
        ISGDClassifier(random_state=seed).fit(X, y).coef_ for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["poisson", "tweedie", "quantile"])
def test_history_ends_at_the_objective(name, capsys):
    problem = raw_problem(name, 20_000)
    model = fit_estimator(problem, progress=True)
    value = problem.objective(Model.of(model))
    if name == "poisson":  # the oracle takes off the loss of a perfect fit
        value += np.mean(problem.y * (1 - np.log(np.maximum(problem.y, 1))))
    assert model.history_["objective"][-1] == pytest.approx(value)
    assert len(model.history_) == model.n_iter_
    assert f"{model.n_iter_}round" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sample_weight": [1] * 39 + [-1]}, "sample_weight .* row 39"),
        ({"sample_weight": [0] * 40}, "zero for every row"),
        ({"y": [0] * 39 + [np.nan]}, "row 39"),
        ({"y": [0, 1]}, "y must have one"),
        ({"offset": [0] * 39 + [np.inf]}, "offset .* row 39"),
        ({"X": np.full((40, 2), np.inf)}, "inf at row 0, column 0"),
        ({"X": sparse.csr_array(np.full((40, 2), np.nan))}, "NaN at row 0, column 0"),
        ({"alpha": -1}, "alpha"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"tol": "tight"}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"loss": "squared"}, "loss"),
        ({"penalty_factor": [1]}, "penalty_factor .* 6 columns"),
        ({"penalty_factor": "unit"}, "penalty_factor"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
@pytest.mark.parametrize("kind", [ISGDRegressor, ISGDClassifier])
def test_a_refused_fit_changes_nothing(kind, change, message):
    X, y = sample("log_loss")
    model = kind().fit(X, y)
    before = model.predict(X), model.coef_.copy()
    options = {name: change[name] for name in change if name in model.get_params()}
    data = {"X": X, "y": y} | {name: change[name] for name in change.keys() - options}
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(**data)
    assert np.array_equal(model.predict(X), before[0])
    assert np.array_equal(model.coef_, before[1])


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (ISGDClassifier(l1_ratio=0.5), [0, 1, 0], "needs a number"),
        (ISGDClassifier(), [1, 1, 1], "only one class"),
        (ISGDClassifier(), [0.5, 1, 0], "continuous"),
        (ISGDClassifier(), ["a", None, "b"], "missing label at row 1"),
        (ISGDClassifier(), ["a", np.nan, "b"], "missing label at row 1"),
        (ISGDClassifier(), ["a", 1, "b"], "different types"),
        (ISGDClassifier(class_weight={5: 2}), [0, 1, 0], "class_weight"),
        (ISGDRegressor("poisson"), [0, 0, 0], "y is 0 in every row"),
        (ISGDRegressor("gamma"), [1, 0, 2], "above 0 .* row 1"),
        (ISGDRegressor("hinge"), [0, 1, 0], "ISGDClassifier"),
    ],
)
def test_labels_and_options_that_do_not_fit_the_model(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[1.0], [2.0], [4.0]], y)


def test_ctrl_c_leaves_the_best_point_so_far(monkeypatch):
    add = History.add

    def interrupt_third_round(history, *record):
        add(history, *record)
        if len(history) == 3:
            _thread.interrupt_main()

    monkeypatch.setattr(History, "add", interrupt_third_round)
    problem, model = raw_problem("squared_error", 40_000), ISGDRegressor(tol=1e-25)
    with pytest.raises(KeyboardInterrupt):
        model.fit(problem.X, problem.y)
    assert not model.converged_
    assert model.score(problem.X, problem.y) > 0.4


def test_threads_on_separate_models_do_not_interfere():
    X, y = sample("log_loss", rows=20_000, columns=40)
    models = [ISGDClassifier() for _ in range(3)]
    threads = [threading.Thread(target=model.fit, args=(X, y)) for model in models[1:]]
    for thread in threads:
        thread.start()
    models[0].fit(X, y)
    for thread, model in zip(threads, models[1:], strict=True):
        thread.join()
        assert np.array_equal(model.coef_, models[0].coef_)


def test_a_stream_cannot_drop_the_intercept_of_a_fit():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = ISGDRegressor().fit(X, y).set_params(fit_intercept=False)
    with pytest.raises(ValueError, match="fit_intercept"):
        model.partial_fit(X[:1], y[:1])
    assert model.score(X, y) > 0.5
