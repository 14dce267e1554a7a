"""The default penalties do not override what the data clearly show."""

import ctypes
import platform
from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import isgd
from bench.exact import optimum
from bench.losses import Loss
from bench.problem import Problem
from bench.scales import with_scales
from isgd.data.batch import Batch
from isgd.data.validation import as_rows
from isgd.model.losses import as_loss
from isgd.solver.rows.heavy_tails import medians
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions
from isgd.solver.rows.summary import summarize

STORAGES = pytest.mark.parametrize("storage", [np.array, sparse.csr_array])


def skewed(rng, n_rows=5000):
    x = rng.lognormal(0, 3, n_rows)
    X = np.column_stack([x, rng.normal(size=n_rows)])
    return X, rng.random(n_rows) < expit(x - 2)


@STORAGES
@pytest.mark.parametrize(
    "tail",
    [
        lambda rng, n: rng.lognormal(0, 3, n),
        lambda rng, n: rng.pareto(0.5, n),
        lambda rng, n: 2 + rng.standard_cauchy(n),
        lambda rng, n: rng.lognormal(0, 3, n) * (rng.random(n) < 0.2),
    ],
    ids=["lognormal", "Pareto", "Cauchy", "mostly zero"],
)
def test_a_heavy_tail_keeps_its_slope(tail, storage):
    rng = np.random.default_rng(0)
    x, new = tail(rng, 5000)[:, None], tail(rng, 5000)[:, None]
    y, truth = (rng.random(5000) < expit(v[:, 0] - 2) for v in (x, new))
    default, free = (
        isgd.ISGDClassifier(alpha=a).fit(storage(x), y) for a in ("auto", 0)
    )
    assert default.coef_[0, 0] == pytest.approx(1, abs=0.2)
    losses = [log_loss(truth, model.predict_proba(new)) for model in (default, free)]
    assert losses[0] < 1.01 * losses[1]


@STORAGES
@pytest.mark.parametrize(
    ("sentinel", "count"), [(9999, 1), (-999, 3), (1e12, 1), (9999, 200)]
)
@pytest.mark.parametrize(
    "make",
    [
        isgd.ISGDClassifier,
        partial(isgd.ISGDClassifier, "hinge"),
        partial(isgd.ISGDClassifier, alpha=1e-2, l1_ratio=1, penalty_factor="scale"),
    ],
    ids=["auto", "hinge", "lasso"],
)
def test_a_sentinel_does_not_erase_its_column(make, sentinel, count, storage):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 1))
    y, spoilt = rng.random(1000) < expit(2 * x[:, 0]), x.copy()
    spoilt[np.flatnonzero(y == (sentinel > 0))[:count]] = sentinel
    model = make().fit(storage(spoilt), y)
    assert model.coef_[0, 0] > 0.7 * make().fit(x, y).coef_[0, 0]
    assert model.score(x, y) > 0.7


def test_softmax_and_counts_keep_a_skewed_column():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 3, (5000, 1))
    shares = softmax(x * [0, 1, -1] + [0, -2, 1], axis=1)
    y = (shares.cumsum(axis=1) < rng.random((5000, 1))).sum(axis=1)
    slopes = isgd.ISGDClassifier().fit(x, y).coef_[:, 0]
    np.testing.assert_allclose(slopes[1:] - slopes[0], [1, -1], atol=0.2)
    counts = isgd.ISGDRegressor("poisson", alpha=1e-3, penalty_factor="scale")
    counts.fit(x, rng.poisson(np.exp(1 - x[:, 0])))
    assert counts.coef_[0] == pytest.approx(-1, abs=0.1)


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="it sets bits of x86's control register",
)
def test_a_process_that_flushes_denormals_gets_the_same_model():
    """Importing a library that was built with -ffast-math has that effect."""
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(500, 3)) * (rng.random((500, 3)) < 0.3)
    y = rng.random(500) < expit(X[:, 0] - X[:, 1])
    usual = isgd.ISGDClassifier().fit(X, y)
    libm, saved = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    libm.fesetenv((ctypes.c_uint32 * 8)(*saved[:7], saved[7] | 0x8040))
    try:
        assert np.float64(1e-310) * 2 == 0
        flushed = isgd.ISGDClassifier().fit(X, y)
    finally:
        libm.fesetenv(saved)
    np.testing.assert_allclose(flushed.coef_, usual.coef_, rtol=1e-9)


def test_heavy_tailed_noise_stays_penalised():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=400), rng.lognormal(0, 3, (400, 40))])
    y = rng.random(400) < expit(2 * X[:, 0])
    plain = isgd.ISGDClassifier(alpha=1 / 400, penalty_factor=X.var(axis=0), tol=1e-14)
    default = isgd.ISGDClassifier(tol=1e-14).fit(X, y)
    np.testing.assert_allclose(default.coef_, plain.fit(X, y).coef_, rtol=1e-4)


