"""Wide and structured designs converge, and never claim a gap that they miss."""

import numpy as np
import pytest
from scipy import sparse

import isgd
from bench import designs
from isgd.parallel import threads
from isgd.solver.linear.elimination import Elimination
from isgd.solver.methods import newton_cg
from isgd.solver.policy import tuning
from isgd.solver.policy.choice import Policy

KINDS = {kind.__name__: [kind] for kind in newton_cg.FACTORISATIONS} | {"diagonal": []}


@pytest.fixture(params=KINDS)
def factorisation(request, monkeypatch):
    """Every fit takes truncated Newton rounds with this preconditioner."""
    for kind in newton_cg.FACTORISATIONS:
        cost = 0.0 if kind in KINDS[request.param] else np.inf
        monkeypatch.setattr(kind, "cost", lambda prices, cost=cost: cost)
    monkeypatch.setattr(Policy, "_cg_opens", lambda self: True)
    monkeypatch.setattr(tuning, "TINY", 0)


def assert_optimal(design, most_rounds=1000, **options):
    model = designs.fit(design, tol=1e-6, **options)
    assert model.converged_
    assert model.n_iter_ <= most_rounds
    assert abs(designs.true_gap(design, model)) <= 1e-6


@pytest.mark.parametrize("name", [name for name in designs.HARD if "class" not in name])
def test_hard_designs_take_few_rounds(name):
    assert_optimal(designs.HARD[name](np.random.default_rng(0)), most_rounds=4)


def test_many_classes_find_the_signal_between_two_timestamps():
    design = designs.many_classes(np.random.default_rng(0), scale=0.15)
    model = designs.fit(design)
    twin = designs.fit(design._replace(X=design.twin))
    assert model.converged_
    np.testing.assert_allclose(
        model.predict_proba(design.X), twin.predict_proba(design.twin), atol=5e-3
    )


@pytest.mark.parametrize("loss", ["poisson", "log_loss"])
@pytest.mark.parametrize("name", ["slopes on dates", "chain", "splines"])
def test_structure_serves_every_smooth_loss(name, loss):
    assert_optimal(designs.HARD[name](np.random.default_rng(0), 0.3, loss), 60)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("reach", [2, 100])
@pytest.mark.parametrize("loss", ["", "poisson"])
def test_workers_in_firms(monkeypatch, loss, reach, n_jobs):
    monkeypatch.setattr(threads, "LEAST_VALUES", 64)
    monkeypatch.setattr(threads, "_VALUES_A_COLUMN", 1)
    design = designs.panel(np.random.default_rng(0), 0.01, loss, reach)
    assert_optimal(design, 25, n_jobs=n_jobs)


@pytest.mark.parametrize("seed", range(36))
def test_hidden_groups_of_nearly_collinear_columns(monkeypatch, seed):
    monkeypatch.setattr(tuning, "HESSIAN_LIMIT", 20)
    assert_optimal(designs.hidden_groups(seed, 40))


@pytest.mark.parametrize("seed", range(8))
def test_hidden_groups_above_the_rounding_of_float32(monkeypatch, seed):
    monkeypatch.setattr(tuning, "HESSIAN_LIMIT", 20)
    assert_optimal(designs.hidden_groups(seed, 40, np.float32))


@pytest.mark.parametrize("seed", range(6))
def test_poisson_on_fewer_rows_than_columns(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12, 64)) * 10 ** rng.uniform(-2, 2, 64)
    y = rng.poisson(rng.lognormal(size=12)) * 1.0
    model = isgd.ISGDRegressor("poisson").fit(X, y)
    design = designs.Design(X, np.eye(12), y, "poisson")
    null = designs.mean_loss(design, np.full(12, np.log(y.mean())))
    assert model.converged_
    assert designs.mean_loss(design, X @ model.coef_ + model.intercept_) < 1e-12 * null


def crossed_factors(rng, n_rows):
    codes = rng.integers(0, [[30], [20], [4]], (3, n_rows))
    x = 10 + rng.normal(size=n_rows)
    return designs.beside(*map(designs.one_hot, codes), x, 2 * x * (codes[2] == 0))


@pytest.mark.parametrize("alpha", [0, 1e-2])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_rows", [40, 400])
def test_each_factorisation_gives_the_least_norm(
    factorisation, n_rows, fit_intercept, alpha
):
    rng = np.random.default_rng(0)
    X, y = crossed_factors(rng, n_rows), rng.normal(size=n_rows)
    X = X[:, np.flatnonzero(X.sum(axis=0))]
    model = isgd.ISGDRegressor(alpha=alpha, fit_intercept=fit_intercept, tol=1e-10)
    Z = X.toarray() - fit_intercept * X.mean(axis=0)
    sizes = np.sqrt((Z * Z).mean(axis=0))
    stacked = np.vstack([Z, np.sqrt(alpha * n_rows) * np.eye(len(sizes))]) / sizes
    least = np.linalg.lstsq(stacked, np.pad(y, (0, len(sizes))), rcond=1e-10)[0]
    np.testing.assert_allclose(model.fit(X, y).coef_, least / sizes, atol=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "log_loss", "softmax"])
def test_each_factorisation_reaches_the_optimum(factorisation, loss):
    rng = np.random.default_rng(0)
    X = crossed_factors(rng, 900)
    y = rng.integers(0, 2 if loss == "log_loss" else 3, 900)
    assert_optimal(designs.Design(X, X, y, loss))


@pytest.mark.parametrize("loss", ["squared_error", isgd.Huber(0.1), isgd.Quantile(0.5)])
def test_unpenalised_text_converges(loss):
    rng = np.random.default_rng(0)
    words = (9000 ** rng.random((3000, 8))).astype(int)
    X = sum(designs.one_hot(np.append(column, 9000))[:-1] for column in words.T)
    X, y = sparse.vstack([X, X[:50]]), rng.random(3050) < 0.3
    model = isgd.ISGDRegressor(loss).fit(X, y)
    assert model.converged_
    assert np.abs(model.predict(X) - y)[50:3000].mean() < 0.2


@pytest.mark.parametrize("effort", [0, 1e6, 1e10])
@pytest.mark.parametrize("reach", [1, 10, 1000])
def test_elimination_solves_at_any_depth(reach, effort):
    rng = np.random.default_rng(0)
    first = rng.integers(0, 1000, 6000)
    second = (first + rng.integers(1, reach + 1, 6000)) % 1000
    edges = designs.one_hot(first) - designs.one_hot(second)
    matrix = sparse.csr_array(edges.T @ edges + 1e-3 * sparse.identity(1000))
    ridge, right = rng.random(1000) / 1e3, rng.normal(size=(1000, 2))
    expected = np.linalg.solve(matrix.toarray() + np.diag(ridge), right)
    solver = Elimination(matrix, ridge, lambda residual: residual)
    solver.deepen(effort)
    np.testing.assert_allclose(solver.solve(right, 1e-24), expected, atol=1e-7)


def test_elimination_solves_a_large_diagonal():
    sizes, right = np.random.default_rng(0).uniform(1, 2, (2, 5000, 1))
    solver = Elimination(sparse.diags(sizes[:, 0]), 0 * sizes[:, 0], np.copy)
    np.testing.assert_allclose(solver.solve(right, 1e-24), right / sizes)


def test_a_large_core_is_solved():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, n, 300_000) for n in (70_000, 40_000)])
    y = rng.normal(size=len(X))
    model = isgd.ISGDRegressor(categorical_features=[0, 1], max_iter=5).fit(X, y)
    for levels in X.T:  # the normal equations
        assert np.abs(np.bincount(levels, y - model.predict(X))).max() < 1e-2
