"""Seeded designs that are hard for their structure, each with an easy twin.

The twin spans the same columns but is well conditioned, so an independent solver finds
the optimum's margins on it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import splu
from scipy.special import expit, logsumexp, softmax, xlogy
from sklearn.linear_model import LogisticRegression

import isgd


class Design(NamedTuple):
    """It is fitted with an intercept. Only least squares may have a ridge `alpha`."""

    X: Any
    twin: Any
    y: np.ndarray
    loss: str = "squared_error"
    alpha: float = 0.0


def one_hot(codes: np.ndarray, values: Any = 1.0) -> Any:
    """A column for each level."""
    entries = np.broadcast_to(values, len(codes)) * 1.0
    rows = np.arange(len(codes) + 1, dtype=np.int32)
    return sparse.csr_array((entries, codes.astype(np.int32), rows))


def beside(*blocks: Any) -> Any:
    """Sparse blocks and dense columns, as one CSR array."""
    shaped = (b if sparse.issparse(b) else b.reshape(len(b), -1) for b in blocks)
    return sparse.hstack([*map(sparse.csr_array, shaped)], format="csr")


def labels(loss: str, margins: np.ndarray, rng: Generator) -> np.ndarray:
    """Drawn from the model with these margins."""
    if loss == "poisson":
        return rng.poisson(np.exp(margins / 2 + 1)) * 1.0
    if loss == "log_loss":
        return (rng.random(len(margins)) < expit(margins / 2)) * 1.0
    return margins + rng.normal(size=len(margins))


def _effects(rng: Generator, *factors: np.ndarray) -> np.ndarray:
    return sum(rng.normal(size=codes.max() + 1)[codes] for codes in factors)


def rare_timestamps(rng: Generator, scale: float = 1) -> Design:
    """Dummies, and on a few rows a start and an end whose difference matters."""
    n_rows = int(100_000 * scale)
    codes, has = rng.integers(0, 5300, n_rows), rng.random(n_rows) < 0.003 / scale
    start = has * np.round(1.7e9 + rng.uniform(0, 3e7, n_rows))
    seconds = has * np.round(rng.uniform(0, 2e4, n_rows))
    y = labels("", _effects(rng, codes) + seconds / 3600, rng)
    dummies = one_hot(codes)
    return Design(
        beside(dummies, start, start + seconds), beside(dummies, start, seconds), y
    )


def many_classes(rng: Generator, scale: float = 1) -> Design:
    """100 classes, and two timestamps among 45 dense columns."""
    twin = rng.normal(size=(int(20_000 * scale), 45))
    coef = rng.normal(size=(45, 100)) / 10
    coef[1] *= 10
    y = np.argmax(twin @ coef + rng.gumbel(size=(len(twin), 100)), axis=1)
    X = twin.copy()
    X[:, 0] = 1.7e9 + 1e7 * twin[:, 0]
    X[:, 1] = X[:, 0] + 60 * twin[:, 1]
    twin[:, 1] = (X[:, 1] - X[:, 0]) / 60
    return Design(X, twin, y, "softmax")


def slopes_on_dates(rng: Generator, scale: float = 1, loss: str = "") -> Design:
    """An intercept for each group, and a slope on a date such as 20240115."""
    codes = np.repeat(np.arange(int(2100 * scale)), 20)
    day = rng.integers(-14, 14, len(codes))
    y = labels(loss, _effects(rng, codes) + _effects(rng, codes) * day / 20, rng)
    X, twin = (beside(one_hot(codes), one_hot(codes, day + k)) for k in (20240115, 0))
    return Design(X, twin, y, loss or "squared_error")


def chain(rng: Generator, scale: float = 1, loss: str = "") -> Design:
    """Two factors, of which the second is the first or one more."""
    a = np.repeat(np.arange(int(3000 * scale)), 10)
    b = a + rng.integers(0, 2, len(a))
    X = beside(one_hot(a), one_hot(b))
    return Design(X, X, labels(loss, _effects(rng, a, b), rng), loss or "squared_error")


def splines(rng: Generator, scale: float = 1, loss: str = "") -> Design:
    """Cubic B-splines on 5,000 knots."""
    n_knots = int(5000 * scale)
    x = rng.uniform(0, n_knots, 10 * n_knots)
    X = sparse.csr_array(BSpline.design_matrix(x, np.arange(-3.0, n_knots + 4), 3))
    return Design(X, X, labels(loss, np.sin(x / 7), rng), loss or "squared_error")


def panel(rng: Generator, scale: float = 1, loss: str = "", reach: int = 5) -> Design:
    """Workers in firms for ten years. A tenth move each year, up to `reach` firms."""
    n_workers, n_firms = int(200_000 * scale), int(10_000 * scale)
    moves = rng.integers(-reach, reach + 1, (n_workers, 10))
    moves *= rng.random(moves.shape) < 0.1
    moves[:, 0] = rng.integers(0, n_firms, n_workers)
    firm = (moves.cumsum(axis=1) % n_firms).ravel()
    worker, year = np.divmod(np.arange(len(firm)), 10)
    x = rng.normal(size=(len(firm), 2))
    X = beside(x, one_hot(worker), one_hot(firm), one_hot(year))
    y = labels(loss, x[:, 0] / 2 + _effects(rng, worker, firm, year) / 2, rng)
    return Design(X, X, y, loss or "squared_error")


def few_rows(rng: Generator, scale: float = 1) -> Design:
    """Noise, which least squares fits exactly."""
    X = rng.normal(size=(100, int(3000 * scale)))
    return Design(X, np.eye(100), rng.normal(size=100))


def fading_spectrum(rng: Generator, scale: float = 1) -> Design:
    """Fewer rows than columns, with singular values that fall as 1 / k²."""
    X = rng.normal(size=(300, 300)) / np.arange(1, 301) ** 2
    X = X @ rng.normal(size=(300, int(5000 * scale)))
    return Design(X, np.eye(300), rng.normal(size=300))


def spectra(rng: Generator, scale: float = 1) -> Design:
    """Sums of broad peaks at 3,000 wavelengths, under a weak ridge."""
    grid, centres = np.linspace(0, 1, int(3000 * scale)), rng.random((30, 1))
    heights = rng.lognormal(size=(200, 30))
    X = heights @ np.exp(-0.5 * ((grid - centres) / 0.05) ** 2)
    X += 1e-3 * rng.normal(size=X.shape)
    left, values, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    y = heights[:, 0] + 0.1 * rng.normal(size=200)
    return Design(X, left * values, y, alpha=1e-5)


HARD: dict[str, Callable[..., Design]] = {
    "rare timestamps": rare_timestamps,
    "100 classes": many_classes,
    "slopes on dates": slopes_on_dates,
    "chain": chain,
    "splines": splines,
    "few rows": few_rows,
    "few rows, 4,000 columns": partial(few_rows, scale=4 / 3),
    "spectra": spectra,
    "fading spectrum": fading_spectrum,
}


def hidden_groups(seed: int, width: int, dtype: type = np.float64) -> Design:
    """About `width` columns, and groups of two to five that nearly add up to 0.

    The signal lies in what is left of each sum, 1e-2 to 1e-9 of the columns' size,
    or in float32 to 1e-5.
    """
    rng = np.random.default_rng(seed)
    loss = rng.choice(
        ["squared_error", "squared_error", "poisson", "log_loss", "softmax"]
    )
    n_rows = width * int(
        rng.integers(40, 80) if "o" in loss[:3] else rng.integers(3, 20)
    )
    kind = rng.integers(4 if width < 1000 else 3)
    if kind == 0:
        base = one_hot(rng.integers(0, width, n_rows))
    elif kind == 1:
        base = beside(*(one_hot(rng.integers(0, width // 3, n_rows)) for _ in range(3)))
    else:  # rows too long for a sparse Hessian, or dense ones
        density = min(rng.choice([5, 30]) / width, 0.5) if kind == 2 else 1
        base = sparse.random(n_rows, width, density, "csr", random_state=rng)
    base, least = base.astype(dtype).astype(float), -9 if dtype is np.float64 else -5
    margins, given, twin = base @ rng.normal(size=base.shape[1]), [base], [base]
    margins = (margins - margins.mean()) / margins.std() / 2
    for _ in range(rng.integers(1, 6)):
        size = rng.integers(2, 6)
        has = rng.random((n_rows, 1)) < max(10 ** rng.uniform(-3, 1), 150 / n_rows)
        group = has * rng.normal(size=(n_rows, size))
        hidden, unit = group[:, -1].copy(), 10 ** rng.uniform(-3, 6)
        margins += hidden * 10 ** rng.uniform(-2, 0)
        group[:, :-1] += has * rng.choice([0, 100])
        mix = rng.normal(size=size - 1)
        small = abs(group).max() * 10 ** rng.uniform(least, -2)
        group[:, -1] = group[:, :-1] @ mix + hidden * small
        given.append((group * unit).astype(dtype).astype(float))
        *_, last = (group := given[-1] / unit).T
        twin += [group[:, :-1], (last - group[:, :-1] @ mix) / small]
    X = beside(*given)
    X = X[:, rng.permutation(X.shape[1])].astype(dtype)
    if loss == "softmax":
        noisy = margins[:, None] * [-0.5, 0, 0.5] + rng.gumbel(size=(n_rows, 3))
        y = noisy.argmax(axis=1)
    else:
        y = labels(loss, margins, rng)
    return Design(X.toarray() if kind == 3 else X, beside(*twin), y, str(loss))


def mean_loss(design: Design, margins: np.ndarray) -> float:
    """Half the mean deviance."""
    y = design.y
    if design.loss == "softmax":
        return np.mean(logsumexp(margins, axis=1) - margins[np.arange(len(y)), y])
    if design.loss == "poisson":
        return np.mean(np.exp(margins) - y * margins + xlogy(y, y) - y)
    if design.loss == "log_loss":
        return np.mean(np.logaddexp(0, margins) - y * margins)
    return np.mean((margins - y) ** 2) / 2


def _derivatives(design: Design, Z: Any, margins: np.ndarray) -> tuple[Any, Any]:
    """The summed loss's gradient and Hessian. Softmax leaves out its first class."""
    if design.loss == "softmax":
        p, others = softmax(margins, axis=1), range(1, margins.shape[1])
        gradient = Z.T @ (p - np.eye(p.shape[1])[design.y])[:, 1:]
        blocks = [
            [Z.T @ (Z * (p[:, [j]] * ((j == k) - p[:, [k]]))) for k in others]
            for j in others
        ]
        stack = sparse.bmat if sparse.issparse(Z) else np.block
        return gradient.T.ravel(), stack(blocks)
    mean, weights = margins, np.ones(len(margins))
    if design.loss != "squared_error":
        mean = np.exp(margins) if design.loss == "poisson" else expit(margins)
        weights = mean if design.loss == "poisson" else mean * (1 - mean)
    return Z.T @ (mean - design.y), Z.T @ (Z * weights[:, None])


