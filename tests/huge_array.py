"""More than 2³¹ array elements. Too slow for the suite: `python tests/huge_array.py`.

All rows but the last are 0, so they need little memory and change no coefficient.
"""

import numpy as np

import isgd

rng = np.random.default_rng(0)
X, y = np.zeros((2**31 // 256 + 4000, 256), np.float32), np.zeros(2**31 // 256 + 4000)
last = slice(-3000, None)
X[last] = rng.standard_normal((3000, 256))
y[last] = X[last] @ rng.standard_normal(256)

for kind in (isgd.ImplicitSGD, isgd.SGD, isgd.FTRL):
    whole, part = (kind("squared_error", 1e-3, fit_intercept=False) for _ in range(2))
    whole.partial_fit(X, y)
    np.testing.assert_allclose(whole.coef_, part.partial_fit(X[last], y[last]).coef_)
np.testing.assert_allclose(whole.predict(X)[last], part.predict(X[last]))

model = isgd.ISGDRegressor(n_jobs=2).fit(X, y)
np.testing.assert_allclose(model.predict(X)[last], y[last], atol=0.1)
assert isgd.ISGDRegressor().partial_fit(X, y).coef_.any()
X[-1, -1] = np.nan
with np.testing.assert_raises_regex(ValueError, f"row {len(y) - 1}, column 255"):
    model.predict(X)
print(f"{X.size:,} elements: all calls agree.")
