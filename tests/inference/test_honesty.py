"""A coefficient that the rows do not fix gets no confident interval."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import targets

from isgd import ISGDClassifier, ISGDRegressor


def inferring(loss="squared_error", **options):
    return ISGDRegressor(loss, inference=True, **options)


def lacking(model, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        table = model.coef_table()
    return [*table.index[table.std_error.isna()]]


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "log_loss"])
@pytest.mark.parametrize("n_rows", [1, 2, 3, 5])
@pytest.mark.parametrize("is_base", [False, True])
def test_a_thin_level_is_seldom_significant(loss, n_rows, is_base):
    rng, X = np.random.default_rng(0), ((np.arange(200) < n_rows) != is_base)[:, None]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        bounds = [
            inferring(loss).fit(X, targets(loss, np.full(200, 0.7), rng)).conf_int()[1]
            for _ in range(150)
        ]
    assert np.mean(np.prod(bounds, axis=1) > 0) <= 0.08


@pytest.mark.parametrize("alpha", [0, 1e-6])
def test_a_level_of_one_row_is_named(alpha):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal(99), np.arange(99) == 0])
    model = inferring(alpha=alpha).fit(X, rng.standard_normal(99))
    assert lacking(model, r"Too few rows \(x1\)") == ["x1"]


def groups(loss):
    rng = np.random.default_rng(0)
    group, x = np.repeat([0, 1, 2], [100, 900, 1000]), rng.standard_normal(2000)
    return group, x, targets(loss, x / 2 - 0.5, rng) * (group > 0)


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
@pytest.mark.parametrize(
    "options", [{}, {"alpha": 1e-4}, {"alpha": 1e-9}, {"tol": 1e-3}], ids=str
)
def test_a_reference_group_without_events(loss, options):
    group, x, y = groups(loss)
    X = np.column_stack([group == 1, group == 2, x])
    model = inferring(loss, cov_type="HC0", **options).fit(X, y)
    assert lacking(model, "Separates the labels") == ["intercept", "x0", "x1"]
    assert "100 rows are separated" in model.summary()
    assert "ollinear" not in model.summary()
    rest = inferring(loss, cov_type="HC0").fit(X[100:, 1:], y[100:])
    with warnings.catch_warnings(action="ignore"):
        errors, bounds = model.standard_errors_, model.predict_interval(X[[0, -1]])
    np.testing.assert_allclose(errors[3], rest.standard_errors_[2], 3e-2)
    assert np.isnan(bounds[0]).all()
    np.testing.assert_allclose(bounds[1:], rest.predict_interval(X[-1:, 1:]), 2e-2)


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
@pytest.mark.parametrize("alpha", [0, 1e-5])
def test_separation_by_a_difference_of_continuous_columns(loss, alpha):
    group, x, y = groups(loss)
    rng = np.random.default_rng(1)
    other = 50 + rng.standard_normal(2000)
    X = np.column_stack([x, other, other + (group == 0) * rng.uniform(0.1, 3, 2000)])
    assert lacking(inferring(loss, alpha=alpha).fit(X, y), "separation") == ["x1", "x2"]


def test_a_class_that_one_level_lacks():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal(600), np.arange(600) < 60])
    y = rng.integers(0, 3 - X[:, 1].astype(int))
    assert lacking(ISGDClassifier(inference=True).fit(X, y), "Separates") == ["2: x1"]


def test_a_strong_effect_is_not_separation():
    rng = np.random.default_rng(0)
    x = np.append(rng.standard_normal(3000), [500, -900])
    y = targets("log_loss", 12 * x, rng)
    low, high = ISGDClassifier(inference=True).fit(x[:, None], y).conf_int()[1]
    assert 8 < low < 12 < high < 16


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("clustered", [False, True])
def test_a_polynomial_of_the_year_is_that_of_the_centred_year(loss, clustered):
    rng = np.random.default_rng(0)
    t = rng.integers(2000, 2021, 2000)[:, None] * 1.0
    y = targets(loss, ((t[:, 0] - 2010) / 10) ** 3, rng)
    clusters = np.arange(2000) % 500 if clustered else None
    raw, centred = (t ** [1, 2, 3], (t - 2010) ** [1, 2, 3])
    one, other = (inferring(loss).fit(X, y, clusters=clusters) for X in (raw, centred))
    np.testing.assert_allclose(one.conf_int()[3], other.conf_int()[3], 1e-3)
    np.testing.assert_allclose(
        one.predict_interval(raw), other.predict_interval(centred), 1e-3, 1e-4
    )
    names = ["x1", "x2"]
    np.testing.assert_allclose(one.wald_test(names)[0], other.wald_test(names)[0], 1e-3)


def test_a_column_that_never_varies_within_a_level_is_not_identified():
    rng, person = np.random.default_rng(0), np.arange(400) // 8
    frame = pd.DataFrame({"person": person, "tenure": rng.random(400)})
    frame["schooling"] = rng.integers(8, 18, 50)[person]
    y = frame.tenure + 0.1 * frame.schooling + rng.standard_normal(400)
    model = inferring(categorical_features=["person"], cov_type="HC1").fit(frame, y)
    missing = lacking(model, r"levels of person, schooling\).*not identified")
    assert "tenure" not in missing
    X = np.column_stack([frame.tenure, np.eye(50)[person]])
    with pytest.warns(RuntimeWarning):
        found = model.coef_table().std_error["tenure"]
    np.testing.assert_allclose(
        found, sm.OLS(y, X).fit(cov_type="HC1").bse.iloc[0], 1e-6
    )
    assert (
        "Fixed only by the penalty"
        in model.set_params(alpha=0.01).fit(frame, y).summary()
    )


@pytest.mark.parametrize("alpha", [1e-3, 1e-6, 1e-8])
def test_a_small_ridge_on_collinear_columns_keeps_its_digits(alpha):
    rng = np.random.default_rng(0)
    X = rng.integers(-999, 999, (2000, 2)) * 1.0
    X, y = (
        np.column_stack([X, X.sum(axis=1)]),
        X[:, 0] / 500 + rng.standard_normal(2000),
    )
    model = inferring(alpha=alpha, fit_intercept=False, cov_type="HC0").fit(X, y)
    left, values, right = np.linalg.svd(X, full_matrices=False)
    response = (left[:, :2] * values[:2] / (values[:2] ** 2 + 2000 * alpha)) @ right[:2]
    expected = np.linalg.norm(response * (y - model.predict(X))[:, None], axis=0)
    np.testing.assert_allclose(model.standard_errors_[1:], expected, 1e-2)


def test_a_streams_rare_columns_get_students_t():
    rng = np.random.default_rng(0)
    X = np.zeros((5000, 2))
    X[3000, 0] = X[[3500, 4000, 4500], 1] = 1
    model = inferring().partial_fit(X, rng.standard_normal(5000))
    assert lacking(model, "Too few rows") == ["x0"]
    with pytest.warns(RuntimeWarning):
        table = model.coef_table()
    np.testing.assert_allclose(
        ((table.upper - table.coef) / table.std_error)["x1"], 4.303, 1e-3
    )


def test_separation_is_named_where_a_ridge_frees_every_level():
    group, x, y = groups("poisson")
    model = inferring("poisson", alpha=1e-4, categorical_features=["group"])
    model.fit(pd.DataFrame({"group": group, "x": x}), y)
    assert lacking(model, "Separates") == ["intercept", "group=0", "group=1", "group=2"]


def test_an_exact_fit_cannot_be_tested():
    model = inferring().fit(np.linspace(-1, 1, 40)[:, None], np.ones(40))
    with pytest.raises(ValueError, match="no noise"):
        model.wald_test("x0")


@pytest.mark.parametrize("n_levels", [2, 5, 70])
@pytest.mark.parametrize("n_base", [1, 3])
def test_a_streams_rare_base_level_counts_as_in_fit(n_base, n_levels):
    rng = np.random.default_rng(0)
    level, y = rng.integers(1, n_levels, 20_000), rng.standard_normal(20_000)
    level[[12_000, 15_000, 18_000][:n_base]] = 0
    others = np.c_[rng.integers(0, 2, 20_000), rng.standard_normal(20_000)]
    others[0, 1] = 0  # a single zero does not make a number a factor
    X = np.c_[others, np.eye(n_levels)[level, 1:]]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        tables = [
            model.coef_table()
            for model in (inferring().partial_fit(X, y), inferring().fit(X, y))
        ]
    ours, exact = ((table.upper - table.coef) / table.std_error for table in tables)
    assert np.isnan(ours).sum() == (n_levels if n_base == 1 else 0)
    np.testing.assert_allclose(ours, exact, 0.05)
