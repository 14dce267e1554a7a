"""Other libraries' cross-validation, on given alphas and folds.

Each is named after the solver in peers.py whose tolerance it borrows, and returns the
alpha that its final model minimises, with that model.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import glum
import numpy as np
import skglm
from scipy import sparse
from sklearn import linear_model

from bench.losses import Array
from bench.peers import MANY
from bench.problem import Model, Problem

Folds = list[tuple[Any, Any]]
Search = Callable[[Problem, Array, Folds, float], tuple[float, Model]]


def _logistic(
    problem: Problem, alphas: Array, folds: Folds, tol: float, **options: Any
) -> tuple[float, Model]:
    model = linear_model.LogisticRegressionCV(
        Cs=1 / (alphas * len(folds[0][0])),
        l1_ratios=(problem.l1_ratio,),
        cv=folds,
        scoring="neg_log_loss",
        tol=tol,
        max_iter=MANY,
        random_state=0,
        **options,
    ).fit(problem.X, problem.y)
    return 1 / (np.ravel(model.C_)[0] * len(problem.y)), Model.of(model)


def _glum(
    problem: Problem, alphas: Array, folds: Folds, tol: float
) -> tuple[float, Model]:
    families = {"squared_error": "normal", "log_loss": "binomial", "poisson": "poisson"}
    model = glum.GeneralizedLinearRegressorCV(
        family=families[problem.loss.name],
        alphas=alphas,
        l1_ratio=problem.l1_ratio,
        cv=folds,
        gradient_tol=tol,
    ).fit(problem.X, problem.y, offset=problem.offset)
    return model.alpha_, Model.of(model)


def _lasso(
    problem: Problem, alphas: Array, folds: Folds, tol: float
) -> tuple[float, Model]:
    model = linear_model.LassoCV(alphas=alphas, cv=folds, tol=tol, max_iter=MANY)
    return model.fit(problem.X, problem.y).alpha_, Model.of(model)


def _skglm(
    problem: Problem, alphas: Array, folds: Folds, tol: float
) -> tuple[float, Model]:
    """A warm-started loop over its plain estimator."""
    kind = skglm.SparseLogisticRegression if problem.loss.classifies else skglm.Lasso
    X, y, losses = problem.X, problem.y, np.zeros(len(alphas))
    by_column = sparse.csc_matrix if sparse.issparse(X) else np.asfortranarray
    for train, test in folds:
        model = kind(tol=tol, max_iter=200, warm_start=True)
        rows, held_out = by_column(X[train]), Problem(X[test], y[test], problem.loss)
        for k, alpha in enumerate(alphas):
            model.set_params(alpha=alpha).fit(rows, y[train])
            losses[k] += held_out.objective(Model.of(model))
    alpha = alphas[losses.argmin()]
    return alpha, Model.of(kind(alpha=alpha, tol=tol, max_iter=200).fit(X, y))


SEARCHES: dict[str, tuple[str, Search]] = {
    "newton-cholesky": (
        "LogisticRegressionCV, newton-cholesky",
        partial(_logistic, solver="newton-cholesky"),
    ),
    "lbfgs": ("LogisticRegressionCV, lbfgs", partial(_logistic, solver="lbfgs")),
    "liblinear, intercept x100": (
        "LogisticRegressionCV, liblinear, intercept x100",
        partial(_logistic, solver="liblinear", intercept_scaling=100),
    ),
    "liblinear, intercept x10000": (
        "LogisticRegressionCV, liblinear, intercept x10000",
        partial(_logistic, solver="liblinear", intercept_scaling=1e4),
    ),
    "saga": ("LogisticRegressionCV, saga", partial(_logistic, solver="saga")),
    "ElasticNet": ("LassoCV", _lasso),
    "glum": ("GeneralizedLinearRegressorCV", _glum),
    "skglm": ("skglm", _skglm),
}
