"""Implicit against explicit steps on raw data, over twelve decades of learning rate."""

import numpy as np
from sklearn.datasets import load_diabetes

import isgd

X, y = load_diabetes(return_X_y=True, scaled=False)


def error(optimizer):
    try:
        optimizer.fit(X, y, epochs=200)
    except isgd.DivergenceError:
        return "diverged"
    return f"{np.sqrt(np.mean((y - optimizer.predict(X)) ** 2)):.1f}"


print(f"Root mean squared error on the diabetes data; the mean scores {y.std():.1f}.")
print(f"{'rate':>8}{'explicit':>12}{'implicit':>12}")
for rate in np.logspace(-6, 6, 13):
    explicit = error(isgd.SGD("squared_error", rate, average=True))
    implicit = error(isgd.ImplicitSGD("squared_error", rate, average=True))
    print(f"{rate:8.0e}{explicit:>12}{implicit:>12}")
