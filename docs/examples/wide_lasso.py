"""A wide lasso from a raw frame, with the one-standard-error rule."""

import numpy as np
import pandas as pd

import isgd

# Simulated patients: 2,000 assays in all kinds of units, of which three matter.
rng, n = np.random.default_rng(0), 200
X = pd.DataFrame(rng.normal(size=(n, 2000)) * rng.lognormal(0, 3, 2000))
X = X.add_prefix("assay_").assign(site=rng.choice(["east", "north", "west"], n))
causes = X[["assay_3", "assay_70", "assay_500"]]
y = causes / causes.std() @ [3, -2, 1.5] + 2 * (X.site == "west") + rng.normal(size=n)

model = isgd.ISGDRegressorCV(l1_ratio=[0.5, 1], rule="1se").fit(X, y)
kept = pd.Series(model.coef_, model.feature_names_)[model.coef_ != 0]
print(f"alpha={model.alpha_:.3g}, l1_ratio={model.l1_ratio_}", kept, sep="\n")
assert {*causes, "site=west"} <= {*kept.index} and len(kept) < 15
