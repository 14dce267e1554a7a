"""A panel with worker and year effects, and errors clustered by worker."""

import numpy as np
import pandas as pd

import isgd

# Simulated workers. The able ones join unions more often; a union itself adds 0.1.
rng = np.random.default_rng(0)
panel = pd.DataFrame({"worker": np.arange(25_000) // 5, "year": np.arange(25_000) % 5})
ability = rng.normal(size=5000)[panel.worker]
panel["union"] = ability + rng.normal(size=25_000) > 1
wage = (
    0.1 * panel.union + 0.3 * ability + rng.normal(0, 0.2, (5000, 5)).cumsum(1).ravel()
)

model = isgd.ISGDRegressor(inference=True, categorical_features=["worker", "year"])
print(model.fit(panel, wage, clusters=panel.worker).summary())
assert model.coef_table().lower["union"] < 0.1 < model.coef_table().upper["union"]
