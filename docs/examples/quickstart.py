"""Exact fits from raw data with nothing to tune, and why the steps are implicit."""

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import SGDRegressor
from sklearn.model_selection import cross_val_score

import isgd

X, y = load_breast_cancer(return_X_y=True)
accuracy = cross_val_score(isgd.ISGDClassifier(), X, y).mean()
print(f"Breast cancer, raw columns: ISGDClassifier() is {accuracy:.1%} accurate.\n")

X, y = load_diabetes(return_X_y=True, scaled=False)


def error(model, **options):
    try:
        model.fit(X, y, **options)
    except isgd.DivergenceError:
        return "diverged"
    return f"{np.sqrt(np.mean((y - model.predict(X)) ** 2)):.4g}"


exact = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y, rcond=None)[1][0]
print("Diabetes, raw columns: root mean squared error")
print(f"  the exact optimum              {np.sqrt(exact / len(y)):.4g}")
print(f"  ISGDRegressor()                {error(isgd.ISGDRegressor())}")
print(f"  scikit-learn's SGDRegressor()  {error(SGDRegressor(random_state=0))}")
print(f"  the mean                       {y.std():.4g}\n")

print("The same with a rate of your choice:")
print(f"{'rate':>8}{'explicit':>12}{'implicit':>12}")
for rate in np.logspace(-6, 6, 7):
    explicit = error(isgd.SGD("squared_error", rate, average=True), epochs=200)
    implicit = error(isgd.ImplicitSGD("squared_error", rate, average=True), epochs=200)
    print(f"{rate:8.0e}{explicit:>12}{implicit:>12}")
