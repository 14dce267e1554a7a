"""From an estimator's checked options and rows to its model."""

from functools import partial
from typing import NamedTuple

import numpy as np

from isgd._one_vs_rest import against_rest, joined
from isgd._types import Batch, Floats
from isgd._used_columns import UsedColumns
from isgd.inference.evidence import TIGHT_TOL, Evidence, after_fit, obstacle_to
from isgd.losses import Hinge, Loss
from isgd.scaling import threads
from isgd.solver.fit import Solution, Solver
from isgd.solver.partition import Partition
from isgd.solver.partitions import Partitions
from isgd.solver.problem import Problem
from isgd.solver.scales import penalty_for, weak_ridge_fit
from isgd.stream.sequel import Past


class Options(NamedTuple):
    """An estimator's parameters, checked."""

    alpha: float | str
    l1_ratio: float
    penalty_factor: Floats | str | None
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
    past: Past
    evidence: Evidence | str | None


def solve_in_memory(
    batch: Batch, names: list[object] | None, request: Request, n_jobs: int | None
) -> Solved:
    options, start = request.options, request.start
    used = UsedColumns(batch, names, wanted=not options.inference)
    request = request._replace(
        options=options._replace(penalty_factor=used.narrowed(options.penalty_factor)),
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
    with data:
        if isinstance(request.loss, Hinge) and request.n_outputs > 1:
            return _one_against_rest(data, request)
        return _one_model(data, request)


def _one_model(data: Partitions, request: Request) -> Solved:
    options = request.options
    problem = Problem(data, request.loss, request.n_outputs, options.fit_intercept)
    solve = partial(
        Solver(problem, request.key).solve,
        tol=options.tol,
        max_iter=options.max_iter,
        start=request.start,
        progress=options.progress,
    )
    evidence, is_listed = None, isinstance(options.penalty_factor, np.ndarray)
    if options.alpha == "auto" and not (is_listed or isinstance(request.loss, Hinge)):
        solution = weak_ridge_fit(problem, solve)
    else:
        penalty = penalty_for(
            problem, options.alpha, options.l1_ratio, options.penalty_factor
        )
        infers = options.inference and not obstacle_to(problem, penalty)
        tol = TIGHT_TOL if infers and options.tol is None else options.tol
        solution = solve(penalty, tol=tol)
        if options.inference:
            evidence = after_fit(problem, penalty, solution)
    past = Past.of(problem.summary, solution.history["objective"])
    return Solved(solution, past, evidence)


def _one_against_rest(data: Partitions, request: Request) -> Solved:
    solutions, pasts, start = [], [], request.start
    for k in range(request.n_outputs):
        begin = start and (start[0][k : k + 1], start[1][k : k + 1])
        with data.derived(partial(against_rest, k=k)) as binary:
            solution, past, reason = _one_model(
                binary, request._replace(n_outputs=1, start=begin)
            )
        if solution.interrupted:
            raise KeyboardInterrupt
        solutions.append(solution)
        pasts.append(past)
    label_mean = np.concatenate([past.label_mean for past in pasts])
    return Solved(joined(solutions), past._replace(label_mean=label_mean), reason)
