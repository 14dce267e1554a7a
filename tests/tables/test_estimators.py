"""Estimators on frames, against exact fits of one-hot designs made row by row."""

import pickle
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import formulaic
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from one_hot import INTERACTIONS, claims, one_hot
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

import isgd
from bench.exact import optimum
from bench.losses import Loss
from bench.ours import loss_argument
from bench.problem import Model, Problem
from isgd import plot

X = claims()
HOT, RNG = one_hot(X), np.random.default_rng(0)
SIGNAL = ((HOT - HOT.mean()) / HOT.std()).to_numpy() @ RNG.normal(0, 0.15, HOT.shape[1])
Y = SIGNAL + RNG.normal(size=len(X))
WEIGHT, OFFSET = RNG.integers(0, 4, len(X)) * 1.0, RNG.normal(0, 0.2, len(X))
TERMS = {"categorical_features": ["zone"], "interactions": INTERACTIONS}
COUNTS, AMOUNTS = RNG.poisson(np.exp(SIGNAL)) * 1.0, np.exp(Y / 2)
LABELS = {
    Loss("squared_error"): Y,
    Loss("huber", 1.0): Y,
    Loss("quantile", 0.7): Y,
    Loss("poisson"): COUNTS,
    Loss("tweedie", 1.5): COUNTS,
    Loss("negative_binomial", 0.5): COUNTS,
    Loss("gamma"): AMOUNTS,
    Loss("log_loss"): (Y > 0) * 1.0,
    Loss("hinge"): (Y > 0) * 1.0,
    Loss("softmax"): np.digitize(Y, [-0.5, 0.5]) * 1.0,
}
PENALTIES = {
    "none": {"alpha": 0.0},
    "no intercept": {"alpha": 0.0, "fit_intercept": False},
    "ridge": {"alpha": 0.01},
    "lasso": {"alpha": 0.003, "l1_ratio": 1.0},
    "scaled": {"alpha": 0.02, "l1_ratio": 0.5, "penalty_factor": "scale"},
}


def fitted(**options):
    return isgd.ISGDRegressor(**TERMS | options).fit(X, Y)


def by_name(model):
    return pd.Series(model.coef_, model.feature_names_)


def gap(model, y=Y, loss=None, **options):
    assert sorted(model.feature_names_) == sorted(HOT)
    hot = HOT[model.feature_names_].to_numpy()
    problem = Problem(hot, y, loss or Loss("squared_error"), **options)
    return optimum(problem).gap(problem, Model.of(model))


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LABELS, ids=lambda loss: loss.name)
def test_fit_is_the_optimum_of_the_one_hot_design(loss, penalty):
    options, y = PENALTIES[penalty], LABELS[loss]
    kind = isgd.ISGDClassifier if loss.classifies else isgd.ISGDRegressor
    offset = None if loss.name == "softmax" else OFFSET
    model = kind(loss_argument(loss), **TERMS, **options).fit(X, y, WEIGHT, offset)
    is_rough = "l1_ratio" in options or loss.name == "softmax"
    tol = 1e-3 if loss.kinked else 1e-5 if is_rough else 1e-6
    assert gap(model, y, loss, weight=WEIGHT, offset=offset, **options) < tol


def test_the_default_classifier():
    model = isgd.ISGDClassifier(**TERMS).fit(X, Y > 0)
    plain = isgd.ISGDClassifier().fit(HOT, Y > 0)
    assert model.coef_.all()
    assert_allclose(model.predict_proba(X), plain.predict_proba(HOT), atol=1e-3)
    assert model.score(X, Y > 0) == np.mean(model.predict(X) == (Y > 0))


def test_names_and_bases():
    model = fitted(interactions=[("gas", "age")])
    assert by_name(model).eq(0).to_dict() == {
        "age": False,
        "area=C": True,
        "area=A": False,
        "area=B": False,
        "area=<missing>": False,
        "power": False,
        "gas=Diesel": True,
        "gas=Regular": False,
        "zone=-2": True,
        "zone=7": False,
        "zone=30": False,
        "gas=Diesel:age": True,
        "gas=Regular:age": False,
    }
    assert model.categories_["area"] == ["C", "A", "B", None]
    assert [*model.feature_names_in_] == [*X]
    assert model.n_features_in_ == 5
    assert "gas=Regular:age" in model.summary()
    model.set_params(categorical_features="from_dtype", interactions=None)
    model.fit(X[["age"]], Y)
    assert ([*model.feature_names_], model.categories_) == (["age"], {})
    with pytest.raises(NotFittedError):
        _ = clone(model).feature_names_


