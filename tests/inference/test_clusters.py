"""Clustered errors and absorbed factors, against statsmodels and one-hot algebra."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import statsmodels.api as sm
from samples import targets
from scipy import sparse, stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import isgd
from isgd import InferenceError, ISGDClassifier, ISGDRegressor
from isgd.inference import fitted

FAMILIES = {
    "squared_error": sm.families.Gaussian(),
    "log_loss": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def inferring(loss="squared_error", **options):
    return ISGDRegressor(loss, inference=True, **options)


def panel(loss="squared_error", n_rows=1200, n_firms=60):
    rng = np.random.default_rng(0)
    firm, year = rng.integers(0, n_firms, n_rows), rng.integers(0, 12, n_rows)
    effect = rng.standard_normal(n_firms)[firm] / 3
    x, z = rng.standard_normal((2, n_rows)) + effect
    frame = pd.DataFrame({"x": x, "z": z + 100, "firm": firm, "year": year})
    return frame, targets(loss, x / 2 + effect, rng)


@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("ways", [["firm"], ["firm", "year"]], ids=str)
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_clusters_agree_with_statsmodels(loss, ways, layout):
    frame, y = panel(loss)
    X = frame[["x", "z"]].to_numpy()
    model = inferring(loss).fit(layout(X), y, clusters=frame[ways])
    groups = {"groups": frame[ways].to_numpy().squeeze(), "use_correction": False}
    theirs = sm.GLM(y, sm.add_constant(X), FAMILIES[loss]).fit(
        cov_type="cluster", cov_kwds=groups
    )
    n_clusters = frame[ways].nunique().min()
    expected = theirs.cov_params() * 1199 / 1197 * n_clusters / (n_clusters - 1)
    np.testing.assert_allclose(model.covariance_, expected, 1e-3)
    p = 2 * stats.t.sf(
        np.abs(theirs.params) / np.sqrt(expected.diagonal()), n_clusters - 1
    )
    np.testing.assert_allclose(model.coef_table().p_value, p, 1e-2)
    np.testing.assert_allclose(model.wald_test("x1").pvalue, p[2], 1e-2)


def test_softmax_clusters_agree_with_statsmodels():
    frame, y = panel()
    X, y = frame[["x", "z"]].to_numpy(), np.digitize(y, [-0.5, 0.5])
    model = ISGDClassifier(inference=True).fit(X, y, clusters=frame.firm)
    groups = {"groups": frame.firm.to_numpy(), "use_correction": False}
    theirs = sm.MNLogit(y, sm.add_constant(X)).fit(
        cov_type="cluster", cov_kwds=groups, disp=0
    )
    expected = theirs.bse.T * np.sqrt(1199 / 1197 * 60 / 59)
    np.testing.assert_allclose(model.standard_errors_, expected, 1e-3)


@pytest.mark.parametrize("alpha", [0, 0.3])
def test_a_cluster_for_each_row_is_hc1(alpha):
    frame, y = panel()
    X, weight, model = (
        frame[["x", "z"]],
        frame.year * 1.0,
        inferring(alpha=alpha, cov_type="HC1"),
    )
    expected = model.fit(X, y, weight).standard_errors_
    np.testing.assert_allclose(
        model.fit(X, y, weight, clusters=frame.index).standard_errors_, expected
    )


def test_any_labels_will_do():
    frame, y = panel()
    X, text = frame[["x", "z"]], "f" + frame.firm.astype(str)
    expected = inferring().fit(X, y, clusters=frame.firm.to_numpy()).standard_errors_
    for labels in (
        text,
        [*text],
        text.astype("category"),
        pl.Series([*text]),
        frame.firm / 7,
    ):
        np.testing.assert_allclose(
            inferring().fit(X, y, clusters=labels).standard_errors_, expected
        )


def test_bad_clusters_are_refused():
    frame, y = panel()
    for model, clusters, reason in [
        (inferring(), frame.firm[1:], "one label for each"),
        (inferring(), frame, "two columns"),
        (inferring(), frame.firm.where(frame.index != 7), "missing label in row 7"),
        (ISGDRegressor(), frame.firm, "inference=True"),
        (inferring(cov_type="HC3"), frame.firm, "independent rows"),
    ]:
        with pytest.raises(ValueError, match=reason):
            model.fit(frame, y, clusters=clusters)
        assert not hasattr(model, "coef_")
    with pytest.warns(RuntimeWarning, match="one cluster"):
        inferring().fit(frame, y, clusters=np.ones(len(y)))
    with pytest.raises(InferenceError, match="clusters"):
        inferring().fit(frame, y, clusters=frame.firm).partial_fit(frame, y).conf_int()


def test_clusters_are_routed():
    frame, y = panel()
    with sklearn.config_context(enable_metadata_routing=True):
        steps = FunctionTransformer(), inferring().set_fit_request(clusters=True)
        pipeline = make_pipeline(*steps).fit(frame, y, clusters=frame.firm)
    assert "from 60 clusters" in pipeline[-1].summary()


@pytest.mark.parametrize("ways", ["firm", ["firm", "year"]], ids=str)
def test_threads_and_dask_give_the_same_errors(ways):
    frame, y = panel("poisson", 120_000)
    lazy = dd.from_pandas(frame.assign(y=y), 3).set_index("z")
    expected = inferring("poisson").fit(frame[["x"]], y, clusters=frame[ways])
    for model in (
        inferring("poisson", n_jobs=2).fit(frame[["x"]], y, clusters=frame[ways]),
        inferring("poisson").fit(lazy[["x"]], lazy.y, clusters=lazy[ways]),
    ):
        np.testing.assert_allclose(
            model.standard_errors_, expected.standard_errors_, 1e-4
        )


def with_dummies(loss, frame, y, **options):
    dummies = pd.get_dummies(
        frame, columns=["firm", "year"], drop_first=True, dtype=float
    )
    return sm.GLM(y, sm.add_constant(dummies.to_numpy()), FAMILIES[loss]).fit(**options)


@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("limit", [2000, 20, 5], ids=["none absorbed", "one", "both"])
def test_a_nested_factor_costs_no_freedom(loss, limit, monkeypatch):
    monkeypatch.setattr(fitted, "MAX_COLUMNS", limit)
    frame, y = panel(loss, 2400)
    model = inferring(loss, categorical_features=["firm", "year"])
    model.fit(frame, y, clusters=frame.firm)
    groups = {"groups": frame.firm.to_numpy(), "use_correction": False}
    with np.errstate(invalid="ignore"):
        theirs = with_dummies(loss, frame, y, cov_type="cluster", cov_kwds=groups).bse
    assert "Nested in the clusters (intercept" in model.summary()
    errors = model.standard_errors_
    factor = 2399 / (2400 - 14) * 60 / 59
    np.testing.assert_allclose(errors[1:3], theirs[1:3] * np.sqrt(factor), 1e-4)
    assert np.isnan(errors[4:63]).all()


@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("limit", [20, 5], ids=["one", "both"])
@pytest.mark.parametrize(
    "options",
    [{"cov_type": "classical"}, {"cov_type": "HC1"}, {}, {"alpha": 0.01}],
    ids=str,
)
def test_absorbing_changes_no_error(loss, limit, options, monkeypatch):
    frame, y = panel(loss, 2400)
    model = inferring(loss, categorical_features=["firm", "year"], **options)
    expected = model.fit(frame, y).coef_table().loc[["x", "z"]]
    monkeypatch.setattr(fitted, "MAX_COLUMNS", limit)
    table = model.fit(frame, y).coef_table()
    assert len(table) == len(model.covariance_) == (15 if limit == 20 else 3)
    np.testing.assert_allclose(
        table.loc[["x", "z"]].std_error, expected.std_error, 2e-3
    )
    assert np.isnan(model.standard_errors_[3:63]).all()
    assert "Absorbed (60 levels of firm" in model.summary()


def test_thousands_of_levels_with_singletons_and_separation(tmp_path):
    frame, y = panel("poisson", 20_000, 5000)
    frame["size"] = frame.firm % 17
    model = inferring("poisson", categorical_features=["firm"], cov_type="HC0").fit(
        frame, y
    )
    with pytest.warns(RuntimeWarning, match=r"size\).*not identified"):
        table = model.coef_table()
    # The within transformation, by hand.
    mean, X = pd.Series(model.predict(frame)), frame[["x", "z", "year"]]
    sums = X.mul(mean, axis=0).groupby(frame.firm).transform("sum")
    X = X - sums.div(mean.groupby(frame.firm).transform("sum"), axis=0)
    response = np.linalg.solve(X.T * mean @ X, X.T * (y - mean))
    np.testing.assert_allclose(
        table.std_error[1:4], np.linalg.norm(response, axis=1), 1e-4
    )
    totals = pd.Series(y).groupby(frame.firm).agg(["sum", "size"])[1:]
    text = " ".join(model.summary().split())
    assert f"{(totals['sum'] == 0).sum()} absorbed levels are separated" in text
    assert (
        f"{((totals['sum'] > 0) & (totals['size'] == 1)).sum()} levels are singletons"
        in text
    )
    model.save(tmp_path / "model.npz")
    assert isgd.load(tmp_path / "model.npz").summary() == model.summary()
    assert len(pickle.dumps(model._state.inference)) < 20_000
    with pytest.raises(InferenceError, match="absorbed"):
        model.predict_interval(frame)


def test_a_column_within_one_cluster_is_named():
    frame, y = panel()
    model = inferring().fit(
        frame[["x"]].assign(law=frame.firm == 3), y, clusters=frame.firm
    )
    with pytest.warns(RuntimeWarning, match=r"In one cluster \(law\)"):
        assert np.isnan(model.standard_errors_).tolist() == [False, False, True]


def few_treated(n_treated, rng, n_clusters=48):
    """A law that does nothing, in states whose noise is shared."""
    state = np.arange(10 * n_clusters) // 10
    y = rng.normal(size=n_clusters)[state] + rng.normal(size=len(state))
    return state < n_treated, y, state


CODINGS = {
    "ones": lambda law: law[:, None] * 2.5,
    "zeros": lambda law: 1.0 - law[:, None],
    "sparse zeros": lambda law: sparse.csr_array(1.0 - law[:, None]),
    "level": lambda law: pd.DataFrame({"law": np.where(law, "b", "a")}),
    "base level": lambda law: pd.DataFrame({"law": np.where(law, "a", "b")}),
}


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize(
    ("n_treated", "cov_type", "df"), [(3, "auto", 2), (10, "auto", 47), (3, "HC1", 47)]
)
def test_few_treated_clusters_give_few_degrees_of_freedom(
    coding, n_treated, cov_type, df
):
    law, y, state = few_treated(n_treated, np.random.default_rng(0))
    model = inferring(cov_type=cov_type).fit(CODINGS[coding](law), y, clusters=state)
    groups = {"groups": state}
    theirs = sm.OLS(y, sm.add_constant(law * 1.0)).fit("pinv", "cluster", groups)
    if cov_type == "HC1" and coding in ("ones", "level"):
        df = 29  # from the law's 30 rows
    expected = 2 * stats.t.sf(abs(theirs.tvalues[1]), df)
    np.testing.assert_allclose(model.coef_table().p_value.iloc[-1], expected, 1e-6)
    assert ("has fewer" in " ".join(model.summary().split())) == (df == 2)


def test_two_treated_clusters_are_covered():
    rng, n_covered = np.random.default_rng(0), 0
    for _ in range(150):
        law, y, state = few_treated(2, rng)
        low, high = inferring().fit(law[:, None], y, clusters=state).conf_int()[1]
        n_covered += low < 0 < high
    assert n_covered >= 0.9 * 150


def test_a_number_that_is_zero_in_few_clusters_keeps_its_freedom():
    law, y, state = few_treated(2, np.random.default_rng(0))
    dose = (state * ~law)[:, None]
    auto, hc1 = (
        inferring(cov_type=name).fit(dose, y, clusters=state).conf_int()
        for name in ("auto", "HC1")
    )
    np.testing.assert_array_equal(auto, hc1)


@pytest.mark.parametrize("coding", CODINGS)
def test_one_treated_cluster_is_named_however_it_is_coded(coding):
    law, y, state = few_treated(1, np.random.default_rng(0))
    model = inferring().fit(CODINGS[coding](law), y, clusters=state)
    with pytest.warns(RuntimeWarning, match="In one cluster"):
        assert np.isnan(model.standard_errors_[-1])
