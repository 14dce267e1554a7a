"""Problems sorted by target, and their exact optima, for every way to split rows."""

from dataclasses import replace
from functools import cache

import numpy as np

from bench import data
from bench.exact import optimum
from bench.losses import Loss
from bench.ours import fit_estimator
from bench.problem import Model

N_ROWS = 1500


def _dense(loss, **options):
    drawn = {"hinge": "log_loss", "quantile": "squared_error"}.get(loss.name, loss.name)
    return replace(data.correlated(N_ROWS, 8, drawn), loss=loss, **options)


def _words(loss="log_loss", columns=1500, **options):
    X = data.sparse_rows(N_ROWS, columns, per_row=12, zipf=True)
    return replace(data.generated(X, loss), **options)


def _weighted_counts():
    rng = np.random.default_rng(0)
    problem = _dense(Loss("poisson"))
    # The rows with the highest counts, and so whole partitions, have no weight.
    weight = rng.uniform(0.2, 2, N_ROWS) * (problem.y < 4)
    return replace(problem, weight=weight, offset=rng.uniform(-0.3, 0.3, N_ROWS))


PROBLEMS = {
    "least squares": lambda: _dense(Loss("squared_error")),
    "logistic": lambda: _dense(Loss("log_loss"), alpha="auto"),
    "weighted counts": _weighted_counts,
    "quantile": lambda: _dense(Loss("quantile", 0.8)),
    "softmax": lambda: _dense(Loss("softmax"), alpha="auto"),
    "lasso": lambda: _dense(Loss("log_loss"), alpha=0.01, l1_ratio=1.0),
    "wide ridge": lambda: _words(alpha=1e-3),
    "wide lasso": lambda: _words(alpha=1e-3, l1_ratio=1.0),
    "sparse softmax": lambda: _words("softmax", 450, alpha=1e-2),
}


@cache
def sorted_problem(name):
    problem = PROBLEMS[name]()
    order = np.argsort(problem.y, kind="stable")
    fields = {key: getattr(problem, key) for key in ("X", "y", "weight", "offset")}
    ordered = {key: rows[order] for key, rows in fields.items() if rows is not None}
    return replace(problem, **ordered)


@cache
def _optimum(name):
    return optimum(sorted_problem(name))


def assert_optimal(name, model):
    problem = sorted_problem(name)
    target = 1e-5 if problem.l1 or problem.class_shape else 1e-6
    assert model.converged_
    gap = _optimum(name).gap(problem, Model.of(model))
    assert gap <= (1e-3 if problem.loss.kinked else target)


def fit(name, X=None, **options):
    problem = sorted_problem(name)
    return fit_estimator(problem if X is None else replace(problem, X=X), **options)


def uneven_cuts(count, n_rows=N_ROWS):
    """Beyond two partitions, one is empty and one has a single row."""
    cuts = np.random.default_rng(count).integers(0, n_rows, count - 1)
    if count > 3:
        cuts[1:3] = cuts[0], cuts[0] + 1
    return sorted(cuts.tolist())