def solve(hessian: Any, right: np.ndarray) -> np.ndarray:
    """By sparse LU, or densely where that would fill in. A tiny ridge breaks ties."""
    size = len(right)
    hessian = hessian + 1e-11 * sparse.identity(size, format="csc")
    if sparse.issparse(hessian) and hessian.nnz < 60 * size:
        options = {"SymmetricMode": True}
        return splu(hessian.tocsc(), "COLAMD", 0, options=options).solve(right)
    dense = hessian.toarray() if sparse.issparse(hessian) else np.asarray(hessian)
    return cho_solve(cho_factor(dense), right)


def least_loss(design: Design, X: Any) -> float:
    """With an intercept, by Newton's method, or for many classes by L-BFGS."""
    if design.loss == "softmax" and design.y.max() > 10:
        model = LogisticRegression(C=np.inf, tol=1e-8, max_iter=2000).fit(X, design.y)
        return mean_loss(design, model.decision_function(X))
    Z = beside(X, np.ones(len(design.y)))
    Z = sparse.csr_array(Z / np.sqrt((Z * Z).sum(axis=0) + 1e-300))
    Z = Z.toarray() if Z.nnz > Z.shape[0] * Z.shape[1] / 10 else Z
    has_classes = design.loss == "softmax"
    margins = np.zeros(
        (len(design.y), design.y.max() + 1) if has_classes else len(design.y)
    )
    value = mean_loss(design, margins)
    for _ in range(100):
        step = solve(*_derivatives(design, Z, margins)[::-1])
        if has_classes:
            step = np.pad(step.reshape(-1, Z.shape[1]).T, [(0, 0), (1, 0)])
        step = Z @ step
        with np.errstate(over="ignore"):
            while not (lower := mean_loss(design, margins - step)) <= value:
                step /= 2
        margins, gain, value = margins - step, value - lower, lower
        if gain <= 1e-10 * value + 1e-25:
            break
    return value


def _least_ridge(design: Design) -> float:
    """The twin's columns are centred and orthogonal, a rotation of X's."""
    Z, y = design.twin, design.y - design.y.mean()
    coef = Z.T @ y / ((Z * Z).sum(axis=0) + len(y) * design.alpha)
    return np.mean((Z @ coef - y) ** 2) / 2 + design.alpha * coef @ coef / 2


def true_gap(design: Design, model: Any) -> float:
    """The gap of a fitted estimator, as the docs define it."""
    margins = design.X @ model.coef_.T + model.intercept_
    value = mean_loss(design, margins.squeeze())
    value += design.alpha * np.vdot(model.coef_, model.coef_) / 2
    least = _least_ridge(design) if design.alpha else least_loss(design, design.twin)
    null = least_loss(design, np.zeros((len(design.y), 1)))
    return (value - least) / min(null - least, max(least, 1e-12 * null))


def fit(design: Design, **options: Any) -> Any:
    """The estimator for its loss, with its penalty unless `options` give another."""
    options = {"alpha": design.alpha} | options
    if design.loss in ("softmax", "log_loss"):
        return isgd.ISGDClassifier(**options).fit(design.X, design.y)
    return isgd.ISGDRegressor(design.loss, **options).fit(design.X, design.y)