def test_the_penalty_depends_on_the_data_alone():
    rng = np.random.default_rng(1)
    (X, y), repeats = skewed(rng, 1500), rng.integers(0, 4, 1500)
    make = partial(isgd.ISGDClassifier, tol=1e-16)
    weighted = make().fit(X, y, repeats).coef_
    X, y = X.repeat(repeats, axis=0), y.repeat(repeats)
    order, units = np.argsort(X[:, 0]), np.array([1e-7, 3.3])
    assert weighted[0, 0] > 0.8
    for coef in (
        make().fit(X, y).coef_,
        make(random_state=5).fit(X[order], y[order]).coef_,
        make().fit(sparse.csr_array(X * units), y).coef_ * units,
        make().fit(da.from_array(X[order], chunks=(700, 2)), y[order]).coef_,
    ):
        np.testing.assert_allclose(coef, weighted, rtol=1e-6)


@STORAGES
@pytest.mark.parametrize("seed", range(5))
def test_medians_are_those_of_the_repeated_rows(seed, storage):
    rng = np.random.default_rng(seed)
    X = np.sinh(
        rng.normal(rng.normal(size=12), 10 ** rng.uniform(-9, 1, 12), (301, 12))
    )
    X[:, :3] = rng.integers(-2, 4, (301, 3))
    X *= rng.random(X.shape) < rng.choice([0.1, 0.6, 1], 12)
    weight, columns = rng.integers(0, 4, 301), np.arange(12)
    whole = Partition(Batch(as_rows(storage(X)), np.ones(301), weight * 0.1, None), 1)
    data = Partitions([whole.between(0, 40), whole.between(40, 301)])
    summary, repeated = summarize(data, as_loss("poisson")), X.repeat(weight, axis=0)
    centre = medians(data, summary, columns)
    np.testing.assert_array_equal(centre, np.quantile(repeated, 0.5, 0, method="lower"))
    distances = np.where(repeated == centre, np.nan, np.abs(repeated - centre))
    np.testing.assert_array_equal(
        medians(data, summary, columns, centre),
        np.nanquantile(distances, 0.5, 0, method="lower"),
    )


def calls(rng, n_rows):
    """Start and end times over a year. Only the duration matters."""
    start, duration = rng.uniform(1.7e9, 1.73e9, n_rows), rng.exponential(600, n_rows)
    X = np.column_stack([start, rng.normal(size=n_rows), start + duration])
    return X, rng.random(n_rows) < expit(duration / 200 - 3)


def totals(rng, n_rows):
    """A bill and its two parts. Only the fee on top of them matters."""
    parts, fee = rng.gamma(4, 500, (n_rows, 2)), rng.uniform(0, 4, n_rows)
    X = np.column_stack([parts, parts.sum(axis=1) + fee])
    return X, rng.random(n_rows) < expit(2 * fee - 4)


@STORAGES
@pytest.mark.parametrize("draw", [calls, totals])
def test_a_difference_of_nearly_equal_columns_keeps_its_effect(draw, storage):
    rng = np.random.default_rng(0)
    (X, y), (new, truth) = draw(rng, 3000), draw(rng, 3000)
    default, free, hinge = (
        isgd.ISGDClassifier(**options).fit(storage(X), y)
        for options in ({}, {"alpha": 0}, {"loss": "hinge"})
    )
    losses = [log_loss(truth, model.predict_proba(new)) for model in (default, free)]
    assert losses[0] < 1.01 * losses[1] < 0.5
    assert hinge.score(new, truth) > free.score(new, truth) - 0.01
    problem = with_scales(Problem(storage(X), 1.0 * y, Loss("log_loss"), alpha="auto"))
    np.testing.assert_allclose(default.coef_[0], optimum(problem).model.coef, 2e-2)


def test_a_difference_that_does_nothing_stays_held_down():
    rng = np.random.default_rng(0)
    X = calls(rng, 3000)[0]
    X = np.column_stack([X, X[:, 1]])
    y = rng.random(3000) < expit(X[:, 1])
    default = isgd.ISGDClassifier().fit(X, y)
    ridge = isgd.ISGDClassifier(alpha=1 / 3000, penalty_factor="scale").fit(X, y)
    np.testing.assert_allclose(default.predict_proba(X), ridge.predict_proba(X), 1e-2)
    assert abs(default.coef_[0, 0] - default.coef_[0, 2]) * 600 < 1e-4
