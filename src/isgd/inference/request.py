"""A fit with `inference=True`: its options, its tighter `tol`, and its errors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from isgd.common import checks
from isgd.common.types import Data, Integers
from isgd.exceptions import InferenceError
from isgd.inference.clusters import cluster_codes
from isgd.inference.collect import after_fit
from isgd.inference.covariance import COV_TYPES
from isgd.inference.fitted import Analysis, Estimate, layout_of
from isgd.inference.lines import Model
from isgd.inference.obstacles import obstacle
from isgd.inference.statistics import (
    AfterFit,
    Inference,
    Unavailable,
)
from isgd.model.penalties import Penalty
from isgd.solver.solver import Solution, Solver

# At the usual gap, a fit of many rows can be a whole standard error from the optimum.
_TIGHT_TOL = 1e-10
# At a kink, rows times the gap: about the squared distance in standard errors.
_KINK_EXCESS = 1e-3

_NO_SUMS = Unavailable("a stream keeps no sums for clusters. Use fit on all rows")


class Wanted(NamedTuple):
    cov_type: str
    clusters: Integers | None = None  # from `cluster_codes`

    @classmethod
    def of(
        cls, inference: bool, cov_type: object, labels: Sequence[Data], n_rows: int
    ) -> Self:
        """From the user's options. `labels` are the clusters of each block of rows."""
        cov_type = checks.choice("cov_type", cov_type, COV_TYPES)
        if labels[0] is None:
            return cls(cov_type)
        if not inference:
            raise ValueError(
                "clusters change only standard errors. Set inference=True."
            )
        if cov_type not in ("auto", "HC1"):
            raise ValueError(
                f'cov_type="{cov_type}" is for independent rows. With clusters, leave '
                'it at "auto".'
            )
        return cls(cov_type, cluster_codes(labels, n_rows))


def fit_and_infer(
    solver: Solver,
    penalty: Penalty,
    solve: Callable[..., Solution],
    wanted: Wanted,
    tol: float | None,
) -> tuple[Solution, Inference]:
    """`solve(penalty, tol=...)` runs the user's fit."""
    problem = solver.problem
    try:
        if reason := obstacle(problem.loss, penalty.selects, not penalty.is_smooth):
            raise InferenceError(reason)
        layout_of(problem)
    except InferenceError as error:
        return solve(penalty, tol=tol), Unavailable(error.args[0])
    tight = _TIGHT_TOL
    if problem.loss.has_kink:
        tight = max(min(_KINK_EXCESS / problem.summary.n_counted, 1e-5), 1e-9)
    solution = solve(penalty, tol=tight if tol is None else tol)

    def unpenalised() -> Model:
        none = Penalty(np.zeros_like(penalty.l2))
        found = solver.solve(none, tol=tight, max_iter=100, start=solution[:2])
        if found.interrupted:
            raise KeyboardInterrupt
        return found[:2]

    if solution.interrupted or solution.failure:
        cause = (solution.failure or "It was interrupted.").removesuffix(".")
        return solution, Unavailable(f"the fit did not reach an optimum. {cause}")
    l2, is_tight = problem.to_user(penalty.l2)[0][0], tol is None or tol <= tight
    estimate = Estimate(solution[:2], l2, solver.null.theta[-1], is_tight, unpenalised)
    try:
        with np.errstate(all="ignore"):
            covariance = Analysis(problem, estimate, *wanted).covariance()
    except InferenceError as error:
        return solution, Unavailable(error.args[0])
    sums = after_fit(problem, estimate) if wanted.clusters is None else _NO_SUMS
    return solution, AfterFit(covariance, sums)
