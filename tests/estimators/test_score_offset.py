"""A model that was trained with an offset is never scored without one by mistake."""

import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score

import isgd

rng = np.random.default_rng(0)
X, OFFSET = rng.normal(size=(90, 2)), rng.normal(size=90)
Y = (X[:, 0] + OFFSET + rng.logistic(size=90) > 0).astype(float)
TRAINED = {
    "regressor": lambda **given: isgd.ISGDRegressor().fit(X, Y, **given),
    "classifier": lambda **given: isgd.ISGDClassifier().fit(X, Y, **given),
    "regressor CV": lambda **given: isgd.ISGDRegressorCV(alphas=2).fit(X, Y, **given),
    "classifier CV": lambda **given: isgd.ISGDClassifierCV(alphas=2).fit(X, Y, **given),
    "Dask": lambda **given: isgd.ISGDRegressor().fit(da.from_array(X), Y, **given),
    "regressor stream": lambda **given: (
        isgd.ISGDRegressor().partial_fit(X, Y, **given).partial_fit(X, Y)
    ),
    "classifier stream": lambda **given: (
        isgd.ISGDClassifier().fit(X, Y).partial_fit(X, Y, **given)
    ),
}


@pytest.mark.parametrize("name", TRAINED)
def test_score_asks_for_the_offset(name, tmp_path):
    model = TRAINED[name](offset=OFFSET)
    model.save(tmp_path / "model.npz")
    expected = model.score(X, Y, offset=np.zeros(90))
    for twin in (
        model,
        isgd.load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(model)),
    ):
        for rows in (X, da.from_array(X)):
            with pytest.raises(ValueError, match="trained with an offset"):
                twin.score(rows, Y)
        assert twin.score(X, Y, offset=0) == pytest.approx(expected)
    assert model.fit(X, Y).score(X, Y) == model.score(X, Y, offset=0)


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("offset", [None, 0])
def test_no_offset_is_asked_of_other_models(name, offset):
    model = TRAINED[name](offset=offset)
    expected = model.score(X, Y)
    del model.offset_in_  # as in a model stored without it
    assert model.score(X, Y) == expected == pytest.approx(model.score(X, Y, offset=0))


def test_a_search_without_routing_names_the_remedy():
    model = isgd.ISGDRegressor()
    with pytest.warns(UserWarning, match="metadata routing"):
        scores = cross_val_score(model, X, Y, params={"offset": OFFSET})
    assert np.isnan(scores).all()
    with pytest.raises(ValueError, match="metadata routing"):
        GridSearchCV(model, {"alpha": [0, 1]}, error_score="raise").fit(
            X, Y, offset=OFFSET
        )
