"""Frames with factors, beside least squares on their indicator columns."""

import numpy as np
import pandas as pd

import isgd


def check_table(rng):
    n_rows = int(rng.integers(2000, 6000))
    x = rng.normal(size=(n_rows, 2))
    frame, blocks = pd.DataFrame(x, columns=["a", "b"]), [x]
    for name in ("f", "g"):
        n_levels = int(rng.integers(2, 40))
        codes = rng.integers(n_levels, size=n_rows)
        frame[name] = pd.Categorical(codes)
        blocks.append(np.eye(n_levels)[codes])
    design = np.hstack(blocks)
    y = design @ rng.normal(size=design.shape[1]) + rng.normal(size=n_rows)
    expected = design @ np.linalg.lstsq(design, y, rcond=None)[0]
    predicted = isgd.ISGDRegressor(alpha=0).fit(frame, y).predict(frame)
    np.testing.assert_allclose(predicted, expected, atol=1e-3)
