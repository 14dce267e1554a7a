"""Frames with factors and slopes, beside Newton's method on their indicator columns."""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

import isgd
from generated.data import pick
from generated.internals import as_if_large

ALPHA = 1e-3
# The mean of a margin, and the variance of a mean.
LINKS = {
    "squared_error": (np.positive, np.ones_like),
    "log_loss": (expit, lambda mean: mean * (1 - mean)),
    "poisson": (np.exp, np.positive),
}


def _draw(rng):
    """A frame, pairs of its columns, and the matrix that they stand for."""
    n_rows, columns, blocks = pick(rng, 30, 400, 3000), {}, {}
    for name in "abcde"[: pick(rng, 1, 2, 5)]:
        columns[name] = rng.normal(0, 2, n_rows).astype(pick(rng, "d", "f", "i"))
        blocks[name] = sparse.csr_array(columns[name][:, None].astype(float))
    factors = "fgh"[: pick(rng, 1, 2, 3)]
    for name in factors:
        n_levels = pick(rng, 1, 3, 20, 150)
        codes = rng.integers(pick(rng, 0, -1), n_levels, n_rows)  # -1 is missing
        columns[name] = pd.Categorical.from_codes(codes, range(n_levels))
        blocks[name] = sparse.eye_array(n_levels + 1, format="csr")[codes + 1]
    pairs = [(pick(rng, *factors), "a")] * pick(rng, 0, 1)
    slopes = [blocks[name].multiply(blocks["a"].toarray()) for name, _ in pairs]
    design = sparse.hstack([*blocks.values(), *slopes, np.ones((n_rows, 1))], "csr")
    return pd.DataFrame(columns)[rng.permutation([*columns])], pairs, design


def _exact_means(design, y, weight, loss):
    mean_of, variance_of = LINKS[loss]
    theta, ridge = np.zeros(design.shape[1]), np.full(design.shape[1], ALPHA)
    ridge[-1], share = 0, weight / weight.sum()
    for _ in range(100):
        mean = mean_of(design @ theta)
        hessian = design.T @ design.multiply((share * variance_of(mean))[:, None])
        gradient = design.T @ (share * (mean - y)) + ridge * theta
        step = np.linalg.solve(hessian.toarray() + np.diag(ridge), gradient)
        # Judged by the means, since margins run off where all labels are alike.
        change = np.abs(design @ step)
        if (change * variance_of(mean)).max() < 1e-9:
            return mean
        theta -= step / (1 if loss == "squared_error" else max(change.max() / 2, 1))
    raise AssertionError("Newton's method did not settle.")


def check_table(rng):
    (frame, pairs, design), loss = _draw(rng), pick(rng, *LINKS)
    signal = np.tanh(design @ rng.normal(0, 0.3, design.shape[1]))
    y = np.minimum(rng.poisson(np.exp(signal)), 1 if loss == "log_loss" else 9)
    weight = pick(rng, np.ones(len(y)), rng.uniform(0.2, 3, len(y)))
    options = {"alpha": ALPHA, "interactions": pairs, "tol": 1e-12}
    model = isgd.ISGDRegressor(loss, **options, n_jobs=pick(rng, 1, 1, 2))
    with as_if_large(rng):
        model.fit(frame, y, weight)
    expected = _exact_means(design, y, weight, loss)
    np.testing.assert_allclose(model.predict(frame), expected, 1e-3, 1e-3)
    _check_events(isgd.ISGDRegressor(loss, **options), frame[:30], y[:30])


def _check_events(model, frame, y):
    """What a stream of dictionaries learns, `predict` gives on their frame."""
    model.set_params(categorical_features=[*frame.select_dtypes("category")])
    events = frame.astype(object).where(frame.notna(), None).to_dict("records")
    with warnings.catch_warnings(action="ignore", category=isgd.DriftWarning):
        for event, label in zip(events, y, strict=True):
            model.learn_one(event, label)
    one_by_one = [model.predict_one(event) for event in events]
    np.testing.assert_allclose(model.predict(frame), one_by_one, 1e-6, 1e-8)
