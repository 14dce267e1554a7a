"""A wide factor's thin and separated levels cost no rounds."""

import numpy as np
import pandas as pd
import pytest

import isgd
from bench import designs
from isgd.parallel import threads


def panel(loss):
    """Half the people never have an event, the base among them. Some have many."""
    rng = np.random.default_rng(0)
    person, year = np.repeat(np.arange(1500), 6), rng.integers(0, 8, 9000)
    x = rng.normal(size=9000)
    margins = x + year / 4 + 4 * rng.normal(size=1500)[person]
    y = designs.labels(loss, margins, rng) * (person % 2)
    frame = pd.DataFrame({"x": x, "person": person, "year": year})
    hot = designs.beside(x, designs.one_hot(person), designs.one_hot(year))
    return frame.astype({"person": "category", "year": "category"}), hot, y


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("loss", ["poisson", "log_loss"])
def test_separated_levels(loss, n_jobs, monkeypatch):
    monkeypatch.setattr(threads, "LEAST_VALUES", 64)
    monkeypatch.setattr(threads, "_VALUES_A_COLUMN", 1)
    frame, hot, y = panel(loss)
    model = isgd.ISGDRegressor(loss, n_jobs=n_jobs).fit(frame, y)
    assert model.converged_
    assert model.n_iter_ <= 7
    assert abs(designs.true_gap(designs.Design(hot, hot, y, loss), model)) <= 1e-6


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_weights_and_offsets(alpha):
    frame, hot, y = panel("poisson")
    rng = np.random.default_rng(1)
    rows = rng.integers(0, 3, 9000) + (np.arange(9000) % 6 == 0), rng.normal(size=9000)
    model = isgd.ISGDRegressor("poisson", alpha=alpha, tol=1e-10).fit(frame, y, *rows)
    scores = rows[0] * (y - model.predict(frame, offset=rows[1])) / rows[0].sum()
    assert model.n_iter_ <= 12
    np.testing.assert_allclose(scores @ hot, alpha * model.coef_, atol=1e-5)
