"""The implicit step's scalar root, over the whole range that the docs promise."""

from itertools import product

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import wrightomega

import isgd

LABELS = {
    "log_loss": [0, 1e-9, 0.3, 1],
    "poisson": [0, 1e-6, 1, 1e6],
    "gamma": [1e-6, 1, 1e6],
    isgd.Tweedie(1.01): [0, 3],
    isgd.Tweedie(1.5): [0, 1e-6, 1, 1e6],
    isgd.Tweedie(1.99): [0, 3],
    isgd.NegativeBinomial(1e-10): [0, 1, 1e9],
    isgd.NegativeBinomial(0.5): [0, 1e-6, 3, 1e9],
    isgd.NegativeBinomial(1e4): [0, 1, 1e9],
}
RATES = 10.0 ** np.arange(-12, 13, 3)
STARTS = [0, *(sign * size for sign in (-1, 1) for size in (0.3, 5, 40, 720, 1e4, 1e6))]
root_finders = pytest.mark.parametrize("root_finder", ["auto", "bisection"])


def margin_change(loss, root_finder, y, start, rate, x=1.0):
    model = isgd.ImplicitSGD(loss, rate, root_finder=root_finder, fit_intercept=False)
    return x * model.partial_fit([[x]], [y], offset=[start]).coef_[0]


def exact_score(loss, y, u):
    if loss == "log_loss":
        return y / (1 + mpmath.exp(u)) - (1 - mpmath.mpf(y)) / (1 + mpmath.exp(-u))
    if isinstance(loss, isgd.NegativeBinomial):
        return (y - mpmath.exp(u)) / (1 + loss.dispersion * mpmath.exp(u))
    power = mpmath.mpf({"poisson": 1, "gamma": 2}.get(loss) or loss.power)
    return y * mpmath.exp((1 - power) * u) - mpmath.exp((2 - power) * u)


def allowed_error(start, margin):
    return 1e-10 * max(1, abs(margin)) + 4 * np.spacing(abs(start))


def check_root(loss, root_finder, y, start, rate, x=1.0):
    """The equation is monotone, so a change of sign within the allowance is a proof."""
    change = margin_change(loss, root_finder, y, start, rate, x)
    slack = allowed_error(start, start + change)
    with mpmath.workdps(50):
        below, above = (
            moved - mpmath.mpf(rate) * x * x * exact_score(loss, y, start + moved)
            for moved in (mpmath.mpf(change) - slack, mpmath.mpf(change) + slack)
        )
    assert below <= 0 <= above, f"{y=} {start=} {rate=} {x=} {change=}"


@root_finders
@pytest.mark.parametrize("loss", LABELS, ids=str)
def test_grid_against_mpmath(loss, root_finder):
    for y, start, rate in product(LABELS[loss], STARTS, RATES):
        check_root(loss, root_finder, y, start, rate)


@root_finders
@given(st.sampled_from(list(LABELS)), st.integers(0, 2**32 - 1))
def test_random_points_against_mpmath(root_finder, loss, seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        y = rng.choice(LABELS[loss]) * rng.choice([1, rng.uniform(0.1, 1)])
        start = rng.normal() * 10 ** rng.choice([0, 1, rng.uniform(0, 5.5)])
        rate = 10 ** rng.choice([rng.uniform(-3, 1), rng.uniform(-12, 12)])
        check_root(loss, root_finder, y, start, rate, x=10 ** rng.uniform(-2, 3))


@root_finders
def test_poisson_against_wright_omega(root_finder):
    for y, start, rate in product([0, 1, 50], STARTS, RATES):
        # With v = rate * exp(u): v + log v = start + rate * y + log rate.
        v = wrightomega(start + rate * y + np.log(rate))
        exact = np.log(v / rate) if v > 1 else start + rate * y - v
        margin = start + margin_change("poisson", root_finder, y, start, rate)
        assert abs(margin - exact) <= allowed_error(start, exact), (y, start, rate)


@root_finders
@pytest.mark.parametrize("loss", LABELS, ids=str)
def test_a_tiny_step_is_the_explicit_one(loss, root_finder):
    expected = 1e-12 * float(exact_score(loss, 1, 0.5))
    change = margin_change(loss, root_finder, 1, 0.5, 1e-12)
    assert change == pytest.approx(expected, rel=1e-8, abs=0)
