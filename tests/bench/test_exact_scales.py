"""The oracle's rule for the columns' scales."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from bench.losses import Loss
from bench.problem import Problem
from bench.scales import with_scales


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("loss", [Loss("log_loss"), Loss("hinge"), Loss("huber", 0.1)])
def test_only_a_heavy_tail_that_matters_gets_a_robust_scale(loss, store):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1001, 3))
    y = 1.0 * (rng.random(1001) < expit(2 * X[:, 0] + X[:, 2]))
    X[y.argmax(), 0] = X[y.argmin(), 1] = 999_999
    distances = np.sort(np.abs(X[:, 0] - np.median(X[:, 0])))[1:]
    problem = with_scales(Problem(store(X), y, loss, alpha="auto"))
    np.testing.assert_allclose(problem.scales, [3 * distances[499], *X.std(axis=0)[1:]])
