"""glum, pyfixest, within-py and R's fixest on a table, each on one thread.

The last three have no penalty. Their clocks stop at the fitted values, before the
levels' own coefficients are recovered, and no standard errors are asked for.
"""

import importlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import timed
from bench.losses import Array
from bench.rscript import FAMILIES, ONE_THREAD, has_package
from bench.tables.table import Fit, Table

Peer = Callable[[Table], Callable[[float], Fit]]
"""Warms up, and returns a function that fits the table to a tolerance."""

WIDEST_HESSIAN = 5000


@cache
def available(library: str) -> bool:
    """Load a Python peer with one thread, or look for "fixest" in R."""
    if library == "fixest":
        found = has_package(library)
    elif found := bool(importlib.util.find_spec(library)):
        os.environ["RAYON_NUM_THREADS"] = "1"
        importlib.import_module(library)
    if not found:
        print(f"{library} is not installed, so it is left out", file=sys.stderr)
    return found


def fit_glum(table: Table, **options: Any) -> Any:
    """glum's model of the frame."""
    import glum
    import numexpr

    numexpr.set_num_threads(1)
    model = glum.GeneralizedLinearRegressor(
        family=FAMILIES[table.loss],
        alpha=table.alpha,
        l1_ratio=0,
        drop_first=not table.alpha,
        **options,
    )
    return model.fit(table.frame, table.y, offset=table.offset)


def _glum(table: Table, tol: float, **options: Any) -> Fit:
    seconds, model = timed(partial(fit_glum, table, gradient_tol=tol, **options))
    margins = model.linear_predictor(table.frame, offset=table.offset)
    return Fit(seconds, margins, model.coef_)


def _formula(table: Table) -> str:
    slopes = dict(table.slopes)
    effects = [f"{f}[{slopes[f]}]" if f in slopes else f for f in table.factors]
    numbers = [name for name in table.numbers if name not in slopes.values()]
    return f"y ~ {' + '.join(numbers) or 1} | {' + '.join(effects)}"


def _pyfixest(table: Table, tol: float, *, lsmr: bool) -> Fit:
    import pyfixest

    glm = {"iwls_tol": tol, "iwls_maxiter": 100, "separation_check": ["fe"]}
    fit = {
        "squared_error": partial(pyfixest.feols, fixef_rm="none"),
        "poisson": partial(pyfixest.fepois, **glm),
        "log_loss": partial(pyfixest.feglm, family="logit", **glm),
    }[table.loss]
    demeaner = (
        pyfixest.LsmrDemeaner(fixef_atol=tol, fixef_btol=tol)
        if lsmr
        else pyfixest.MapDemeaner(fixef_tol=tol)
    )
    data = table.frame.assign(y=table.y)
    seconds, model = timed(
        partial(fit, _formula(table), data, demeaner=demeaner, copy_data=False)
    )
    margins = np.full(len(table.y), np.nan)
    margins[model._data.index] = model.predict(type="link")
    return Fit(seconds, margins)


def _within(table: Table, tol: float, *, preconditioner: str) -> Fit:
    import within

    def solve() -> Array:
        """Project the factors out, then regress on the numbers (Frisch and Waugh)."""
        frame = table.frame
        effects = [
            within.Effect(
                table.codes(factor).astype(np.uint32),
                True,
                [frame[x].to_numpy() for f, x in table.slopes if f == factor],
            )
            for factor in table.factors
        ]
        numbers = [x for x in table.numbers if x not in dict(table.slopes).values()]
        left = within.solve_batch(
            effects,
            np.array([table.y, *(frame[x] for x in numbers)]).T,
            options=within.LsmrOptions(tol=tol, maxiter=10_000),
            preconditioner=getattr(within.PreconditionerConfig, preconditioner)(),
        ).demeaned
        y, X = left[:, 0], left[:, 1:]
        return np.asarray(table.y - y + X @ np.linalg.solve(X.T @ X, X.T @ y))

    return Fit(*timed(solve))


def _in_python(fit: Callable[..., Fit], **options: Any) -> Peer:
    def start(table: Table) -> Callable[[float], Fit]:
        with suppress(ValueError):  # so few rows may not determine the model
            fit(table.head(2000), 0.1, **options)
        return partial(fit, table, **options)

    return start


def _fixest(table: Table) -> Callable[[float], Fit]:
    rows, script = len(table.y), Path(__file__).with_name("fixest.R")
    columns = {factor: table.codes(factor) for factor in table.factors}
    columns |= {name: table.frame[name] for name in table.numbers} | {"y": table.y}
    model = [_formula(table), FAMILIES[table.loss], str(rows), str(len(table.factors))]
    r = subprocess.Popen(
        ["Rscript", script, *model, *columns],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=ONE_THREAD,
    )

    def exchange(values: Any, count: int) -> Array:
        assert r.stdin and r.stdout
        r.stdin.write(np.array(values, float).tobytes())
        r.stdin.flush()
        return np.frombuffer(r.stdout.read(8 * count), count=count)

    def fit(tol: float) -> Fit:
        answer = exchange(tol, 1 + rows)
        return Fit(float(answer[0]), answer[1:])

    exchange(list(columns.values()), 1)
    return fit


def peers(table: Table) -> dict[str, Peer]:
    """The installed peers that can solve the table, the usual winners first."""
    free = not table.alpha and table.offset is None
    squares = free and table.loss == "squared_error"
    plain = not table.slopes
    # Beyond this, glum's dense Hessian takes minutes, and then all the memory.
    narrow = table.problem.X.shape[1] <= WIDEST_HESSIAN
    within = partial(_in_python, _within)
    pyfixest = partial(_in_python, _pyfixest)
    listed: list[tuple[str, str, Peer, bool]] = [
        ("within-py", "within", within(preconditioner="Adaptive"), squares),
        ("within-py, Schwarz", "within", within(preconditioner="Additive"), squares),
        ("R fixest", "fixest", _fixest, free),
        ("pyfixest, LSMR", "pyfixest", pyfixest(lsmr=True), free and plain),
        ("pyfixest", "pyfixest", pyfixest(lsmr=False), free and plain),
        ("glum", "glum", _in_python(_glum), plain and narrow),
        (
            "glum, L-BFGS",
            "glum",
            _in_python(_glum, solver="lbfgs", max_iter=10_000),
            plain and not free,
        ),
    ]
    return {
        name: peer
        for name, library, peer, applies in listed
        if applies and available(library)
    }
