"""Covariances, tests and predictions against statsmodels and against formulas."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from samples import sample, weights_and_offsets
from scipy import sparse, stats
from scipy.special import softmax

import isgd
from isgd import InferenceError, ISGDClassifier, ISGDRegressor

FAMILIES = {
    "squared_error": sm.families.Gaussian(),
    "log_loss": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    isgd.Tweedie(1.4): sm.families.Tweedie(var_power=1.4),
    isgd.NegativeBinomial(0.5): sm.families.NegativeBinomial(alpha=0.5),
}


def inferring(loss="squared_error", **options):
    return ISGDRegressor(loss, inference=True, **options)


def both(loss, cov_type):
    X, y = sample("poisson" if "Neg" in str(loss) else loss, rows=300, columns=4)
    weight, offset = weights_and_offsets(300).values()
    model, kept = inferring(loss, cov_type=cov_type), weight > 0
    glm = sm.GLM(
        y[kept],
        sm.add_constant(X[kept]),
        FAMILIES[loss],
        offset=offset[kept],
        var_weights=weight[kept],
    )
    theirs = glm.fit(
        cov_type="nonrobust" if cov_type == "classical" else "HC0", tol=1e-12
    )
    return model.fit(X, y, weight, offset), theirs


@pytest.mark.parametrize("loss", FAMILIES, ids=str)
@pytest.mark.parametrize("cov_type", ["classical", "HC0"])
def test_all_that_is_reported_agrees_with_statsmodels(loss, cov_type):
    model, theirs = both(loss, cov_type)
    columns = theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues
    table, expected = (
        model.coef_table(0.9),
        np.column_stack([*columns, theirs.conf_int(0.1)]),
    )
    assert [*table.index] == ["intercept", "x0", "x1", "x2", "x3"]
    np.testing.assert_allclose(table, expected, 1e-3, 1e-4)
    np.testing.assert_allclose(model.covariance_, theirs.cov_params(), 1e-3, 1e-7)
    test = theirs.wald_test(np.eye(5)[[2, 4]], scalar=True)
    np.testing.assert_allclose(
        model.wald_test(["x1", "x3"]), [test.statistic, 2, test.pvalue], 2e-3
    )
    X, offset = theirs.model.exog[:9], np.linspace(-1, 1, 9)
    bounds = theirs.get_prediction(X, offset=offset).conf_int()
    np.testing.assert_allclose(
        model.predict_interval(X[:, 1:], offset=offset), bounds, 1e-3, 1e-5
    )
    found = model.deviance_, model.null_deviance_, model.dispersion_
    dispersion = theirs.pearson_chi2 / theirs.df_resid
    np.testing.assert_allclose(
        found, [theirs.deviance, theirs.null_deviance, dispersion], 1e-4
    )


@pytest.mark.parametrize("cov_type", ["HC1", "HC3"])
@pytest.mark.parametrize(
    ("layout", "columns"), [(np.array, 5), (sparse.csr_array, 120)]
)
def test_corrections_agree_with_weighted_least_squares(cov_type, layout, columns):
    X, y = sample(rows=1500, columns=columns, density=3 / columns)
    weight = np.random.default_rng(0).uniform(0.5, 2, 1500)
    model = inferring(cov_type=cov_type).fit(layout(X), y, weight)
    expected = sm.WLS(y, sm.add_constant(X), weight).fit(cov_type=cov_type)
    np.testing.assert_allclose(model.standard_errors_, expected.bse, 1e-5)


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_corrections_follow_from_statsmodels_leverages(loss):
    model, theirs = both(loss, "HC3")
    leverage = theirs.get_hat_matrix_diag()
    scores = theirs.model.score_obs(theirs.params) / (1 - leverage[:, None])
    bread = np.linalg.inv(theirs.model.hessian(theirs.params))
    expected = np.linalg.norm(scores @ bread, axis=0)
    np.testing.assert_allclose(model.standard_errors_, expected, 1e-4)
    expected = theirs.bse * np.sqrt(theirs.nobs / theirs.df_resid)
    np.testing.assert_allclose(both(loss, "HC1")[0].standard_errors_, expected, 1e-4)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "poisson", "gamma"])
def test_auto_is_hc0_on_a_large_sample(loss):
    X, y = sample(loss, rows=20_000)
    auto, hc0 = (inferring(loss, cov_type=kind).fit(X, y) for kind in ("auto", "HC0"))
    np.testing.assert_allclose(np.diff(auto.conf_int()), np.diff(hc0.conf_int()), 3e-3)
    widths = [np.diff(model.predict_interval(X[:9])) for model in (auto, hc0)]
    np.testing.assert_allclose(*widths, 3e-3)


def test_auto_is_the_t_interval_of_a_groups_mean():
    y = np.array([1.0, 9.0, 2.0, 10.0])
    model = inferring(fit_intercept=False).fit(np.ones((4, 1)), y)
    np.testing.assert_allclose(
        model.conf_int()[1], stats.ttest_1samp(y, 0).confidence_interval()
    )
    np.testing.assert_allclose(
        model.wald_test("x0").pvalue, stats.ttest_1samp(y, 0).pvalue
    )


def test_counts_as_weights():
    x, y = np.repeat([0.0, 1.0], 4), np.tile([0.0, 1.0], 4)
    counts = np.array([200, 100, 190, 110, 120, 180, 100, 200])
    model = ISGDClassifier(inference=True).fit(x[:, None], y, counts)
    text = " ".join(model.summary().split())
    assert 'If weights are counts, use cov_type="classical"' in text
    assert "narrow" not in text
    model.set_params(cov_type="classical").fit(x[:, None], y, counts)
    expected = np.sqrt(1 / 390 + 1 / 210 + 1 / 220 + 1 / 380)
    np.testing.assert_allclose(model.standard_errors_[1], expected, 1e-5)


def three_classes(n_rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 2)) + np.array([0, 3])
    shares = softmax(X @ [[0, 0.5, -0.5], [0, 0.1, 0.2]], axis=1)
    return X, (rng.random((n_rows, 1)) > shares.cumsum(axis=1)).sum(axis=1)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("ours", "theirs", "rtol"),
    [("classical", "nonrobust", 1e-4), ("HC0", "HC0", 1e-4), ("auto", "HC0", 1e-2)],
)
def test_softmax_is_against_the_first_class(ours, theirs, rtol, layout):
    X, y = three_classes(1000)
    model = ISGDClassifier(inference=True, cov_type=ours).fit(layout(X), y)
    expected = sm.MNLogit(y, sm.add_constant(X)).fit(cov_type=theirs, disp=False)
    np.testing.assert_allclose(model.standard_errors_, expected.bse.T, rtol)
    np.testing.assert_allclose(model.coef_table().coef, expected.params.T.ravel(), 1e-3)
    np.testing.assert_allclose(model.deviance_, -2 * expected.llf)
    np.testing.assert_allclose(model.null_deviance_, -2 * expected.llnull, 1e-6)
    assert model.conf_int().shape == (2, 3, 2)
    assert (model.wald_test("x0").df, model.wald_test("2: x0").df) == (2, 1)
    assert "against class 0" in model.summary()


def test_softmax_probabilities_are_covered():
    rng, covered = np.random.default_rng(0), []
    coef, offset = np.array([[0, 1, -1], [0, 0.5, 1]]), np.array([[0, 0.5, -1]] * 3)
    new = np.array([[0.0, 0], [1, -1], [-1, 1.5]])
    truth = softmax(new @ coef + offset, axis=1)
    for _ in range(150):
        X = rng.normal(size=(400, 2))
        y = np.argmax(X @ coef + rng.gumbel(size=(400, 3)), axis=1)
        bounds = (
            ISGDClassifier(inference=True).fit(X, y).predict_interval(new, 0.9, offset)
        )
        covered.append((bounds[..., 0] < truth) & (truth < bounds[..., 1]))
    assert 0.87 < np.mean(covered) < 0.93
    assert np.mean(covered, axis=0).min() > 0.82


def test_penalised_softmax_errors_measure_each_rows_influence():
    X, y = three_classes(60)
    model = ISGDClassifier(alpha=0.1, inference=True, cov_type="HC0", tol=1e-20)
    moved = [model.fit(X, y, 1 + 1e-4 * row).coef_table().coef for row in np.eye(60)]
    table = model.fit(X, y).coef_table()
    expected = np.linalg.norm((np.array(moved) - table.coef.to_numpy()) / 1e-4, axis=0)
    np.testing.assert_allclose(table.std_error, expected, 2e-3)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_classical_quantile_errors_agree_with_statsmodels(level):
    X, y = sample(rows=5000, columns=3)
    model = inferring(isgd.Quantile(level), cov_type="classical").fit(X, y)
    expected = sm.QuantReg(y, sm.add_constant(X)).fit(level, vcov="iid")
    np.testing.assert_allclose(model.standard_errors_, expected.bse, 1e-2)


def test_quantile_intervals_cover_under_unequal_noise():
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        X = rng.standard_normal((600, 2))
        y = X[:, 0] + (0.3 + np.abs(X[:, 0])) * rng.standard_normal(600)
        low, high = inferring(isgd.Quantile()).fit(X, y).conf_int().T
        covered.append((low < [0, 1, 0]) & (high > [0, 1, 0]))
    assert 0.92 < np.mean(covered) < 0.98


def test_a_quantile_among_ties_is_refused():
    X, y = sample("poisson", rows=2000, columns=2)
    with pytest.warns(RuntimeWarning, match="no density"):
        inferring(isgd.Quantile()).fit(X > 1, np.minimum(y, 2))


def test_a_table_of_levels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a<b": rng.choice([*"ABC"], 3000), "zone": rng.integers(0, 60, 3000)}
    )
    y = rng.poisson(np.where(frame["a<b"] == "B", 3, 1))
    model = inferring("poisson", categorical_features=["zone"], cov_type="HC0").fit(
        frame, y
    )
    X = pd.get_dummies(frame.astype("category"), drop_first=True, dtype=float)
    theirs = sm.GLM(y, sm.add_constant(X.to_numpy()), FAMILIES["poisson"]).fit(
        cov_type="HC0"
    )
    table = model.coef_table(exponentiate=True)
    assert table.loc["a<b=A", ["coef", "std_error", "lower", "upper"]].tolist() == [
        1,
        0,
        1,
        1,
    ]
    np.testing.assert_allclose(
        table.loc["a<b=B"][-2:], np.exp(theirs.conf_int()[1]), 1e-4
    )
    test = theirs.wald_test(np.eye(62)[3:], scalar=True)
    np.testing.assert_allclose(
        model.wald_test("zone"), [test.statistic, 59, test.pvalue], 1e-3
    )
    np.testing.assert_allclose(np.sqrt(model.covariance_.diagonal()), table.std_error)
    bounds = theirs.get_prediction().conf_int()
    np.testing.assert_allclose(model.predict_interval(frame), bounds, 1e-4)
    text = model.summary()
    assert len(text.splitlines()) < 20
    assert text.count("base level") == 2
    assert "55 more of zone" in text
    assert "a&lt;b=B" in text._repr_html_()
    assert "a<b" not in text._repr_html_()
    assert pickle.loads(pickle.dumps(model)).summary() == text
    with pytest.warns(Warning, match="unseen"):
        assert np.isnan(model.predict_interval(frame[:1].assign(zone=99))).all()
    with pytest.raises(ValueError, match="'zones' is not a column"):
        model.wald_test("zones")
    with pytest.raises(InferenceError, match="base level"):
        model.wald_test("zone=0")


def test_a_stream_gives_what_its_sums_allow():
    X, y = sample(rows=20_000, columns=3)
    stream, fit = inferring().partial_fit(X, y), inferring().fit(X, y)
    ratios = np.diff(stream.predict_interval(X[:9])) / np.diff(
        fit.predict_interval(X[:9])
    )
    assert 0.9 < ratios.min() < ratios.max() < 2
    np.testing.assert_allclose(
        stream.covariance_.diagonal(), stream.coef_table().std_error ** 2
    )
    assert stream.wald_test(["x0", "x1"]).df == 2
    with pytest.raises(InferenceError, match="Use fit"):
        _ = stream.deviance_
    with pytest.raises(InferenceError, match="a stream never sees"):
        inferring(cov_type="HC3").partial_fit(X, y).conf_int()
    for method in (ISGDRegressor.fit, ISGDRegressor.partial_fit):
        with pytest.raises(ValueError, match="cov_type"):
            method(inferring(cov_type="HC9"), X, y)


def test_softmax_contrasts_can_be_plotted():
    model = ISGDClassifier(inference=True).fit(*three_classes(300))
    ax = isgd.plot.coefficients(model, standardize=False, ax=Figure().subplots())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == ["1: x0", "1: x1", "2: x0", "2: x1"]
    np.testing.assert_allclose(
        ax.lines[1].get_xdata().astype(float), model.coef_table().coef[labels]
    )
