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

# Exposure enters as an offset. Each category drops its first level, the baseline.
policies["area"] = pd.Categorical(policies["area"], ["country", "town", "city"])
X = pd.get_dummies(policies.drop(columns=["claims", "years"]), drop_first=True)
y, offset = policies["claims"], np.log(policies["years"])

# Rows that chose the columns would flatter them, so each step gets its own half.
first, second = slice(n // 2), slice(n // 2, n)
lasso = isgd.ISGDRegressorCV("poisson")
lasso.fit(X[first], y[first], offset=offset[first])
chosen = X.columns[lasso.coef_ != 0]
print(f"alpha={lasso.alpha_:.2g} keeps {len(chosen)} of {X.shape[1]} columns\n")

model = isgd.ISGDRegressor("poisson", inference=True)
model.fit(X[second][chosen], y[second], offset=offset[second])
print(model.summary(), end="\n\n")

factors = np.exp(np.column_stack([model.coef_, model.conf_int()[1:]]))
print(pd.DataFrame(factors, chosen, ["factor on the rate", "low", "high"]).round(3))
