"""Fits that overlap leave the process as they found it."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import dask
import dask.array as da
import distributed  # noqa: F401  (its first import adds to Dask's configuration)
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from isgd import ISGDRegressor, ISGDRegressorCV
from isgd.parallel import threads
from isgd.solver.rows.partition import Partition

X = np.random.default_rng(0).normal(size=(100, 3))
FITS = {
    "threads": lambda y: ISGDRegressor("poisson", n_jobs=2).fit(X, y),
    "CV": lambda y: ISGDRegressorCV("poisson", alphas=2, cv=2, n_jobs=2).fit(X, y),
    "Dask": lambda y: ISGDRegressor("poisson").fit(da.from_array(X), y),
}


def settings():
    return threadpool_info(), copy.deepcopy(dask.config.config)


@pytest.fixture(params=["free", "in the user's limit"])
def _two_blas_threads(request):
    with threadpool_limits(2):
        if request.param != "free":
            yield
            return
    # A thread that has ended holds no claim on the limit.
    with ThreadPoolExecutor(1) as pool:
        limit = pool.submit(threadpool_limits, 2).result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit.restore_original_limits).result()


@pytest.mark.usefixtures("_two_blas_threads")
@pytest.mark.parametrize(("first", "second"), [*product(FITS, FITS)])
def test_the_first_to_start_ends_first(monkeypatch, first, second):
    monkeypatch.setattr(threads, "LEAST_VALUES", 100)
    started, released = ([threading.Event() for _ in range(2)] for _ in range(2))
    sweep, y, before = Partition.sweep, np.arange(100) % 3, settings()

    def held(part, *arguments):
        k = int(part.batch.y.max() > 5)
        started[k].set()
        assert released[k].wait(60)
        return sweep(part, *arguments)

    monkeypatch.setattr(Partition, "sweep", held)
    with dask.config.set(scheduler="sync"), ThreadPoolExecutor(2) as pool:
        fits = []
        for k, name in enumerate([first, second]):
            fits.append(pool.submit(FITS[name], y + 10 * k))
            assert started[k].wait(60)
        for fit, event in zip(fits, released, strict=True):
            event.set()
            assert fit.result().converged_
    assert settings() == before
