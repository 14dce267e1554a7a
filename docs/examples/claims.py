"""Claim counts with exposure and categories, from a raw frame to a summary.

The policies are simulated, so the table can be checked: each year of age multiplies the
rate by exp(-0.01), a city by exp(0.4), a van by exp(0.25), and colour does nothing.
"""

import numpy as np
import pandas as pd

import isgd

rng, n = np.random.default_rng(0), 60_000
policies = pd.DataFrame(
    {
        "years": rng.uniform(0.05, 1, n),
        "age": rng.integers(18, 85, n),
        "price": rng.lognormal(10, 0.5, n).round(-2),
        "area": rng.choice(["country", "town", "city"], n),
        "body": rng.choice(["hatchback", "saloon", "van"], n, p=[0.5, 0.4, 0.1]),
        "colour": rng.choice(["black", "blue", "red", "white"], n),
    }
)
log_rate = (
    -1.5
    - 0.01 * policies["age"]
    + policies["area"].map({"country": 0, "town": 0.2, "city": 0.4})
    + 0.25 * (policies["body"] == "van")
)
policies["claims"] = rng.poisson(policies["years"] * np.exp(log_rate))

# The first category is the base. Exposure enters as an offset.
policies["area"] = pd.Categorical(policies["area"], ["country", "town", "city"])
X = policies.drop(columns=["claims", "years"])
y, offset = policies["claims"], np.log(policies["years"])

# Rows that chose the columns would flatter them, so each step gets its own half.
first, second = slice(n // 2), slice(n // 2, n)
lasso = isgd.ISGDRegressorCV("poisson")
lasso.fit(X[first], y[first], offset=offset[first])
kept = {name.partition("=")[0] for name in lasso.feature_names_[lasso.coef_ != 0]}
chosen = [column for column in X if column in kept]
print(f"alpha={lasso.alpha_:.2g} keeps {', '.join(chosen)}\n")

model = isgd.ISGDRegressor("poisson", inference=True)
model.fit(X[second][chosen], y[second], offset=offset[second])
print(model.summary(), end="\n\n")

factors = pd.Series(np.exp(model.coef_), model.feature_names_)
print("Factors on the rate", factors.round(3).to_string(), sep="\n")
