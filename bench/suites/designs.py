"""Hard designs beside scikit-learn or sparse LU, and how honest the stop is.

The peer solves least squares on a design's easy twin if it is sparse, and its time
includes forming the normal equations. The last rows fit generated designs with hidden
near-collinear groups; most are small, and sent along the route of wide ones.
"""

import warnings
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge

import isgd
from bench import designs
from bench.data import real_sets
from bench.harness import Options, Row, race, timed

LARGE = {
    "panel, near moves": designs.panel,
    "panel, random moves": partial(designs.panel, reach=5000),
    "panel, near moves, Poisson": partial(designs.panel, loss="poisson"),
    "chain, Poisson": partial(designs.chain, loss="poisson"),
    "chain of a million levels": partial(designs.chain, scale=167),
}
TEXT = {
    "sms_spam": ["squared_error", isgd.Huber(0.1), isgd.Quantile(0.5)],
    "reuters_r8": ["squared_error"],
}
# Columns, seeds and type. The wide seeds avoid softmax, whose exact fit takes minutes.
GENERATED = [
    (40, range(2000), np.float64),
    (40, range(500), np.float32),
    (4200, range(4, 7), np.float64),
]


def _peer(design: designs.Design) -> object:
    if design.alpha:
        return Ridge(design.alpha * len(design.y)).fit(design.X, design.y)
    if not sparse.issparse(design.X):
        return LinearRegression().fit(design.X, design.y)
    return designs.solve(design.twin.T @ design.twin, design.twin.T @ design.y)


def _honesty(case: str, seeds: range, width: int, dtype: type) -> Row:
    n_converged, worst = 0, 0.0
    for seed in seeds:
        design = designs.hidden_groups(seed, width, dtype)
        with patch(
            "isgd.solver.policy.tuning.HESSIAN_LIMIT", 4096 if width > 4096 else 20
        ):
            model = designs.fit(design, tol=1e-6)
        n_converged += model.converged_
        claimed = max(model.history_["gap"][-1], 1e-6)
        worst = max(worst, designs.true_gap(design, model) / claimed)
    counts = {"fits": len(seeds), "converged": n_converged}
    return {"case": case, **counts, "worst gap / claim": worst}


def _text(options: Options) -> Iterator[Row]:
    """Unpenalised regressions of the labels on more words than there are rows."""
    for name, load in real_sets(None if options.quick else options.data).items():
        for loss in TEXT.get(name, ()):
            if options.wants(case := f"{name}, {loss}"):
                problem, model = load(), isgd.ISGDRegressor(loss)
                seconds, _ = timed(partial(model.fit, problem.X, problem.y))
                ending = {"rounds": model.n_iter_, "converged": model.converged_}
                yield {"case": case, "seconds": seconds, **ending}


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each design, and one for each width of the generated ones."""
    cases = {"chain": designs.chain} if options.quick else designs.HARD | LARGE
    for case, make in cases.items():
        if not options.wants(case):
            continue
        design, is_small = make(np.random.default_rng(0)), case in designs.HARD
        has_peer = is_small and design.loss == "squared_error"
        calls = [partial(call, design) for call in (designs.fit, _peer)]
        ours, *peer = race(*calls[: 1 + has_peer], seconds=0 if options.quick else 0.5)
        yield {
            "case": case,
            "seconds": ours.seconds,
            "peer": peer[0].seconds if peer else None,
            "rounds": ours.result.n_iter_,
            "MB": ours.megabytes,
            "true gap": designs.true_gap(design, ours.result) if is_small else None,
        }
    yield from _text(options)
    generated = [(40, range(3), np.float64)] if options.quick else GENERATED
    for width, seeds, dtype in generated:
        if options.wants(case := f"hidden groups, {width} columns, {dtype.__name__}"):
            with warnings.catch_warnings(action="ignore"):
                yield _honesty(case, seeds, width, dtype)
