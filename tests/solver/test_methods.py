"""Each method reaches the optimum alone, and the policy picks the documented one."""

from dataclasses import replace

import numpy as np
import pytest
from forced import forced
from hard_problems import LOSSES, labels, raw_problem, word_counts
from scipy import sparse

from bench.exact import optimum
from bench.ours import fit_estimator, loss_argument
from bench.problem import Model, Problem
from isgd.data.batch import Batch
from isgd.data.validation import as_rows
from isgd.model.losses import as_loss
from isgd.parallel import threads
from isgd.solver import problem as problems
from isgd.solver.penalizer import Penalizer, PenaltyOptions
from isgd.solver.policy import tuning
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions
from isgd.solver.solver import Solver

METRICS = {
    "svrg": "diagonal",
    "quasi_newton": "diagonal",
    "newton": "matrix",
    "newton_cg": "matrix",
    "dual": "ridge",
}


def mild_problem(name, shape=(600, 8), **penalty):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=shape) + 0.5 * rng.normal(size=(shape[0], 1))).clip(-0.5) + 0.5
    return Problem(X, labels(name, X, rng), LOSSES[name], **penalty)


def solved_by(method, problem, storage):
    n_classes = int(np.prod(problem.class_shape))
    loss = as_loss(loss_argument(problem.loss)).for_classes(n_classes)
    batch = Batch(as_rows(storage(problem.X)), problem.y, None, None)
    data = Partitions([Partition(batch, loss.n_outputs)])
    solver = Solver(problems.Problem(data, loss, True), 0)
    penalizer = Penalizer(solver, PenaltyOptions(problem.l1_ratio, None))
    penalty = penalizer.at(problem.alpha)
    with forced(method):
        return solver.solve(penalty, tol=1e-3 if loss.has_kink else 1e-6)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("method", "name", "l1_ratio"),
    [
        (method, name, l1_ratio)
        for method in METRICS
        for name in ("squared_error", "log_loss", "poisson", "softmax", "hinge")
        for l1_ratio in (0, 0.5)
        if method != "dual" or not (l1_ratio or name == "softmax")
    ],
)
def test_a_forced_method_reaches_the_optimum(method, name, l1_ratio, storage):
    problem = mild_problem(name, alpha=0.05, l1_ratio=l1_ratio)
    found = solved_by(method, problem, storage)
    assert found.failure is None
    assert set(found.history["metric"]) == {METRICS[method]}
    model = Model(found.coef.T.squeeze(), found.intercept.squeeze())
    assert optimum(problem).gap(problem, model) <= (1e-3 if name == "hinge" else 1e-6)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
@pytest.mark.parametrize("shape", [(300, 8), (40, 90)])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("name", ["hinge", "quantile"])
def test_interior_points_reach_the_optimum(name, l1_ratio, shape, storage):
    problem = mild_problem(name, shape, alpha=0.02, l1_ratio=l1_ratio)
    found = solved_by("interior", problem, storage)
    assert found.failure is None
    model = Model(found.coef[0], found.intercept[0])
    assert optimum(problem).gap(problem, model) <= found.history["gap"][-1] <= 1e-3
    if l1_ratio == 1:  # a vertex fits one row for each non-zero
        assert 0 < np.count_nonzero(model.coef) < shape[0]


@pytest.mark.parametrize("alpha", [0.05, 1e-3])
def test_dual_ascent_takes_sparse_classes(alpha):
    X = word_counts(200, 6000, rng := np.random.default_rng(0))
    weight, offset = rng.integers(0, 3, 200) * 1.0, rng.normal(size=(200, 5))
    y = rng.integers(5, size=200) * 1.0
    problem = Problem(X, y, LOSSES["softmax"], weight, offset, alpha)
    fitted = fit_estimator(problem)
    assert set(fitted.history_["metric"]) == {"ridge"}
    gap = optimum(problem).gap(problem, Model.of(fitted))
    assert gap <= fitted.history_["gap"][-1] <= 1e-5


def test_interior_points_end_slow_smoothing(monkeypatch):
    for name, value in (("INTERIOR_ROWS", 0), ("SMOOTHING_PATIENCE", 3)):
        monkeypatch.setattr(tuning, name, value)
    problem = mild_problem("hinge", alpha=1e-3)
    fitted = fit_estimator(problem)
    assert fitted.converged_
    assert 3 < fitted.n_iter_ <= 6
    assert optimum(problem).gap(problem, Model.of(fitted)) <= 1e-3


def test_smoothing_goes_on_where_interior_points_give_up(monkeypatch):
    monkeypatch.setattr(tuning, "INTERIOR_PATIENCE", 2)
    problem = mild_problem("quantile", alpha=0.01, l1_ratio=0.5)
    fitted = fit_estimator(problem)
    assert fitted.converged_
    assert optimum(problem).gap(problem, Model.of(fitted)) <= 1e-3


@pytest.mark.parametrize(("run_size", "n_parts"), [(1, 1), (7, 1), (3, 2)])
def test_dual_ascent_keeps_its_pace_under_a_weak_ridge(run_size, n_parts, monkeypatch):
    monkeypatch.setattr(tuning, "dual_run", lambda *shape: run_size)
    monkeypatch.setattr(threads, "LEAST_VALUES", 1)
    monkeypatch.setattr(threads, "_VALUES_A_COLUMN", 0)
    X = word_counts(400, 3000, rng := np.random.default_rng(0))
    problem = Problem(X, labels("hinge", X, rng), LOSSES["hinge"], alpha=1e-4)
    fitted = fit_estimator(problem, tol=1e-6, n_jobs=n_parts)
    assert fitted.converged_
    assert set(fitted.history_["metric"]) == {"ridge"}
    exact = solved_by("interior", problem, sparse.csr_array)
    value, near = fitted.history_["objective"][-1], exact.history["objective"][-1]
    assert near * (1 - 1e-3) <= value <= near * (1 + 1e-6)
    assert problem.objective(Model.of(fitted)) == pytest.approx(value)


def test_the_policy_takes_the_documented_methods():
    def metrics(problem):
        return [*dict.fromkeys(fit_estimator(problem).history_["metric"])]

    assert metrics(mild_problem("squared_error")) == ["matrix"]
    assert metrics(raw_problem("poisson", 20_000)) == ["diagonal", "matrix"]
    X = word_counts(700, 6000, rng := np.random.default_rng(0))
    text = Problem(X, labels("log_loss", X, rng), LOSSES["log_loss"], alpha=1e-2)
    assert metrics(text) == ["ridge"]
    assert "ridge" not in metrics(replace(text, l1_ratio=0.5))
