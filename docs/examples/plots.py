"""Draw each plot of `isgd.plot`, into the current folder."""

import numpy as np
from sklearn.datasets import load_diabetes

import isgd
from isgd import plot

X, y = load_diabetes(return_X_y=True, as_frame=True)
X /= X.std()
rng = np.random.default_rng(0)
rows = rng.standard_normal((5000, 10))
counts = rng.poisson(np.exp(1 + rows @ rng.normal(0, 0.3, 10)))

implicit = isgd.ImplicitSGD("poisson", 1e-3)
explicit = isgd.SGD("poisson", 1e-3, batch_size=32)
history = plot.history(implicit.fit(rows, counts, epochs=10))
pictures = {
    "history": plot.history(explicit.fit(rows, counts, epochs=10), ax=history),
    "path": plot.path(isgd.ISGDRegressorCV().fit(X, y), labels=5),
    "coefficients": plot.coefficients(isgd.ISGDRegressor(inference=True).fit(X, y)),
    "learning_rates": plot.learning_rates(rows, counts, "poisson", average=True),
}
for name, ax in pictures.items():
    ax.figure.savefig(f"{name}.png", dpi=110)
    print(f"wrote {name}.png")
