"""From an estimator's checked options and rows to its model."""

from functools import partial
from typing import NamedTuple

import numpy as np

from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.used_columns import UsedColumns
from isgd.inference.evidence import TIGHT_TOL, Evidence, after_fit, obstacle_to
from isgd.model.losses import Loss
from isgd.parallel import threads
from isgd.solver.penalizer import Penalizer, PenaltyOptions
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions
from isgd.solver.solver import Solution, Solver
from isgd.stream.warm_start import FitSummary


class Options(NamedTuple):
    """An estimator's parameters, checked."""

    alpha: float | str
    penalty: PenaltyOptions
    fit_intercept: bool
    tol: float | None
    max_iter: int
    progress: bool
    inference: bool


class Request(NamedTuple):
    """All that a fit needs but its rows."""

    loss: Loss
    n_outputs: int
    options: Options
    key: int
    start: tuple[Floats, Floats] | None


class Solved(NamedTuple):
    solution: Solution
    past: FitSummary
    evidence: Evidence | str | None


def solve_in_memory(
    batch: Batch, names: list[object] | None, request: Request, n_jobs: int | None
) -> Solved:
    options, start = request.options, request.start
    used = UsedColumns(batch, names, wanted=not options.inference)
    request = request._replace(
        options=options._replace(penalty=options.penalty.on_columns(used.narrowed)),
        start=start and (used.narrowed(start[0]), start[1]),
    )
    whole = Partition(used.batch, request.n_outputs, used.names)
    solution, past, evidence = solve(threads.shared_out(whole, n_jobs), request)
    past = past._replace(
        mean=used.widened(past.mean),
        variance=used.widened(past.variance),
        density=used.widened(past.density),
    )
    return Solved(solution._replace(coef=used.widened(solution.coef)), past, evidence)


def solve(data: Partitions, request: Request) -> Solved:
    parts, found = request.loss.for_classes(request.n_outputs).parts(), []
    for loss, k in parts:
        start = request.start
        if start and k is not None:
            start = start[0][k : k + 1], start[1][k : k + 1]
        with data.of_class(k) as rows:
            found.append(_one_model(rows, request._replace(loss=loss, start=start)))
        if k is not None and found[-1].solution.interrupted:
            raise KeyboardInterrupt
    solutions, pasts, reasons = zip(*found, strict=True)
    past = pasts[-1]._replace(
        label_mean=np.concatenate([one.label_mean for one in pasts])
    )
    return Solved(Solution.stacked([*solutions])._replace(warm=None), past, reasons[-1])


def _one_model(data: Partitions, request: Request) -> Solved:
    options, evidence = request.options, None
    solver = Solver(Problem(data, request.loss, options.fit_intercept), request.key)
    problem, penalizer = solver.problem, Penalizer(solver, options.penalty)
    solve = partial(
        solver.solve,
        tol=options.tol,
        max_iter=options.max_iter,
        start=request.start,
        progress=options.progress,
    )
    if options.inference:
        penalty = penalizer.at(options.alpha)
        is_tight = options.tol is None and not obstacle_to(problem, penalty)
        solution = solve(penalty, tol=TIGHT_TOL if is_tight else options.tol)
        evidence = after_fit(problem, penalty, solution)
    else:
        solution = penalizer.fit(options.alpha, solve)
    past = FitSummary.of(problem.summary, solution.history["objective"])
    return Solved(solution, past, evidence)
