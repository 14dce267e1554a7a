"""From an estimator's checked options and rows to its model."""

from functools import partial
from typing import NamedTuple

import numpy as np

from isgd.common.types import Floats
from isgd.data.batch import Batch
from isgd.data.used_columns import UsedColumns
from isgd.estimators.columns import Names
from isgd.estimators.state import Fitted
from isgd.estimators.target import Target
from isgd.inference.request import Wanted, fit_and_infer
from isgd.inference.statistics import NO_ROWS, Inference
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

    target: Target
    options: Options
    key: int
    start: tuple[Floats, Floats] | None
    wanted: Wanted


def solve_in_memory(
    batch: Batch, names: Names, request: Request, n_jobs: int | None
) -> tuple[Solution, Fitted]:
    options, start = request.options, request.start
    may_drop = options.penalty.allows_zeros and not options.inference
    used = UsedColumns(batch, names, wanted=may_drop)
    request = request._replace(
        options=options._replace(penalty=options.penalty.on_columns(used.narrowed)),
        start=start and (used.narrowed(start[0]), start[1]),
    )
    whole = Partition(used.batch, request.target.n_outputs, used.names)
    solution, state = solve(threads.shared_out(whole, n_jobs), request)
    if past := state.past:
        state.past = past.on_columns(used.widened)
    return solution._replace(coef=used.widened(solution.coef)), state


def solve(data: Partitions, request: Request) -> tuple[Solution, Fitted]:
    """One problem for each of the loss's independent parts."""
    target, options, key, start, wanted = request
    solutions, label_means = [], []
    for loss, k in target.loss.for_classes(target.n_outputs).parts():
        own = slice(None) if k is None else slice(k, k + 1)
        with data.of_class(k) as rows:
            solver = Solver(Problem(rows, loss, options.fit_intercept), key)
            own_start = start and (start[0][own], start[1][own])
            solution, inference = _solve_part(
                solver,
                options._replace(penalty=options.penalty.of_class(k)),
                own_start,
                wanted,
            )
            past = FitSummary.of(solver.problem.summary, solution.history["objective"])
        if k is not None and solution.interrupted:
            raise KeyboardInterrupt
        solutions.append(solution._replace(warm=None))
        label_means.append(past.label_mean)
        del solver  # or its rows' state would stay beside the next part's
    past = past._replace(label_mean=np.concatenate(label_means))
    return Solution.stacked(solutions), Fitted(target.loss, past, inference)


def _solve_part(
    solver: Solver,
    options: Options,
    start: tuple[Floats, Floats] | None,
    wanted: Wanted,
) -> tuple[Solution, Inference]:
    penalizer = Penalizer(solver, options.penalty)
    solve = partial(
        solver.solve,
        tol=options.tol,
        max_iter=options.max_iter,
        start=start,
        progress=options.progress,
    )
    if not options.inference:
        return penalizer.fit(options.alpha, solve), NO_ROWS
    penalty = penalizer.at(options.alpha)
    solution, inference = fit_and_infer(solver, penalty, solve, wanted, options.tol)
    return penalizer.completed(solution), inference
