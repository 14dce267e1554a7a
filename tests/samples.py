"""Small generated problems, and the layouts in which a user may hand them over."""

import numpy as np
from scipy import sparse

import isgd


def targets(loss, u, rng):
    """Draw labels in the loss's range around the margins u."""
    match loss:
        case "log_loss" | "hinge":
            return (u + rng.logistic(size=len(u)) > 0).astype(float)
        case "poisson" | isgd.Tweedie():
            return rng.poisson(np.exp(u)).astype(float)
        case isgd.NegativeBinomial(dispersion=a):
            return rng.poisson(rng.gamma(1 / a, a * np.exp(u))).astype(float)
        case "gamma":
            return rng.gamma(4, np.exp(u) / 4)
    return u + rng.standard_normal(len(u)) / 2


def sample(loss="squared_error", rows=40, columns=6, seed=0, density=0.5):
    """Rows of about unit norm whose values float32 holds exactly."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) / np.sqrt(1 + density * columns)
    # Bounded values and margins keep explicit steps stable for the log links.
    X = np.clip(X, -1, 1) * (rng.random(X.shape) < density)
    X = X.astype(np.float32).astype(float)
    return X, targets(loss, np.tanh(X @ rng.uniform(-1, 1, columns)) + 0.2, rng)


def weights_and_offsets(rows, seed=0):
    rng = np.random.default_rng(seed)
    weight = rng.uniform(0.2, 2, rows) * (rng.random(rows) < 0.8)
    weight[0] = 1
    return {"sample_weight": weight, "offset": rng.uniform(-0.3, 0.3, rows)}


def long_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unsorted(X):
    X = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array((X.data, X.shape[1] - 1 - X.indices, X.indptr), X.shape)


def repeated(X):
    """Every entry stored twice, as a quarter and three quarters of its value."""
    both = sparse.csr_array(np.hstack([X / 4, 3 * X / 4]))
    return sparse.csr_array(
        (both.data, both.indices % X.shape[1], both.indptr), X.shape
    )


def misaligned(X):
    buffer = b"\0" + X.tobytes()
    return np.frombuffer(buffer, offset=1).reshape(X.shape)


IN_PLACE_LAYOUTS = {
    "dense": np.array,
    "float32": lambda X: X.astype(np.float32),
    "read-only": read_only,
    "csr": sparse.csr_array,
    "csr matrix": sparse.csr_matrix,
    "csr float32": lambda X: sparse.csr_array(X.astype(np.float32)),
    "csr int64": long_indices,
    "csr float32 int64": lambda X: long_indices(X.astype(np.float32)),
    "csr unsorted": unsorted,
}
LAYOUTS = IN_PLACE_LAYOUTS | {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "misaligned": misaligned,
    "lists": np.ndarray.tolist,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "csr repeated": repeated,
}


def parameters(model):
    return np.append(model.coef_, model.intercept_)


def assert_same_model(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(
        parameters(actual), parameters(expected), rtol=tolerance, atol=tolerance
    )
    assert actual.n_updates_ == expected.n_updates_
