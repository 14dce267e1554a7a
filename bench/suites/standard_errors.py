"""Standard errors against statsmodels' HC0, and what `inference=True` costs.

Columns that isgd finds no error for have no finite estimate. statsmodels gets the
data without them and without the rows that they set apart, which is the limit.
"off %" is the share of a plain fit's time that profiling finds in `isgd/inference/`.
"""

import cProfile
import pstats
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm
from scipy import sparse

import isgd
from bench.data import real_sets
from bench.harness import Options, Row, race, timed
from bench.losses import Array
from bench.problem import Problem

FAMILIES = {
    "squared_error": sm.families.Gaussian(),
    "log_loss": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


def _hc0(problem: Problem, columns: Any) -> Array:
    rows = ~problem.X[:, ~columns].any(axis=1)
    weight, offset = (
        None if part is None else part[rows]
        for part in (problem.weight, problem.offset)
    )
    X = sm.add_constant(problem.X[rows][:, columns].astype(float))
    family = FAMILIES[problem.loss.name]
    model = sm.GLM(problem.y[rows], X, family, offset=offset, var_weights=weight)
    return np.asarray(model.fit(cov_type="HC0", wls_method="qr").bse)


def _share_in_inference(call: Callable[[], Any]) -> float:
    with cProfile.Profile() as profile:
        call()
    stats: Any = pstats.Stats(profile)
    inside = (row[3] for (path, *_), row in stats.stats.items() if "inference" in path)
    return float(sum(inside) / stats.total_tt)


def _row(problem: Problem) -> Row:
    def train(method: str, inference: bool) -> Any:
        model = isgd.ISGDRegressor(problem.loss.name, inference=inference)
        getattr(model, method)(problem.X, problem.y, problem.weight, problem.offset)
        return model.standard_errors_ if inference else None

    fit, inferring, stream, inferring_stream = race(
        *(
            partial(train, name, on)
            for name in ("fit", "partial_fit")
            for on in (False, True)
        )
    )
    known = np.isfinite(inferring.result)
    seconds, expected = timed(partial(_hc0, problem, known[1:]))
    return {
        "errors": int(known.sum()),
        "refused": int((~known).sum()),
        "worst %": 100 * np.abs(inferring.result[known] / expected - 1).max(),
        "fit s": fit.seconds,
        "with errors": inferring.seconds,
        "statsmodels": seconds,
        "stream s": stream.seconds,
        "stream, errors": inferring_stream.seconds,
        "off %": 100 * _share_in_inference(partial(train, "fit", False)),
    }


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each dense set with a single margin."""
    for name, load in real_sets(options.data).items():
        if not options.wants(name):
            continue
        problem = load()
        if problem.class_shape or sparse.issparse(problem.X):
            continue
        case = {"case": f"{name}, {problem.loss.name}"}
        with warnings.catch_warnings(action="ignore"):
            try:
                yield case | _row(problem)
            except isgd.InferenceError as error:
                yield case | {"reason": str(error)}
