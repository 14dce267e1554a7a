"""A table acts as its one-hot matrix, in every product and in the solver."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from forced import forced
from one_hot import INTERACTIONS, claims, dense, one_hot
from scipy import optimize, special

import isgd
from isgd.data import design, validation
from isgd.data.batch import Batch
from isgd.data.design import Chosen
from isgd.data.encoding import Encoding
from isgd.data.storages import Dense
from isgd.data.table import Table, TableBlock, Term
from isgd.model.losses import as_loss
from isgd.model.penalties import penalty_of
from isgd.parallel.threads import Threads
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Context, Partition, Sweep
from isgd.solver.rows.partitions import Partitions
from isgd.solver.solver import Solver

N = 1303
LOSSES = ["squared_error", "log_loss", "poisson", isgd.Huber(0.5)]


@pytest.fixture(params=[2**22, 9000], ids=["one block", "blocks"], autouse=True)
def _blocks(request, monkeypatch):
    monkeypatch.setattr(design, "MAPPED_VALUES", request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def both(rng):
    """Terms of every kind, and their matrix."""
    x, single = rng.normal(5, 1, N), rng.poisson(1, N).astype(np.float32)
    few, many = (rng.integers(-1, size, N, np.int32) for size in (3, 600))
    parts = [(1, None, x), (3, few, None), (1, None, single), (600, many, None)]
    parts += [(3, few, single), (1, np.zeros(N, np.int32), x[::-1].copy())]
    terms, columns = [], []
    for width, codes, values in parts:
        terms.append(Term(sum(term.width for term in terms), width, codes, values))
        present = 1.0 if codes is None else 1.0 * (codes[:, None] == np.arange(width))
        columns.append(present * (1 if values is None else values[:, None]))
    return Table(terms, N), np.hstack(columns)


def centre_of(X, columns):
    centre = np.zeros(X.shape[1])
    centre[columns] = X.mean(axis=0)[columns]
    return centre


def test_rows_and_products(both, rng):
    table, X = both
    coef, rows = rng.normal(size=(3, X.shape[1])), rng.integers(0, N, 50)
    np.testing.assert_allclose(table.product(coef, coef[:, 0]), X @ coef.T + coef[:, 0])
    np.testing.assert_array_equal(dense(table.take(rows)), X[rows])
    np.testing.assert_array_equal(dense(table.between(1200, 9999)), X[1200:])
    np.testing.assert_array_equal(dense(pickle.loads(pickle.dumps(table))), X)
    for place, block in table.blocks():
        np.testing.assert_array_equal(dense(block.csr), X[place])


@pytest.mark.parametrize("is_weighted", [False, True])
def test_moments(both, rng, is_weighted):
    table, X = both
    weight = rng.poisson(1, N) * 0.3 if is_weighted else np.ones(N)
    found = table.moments(weight if is_weighted else None, weight.sum())
    mean = np.average(X, 0, weight)
    np.testing.assert_allclose(found.mean, mean)
    np.testing.assert_allclose(found.variance, np.average((X - mean) ** 2, 0, weight))
    np.testing.assert_allclose(found.density, np.average(X != 0, 0, weight))


def test_constant_columns_have_no_variance(rng):
    terms = [Term(0, 1, None, np.full(N, 0.1)), Term(1, 1, np.zeros(N, np.int32), None)]
    weight = rng.uniform(size=N)
    assert not Table(terms, N).moments(weight, weight.sum()).variance.any()


@pytest.mark.parametrize("loss", [*LOSSES, "hinge"])
@pytest.mark.parametrize("centred", [[], [0, 4, -1]])
@pytest.mark.parametrize("has_profile", [False, True])
def test_sweeps(both, rng, loss, centred, has_profile, monkeypatch):
    monkeypatch.setattr(TableBlock, "csr", None)  # it reads the columns themselves
    (table, X), loss = both, as_loss(loss).smoothed(1.0)
    labels = rng.integers(0, 2, N) * 1.0, rng.poisson(1, N) * 0.3, rng.normal(size=N)
    context = Context(loss, 1 / N, centre_of(X, centred) if centred else None)
    theta = rng.normal(0, 0.1, (X.shape[1] + 1, 1))
    sweep = Sweep(
        1, context, theta, rng.uniform(size=len(theta)) if has_profile else None
    )
    parts = [Partition(Batch(rows, *labels), 1) for rows in (table, Dense.of(X))]
    found, expected = ((*part.sweep(sweep), *part.state) for part in parts)
    for k in range(7) if has_profile else (0, 1, 2, 4, 5):
        np.testing.assert_allclose(found[k], expected[k], rtol=1e-9, atol=1e-13)


def test_rows_without_weight_may_overflow():
    table = Table([Term(0, 1, None, np.array([1, 1e200, 2]))], 3)
    part = Partition(Batch(table, np.ones(3), np.array([1.0, 0, 1]), None), 1)
    context = Context(as_loss("poisson"), 0.5, None)
    sums = part.sweep(Sweep(1, context, np.ones((2, 1)), np.ones(2)))
    assert all(np.isfinite(found).all() for found in (*sums, *part.state))


@pytest.mark.parametrize("columns", [None, [0, 4], [2, 9], [606, 4, 1, 0, 608]])
@pytest.mark.parametrize("centred", [[], [0, 4], [0, -1]])
@pytest.mark.parametrize("has_basis", [False, True])
def test_gram(both, rng, columns, centred, has_basis):
    table, X = both
    rows, centre = rng.integers(0, N, 500), centre_of(X, centred)
    z = np.c_[(X - centre)[rows][:, columns or slice(None)], np.ones(500)]
    basis = rng.normal(size=(z.shape[1], 2)) if has_basis else None
    z = z @ basis if has_basis else z
    weights, vectors = rng.uniform(size=(2, 500)), rng.normal(size=(2, 500))
    chosen = Chosen(rows, columns and np.array(columns), centre if centred else None)
    matrices, sums = table.gram(chosen, [*weights], vectors, basis)
    np.testing.assert_allclose(matrices, [z.T * w @ z for w in weights], atol=1e-9)
    np.testing.assert_allclose(sums, vectors @ z, atol=1e-9)


def test_a_bad_number_is_named_by_its_own_column():
    frame = claims()
    frame.loc[500, "power"] = np.nan
    encoding = Encoding.learn(frame, ["zone"], INTERACTIONS)
    table, names = encoding.apply(frame)[0], encoding.feature_names
    part = Partition(Batch(table, np.zeros(600), None, None), 1, names)
    with pytest.raises(ValueError, match="NaN at row 500, column 'power'"):
        Problem(Partitions([part]), as_loss("squared_error"), True)
    with pytest.raises(ValueError, match="NaN at row 500, column 'power'"):
        validation.refuse_non_finite(table, names)


def loss_and_slope(name, y, u):
    if name == "softmax":
        right = y[:, None] == np.arange(3)
        return special.logsumexp(u, 1) - u[right], special.softmax(u, 1) - right
    y = y[:, None]
    if name == "squared_error":
        return ((u - y) ** 2 / 2).ravel(), u - y
    if name == "poisson":
        return (np.exp(u) - y * u).ravel(), np.exp(u) - y
    return (np.logaddexp(0, u) - y * u).ravel(), special.expit(u) - y


@pytest.mark.parametrize("name", [*LOSSES[:3], "softmax"])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.01), (0.003, 0.001)])
@pytest.mark.parametrize("n_threads", [1, 2])
def test_the_solver_reaches_the_one_hot_optimum(rng, name, l1, l2, n_threads):
    frame = claims(900).eval("age = age / 10 - 3")
    encoding = Encoding.learn(frame, ["zone"], INTERACTIONS)
    bases = encoding.with_bases(np.full(encoding.n_columns, not l2), True).is_base
    table, _ = encoding.apply(frame, bases)
    X = one_hot(frame)[[*encoding.feature_names]].to_numpy()
    k, p = 3 if name == "softmax" else 1, X.shape[1]
    signal, weight = X @ rng.normal(0, 0.2, p), rng.uniform(0.5, 2, 900)
    y = 1.0 * np.minimum(
        rng.poisson(np.exp(signal / 2)), 1 if name == "log_loss" else 2
    )

    def objective(coef, intercept):
        value, slope = loss_and_slope(name, y, X @ coef + intercept)
        share = weight / weight.sum()
        value = share @ value + l1 * np.abs(coef).sum() + l2 / 2 * (coef**2).sum()
        return value, X.T * share @ slope + l2 * coef, share @ slope

    def split(theta):  # into positive and negative parts, in which L1 is smooth
        up, down, intercept = np.split(theta.reshape(-1, k), [p, 2 * p])
        value, slope, last = objective(up - down, intercept)
        value += l1 * (up + down - np.abs(up - down)).sum()
        return value, np.vstack([l1 + slope, l1 - slope, last]).ravel()

    best = optimize.minimize(
        split,
        np.zeros((2 * p + 1) * k),
        jac=True,
        bounds=[(0, None)] * (2 * p * k) + [(None, None)] * k,
        options={"ftol": 1e-15, "gtol": 1e-9},
    )
    loss = as_loss("log_loss").for_classes(3) if k > 1 else as_loss(name)
    whole = Partition(Batch(table, y, weight, None), k)
    with Partitions([whole]) if n_threads == 1 else Threads(whole, [400]) as data:
        problem = Problem(data, loss, True)
        penalty = penalty_of(
            *(problem.from_x(np.full(p, 1.0 * a), 0) for a in (l1, l2))
        )
        found = Solver(problem, 0).solve(penalty, tol=1e-9)
    assert found.failure is None
    assert objective(found.coef.T, found.intercept)[0] == pytest.approx(
        best.fun, abs=1e-8
    )
    assert l2 or not found.coef[:, bases].any()


@pytest.mark.parametrize(
    ("loss", "method"),
    [("log_loss", "svrg"), ("hinge", None), (isgd.Quantile(0.3), None)],
)
def test_methods_that_visit_rows(both, rng, loss, method):
    (table, X), y, found = both, rng.integers(0, 2, N) * 1.0, []
    for rows in table, Dense.of(X):
        data = Partitions([Partition(Batch(rows, y, None, None), 1)])
        problem = Problem(data, as_loss(loss), True)
        ridge = problem.from_x(np.full(X.shape[1], 0.1), 0)
        with forced(method) if method else nullcontext():
            solution = Solver(problem, 0).solve(penalty_of(0 * ridge, ridge), tol=1e-4)
        assert solution.failure is None
        coef, u = solution.coef[0], X @ solution.coef[0] + solution.intercept
        found.append(as_loss(loss)(y, u).mean() + 0.05 * coef @ coef)
    assert found[0] == pytest.approx(found[1], rel=1e-4)