@pytest.mark.parametrize(
    ("free", "bases"),
    [
        (["area"], ["area=C"]),
        (["area:age"], []),
        (["age", "area:age"], ["area=C:age"]),
        (["gas", "area:gas"], ["gas=Diesel"]),
        (["zone=7"], []),
    ],
)
def test_only_what_is_unpenalised_has_a_base(free, bases):
    model = fitted(alpha=0.1, penalty_factor=dict.fromkeys(free, 0))
    names = model.feature_names_
    terms = [":".join(s.partition("=")[0] for s in name.split(":")) for name in names]
    factor = 1.0 - (np.isin(terms, free) | np.isin(names, free))
    assert gap(model, alpha=0.1, penalty_factor=factor) < 1e-6
    assert [*names[model.coef_ == 0]] == bases


@pytest.mark.parametrize(
    "bounds",
    [
        {"zone": (0.5, None), "age": (None, -0.1)},
        ({"zone": 0.5}, {"age": -0.1}),
        ([*[-np.inf] * 4, 0.5], [-0.1, *[np.inf] * 4]),
    ],
)
def test_bounds_count_from_the_base(bounds):
    coef = by_name(fitted(bounds=bounds, interactions=None))
    assert coef["zone=-2"] == 0
    assert min(coef["zone=7"], coef["zone=30"]) == 0.5
    assert coef["age"] == -0.1


def test_dictionaries_serve_frames_of_numbers():
    numbers = X[["age", "power"]]
    model = isgd.ISGDRegressor(alpha=9, l1_ratio=1, penalty_factor={"power": 0})
    assert_array_equal(model.fit(numbers, Y).coef_ != 0, [False, True])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": {"aera": 0}}, "penalty_factor names 'aera'"),
        ({"penalty_factor": {"area": -1}}, "penalty_factor for 'area' must be"),
        ({"penalty_factor": [1, 2]}, "each of the 8 columns and interactions"),
        ({"bounds": {"area": 0}}, "bounds for 'area' must be a pair"),
        ({"bounds": {"area=B": (1, 0)}}, "no value for column 'area=B'"),
        ({"categorical_features": ["zip"]}, "categorical_features lists 'zip'"),
        ({"interactions": ["area", "age"]}, "must list pairs"),
    ],
)
def test_a_refused_option_is_named_and_changes_nothing(options, message):
    model = fitted()
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, Y)
    assert_array_equal(model.predict(X), before)


def test_bad_columns_are_named():
    model, holed = fitted(), X.assign(power=X.power.where(X.index != 5))
    for call in (model.predict, lambda rows: model.fit(rows, Y)):
        with pytest.raises(ValueError, match="NaN at row 5, column 'power'"):
            call(holed)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X.iloc[:, ::-1])
    for text in X.age.astype(str), "id" + X.index.astype(str):
        with pytest.raises(ValueError, match=r"'gas'.*list it in categorical_features"):
            model.fit(X.assign(gas=text), Y)


def test_a_limit_on_levels_is_refused_before_any_solving(monkeypatch):
    monkeypatch.setattr("isgd.data.codes.MAX_LEVELS", 3)
    monkeypatch.delattr("isgd.estimators.solving.solve")
    with pytest.raises(ValueError, match="'area' has 4 levels; the limit is 3"):
        fitted()


@pytest.mark.parametrize("alpha", [0, 0.01])
def test_no_order_or_library_changes_a_prediction(alpha):
    model = fitted(alpha=alpha, tol=1e-16)
    expected, order = model.predict(X), RNG.permutation(len(X))
    shuffled = clone(model).fit(X.iloc[order], Y[order])
    assert_allclose(shuffled.predict(X), expected, atol=1e-6)
    for other in (
        X.assign(area=X.area.cat.reorder_categories(["B", "A", "unused", "C"])),
        X.astype({"area": object, "gas": "category", "zone": float}),
        pl.from_pandas(X),
        pa.Table.from_pandas(X),
    ):
        assert_array_equal(model.predict(other), expected)
        assert_allclose(clone(model).fit(other, Y).predict(X), expected, atol=1e-6)


def test_codes_in_an_array():
    codes = X[["age", "zone"]]
    model = isgd.ISGDRegressor(categorical_features=[1]).fit(codes.to_numpy(), Y)
    assert [*model.feature_names_] == ["x0", "x1=-2", "x1=7", "x1=30"]
    assert_allclose(model.coef_, clone(model).fit(codes, Y).coef_)


