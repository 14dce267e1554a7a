"""The models along a path of alphas, for several weightings of the same rows."""

from collections.abc import Callable, Sequence

import numpy as np

from isgd.common.types import Array, Floats, Integers
from isgd.selection.condense import condensed
from isgd.selection.continuation import Continuation
from isgd.selection.task import Task
from isgd.solver.lasso.shared import SharedRows, Steps, in_step
from isgd.solver.policy.lasso import kind_for, shared_rows
from isgd.solver.problem import Problem
from isgd.solver.rows.partitions import Each, in_turn
from isgd.solver.rows.summary import Summary
from isgd.solver.solver import Solution

# Fits that go in step: at most so many, with so many values for their rows in all.
_MOST_IN_STEP, _MOST_ROW_VALUES = 12, 2**23


class Points:
    """The models along a path. Only their non-zeros are held."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary  # of the rows
        self._coefs: list[tuple[Integers | None, Floats]] = []
        self._intercepts: list[Floats] = []
        self.histories: list[Array] = []
        self.failures: list[str] = []

    def add(self, alpha: float, solution: Solution) -> None:
        self._shape, coef = solution.coef.shape, solution.coef.ravel()
        places = (coef != 0).nonzero()[0]
        is_sparse = 2 * len(places) < len(coef)
        self._coefs.append((places, coef[places]) if is_sparse else (None, coef))
        self._intercepts.append(solution.intercept)
        self.histories.append(solution.history)
        if solution.failure:
            self.failures.append(f"At alpha={alpha:.3g}: {solution.failure}")

    def models(self, *, by_column: bool = False) -> tuple[Floats, Floats]:
        """Coefficients by alpha, output and column, and intercepts.

        `by_column` stores each column's together, as a product with all wants them.
        """
        (n_outputs, n_columns), n_alphas = self._shape, len(self._coefs)
        coefs = np.zeros((n_alphas, n_outputs, n_columns))
        if by_column:
            coefs = coefs.reshape(n_columns, n_alphas, n_outputs).transpose(1, 2, 0)
        for line, (places, values) in zip(coefs, self._coefs, strict=True):
            if places is None:
                line[:] = values.reshape(self._shape)
            else:
                line.flat[places] = values
        return coefs, np.array(self._intercepts)


def n_in_step(task: Task) -> int:
    """How many weightings a `Paths` should get, as they share work."""
    if not (task.loss.is_quadratic or _kind(task)):
        return 1
    n_values = len(task.batch.y) * task.loss.n_outputs
    most = max(_MOST_ROW_VALUES, task.batch.rows.n_stored // 16)
    return min(max(most // n_values, 1), _MOST_IN_STEP)


def _kind(task: Task) -> type | None:
    return kind_for(task.batch, task.loss) if task.penalty.l1_ratio else None


def _joined(parts: list[Summary]) -> Summary:
    label_mean = np.concatenate([part.label_mean for part in parts])
    return parts[0]._replace(label_mean=label_mean)


class Paths:
    """`tasks` differ only in their weights. `each` may use threads."""

    def __init__(self, tasks: Sequence[Task], each: Each = in_turn) -> None:
        self._max_iter = tasks[0].max_iter
        parts = each(lambda task: [*task.parts()], tasks)
        self._n_parts = len(parts[0])
        own_tasks, problems = zip(*(part for own in parts for part in own), strict=True)
        self._summaries = [_joined([part[1].summary for part in own]) for own in parts]
        shared: dict[int, SharedRows] = {}

        def fit(task: Task, problem: Problem) -> Continuation:
            assert problem.data.whole
            batch = problem.data.whole.batch
            if not (task.penalty.l1_ratio and (kind := kind_for(batch, problem.loss))):
                return Continuation(task, problem)
            if id(batch.rows) not in shared:
                shared[id(batch.rows)] = shared_rows(kind, batch, problem, each)
            return Continuation(task, problem, shared[id(batch.rows)])

        self.fits = [*map(fit, own_tasks, condensed(problems, each))]
        # Without columns, fits share Hessians, and their reads have the threads.
        self._in_lockstep = not all(rows.has_columns for rows in shared.values())
        self._each = in_turn if self._in_lockstep else each

    def solve(self, alpha: float, max_iter: int | None = None) -> Solution:
        """Of the first task, going on from the last alpha's model."""
        return in_step([self._solved(0, alpha, max_iter or self._max_iter)])[0]

    def through(self, alphas: Floats, after_each: Callable[[], object]) -> list[Points]:
        """For each task."""
        paths = [*map(Points, self._summaries)]

        def along(k: int, span: list[float]) -> Steps[None]:
            for alpha in span:
                paths[k].add(alpha, (yield from self._solved(k, alpha, self._max_iter)))
                after_each()

        for span in alphas.reshape((-1, 1) if self._in_lockstep else (1, -1)).tolist():
            in_step([along(k, span) for k in range(len(paths))], self._each)
        return paths

    def _solved(self, k: int, alpha: float, max_iter: int) -> Steps[Solution]:
        parts = []
        for fit in self.fits[k * self._n_parts : (k + 1) * self._n_parts]:
            parts.append((yield from fit.solve(alpha, max_iter)))
        return Solution.stacked(parts)
