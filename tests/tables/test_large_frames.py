"""Numbers in column order that are too large to copy are read block by block."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import isgd

RNG = np.random.default_rng(0)
X = np.asfortranarray(RNG.normal(100, 10, (30_000, 60)).round())
Y = (X - 100) @ RNG.normal(0, 0.02, 60) + RNG.logistic(size=len(X))
NAMED = {f"c{j}": column for j, column in enumerate(X.T)}
CONTAINERS = {
    "Fortran": lambda: X,
    "integers": lambda: X.astype(np.int64, order="C"),
    "pandas": lambda: pd.DataFrame(NAMED),
    "mixed": lambda: pd.DataFrame(NAMED).astype({"c1": int, "c2": "f4", "c3": "Int64"}),
    "polars": lambda: pl.DataFrame(NAMED),
    "Arrow": lambda: pa.table(NAMED),
}


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr("isgd.data.validation.MOST_COPIED", 2**20)
    monkeypatch.setattr("isgd.data.validation.MOST_TRANSPOSED", 2**20)
    monkeypatch.setattr("isgd.data.design.MAPPED_VALUES", 2**16)


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_same_model_without_a_copy(container):
    options = {"pandas": {"inference": True}, "polars": {"n_jobs": 2}}.get(
        container, {}
    )
    given, model = CONTAINERS[container](), isgd.ISGDClassifier(tol=1e-10, **options)
    expected = model.fit(np.ascontiguousarray(X), Y > 0).coef_
    tracemalloc.start()
    model.fit(given, Y > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(model.coef_, expected, atol=1e-5)
    assert peak < X.nbytes / 2


def test_a_missing_value_is_named():
    frame = pd.DataFrame(NAMED)
    frame.loc[20_000, "c7"] = np.nan
    with pytest.raises(ValueError, match="NaN at row 20000, column 'c7'"):
        isgd.ISGDRegressor().fit(frame, Y)
