"""CPU seconds for 5-fold cross-validation over 50 alphas, and the gap along the path.

All get the same folds, standardised dense columns, and alphas that fall to a hundredth
of the top on wide data and to a thousandth on tall. "gap" is the worst on the path of
all rows, against a lower bound on F* from convexity.

The peers run where they are installed. adelie pins NumPy below 2 but runs on it, so use
`pip install --no-deps adelie` and `pip install ipython`. glmnet needs `Rscript` on the
path; conda-forge has r-glmnet.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from bench import data
from bench.cache import remembered
from bench.exact import gradients_at_null, null_model
from bench.harness import Options, Row
from bench.losses import Array
from bench.path_peers import ours, peers
from bench.problem import Model, Problem
from bench.workloads import narrow_indices

# The rows, the columns, and the share of those that matter.
WIDE, TALL = (500, 20_000, 0.001), (20_000, 500, 0.1)
GENERATED = [
    (WIDE, "squared_error"),
    (WIDE, "log_loss"),
    (TALL, "squared_error"),
    (TALL, "log_loss"),
    ((500, 5000, 0.004), "poisson"),
    ((10_000, 200, 0.1), "poisson"),
    ((500, 2000, 0.005), "softmax"),
]
REAL = ["adult", "imdb5k", "rcv1_small", "datacar", "digits", "diabetes"]
ELASTIC_NET = ["500 x 20000, log_loss", "20000 x 500, squared_error", "rcv1_small"]


def cases(options: Options) -> Iterator[tuple[str, Problem]]:
    """Those that the options ask for."""
    loaders: dict[str, Callable[[], Problem]] = {
        f"{rows} x {columns}, {loss}": partial(
            data.independent, rows, columns, loss, active
        )
        for (rows, columns, active), loss in GENERATED
    }
    real = data.real_sets(None) | data.real_sets(options.data)
    loaders |= {name: real[name] for name in REAL if name in real}
    for penalty, l1_ratio, names in (
        ("lasso", 1.0, ["diabetes"] if options.quick else loaders),
        ("elastic net", 0.5, [] if options.quick else ELASTIC_NET),
    ):
        for name in names:
            if name in loaders and options.wants(case := f"{penalty}: {name}"):
                yield case, standardised(replace(loaders[name](), l1_ratio=l1_ratio))


def standardised(problem: Problem) -> Problem:
    """Least squares has y scaled too, since glmnet's ridge term assumes it."""
    X, y = problem.X, problem.y
    if sparse.issparse(X):
        narrow_indices(X)
    else:
        X = X[:, X.std(axis=0) > 0]
        X = np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))
    return replace(problem, X=X, y=y / y.std() if problem.loss.has_identity_link else y)


def alphas_and_folds(problem: Problem) -> tuple[Array, Array]:
    """Each row's fold is the one that holds it out."""
    rows, columns = problem.X.shape
    top = gradients_at_null(problem)[0] / problem.l1_ratio
    alphas = top * np.geomspace(1, 1e-2 if rows < columns else 1e-3, 50)
    return alphas, np.random.default_rng(0).permutation(rows) % 5


def _lower_bound(problem: Problem, model: Model) -> float:
    """F* ≥ F + g·(w* − w) for a subgradient g, and the L1 term at w* is at most F."""
    w, slope, l1 = model.coef, problem.gradient(model).coef, problem.l1
    g = slope + np.where(w, l1 * np.sign(w), np.clip(-slope, -l1, l1))
    value = problem.objective(model)
    return float(value - np.vdot(g, w) - np.abs(g).max() * value / l1)


def rows_of(case: str, problem: Problem, options: Options) -> Iterator[Row]:
    """One for isgd, and one for each peer."""
    alphas, folds = alphas_and_folds(problem)
    path = [replace(problem, alpha=alpha) for alpha in alphas]

    def bounds() -> Array:
        one_fold = np.where(folds, -1, 0)
        tight = ours(problem, alphas, one_fold, tol=1e-18).models
        return np.array([*map(_lower_bound, path, tight)])

    key = f"lower bounds {path[-1].fingerprint}"
    best = remembered(options.cache, key, bounds)
    unit = np.minimum(problem.objective(null_model(problem)) - best, best)
    base = None
    for name, search in (
        {"isgd": ours} | ({} if options.alone else peers(problem))
    ).items():
        seconds, models = search(problem, alphas, folds)
        # At the top nothing is explained, so a gap has no unit.
        gaps = [
            (path[k].objective(models[k]) - best[k]) / unit[k]
            for k in range(1, len(models))
        ]
        base = base or seconds
        cells = {"seconds": seconds, "x isgd": seconds / base, "gap": max(gaps)}
        yield {"case": case, **cells, "alphas": len(models), "by": name}


def run(options: Options) -> Iterator[Row]:
    """Yield the rows of each set and penalty."""
    tiny = replace(data.independent(100, 3), l1_ratio=1.0)
    for search in [ours, *([] if options.alone else peers(tiny).values())]:
        search(tiny, *alphas_and_folds(tiny))  # so that no import is timed
    for case, problem in cases(options):
        yield from rows_of(case, problem, options)
