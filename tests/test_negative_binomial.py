"""The negative binomial in every model, against independent solvers."""

import pickle
from dataclasses import replace
from itertools import product

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from hard_problems import fit_and_gap
from samples import targets, weights_and_offsets
from scipy import sparse

import isgd
from bench.exact import optimum, promised_gap
from bench.losses import Loss
from bench.problem import Model, Problem


def counts(dispersion, level, rows=2000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 4))
    u = np.log(level) + X @ [0.3, -0.2, 0.1, 0]
    y = targets(isgd.NegativeBinomial(min(dispersion, 5)), u, rng)
    loss = Loss("negative_binomial", dispersion)
    return Problem(X * [1, 100, 0.01, 1] + 3, y, loss, alpha=0.0)


@pytest.mark.parametrize("dispersion", [1e-10, 1e-5, 0.5, 1e4])
def test_the_loss_keeps_its_digits(dispersion):
    loss = isgd.NegativeBinomial(dispersion)
    shifts = [-800, -30, -1, -0.2, -1e-4, 0, 1e-4, 0.2, 1, 30, 800]
    for y, shift in product([0.0, 1e-6, 1.0, 40.0, 1e9], shifts):
        u = np.log(y or 1) + shift
        with mpmath.workdps(60):
            a, mean = mpmath.mpf(dispersion), mpmath.exp(u)
            exact = (y + 1 / a) * (mpmath.log1p(a * mean) - mpmath.log1p(a * y))
            exact += y * mpmath.log(y / mean) if y else 0
            slope = abs(y - mean) / (1 + a * mean)
        found = loss(np.array([y]), np.array([u]))[0]
        # The second term is what the rounding of the margin is worth.
        assert abs(found - exact) <= 1e-13 * exact + 2e-14 * slope + 1e-18, (y, shift)


@pytest.mark.parametrize("level", [0.3, 50, 3e8])
@pytest.mark.parametrize("dispersion", [1e-10, 1e-4, 0.5, 1e4])
def test_fit_reaches_the_optimum(dispersion, level):
    plain = counts(dispersion, level)
    weight, offset = weights_and_offsets(len(plain.y)).values()
    lasso = replace(plain, alpha=0.01 / (1 + dispersion), l1_ratio=0.5)
    weighted = replace(plain, X=sparse.csr_array(plain.X), weight=weight, offset=offset)
    for problem in (plain, lasso, weighted):
        assert fit_and_gap(problem)[1] <= promised_gap(problem)


def test_inference_and_score_agree_with_statsmodels():
    problem = counts(0.5, 5)
    X, y, family = problem.X, problem.y, sm.families.NegativeBinomial(alpha=0.5)
    expected = sm.GLM(y, sm.add_constant(X), family).fit(cov_type="HC0", tol=1e-12)
    model = isgd.ISGDRegressor(
        isgd.NegativeBinomial(0.5), inference=True, cov_type="HC0"
    )
    model.fit(X, y)
    assert abs((model.coef_ - expected.params[1:]) / expected.bse[1:]).max() < 1e-3
    np.testing.assert_allclose(model.standard_errors_, expected.bse, rtol=2e-3)
    explained = 1 - expected.deviance / expected.null_deviance
    assert model.score(X, y) == pytest.approx(explained)


@pytest.mark.parametrize("start", ["partial_fit", "fit"])
@pytest.mark.parametrize("exposure", [1, 1e6])
@pytest.mark.parametrize(("dispersion", "level"), [(1e-10, 5), (0.5, 0.3), (0.5, 3e8)])
def test_one_pass_comes_close(dispersion, level, exposure, start):
    offset = np.full(20_000, np.log(exposure))
    problem = replace(counts(dispersion, level, len(offset)), offset=offset)
    X, y, model = (
        problem.X,
        problem.y,
        isgd.ISGDRegressor(isgd.NegativeBinomial(dispersion)),
    )
    getattr(model, start)(X[:500], y[:500], offset=offset[:500])
    model.partial_fit(X[500:], y[500:], offset=offset[500:])
    assert optimum(problem).gap(problem, Model.of(model)) < 0.01


def test_a_path_ends_at_the_optimum_of_its_alpha():
    problem = counts(0.5, 5)
    loss = isgd.NegativeBinomial(0.5)
    model = isgd.ISGDRegressorCV(loss, alphas=[0.1, 0.01], l1_ratio=1.0, cv=3)
    model.fit(problem.X, problem.y)
    problem = replace(problem, alpha=model.alpha_, l1_ratio=1.0)
    assert optimum(problem).gap(problem, Model.of(model)) <= promised_gap(problem)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(isgd.ISGDRegressor, ()), (isgd.ImplicitSGD, (0.1,)), (isgd.FTRL, (1e-3,))],
)
def test_a_stored_model_trains_on_to_the_bit(kind, options, tmp_path):
    problem, loss = counts(0.5, 5, rows=200), isgd.NegativeBinomial(0.5)
    model = kind(loss, *options).partial_fit(problem.X, problem.y)
    model.save(tmp_path / "model.npz")
    copies = isgd.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))
    expected = model.partial_fit(problem.X, problem.y).coef_
    for copy in copies:
        assert copy.loss == loss
        assert np.array_equal(copy.partial_fit(problem.X, problem.y).coef_, expected)


@pytest.mark.parametrize("dispersion", [0, -1, np.nan, np.inf, "1"])
def test_a_bad_dispersion_is_refused(dispersion):
    with pytest.raises(ValueError, match="dispersion"):
        isgd.NegativeBinomial(dispersion)
