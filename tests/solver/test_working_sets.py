"""Fits on a screened working set, by each way of reading the rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hard_problems import fit_and_gap, labels, word_counts
from scipy import sparse
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold

from bench.exact import gradients_at_null, optimum
from bench.losses import Loss
from bench.problem import Model, Problem
from isgd import ISGDClassifierCV, ISGDRegressor, ISGDRegressorCV
from isgd.solver.policy import tuning
from isgd.solver.solver import Solver

LAYOUTS = {
    "dense": np.asarray,
    "float32": np.float32,
    "frame": lambda X: pd.DataFrame(dict(enumerate(X.T))),
    "sparse": sparse.csr_array,
}


@pytest.fixture
def _without_the_general_loop(monkeypatch):
    monkeypatch.delattr(Solver, "_iterated")


def correlated(loss, rows, columns, seed=0):
    """A third of the values are 0, and all are exact in float32."""
    rng = np.random.default_rng(seed)
    X = 1 + rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    X = np.float32(X * (rng.random(X.shape) < 0.67)).astype(float)
    weight = rng.choice([0, 0.5, 1, 3], rows)
    offset = rng.normal(size=(rows, 3) if loss == "softmax" else rows) / 3
    return Problem(X, labels(loss, X[:, :6], rng), Loss(loss), weight, offset)


def searched(problem, X, alphas, **options):
    loss = problem.loss
    model = ISGDClassifierCV() if loss.classifies else ISGDRegressorCV(loss.name)
    model.set_params(alphas=alphas, l1_ratio=problem.l1_ratio, cv=KFold(3), **options)
    return model.fit(X, problem.y, problem.weight, problem.offset)


@pytest.mark.usefixtures("_without_the_general_loop")
@pytest.mark.parametrize("shape", [(61, 90), (2003, 37)], ids=["wide", "tall"])
@pytest.mark.parametrize(
    ("loss", "l1_ratio"),
    [("squared_error", 0.5), ("log_loss", 1), ("poisson", 0.5), ("softmax", 1)],
)
def test_paths_are_optimal_in_every_layout(loss, l1_ratio, shape):
    problem = replace(correlated(loss, *shape), l1_ratio=l1_ratio)
    alphas = gradients_at_null(problem)[0] * np.geomspace(0.9, 0.03, 8)
    points = {k: replace(problem, alpha=alphas[k]) for k in (3, 7)}
    best = {k: optimum(point) for k, point in points.items()}
    exact = searched(problem, problem.X, alphas, tol=1e-12).fold_scores_
    for layout in LAYOUTS.values():
        model = searched(problem, layout(problem.X), alphas)
        np.testing.assert_allclose(model.fold_scores_, exact, rtol=2e-3)
        for k, point in points.items():
            coef, intercept = model.coef_path_[k].T, model.intercept_path_[k]
            found = Model(coef.squeeze(), intercept.squeeze())
            assert best[k].gap(point, found) <= 1e-5


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("shape", [(61, 90), (2003, 37)], ids=["wide", "tall"])
def test_folds_in_step_score_as_plain_fits_do_on_any_threads(shape, layout):
    problem = replace(correlated("poisson", *shape), l1_ratio=1)
    X, alphas = LAYOUTS[layout](problem.X), np.geomspace(0.3, 0.05, 5)
    one, two = (searched(problem, X, alphas, n_jobs=n, tol=1e-12) for n in (1, 2))
    assert np.array_equal(one.fold_scores_, two.fold_scores_)
    assert np.array_equal(one.coef_path_, two.coef_path_)
    y, weight, offset = problem.y, problem.weight, problem.offset
    for score, (train, test) in zip(one.fold_scores_[-1], one.cv.split(y), strict=True):
        plain = ISGDRegressor("poisson", alpha=0.05, l1_ratio=1, tol=1e-12)
        plain.fit(X[train], y[train], weight[train], offset[train])
        mean = plain.predict(X[test], offset[test])
        deviance = mean_poisson_deviance(y[test], mean, sample_weight=weight[test])
        assert score == pytest.approx(-deviance, rel=1e-5)


@pytest.mark.usefixtures("_without_the_general_loop")
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "softmax"])
def test_a_set_too_large_to_factor_is_solved_by_sweeps(loss, l1_ratio, monkeypatch):
    monkeypatch.setattr(tuning, "HESSIAN_LIMIT", 0)
    rng = np.random.default_rng(0)
    X = word_counts(300, 200, rng)
    problem = Problem(X, labels(loss, X, rng), Loss(loss), l1_ratio=l1_ratio)
    problem = replace(problem, alpha=gradients_at_null(problem)[60])
    fitted, gap = fit_and_gap(problem)
    assert gap <= 1e-5
    assert set(fitted.history_["metric"]) == {"diagonal"}


@pytest.mark.parametrize("distance", [0, 1e-6, 1e-3])
@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
def test_near_copies_of_columns_do_not_end_a_fit_early(loss, distance):
    problem = correlated(loss, 80, 60)
    X = np.hstack([problem.X[:, 30:], problem.X[:, 30:] + distance * problem.X[:, :30]])
    problem = replace(problem, X=X, l1_ratio=1)
    assert (
        fit_and_gap(replace(problem, alpha=gradients_at_null(problem)[0] / 100))[1]
        <= 1e-5
    )


def test_a_free_column_may_rest_on_its_bound_without_an_intercept():
    X = np.random.default_rng(0).uniform(1, 2, (50, 3))
    model = ISGDRegressorCV(alphas=[0.1], bounds=(0, None), fit_intercept=False)
    model.set_params(penalty_factor=[0, 1, 1]).fit(X, -X.sum(axis=1))
    assert model.converged_
    assert not model.coef_.any()