def test_an_unseen_level_gets_the_mean_effect_and_one_warning():
    model = isgd.ISGDRegressor(**TERMS).fit(X, Y, WEIGHT)
    with pytest.warns(UserWarning, match="'gas' has unseen .* 'Steam'") as caught:
        found = model.predict(X.assign(gas="Steam"))
    assert [one.filename for one in caught] == [__file__]
    shares = pd.Series(WEIGHT / WEIGHT.sum()).groupby(X.gas).sum()
    each = [share * model.predict(X.assign(gas=gas)) for gas, share in shares.items()]
    assert_allclose(found, sum(each))


def test_a_warm_start_matches_levels_by_value():
    model = fitted(alpha=0.01, l1_ratio=0.5, warm_start=True, tol=1e-12)
    other = X.assign(area=X.area.cat.reorder_categories(["B", "A", "unused", "C"]))
    assert model.set_params(tol=1e-3, max_iter=1).fit(other, Y).converged_
    model.set_params(alpha=0, tol="auto", max_iter=100).fit(
        X[X.zone != 7], Y[X.zone != 7]
    )
    assert gap(model.fit(X, Y)) < 1e-6


@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize("where", ["threads", "dask", "dask objects"])
def test_threads_and_dask(where, alpha, monkeypatch):
    monkeypatch.setattr("isgd.parallel.threads.LEAST_VALUES", 100)
    order = X.sort_values(["area", "zone"]).index
    rows, y, weight = X.loc[order].reset_index(drop=True), Y[order], WEIGHT[order]
    given = rows
    if where == "dask":
        given = dd.from_pandas(rows, 7)
    elif where == "dask objects":
        pieces = [rows[k : k + 50].astype({"area": object}) for k in range(0, 600, 50)]
        with dask.config.set({"dataframe.convert-string": False}):
            given = dd.from_map(lambda piece: piece, pieces, meta=pieces[0][:0])
    model = isgd.ISGDRegressor(alpha=alpha, n_jobs=2, **TERMS).fit(given, y, weight)
    assert gap(model, alpha=alpha, weight=WEIGHT) < 1e-6
    assert_allclose(np.asarray(model.predict(given)), model.predict(X)[order])
    assert model.score(given, y) == pytest.approx(model.score(X, Y))


def test_codes_in_a_dask_array():
    codes, y = X[["age", "zone"]].to_numpy(), LABELS[Loss("softmax")]
    model = isgd.ISGDClassifier(categorical_features=[1])
    lazy = clone(model).fit(da.from_array(codes, 100), y)
    found = lazy.predict_proba(da.from_array(codes, 70)).compute()
    assert_allclose(found, model.fit(codes, y).predict_proba(codes), atol=2e-3)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
@pytest.mark.parametrize("loss", ["log_loss", "softmax"])
def test_a_path_is_that_of_the_one_hot_design(loss, scoring):
    y, options = LABELS[Loss(loss)], {"alphas": [0.1, 0.01], "scoring": scoring}
    model = isgd.ISGDClassifierCV(**TERMS, **options).fit(X, y)
    plain = isgd.ISGDClassifierCV(**options).fit(HOT, y)
    assert_allclose(model.fold_scores_, plain.fold_scores_, rtol=2e-3)
    assert gap(model, y, Loss(loss), alpha=model.alpha_, l1_ratio=1.0) < 1e-5


