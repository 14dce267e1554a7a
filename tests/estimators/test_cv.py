"""Cross-validated paths against plain fits on copies of the folds."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from samples import sample, weights_and_offsets
from saved_models import CV_MAKERS, FOLDER, margins
from scipy import sparse
from sklearn import linear_model, metrics, model_selection
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import isgd
from bench.exact import optimum
from bench.losses import Loss
from bench.problem import Model, Problem
from isgd import ISGDClassifier, ISGDClassifierCV, ISGDRegressor, ISGDRegressorCV
from isgd.selection.grid import extended
from isgd.solver.solver import Solver

EXTRAS = weights_and_offsets(150)


def three_classes():
    X, y = sample(rows=150)
    offset = np.random.default_rng(1).uniform(-0.5, 0.5, (150, 3))
    return X, np.digitize(y, [-0.1, 0.5]), EXTRAS | {"offset": offset}


@parametrize_with_checks(
    [kind(alphas=3, cv=3) for kind in (ISGDRegressorCV, ISGDClassifierCV)]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_the_lasso_path_and_its_scores_match_scikit_learn():
    X, y = sample(rows=150, columns=12)
    model = ISGDRegressorCV(alphas=12, penalty_factor=np.ones(12), tol=1e-14)
    model.fit(X, y)
    peer = linear_model.LassoCV(alphas=model.alphas_, tol=1e-12).fit(X, y)
    steepest = abs((y - y.mean()) @ X).max() / len(y)
    assert model.alphas_[0] == pytest.approx(steepest, rel=1e-5)
    assert model.alpha_ == peer.alpha_
    np.testing.assert_allclose(-model.fold_scores_, peer.mse_path_, rtol=1e-6)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-6)


@pytest.mark.parametrize(("n_useful", "l1_ratio"), [(2, 1), (30, 0.05)])
def test_the_ratio_and_both_rules_match_scikit_learns_scores(n_useful, l1_ratio):
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(80, 30)), np.repeat(range(4), [10, 15, 20, 35])
    y = 2 * X[:, :n_useful].sum(axis=1) / n_useful**0.5 + rng.normal(size=80)
    options = {
        "alphas": np.geomspace(2, 0.005, 25),
        "l1_ratio": [0.05, 1, 0.5],
        "cv": model_selection.PredefinedSplit(groups),
        "tol": 1e-13,
    }
    peer = linear_model.ElasticNetCV(**options, max_iter=10**5).fit(X, y)
    shares = np.bincount(groups) / 80
    ratio, best = np.unravel_index((peer.mse_path_ @ shares).argmin(), (3, 25))
    losses = peer.mse_path_[ratio]
    error = np.sqrt(np.cov(losses[best], aweights=shares, ddof=0) / 3)
    simplest = np.flatnonzero(losses @ shares <= losses[best] @ shares + error)[0]
    assert options["l1_ratio"][ratio] == l1_ratio
    assert simplest < best
    for rule, k in {"best": best, "1se": simplest}.items():
        model = ISGDRegressorCV(**options, rule=rule).fit(X, y)
        assert (model.l1_ratio_, model.alpha_) == (l1_ratio, options["alphas"][k])
        assert model.score_errors_[best] == pytest.approx(error, rel=1e-5)
        plain = linear_model.ElasticNet(model.alpha_, l1_ratio=l1_ratio, tol=1e-13)
        np.testing.assert_allclose(model.coef_, plain.fit(X, y).coef_, atol=1e-6)


def test_each_ratio_gets_the_path_that_it_would_have_alone():
    X, y = sample("log_loss", rows=150)
    alone = [ISGDClassifierCV(alphas=6, l1_ratio=one).fit(X, y) for one in (0, 0.5, 1)]
    best = max(alone, key=lambda model: model.mean_scores_.max())
    model = ISGDClassifierCV(alphas=6, l1_ratio=np.array([0, 0.5, 1])).fit(X, y)
    assert model.l1_ratio_ == best.l1_ratio_ == best.l1_ratio
    assert np.array_equal(model.alphas_, best.alphas_)
    assert np.array_equal(model.coef_path_, best.coef_path_)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "poisson", "softmax"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_every_point_is_at_its_optimum(loss, l1_ratio):
    if loss == "softmax":
        (X, y, extras), model = three_classes(), ISGDClassifierCV()
    else:
        (X, y), extras, model = sample(loss, 150), EXTRAS, ISGDRegressorCV(loss)
    model.set_params(penalty_factor=np.ones(X.shape[1]))
    model.set_params(alphas=6, cv=2, l1_ratio=l1_ratio).fit(X, y, **extras)
    path = zip(model.alphas_, model.coef_path_, model.intercept_path_, strict=True)
    for alpha, coef, intercept in list(path)[l1_ratio > 0 :]:
        problem = Problem(X, y, Loss(loss), *extras.values(), alpha, l1_ratio)
        assert optimum(problem).gap(problem, Model(coef.T, intercept)) <= 1e-5


@pytest.mark.parametrize(
    "loss", ["poisson", "gamma", isgd.Huber(0.3), "softmax"], ids=str
)
@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 1},
        {"l1_ratio": 0.3, "penalty_factor": "scale"},
        {"l1_ratio": 1, "penalty_factor": [0, 3, 1, 0, 0.2, 1]},
        {"l1_ratio": 1, "fit_intercept": False},
    ],
    ids=str,
)
def test_the_path_starts_at_the_least_alpha_that_zeroes_everything(loss, options):
    if loss == "softmax":
        X, y, extras = three_classes()
        searching, plain = ISGDClassifierCV(), ISGDClassifier()
    else:
        (X, y), extras = sample(loss, 150), EXTRAS
        searching, plain = ISGDRegressorCV(loss), ISGDRegressor(loss)
    searching.set_params(alphas=2, cv=2, **options).fit(X, y, **extras)
    factor = options.get("penalty_factor")
    penalised = np.greater(factor, 0) if isinstance(factor, list) else slice(None)
    assert not searching.coef_path_[0][..., penalised].any()
    options = {"penalty_factor": "scale"} | options
    plain.set_params(alpha=0.99 * searching.alphas_[0], tol=1e-9, **options)
    assert plain.fit(X, y, **extras).coef_[..., penalised].any()


@pytest.mark.parametrize("kind", ["quantile", "hinge", "hinge, three classes"])
def test_kinked_losses_start_at_zero_and_learn(kind):
    X, y = sample("hinge" if kind == "hinge" else "squared_error", rows=150)
    model = ISGDClassifierCV("hinge")
    if kind == "quantile":
        model = ISGDRegressorCV(isgd.Quantile(0.7))
    elif kind != "hinge":
        y = X[:, :3].argmax(axis=1)
    model.set_params(alphas=6, cv=2).fit(X, y)
    assert abs(model.coef_path_[0]).max() < 1e-2
    assert abs(model.coef_path_[2]).max() > 0.1
    assert model.mean_scores_.max() > model.mean_scores_[0]


def test_a_ridge_path_runs_from_nearly_nothing_to_nearly_no_penalty():
    X, y = sample(rows=500)
    X *= np.logspace(-2, 2, 6)
    path = ISGDRegressorCV(alphas=5, l1_ratio=0).fit(X, y).coef_path_ * X.std(axis=0)
    free = linear_model.LinearRegression().fit(X, y).coef_ * X.std(axis=0)
    assert 0 < abs(path[0]).max() < 0.02 * abs(free).max()
    assert abs(path[-1] - free).max() < 0.05 * abs(free).max()


def test_the_path_waits_for_columns_in_small_units():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 3))
    y = X.sum(axis=1) + rng.standard_normal(1000)
    scales = np.array([1e7, 1, 1e-4])
    model = ISGDRegressorCV(cv=2, penalty_factor=np.ones(3)).fit(X * scales, y)
    assert len(model.alphas_) == 50
    np.testing.assert_allclose(model.coef_ * scales, 1, atol=0.1)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("searching", "plain"),
    [(ISGDRegressorCV, ISGDRegressor), (ISGDClassifierCV, ISGDClassifier)],
)
def test_chosen_alphas_ignore_units_and_listed_ones_do_not(searching, plain, l1_ratio):
    (X, y), units = two_clear_classes(), np.array([1e-3, 1, 1e4, 30])
    options = {"l1_ratio": l1_ratio, "tol": 1e-12}
    model, raw = (
        searching(alphas=6, cv=2, **options).fit(rows, y) for rows in (X, X * units)
    )
    np.testing.assert_allclose(raw.coef_ * units, model.coef_, atol=1e-4)
    again = plain(alpha=raw.alpha_, penalty_factor="scale", **options).fit(X * units, y)
    np.testing.assert_allclose(again.coef_ * units, model.coef_, atol=1e-4)
    listed = searching(alphas=[0.01], cv=2, **options).fit(X * units, y)
    same = plain(alpha=0.01, **options).fit(X * units, y)
    np.testing.assert_allclose(listed.coef_ * units, same.coef_ * units, atol=1e-4)


def one_strong_column(strength, rows=1000, columns=10):
    """Rows with noise of 0.1, and the true coefficients."""
    rng = np.random.default_rng(0)
    X, truth = rng.standard_normal((rows, columns)), np.zeros(columns)
    truth[:3] = strength, 1, 0.5
    return X, X @ truth + 0.1 * rng.standard_normal(rows), truth


@pytest.mark.parametrize("strength", [300, 1e5])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0},
        {"l1_ratio": 0.5},
        {"scoring": "r2"},
        {"loss": isgd.Huber(0.2)},
        {"loss": isgd.Quantile(0.5)},
    ],
    ids=str,
)
def test_a_strong_column_does_not_hide_the_others(options, strength):
    X, y, truth = one_strong_column(strength)
    model = ISGDRegressorCV(alphas=20, cv=2, **options).fit(X, y)
    assert ((model.coef_ - truth) ** 2).sum() < 0.05 * 0.1**2


def test_a_long_wide_path_is_fine_near_its_best_alpha():
    X, y, truth = one_strong_column(1e5, rows=100, columns=200)
    model = ISGDRegressorCV(cv=3).fit(X, y)
    best = model.mean_scores_.argmax()
    assert model.alphas_[best] < 1.3 * model.alphas_[best + 1]
    assert list(np.flatnonzero(abs(model.coef_) > 0.05)) == [0, 1, 2]
    assert ((model.coef_ - truth) ** 2).sum() < 0.1**2


def test_huge_counts_do_not_hide_small_ones():
    groups, means = np.arange(800) % 4, np.array([0.5, 20, 300, 1e7])
    y = np.random.default_rng(0).poisson(means[groups])
    model = ISGDRegressorCV("poisson", alphas=20, cv=2).fit(np.eye(4)[groups], y)
    observed = np.bincount(groups, y) / 200
    np.testing.assert_allclose(model.predict(np.eye(4)), observed, rtol=0.1)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_path_crosses_a_plateau_to_a_signal_between_columns(l1_ratio):
    start, duration, noise = np.random.default_rng(0).standard_normal((3, 1000))
    X = np.column_stack([start, start + 1e-4 * duration])
    model = ISGDRegressorCV(l1_ratio=l1_ratio, cv=2)
    model.fit(X, start + duration + 0.1 * noise)
    assert np.mean((model.predict(X) - start - duration) ** 2) < 0.05 * 0.1**2


@pytest.mark.parametrize("loss", ["squared_error", isgd.Quantile(0.5)], ids=str)
def test_an_exact_fit_ends(loss):
    X, _, truth = one_strong_column(3, rows=100)
    model = ISGDRegressorCV(loss, alphas=20, cv=2).fit(X, X @ truth)
    np.testing.assert_allclose(model.coef_, truth, atol=1e-5)
    assert model.alphas_[-1] > 1e-12 * model.alphas_[0]


def test_the_path_goes_on_while_the_users_score_improves():
    X, y = sample(rows=150)
    free = linear_model.LinearRegression().fit(X[:100], y[:100]).coef_

    def nearness(model, X, y):
        return -max(abs(model.coef_ - free).max(), 1e-5)

    folds = [(np.arange(100), np.arange(100, 150))]
    model = ISGDRegressorCV(alphas=20, cv=folds, scoring=nearness, tol=1e-14).fit(X, y)
    assert model.mean_scores_.max() == pytest.approx(-1e-5)
    assert len(model.alphas_) == 20


def test_leave_one_out_finds_its_bottom_before_it_fits_every_fold(monkeypatch):
    def refuse(task, alphas, scores):
        assert extended(task, alphas, scores) is None

    monkeypatch.setattr("isgd.estimators.cv_base.extended", refuse)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(40, 4))
        y, cv = (
            X @ [1, 0.5, 0.3, 0] + rng.normal(size=40),
            model_selection.LeaveOneOut(),
        )
        model = ISGDRegressorCV(alphas=15, cv=cv, penalty_factor=np.ones(4)).fit(X, y)
        peer = linear_model.LassoCV(alphas=np.geomspace(1, 1e-4, 30), cv=cv).fit(X, y)
        assert -model.mean_scores_.max() <= 1.005 * peer.mse_path_.mean(axis=1).min()


def test_a_wide_path_ends_soon_after_it_overfits():
    X, y = sample("log_loss", rows=100, columns=300)
    model = ISGDClassifierCV(alphas=8, cv=2).fit(X, y)
    assert model.alpha_ > model.alphas_[-1] > 1e-3 * model.alphas_[0]


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [{"penalty_factor": "scale"}, {"fit_intercept": False}, {"l1_ratio": 0}],
    ids=str,
)
def test_tall_least_squares_paths_match_plain_fits(layout, options):
    X, y = sample(rows=40_000, columns=8)
    X = np.column_stack(
        [X * np.logspace(-1, 1, 8), X[:, 0] - X[:, 1], 0 * y + 0.1, 0 * y]
    )
    X, extras = layout(X), weights_and_offsets(40_000)
    options = {"l1_ratio": 0.5, "tol": 1e-14} | options
    model = ISGDRegressorCV(alphas=[0.1, 1e-3], cv=2, **options).fit(X, y, **extras)
    for k, alpha in enumerate(model.alphas_):
        plain = ISGDRegressor(alpha=alpha, **options).fit(X, y, **extras)
        np.testing.assert_allclose(model.coef_path_[k], plain.coef_, atol=1e-5)
        assert model.intercept_path_[k] == pytest.approx(plain.intercept_, abs=1e-6)


def test_a_tall_path_keeps_a_signal_between_nearly_equal_columns():
    common, faint, noise = np.random.default_rng(0).standard_normal((3, 200_000))
    X = np.column_stack([common, common + 1e-6 * faint])
    model = ISGDRegressorCV(alphas=[0.0], cv=2).fit(X, faint + noise)
    np.testing.assert_allclose(model.coef_, [-1e6, 1e6], rtol=0.02)


def test_a_wide_ridge_path_is_at_its_optimum():
    X, y = sample("log_loss", rows=200, columns=6000, density=0.02)
    X, alphas = sparse.csr_array(X), np.geomspace(1e-2, 2e-3, 6)
    model = ISGDClassifierCV(alphas=alphas, l1_ratio=0, cv=2).fit(X, y)
    problem = Problem(X, y, Loss("log_loss"), alpha=alphas[-1])
    last = Model(model.coef_path_[-1, 0], model.intercept_path_[-1, 0])
    assert optimum(problem).gap(problem, last) <= 1e-6


def test_nothing_to_learn():
    model = ISGDRegressorCV(alphas=3).fit(sample()[0], np.full(40, 2.0))
    assert not model.coef_path_.any()
    assert model.intercept_ == 2


def brute_force(model, plain, X, y, extras, score):
    def one(alpha, train, test):
        plain.set_params(alpha=alpha, l1_ratio=1, penalty_factor="scale", tol=1e-12)
        plain.fit(X[train], y[train], *(part[train] for part in extras.values()))
        return score(plain, X[test], y[test], *(part[test] for part in extras.values()))

    folds = list(model.cv.split(X, y))
    return np.array([[one(alpha, *fold) for fold in folds] for alpha in model.alphas_])


def poisson_score(model, X, y, sample_weight, offset):
    predicted = model.predict(X, offset)
    return -metrics.mean_poisson_deviance(y, predicted, sample_weight=sample_weight)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("scoring", [None, "neg_mean_poisson_deviance", poisson_score])
def test_held_out_scores_use_weights_and_offsets(scoring, layout, routing):
    X, y = sample("poisson", rows=150)
    splitter = model_selection.ShuffleSplit(
        2, test_size=0.3, train_size=0.5, random_state=0
    )
    model = ISGDRegressorCV(
        "poisson", alphas=3, cv=splitter, scoring=scoring, tol=1e-12
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        model.fit(layout(X), y, **EXTRAS)
    expected = brute_force(model, ISGDRegressor("poisson"), X, y, EXTRAS, poisson_score)
    np.testing.assert_allclose(model.fold_scores_, expected, rtol=1e-5)


@pytest.mark.parametrize(("scoring", "factor"), [(None, 2), ("neg_log_loss", 1)])
def test_softmax_scores_use_weights_offsets_and_labels(scoring, factor):
    def score(model, X, y, sample_weight, offset):
        shares = model.predict_proba(X, offset)
        return -factor * metrics.log_loss(y, shares, sample_weight=sample_weight)

    X, y, extras = three_classes()
    y, splitter = np.array(["c", "a", "b"])[y], model_selection.KFold(2)
    model = ISGDClassifierCV(alphas=3, cv=splitter, scoring=scoring, tol=1e-12)
    model.fit(X, y, **extras)
    expected = brute_force(model, ISGDClassifier(), X, y, extras, score)
    np.testing.assert_allclose(model.fold_scores_, expected, rtol=1e-5)


def test_a_scorer_that_cannot_take_weights_is_named():
    model = ISGDRegressorCV(alphas=2, scoring="neg_max_error")
    with pytest.warns(UserWarning, match="neg_max_error.*sample_weight") as caught:
        model.fit(*sample(rows=150), **EXTRAS)
    assert caught[0].filename == __file__


def test_routing_reaches_the_estimator_inside_other_tools():
    X, y = sample("poisson", rows=150)
    frame, groups = pd.DataFrame(X).add_prefix("x"), np.arange(150) % 7
    model = ISGDRegressorCV("poisson", alphas=4, cv=model_selection.GroupKFold(3))
    given = {"offset": EXTRAS["offset"], "groups": groups}
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(offset=True, groups=True).set_score_request(offset=True)
        pipeline = make_pipeline(StandardScaler(), sklearn.clone(model))
        pipeline.fit(frame, y, **given)
        (score,) = model_selection.cross_val_score(
            model, frame, y, cv=[(np.arange(100), np.arange(100, 150))], params=given
        )
    model.fit(StandardScaler().fit_transform(frame), y, **given)
    assert np.array_equal(pipeline[-1].fold_scores_, model.fold_scores_)
    model.fit(frame[:100], y[:100], offset=given["offset"][:100], groups=groups[:100])
    assert score == model.score(frame[100:], y[100:], offset=given["offset"][100:])


def test_threads_give_the_same_bits():
    X, y = sample("log_loss", rows=300)
    one, two = (ISGDClassifierCV(alphas=5, n_jobs=n).fit(X, y) for n in (1, 2))
    assert np.array_equal(one.fold_scores_, two.fold_scores_)
    assert np.array_equal(one.coef_path_, two.coef_path_)


def test_folds_do_not_copy_the_rows():
    X, y = sample(rows=40_000, columns=100)
    tracemalloc.start()
    ISGDRegressorCV(alphas=[0.01], cv=2).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * X.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": 1}, "alphas"),
        ({"alphas": 0.1}, "alphas"),
        ({"alphas": [0.1, -1]}, "alphas"),
        ({"alphas": []}, "alphas"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"l1_ratio": [0.5, 2]}, "l1_ratio"),
        ({"l1_ratio": []}, "l1_ratio"),
        ({"l1_ratio": [[0.5], [1]]}, "l1_ratio"),
        ({"rule": "min"}, "rule"),
        ({"rule": "1se", "cv": [(range(30), range(30, 40))]}, "two folds"),
        ({"scoring": ["r2"]}, "scoring"),
        ({"scoring": lambda model, X, y: {"r2": 0.0}}, "one number"),
        ({"scoring": lambda model, X, y: np.nan, "n_jobs": 2}, "NaN"),
        ({"cv": [([0, 1], [40])]}, "Fold 0"),
        ({"cv": [([], [1])]}, "trains on no row"),
        ({"cv": []}, "holds out no row"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_a_refused_call_changes_nothing(options, message):
    X, y = sample()
    model = ISGDRegressorCV(alphas=2, cv=2).fit(X[:, :3], y)
    before = model.predict(X[:, :3])
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, y)
    assert np.array_equal(model.predict(X[:, :3]), before)


def test_fits_that_fall_short_warn_once():
    model = ISGDRegressorCV("poisson", alphas=[1e-3, 1e-5], max_iter=1, tol=1e-14)
    with pytest.warns(ConvergenceWarning, match="fits along the paths") as caught:
        model.fit(*sample("poisson", rows=150))
    assert [warning.filename for warning in caught] == [__file__]
    assert not model.converged_


@pytest.mark.parametrize(
    "cv",
    [
        3,
        model_selection.KFold(2, shuffle=True, random_state=1),
        model_selection.RepeatedStratifiedKFold(
            n_splits=2, n_repeats=1, random_state=1
        ),
        model_selection.PredefinedSplit(np.arange(40) % 2),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_a_saved_model_keeps_its_path_and_its_splitter(cv, tmp_path):
    X, y = sample("log_loss")
    model = ISGDClassifierCV(alphas=3, cv=cv, l1_ratio=[0.5, 1], rule="1se").fit(X, y)
    model.save(tmp_path / "model.npz")
    loaded = isgd.load(tmp_path / "model.npz")
    assert (loaded.rule, loaded.l1_ratio_) == ("1se", model.l1_ratio_)
    assert np.array_equal(loaded.score_errors_, model.score_errors_)
    assert np.array_equal(loaded.coef_path_, model.coef_path_)
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert np.array_equal(loaded.fit(X, y).fold_scores_, model.fold_scores_)


@pytest.mark.parametrize("name", CV_MAKERS)
def test_version_1_loads(name, tmp_path):
    expected = json.loads((FOLDER / "margins.json").read_text())[name]
    model = isgd.load(FOLDER / f"{name}.npz")
    np.testing.assert_allclose(margins(model), expected, atol=1e-12)
    assert repr(model) == repr(CV_MAKERS[name]())
    assert model.l1_ratio_ == model.l1_ratio
    assert model.score_errors_.shape == model.alphas_.shape
    with np.load(FOLDER / f"{name}.npz") as file:
        arrays = dict(file)
    arrays["model.fitted.coef_path_"] = arrays["model.fitted.coef_path_"][1:]
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(ValueError, match="damaged"):
        isgd.load(tmp_path / "model.npz")


@pytest.mark.parametrize("by_weight", [False, True])
@pytest.mark.parametrize("loss", ["poisson", isgd.Tweedie(1.5)], ids=str)
def test_a_fold_that_trains_on_no_events_is_skipped(loss, by_weight):
    (X, y), weight = sample("poisson", rows=200), np.ones(200)
    if by_weight:
        weight[:50] = y[:50] == 0
    else:
        y[:50] = 0
    folds = list(model_selection.TimeSeriesSplit(3).split(X))
    every, others = (
        ISGDRegressorCV(loss, alphas=5, cv=cv).fit(X, y, weight).fold_scores_
        for cv in (folds, folds[1:])
    )
    assert np.array_equal(every, others)
    with pytest.raises(ValueError, match="trains on an event"):
        ISGDRegressorCV(loss, cv=folds[:1]).fit(X, y, weight)


def two_clear_classes():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 4))
    return X, (X @ [1, 2, 0, 0] + rng.standard_normal(200) > 0) * 1


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize(
    ("loss", "scoring"),
    [("log_loss", None), ("log_loss", "neg_log_loss"), ("hinge", None)],
)
@pytest.mark.parametrize(
    ("cv", "rare"),
    [
        (5, [7]),
        (model_selection.KFold(5), [190, 195, 199]),
        (model_selection.TimeSeriesSplit(3), [190, 195, 199]),
    ],
    ids=["stratified", "in order", "in time"],
)
def test_a_class_that_a_fold_lacks_does_not_choose_alpha(loss, scoring, cv, rare):
    X, y = two_clear_classes()
    y[rare] = 2
    model = ISGDClassifierCV(loss, alphas=5, cv=cv, scoring=scoring).fit(X, y)
    assert model.score(X, y) > ISGDClassifier().fit(X, y).score(X, y) - 0.03


@pytest.mark.parametrize("by_weight", [False, True])
@pytest.mark.parametrize(("scoring", "factor"), [(None, 2), ("neg_log_loss", 1)])
def test_a_fold_scores_as_if_its_unseen_class_did_not_exist(scoring, factor, by_weight):
    X, y, _ = three_classes()
    y[140:], weight = 3, np.ones(150)
    if by_weight:
        y[:5], weight[:5] = 3, 0
    folds = [(np.arange(100), np.arange(100, 150))]
    model = ISGDClassifierCV(alphas=[0.01], cv=folds, scoring=scoring, tol=1e-12)
    model.set_params(l1_ratio=0).fit(X, y, weight)
    known = np.flatnonzero(y[:100] < 3)
    plain = ISGDClassifier(alpha=0.01, tol=1e-12).fit(X[known], y[known])
    expected = -factor * metrics.log_loss(y[100:140], plain.predict_proba(X[100:140]))
    assert model.mean_scores_[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize(
    "model",
    [
        ISGDClassifierCV(),
        ISGDClassifierCV(scoring="roc_auc"),
        ISGDClassifierCV("hinge"),
        ISGDRegressorCV("log_loss"),
    ],
    ids=str,
)
def test_a_fold_that_trains_on_one_class_is_skipped(model, label):
    X, y = two_clear_classes()
    y[:50] = label
    folds = list(model_selection.TimeSeriesSplit(3).split(X))
    model = sklearn.clone(model).set_params(alphas=5)
    expected = model.set_params(cv=folds[1:]).fit(X, y).fold_scores_
    assert np.array_equal(model.set_params(cv=folds).fit(X, y).fold_scores_, expected)
    with pytest.raises(ValueError, match="trains on its class and on another"):
        model.set_params(cv=folds[:1]).fit(X, y)


@pytest.mark.parametrize("kind", [ISGDClassifierCV, ISGDRegressorCV])
def test_a_scorer_may_call_score_on_rows_with_offsets(kind):
    X, y = two_clear_classes()
    bound, passed = (
        kind(alphas=3, cv=2, scoring=scoring).fit(X, y, offset=X[:, 1]).fold_scores_
        for scoring in (
            lambda model, X, y: model.score(X, y),
            lambda model, X, y, offset: model.score(X, y, offset=offset),
        )
    )
    assert np.array_equal(bound, passed)


@pytest.mark.parametrize(
    "model",
    [
        ISGDClassifierCV("hinge", scoring="neg_log_loss"),
        ISGDRegressorCV(scoring="roc_auc"),
    ],
    ids=str,
)
def test_a_scorer_that_needs_probabilities_fails_before_any_fit(model, monkeypatch):
    monkeypatch.setattr(Solver, "solve", lambda *_, **__: pytest.fail("fitted"))
    with pytest.raises(ValueError, match=r"scoring needs .*predict_proba"):
        model.fit(*two_clear_classes())


def test_a_hinge_path_needs_few_rounds_for_each_alpha():
    model = ISGDClassifierCV("hinge", alphas=12, max_iter=100)
    assert model.fit(*two_clear_classes()).converged_
