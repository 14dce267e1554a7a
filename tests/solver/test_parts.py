"""The solver's small parts, each against plain linear algebra."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, sparse

from isgd.common.factor import Factor
from isgd.data.batch import Batch
from isgd.data.design import Chosen
from isgd.data.validation import as_rows
from isgd.model.losses import as_loss
from isgd.model.penalties import penalty_of
from isgd.solver.line_search import line_search
from isgd.solver.methods.lbfgs import Memory
from isgd.solver.methods.proximal import ProximalSolver
from isgd.solver.objective import Direction, Objective
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions
from isgd.solver.stopping import Goal, penalty_bound


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def correlations(Z):
    Z = Z / np.linalg.norm(Z, axis=0)
    return Z, Z.T @ Z


def poisson_point(rng, l1=0.0, l2=0.0):
    X = rng.normal(size=(300, 4))
    batch = Batch(as_rows(X), rng.poisson(np.exp(X[:, 0])) * 1.0, None, None)
    problem = Problem(Partitions([Partition(batch, 1)]), as_loss("poisson"), True)
    held = np.append(np.ones(4), 0)
    objective = Objective(problem, problem.loss, penalty_of(l1 * held, l2 * held))
    profile = objective.profile(problem.spread, 1.0)
    return objective.at(np.zeros((5, 1)), profile, renew=True)


def test_a_factor_tells_ties_from_tiny_differences(rng):
    Z = rng.normal(size=(200, 5))
    Z[:, 3], Z[:, 4] = Z[:, 0] + Z[:, 1], Z[:, 2] + 1e-7 * Z[:, 4]
    (Z, matrix), y = correlations(Z), rng.normal(size=200)
    factor = Factor(matrix, lambda B: (Z @ B).T @ (Z @ B), np.full(5, 1e-13))
    assert factor.null_space.shape == (5, 1)
    np.testing.assert_allclose(Z @ factor.null_space, 0, atol=1e-8)
    exact = Z @ np.linalg.lstsq(Z, y, 1e-12)[0]
    np.testing.assert_allclose(Z @ factor.solve(Z.T @ y), exact, atol=1e-6)


def test_lbfgs_with_conjugate_steps_is_newtons_method(rng):
    hessian, memory = correlations(rng.normal(size=(9, 4)))[1], Memory()
    origin = SimpleNamespace(theta=np.zeros(4), gradient=np.zeros(4))
    for step in np.linalg.eigh(hessian)[1].T:
        end = SimpleNamespace(theta=step, gradient=hessian @ step)
        memory.observe(origin, end, SimpleNamespace(misfit=0))
    gradient = rng.normal(size=4)
    np.testing.assert_allclose(hessian @ memory.step(gradient, np.negative), -gradient)


@pytest.mark.parametrize("seed", range(5))
@np.errstate(all="ignore")
def test_the_proximal_solver_meets_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    matrix = correlations(rng.normal(size=(40, 12)) + 5 * rng.normal(size=(40, 1)))[1]
    l1, start, gradient = np.append(np.full(11, 0.3), 0), *rng.normal(size=(2, 12))
    kinks = penalty_of(l1, 0 * l1).kinks(np.arange(12), np.ones(12))
    end, decrease = ProximalSolver(matrix.copy(), kinks, True).minimize(
        start, gradient, 1
    )
    step = end - start
    change = gradient @ step + step @ matrix @ step / 2 + l1 @ (abs(end) - abs(start))
    assert decrease <= -change + 1e-9
    end = ProximalSolver(matrix.copy(), kinks, True).minimize(start, gradient, 1e-12)[0]
    slope = gradient + matrix @ (end - start)
    np.testing.assert_allclose(
        slope[end != 0], -(l1 * np.sign(end))[end != 0], atol=0.02
    )
    assert (abs(slope[end == 0]) <= 0.32).all()


@pytest.mark.parametrize("length", [1e-4, 1, 1e6])
@np.errstate(all="ignore")
def test_the_line_search_mends_a_wrong_length(rng, length):
    start = poisson_point(rng)
    step = -start.subgradient / start.preconditioner

    def along(t):
        return start.objective.at(t * step, start.profile, renew=False).value

    best = optimize.minimize_scalar(along, bounds=(0, 3)).fun
    end = line_search(start, Direction(length * step, 0.0), renew=False)
    assert start.value - end.value > 0.1 * (start.value - best)
    assert line_search(start, Direction(-length * step, 0.0), renew=False) is None


@pytest.mark.parametrize(("l1", "l2"), [(0, 0.5), (0.1, 0), (0.1, 0.1)])
def test_the_penalty_bounds_the_gap(rng, l1, l2):
    point = poisson_point(rng, l1, l2)

    def at(theta):
        return point.objective.at(theta[:, None], point.profile, renew=False)

    best = optimize.minimize(
        lambda t: at(t).value, np.zeros(5), method="Powell", tol=1e-12
    )
    for size in (0.3, 1e-2):
        near = at(best.x * (1 + size * rng.normal(size=5) * [1, 1, 1, 1, 0]))
        assert near.value - best.fun <= penalty_bound(near) < np.inf


def test_the_gap_is_against_the_lesser_of_explained_and_remaining():
    def gap(explained, remaining):
        return Goal(0.0, explained, remaining, 1e-9, 0.0, 0.0).gap(1e-12)

    assert gap(1, 100) == pytest.approx(1e-12, rel=1e-6, abs=0)
    assert gap(100, 1e-4) == pytest.approx(1e-8, rel=1e-6, abs=0)
    assert gap(100, 0) == pytest.approx(1e-3)


def test_row_state_is_that_of_the_snapshot_asked_for(rng):
    first = poisson_point(rng)
    (part,) = first.objective.problem.data.partitions
    expected = [field.copy() for field in part.state_at(first.snapshot)]
    first.objective.at(rng.normal(size=(5, 1)), first.profile, renew=True)
    np.testing.assert_array_equal(part.state_at(first.snapshot), expected)


@pytest.mark.parametrize("centred", [[], [0], [0, 1]], ids=["none", "full", "filling"])
@pytest.mark.parametrize("density", [0.03, 0.5])
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_every_storage_gives_the_same_gram_matrix(rng, storage, density, centred):
    X = rng.normal(size=(900, 60)) * (rng.random((900, 60)) < density)
    X[:, 0], centre = 1e6 + rng.normal(size=900), np.zeros(60)
    centre[centred] = X.mean(axis=0)[centred]
    rows, columns = np.arange(0, 900, 2), np.delete(np.arange(60), 7)
    Z = np.column_stack([(X - centre)[rows][:, columns], np.ones(450)])
    weights, vectors = rng.random((2, 450)), rng.normal(size=(1, 450))
    found = as_rows(storage(X)).gram(Chosen(rows, columns, centre), weights, vectors)
    expected = [Z.T @ (weight[:, None] * Z) for weight in weights]
    np.testing.assert_allclose(found[0], expected, 1e-9, 1e-9)
    np.testing.assert_allclose(found[1], vectors @ Z, 1e-9, 1e-9)
