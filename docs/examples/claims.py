"""Claim frequency from a raw frame, with exposure and relativities."""

import numpy as np
import pandas as pd

import isgd

# Simulated policies. A town multiplies the rate by 1.2 and a city by 1.5.
rng, n = np.random.default_rng(0), 60_000
X = pd.DataFrame({"age": rng.integers(18, 85, n)})
X["area"] = pd.Categorical.from_codes(rng.integers(0, 3, n), ["rural", "town", "city"])
X["colour"] = rng.choice(["black", "red", "white"], n)
years = rng.uniform(0.05, 1, n)
claims = rng.poisson(
    years * 0.3 * 0.99**X.age * np.take([1, 1.2, 1.5], X.area.cat.codes)
)

model = isgd.ISGDRegressor("poisson", inference=True)
model.fit(X, claims, offset=np.log(years))
table = model.coef_table(exponentiate=True)[["coef", "lower", "upper"]]
print(table.round(3), model.wald_test("colour"), sep="\n")
assert table.lower["area=city"] < 1.5 < table.upper["area=city"]