@pytest.mark.filterwarnings("ignore:.*unseen levels")
@pytest.mark.parametrize("scoring", [None, "neg_mean_squared_error"])
def test_a_fold_scores_the_levels_that_it_lacks_as_unseen(scoring):
    rows = X.assign(zone=np.arange(len(X)) // 50, gas=X.gas.where(X.index > 9, "Steam"))
    y = Y + rows.zone
    options = {"categorical_features": ["zone"], "l1_ratio": 0.0, "tol": 1e-14}
    model = isgd.ISGDRegressorCV(alphas=[0.01], cv=KFold(3), scoring=scoring, **options)
    one = isgd.ISGDRegressor(alpha=0.01, **options)
    scores = cross_val_score(
        one, rows, y, cv=KFold(3), scoring="neg_mean_squared_error"
    )
    assert_allclose(model.fit(rows, y).fold_scores_[0], scores, rtol=1e-5)


@pytest.mark.parametrize("alphas", [[0.0], [1.0, 0.0]])
def test_a_path_has_bases_where_alpha_is_zero(alphas):
    model = isgd.ISGDRegressorCV(alphas=alphas, tol=1e-14, **TERMS).fit(X, Y)
    assert_allclose(model.coef_path_[-1], fitted(tol=1e-14).coef_, atol=1e-5)


@pytest.mark.parametrize("kind", [isgd.ISGDRegressor, isgd.ISGDClassifierCV])
def test_a_stored_model_has_its_levels_and_no_rows(kind, tmp_path):
    model, sizes = kind(**TERMS, penalty_factor={"area": 0}), []
    for copies in 1, 10:
        model.fit(pd.concat([X] * copies), np.tile(Y > 0, copies))
        model.save(path := tmp_path / "model.npz")
        sizes.append([path.stat().st_size, len(pickle.dumps(model))])
    assert np.abs(np.subtract(*sizes)).max() < 1000
    for stored in isgd.load(path), pickle.loads(pickle.dumps(model)):
        assert stored.categories_ == model.categories_
        assert_array_equal(stored.feature_names_, model.feature_names_)
        assert_array_equal(stored.predict(X), model.predict(X))


def test_a_million_levels():
    n_levels = 10**6
    rows = pd.DataFrame({"user": pd.Categorical(np.arange(2 * n_levels) % n_levels)})
    y = np.sin(np.arange(len(rows)))
    tracemalloc.start()
    model = isgd.ISGDRegressor(alpha=1 / len(rows)).fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    exact = (y - y.mean()).reshape(2, -1).sum(axis=0) / 3
    assert np.mean((model.coef_ - exact) ** 2) < 1e-5 * exact.var()
    assert peak < 8 * 100 * n_levels


@pytest.mark.parametrize("output", ["dense", "sparse", "pandas"])
def test_behind_a_column_transformer(output):
    is_sparse = output == "sparse"
    steps = make_column_transformer(
        (SplineTransformer(sparse_output=is_sparse), ["age"]),
        (OneHotEncoder(sparse_output=is_sparse), ["area", "gas"]),
        sparse_threshold=float(is_sparse),
    ).set_output(transform="pandas" if output == "pandas" else "default")
    model = make_pipeline(steps, isgd.ISGDRegressor()).fit(X, Y)[-1]
    design = steps.transform(X)
    problem = Problem(
        design if is_sparse else np.array(design), Y, Loss("squared_error")
    )
    assert optimum(problem).gap(problem, Model.of(model)) < 1e-6
    if output == "pandas":
        assert_array_equal(model.feature_names_, steps.get_feature_names_out())


def test_categories_pass_through_beside_splines():
    steps = make_column_transformer(
        (SplineTransformer(), ["age"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    model = make_pipeline(steps, isgd.ISGDRegressor()).fit(X, Y)[-1]
    assert {"age_sp_0", "area=B", "gas=Regular"} <= {*model.feature_names_}


@pytest.mark.parametrize("output", ["pandas", "numpy", "sparse"])
def test_a_formulaic_matrix_keeps_its_names(output):
    design = formulaic.model_matrix("gas * age", X, output=output)
    model = isgd.ISGDRegressor(fit_intercept=False).fit(design, Y)
    assert [*model.feature_names_] == [*design.model_spec.column_names]
    expected = isgd.ISGDRegressor(interactions=[("gas", "age")])
    expected.fit(rows := X[["gas", "age"]], Y)
    again = design.model_spec.get_model_matrix(X)
    assert_allclose(model.predict(again), expected.predict(rows), atol=1e-3)
    with pytest.raises(ValueError, match="power"):
        model.predict(formulaic.model_matrix("gas * power", X, output=output))


def test_plots_show_levels_as_text():
    rows = pd.DataFrame({"_pay": X.gas.map({"Diesel": "$0^^$", "Regular": "$1^^$"})})
    ax = plot.path(isgd.ISGDRegressorCV(alphas=3, l1_ratio=0.0).fit(rows, Y))
    assert len(ax.get_legend().texts) == 3
    ax.figure.canvas.draw()
    ax = plot.coefficients(isgd.ISGDRegressor(alpha=0.1, inference=True).fit(rows, Y))
    ax.figure.canvas.draw()
    assert "pay=" in ax.get_yticklabels()[0].get_text()
    plt.close("all")


def test_a_path_refuses_a_dask_frame_with_the_remedy():
    with pytest.raises(ValueError, match=r"Pass X.compute\(\)"):
        isgd.ISGDRegressorCV().fit(dd.from_pandas(X, 2), Y)
