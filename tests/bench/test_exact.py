"""The benchmark's exact solver against other libraries': every gap rests on it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model, svm

from bench.data import dense_rows, generated
from bench.exact import newton_gap, optimum
from bench.losses import Loss
from bench.problem import Model

ROWS, ALPHA = 200, 0.02
C, TIGHT = 1 / (ALPHA * ROWS), {"tol": 1e-8, "max_iter": 10_000}


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("labels", "loss", "l1_ratio", "peer"),
    [
        ("squared_error", None, 0.5, linear_model.ElasticNet(ALPHA, **TIGHT)),
        ("log_loss", None, 0, linear_model.LogisticRegression(C=C, **TIGHT)),
        ("softmax", None, 0, linear_model.LogisticRegression(C=C, **TIGHT)),
        ("poisson", None, 0, linear_model.PoissonRegressor(alpha=ALPHA, **TIGHT)),
        (
            "poisson",
            Loss("tweedie", 1.5),
            0,
            linear_model.TweedieRegressor(power=1.5, alpha=ALPHA, **TIGHT),
        ),
        ("log_loss", Loss("hinge"), 0, svm.SVC(C=C, kernel="linear", tol=1e-8)),
        (
            "squared_error",
            Loss("quantile", 0.8),
            None,
            linear_model.QuantileRegressor(quantile=0.8, alpha=0),
        ),
    ],
)
def test_optimum_agrees_with_scikit_learn(labels, loss, l1_ratio, peer, store):
    X = dense_rows(ROWS, 5) + 1
    problem = replace(generated(X, labels), X=store(X), loss=loss or Loss(labels))
    if l1_ratio is not None:
        problem = replace(problem, alpha=ALPHA, l1_ratio=l1_ratio)
    gap = optimum(problem).gap(problem, Model.of(peer.fit(X, problem.y)))
    assert abs(gap) < (1e-5 if problem.loss.kinked else 1e-10)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_one_newton_step_measures_a_small_gap(l1_ratio):
    problem = replace(generated(dense_rows(ROWS, 9)), alpha=ALPHA, l1_ratio=l1_ratio)
    best, near = optimum(problem), optimum(replace(problem, alpha=1.02 * ALPHA)).model
    expected = best.gap(problem, near)
    assert newton_gap(problem, near, best.null) == pytest.approx(expected, rel=0.05)
