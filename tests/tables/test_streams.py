"""partial_fit on tables, against the same stream of one-hot rows."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from one_hot import INTERACTIONS, claims, one_hot
from scipy import sparse

import isgd

X = claims(1500)
HOT = one_hot(X)
Y = HOT @ np.cos(np.arange(HOT.shape[1])) / 20 + np.sin(np.arange(len(X)) ** 2)
TERMS = {"categorical_features": ["zone"], "interactions": INTERACTIONS}


def streamed(model, cuts, y=Y, **keywords):
    for rows in np.split(np.arange(len(X)), cuts):
        model.partial_fit(X.iloc[rows], y.iloc[rows], **keywords)
    return model


def by_name(model):
    return pd.Series(model.coef_, model.feature_names_)


@pytest.mark.parametrize("cuts", [[], [0, 1, 2, 3, 5, 9, 40]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False},
        {"alpha": 0.01, "l1_ratio": 0.5},
        {"alpha": 0.1, "penalty_factor": {"area": 0, "gas": 3}},
    ],
)
def test_any_chunking_is_the_stream_of_one_hot_rows(cuts, options):
    model = streamed(isgd.ISGDRegressor(**TERMS, **options), cuts)
    if "penalty_factor" in options:
        factors = options["penalty_factor"]
        options = options | {
            "penalty_factor": [
                1 if ":" in name else factors.get(name.partition("=")[0], 1)
                for name in HOT
            ]
        }
    hot = HOT.to_numpy()
    expected = isgd.ISGDRegressor(**options).partial_fit(hot, Y).predict(hot)
    assert_allclose(model.predict(X), expected, atol=1e-6)
    assert_allclose(HOT @ by_name(model) + model.intercept_, expected, atol=1e-6)


def test_without_a_penalty_the_bases_are_those_of_fit():
    exact = isgd.ISGDRegressor(**TERMS).fit(X, Y)
    model = streamed(isgd.ISGDRegressor(**TERMS), [500])
    assert_array_equal(model.feature_names_, exact.feature_names_)
    assert_array_equal(model.coef_ == 0, exact.coef_ == 0)


def test_classes_and_new_levels():
    y, classes = (Y.rank() // 501).astype(int), [0, 1, 2]
    model = streamed(isgd.ISGDClassifier(**TERMS), [1, 4], y, classes=classes)
    hot = sparse.csr_array(HOT.to_numpy())
    plain = isgd.ISGDClassifier().partial_fit(hot, y, classes=classes)
    assert_allclose(model.predict_proba(X), plain.predict_proba(hot), atol=1e-6)


def test_a_stream_goes_on_from_a_fit_with_new_levels():
    old, new = X[X.zone != 7], X[X.zone == 7]
    model = isgd.ISGDRegressor(categorical_features=["zone"]).fit(old, Y[old.index])
    before = model.predict(old)
    model.partial_fit(old[:20], Y[old.index][:20])
    assert np.abs(model.predict(old) - before).mean() < 0.1
    model.partial_fit(new, Y[new.index] + 5)
    assert model.categories_["zone"] == [-2, 30, 7]
    assert by_name(model)["zone=-2"] == 0
    assert by_name(model)["zone=7"] > 4


def test_an_unseen_level_gets_the_mean_effect_of_all_chunks():
    model = streamed(isgd.ISGDRegressor(**TERMS), [2, 100, 700])
    with pytest.warns(UserWarning, match="'zone' has unseen levels, such as 99"):
        found = model.predict(X[:3].assign(zone=99))
    shares = X.zone.value_counts(normalize=True)
    each = [share * model.predict(X[:3].assign(zone=z)) for z, share in shares.items()]
    assert_allclose(found, sum(each))


@pytest.mark.filterwarnings("ignore:Some standard errors")
def test_errors_grow_with_the_levels():
    options = {"inference": True, "categorical_features": ["zone"]}
    model = streamed(isgd.ISGDRegressor(**options), [1, 2, 3, 50])
    levels = {name: model.categories_[name] for name in ("area", "gas", "zone")}
    hot = one_hot(X, interactions=[])[model.feature_names_]
    free = model.coef_ != 0
    assert np.count_nonzero(~free) == len(levels)
    exact = isgd.ISGDRegressor(inference=True).fit(hot.loc[:, free], Y)
    ratios = model.standard_errors_[1:][free] / exact.standard_errors_[1:]
    assert ((ratios > 0.9) & (ratios < 2.5)).all()


@pytest.mark.parametrize("how", ["file", "pickle", "copy"])
def test_a_stored_stream_goes_on_to_the_same_bits(how, tmp_path):
    model = isgd.ISGDRegressor(**TERMS).partial_fit(X[:3], Y[:3])
    model.save(tmp_path / "model.npz")
    stored = {
        "file": isgd.load(tmp_path / "model.npz"),
        "pickle": pickle.loads(pickle.dumps(model)),
        "copy": copy.copy(model),
    }[how]
    predictions = []
    for one in (model, stored):
        one.partial_fit(X[:3], Y[:3]).partial_fit(X[3:], Y[3:])
        with pytest.warns(UserWarning, match="unseen"):
            predictions.append(one.predict(X.assign(gas="Steam")))
    assert_array_equal(*predictions)


def test_a_refused_chunk_adds_no_level():
    model = isgd.ISGDRegressor().partial_fit(X[:50], Y[:50])
    before = pickle.dumps(model)
    for gas in "Steam", "Diesel":
        with pytest.raises(ValueError, match="NaN at row 0, column 'age'"):
            model.partial_fit(X[:2].assign(gas=gas, age=np.nan), Y[:2])
    assert pickle.dumps(model) == before
    with pytest.raises(ValueError, match="interactions has changed"):
        model.set_params(interactions=[("age", "gas")]).partial_fit(X, Y)


def test_a_row_without_weight_adds_no_level():
    model = isgd.ISGDRegressor().partial_fit(X[:50], Y[:50])
    model.partial_fit(X[:2].assign(gas=["Steam", "Diesel"]), Y[:2], [0, 1])
    assert model.categories_["gas"] == ["Diesel", "Regular"]


def test_known_levels_cost_nothing_for_the_others():
    users = pd.DataFrame({"user": pd.Categorical(np.arange(200_000)[::-1])})
    y = np.sin(np.arange(len(users)))
    model = isgd.ISGDRegressor().partial_fit(users, y)
    model.partial_fit(few := users[:10], y[:10])
    tracemalloc.start()
    model.partial_fit(few, y[:10]).predict(few)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(users) // 4
    first = isgd.ISGDRegressor().fit(few, y[:10])
    assert first.categories_["user"] == sorted(few.user)
