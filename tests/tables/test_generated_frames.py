"""Random frames, terms and penalties, against exact fits of their one-hot designs."""

from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from one_hot import one_hot

import isgd
from bench.exact import optimum
from bench.losses import Loss
from bench.problem import Model, Problem


def drawn_frame(rng, n_rows):
    """And its factors, which may have one level, thin levels or missing values."""
    columns, factors = {}, []
    for name in "abcd"[: rng.integers(1, 5)]:
        kind = rng.choice(["number", "category", "text", "codes"])
        codes = np.minimum(rng.geometric(0.4, n_rows), rng.integers(1, 9))
        text = np.where(
            codes == rng.integers(2, 9), None, np.char.add("v", codes.astype(str))
        )
        columns[name] = {
            "number": (codes - 1 + rng.choice([0, 50])) * rng.uniform(1, 2, n_rows),
            "category": pd.Categorical(text, [f"v{k}" for k in rng.permutation(10)]),
            "text": text,
            "codes": 1000 * codes,
        }[kind]
        factors += [name] * (kind != "number")
    return pd.DataFrame(columns), factors


@pytest.mark.parametrize("seed", range(80))
def test_a_drawn_frame(seed):
    rng = np.random.default_rng(seed)
    frame, factors = drawn_frame(rng, n_rows := rng.integers(30, 200))
    pairs = [pair for pair in combinations(frame, 2) if rng.random() < 0.3]
    y, name = rng.gamma(2, size=n_rows), rng.choice(["squared_error", "poisson"])
    options = {
        "alpha": rng.choice([0, 0.01]),
        "l1_ratio": rng.choice([0, 0.5]),
        "fit_intercept": rng.random() < 0.7,
    }
    given = [frame, pl.from_pandas(frame), pa.Table.from_pandas(frame)][seed % 3]
    model = isgd.ISGDRegressor(
        str(name), categorical_features=factors, interactions=pairs, **options
    ).fit(given, y)
    hot = one_hot(frame, factors, pairs)
    assert sorted(hot) == sorted(model.feature_names_)
    problem = Problem(hot[model.feature_names_].to_numpy(), y, Loss(name), **options)
    assert optimum(problem).gap(problem, Model.of(model)) < 1e-5
    margins = problem.X @ model.coef_ + model.intercept_
    assert_allclose(
        model.predict(frame), np.exp(margins) if name == "poisson" else margins
    )
