"""The estimators inside scikit-learn's tools."""

import pickle

import numpy as np
import pytest
import sklearn
from samples import sample
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import isgd


# The checks compare fits to seven digits, so tol is tight.
@parametrize_with_checks(
    [
        isgd.ISGDRegressor(tol=1e-20),
        isgd.ISGDRegressor("poisson", alpha=0.01, l1_ratio=0.5, tol=1e-20),
        isgd.ISGDClassifier(tol=1e-20),
        isgd.ISGDClassifier("hinge", tol=1e-10),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_search_clone_and_pickle():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), isgd.ISGDClassifier())
    search = GridSearchCV(pipeline, {"isgdclassifier__alpha": [100, 1e-3]}).fit(X, y)
    assert search.best_params_ == {"isgdclassifier__alpha": 1e-3}
    best, expected = search.best_estimator_, search.predict_proba(X)
    assert np.array_equal(pickle.loads(pickle.dumps(best)).predict_proba(X), expected)
    assert np.array_equal(clone(best).fit(X, y).predict_proba(X), expected)


def test_offsets_are_routed_to_fit_and_score():
    X, y = sample("poisson", rows=300)
    offset = np.linspace(-1, 1, 300)
    expected = [
        isgd.ISGDRegressor("poisson")
        .fit(X[train], y[train], offset=offset[train])
        .score(X[test], y[test], offset=offset[test])
        for train, test in KFold(3).split(X)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        model = isgd.ISGDRegressor("poisson").set_fit_request(offset=True)
        search = GridSearchCV(model.set_score_request(offset=True), {}, cv=KFold(3))
        search.fit(X, y, offset=offset)
    assert search.best_score_ == pytest.approx(np.mean(expected))
