"""Draw each plot of `isgd.plot`, into the current folder."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

import isgd
from isgd import plot

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
rng = np.random.default_rng(0)
rows = rng.standard_normal((5000, 10))
counts = rng.poisson(np.exp(1 + rows @ rng.normal(0, 0.3, 10)))
areas = pd.DataFrame(
    {
        "area": pd.cut(
            rows[:, 5], [-9, -2, 0, 1, 9], labels=["farm", "village", "town", "city"]
        )
    }
)

history = None
for rate in (3e-4, 3e-3, 1.0):
    optimizer = isgd.ImplicitSGD("squared_error", rate).fit(rows, np.log1p(counts))
    history = plot.history(optimizer, ax=history)
frequency = isgd.ISGDRegressor("poisson", inference=True).fit(areas, counts)
pictures = {
    "history": history,
    "path": plot.path(isgd.ISGDRegressorCV().fit(X, y), labels=5),
    "coefficients": plot.coefficients(isgd.ISGDRegressor(inference=True).fit(X, y)),
    "relativities": plot.relativities(frequency, "area"),
    "learning_rates": plot.learning_rates(rows, counts, "poisson", average=True),
}
for name, ax in pictures.items():
    ax.figure.savefig(f"{name}.png", dpi=110)
    print(f"wrote {name}.png")
