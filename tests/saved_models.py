"""One model of each class. `FOLDER` has them as format version 1 stored them."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.model_selection import KFold

import isgd

FOLDER = Path(__file__).parent / "saving" / "version1"
# No random numbers, whose streams NumPy does not promise to keep.
_WAVES = np.sin(np.arange(1, 61)[:, None] ** 2 * np.sqrt(np.arange(2, 42)))
X = sparse.csr_array(_WAVES * (abs(_WAVES) > 0.97))
Y = (X @ np.cos(np.arange(40)) > 0).astype(float)
HALF = 31

MAKERS = {
    "ImplicitSGD": partial(
        isgd.ImplicitSGD, "log_loss", isgd.InverseTime(9, 9), alpha=1.5, average=True
    ),
    "SGD": partial(
        isgd.SGD, isgd.Huber(0.5), 0.1, batch_size=4, alpha=0.02, l1_ratio=0.5
    ),
    "GradientDescent": partial(
        isgd.GradientDescent,
        "poisson",
        0.1,
        momentum=0.5,
        truncation=isgd.TruncatedGradient(0.01),
    ),
    "FTRL": partial(isgd.FTRL, "hinge", 0.5, l1=0.5),
    "ISGDRegressor": partial(
        isgd.ISGDRegressor, "poisson", alpha=0.1, penalty_factor=np.linspace(1, 2, 40)
    ),
    "ISGDClassifier": partial(isgd.ISGDClassifier, class_weight={1: 2.0}),
}
# These have no partial_fit.
CV_MAKERS = {
    "ISGDRegressorCV": partial(isgd.ISGDRegressorCV, alphas=4, cv=KFold(3)),
    "ISGDClassifierCV": partial(isgd.ISGDClassifierCV, alphas=[0.1, 0.01], cv=2),
}


def half_trained(name):
    return MAKERS[name]().fit(X[:20], Y[:20]).partial_fit(X[20:HALF], Y[20:HALF])


def margins(model):
    return getattr(model, "decision_function", model.predict)(X[:5])
