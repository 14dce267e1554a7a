"""A start for Newton's method: the widest factor's effects, as if it were alone.

From a constant, a thin level's step overshoots if its labels are large, and is never
more than 1 if they are all 0. Alone, its effect is known in closed form:

    link((observed + κ ȳ) / (n + κ)) − link((expected + κ ȳ) / (n + κ))

These are sums over its n rows, of y and of the constant model's mean. A ridge counts as
κ average rows. Without one κ is tiny, so a separated level starts where it will end.
"""

import numpy as np

from isgd._kernels.solver import levels
from isgd.common.types import Floats
from isgd.data.table import Table
from isgd.solver.null_model import NullModel
from isgd.solver.objective import Objective
from isgd.solver.policy import tuning
from isgd.solver.rows.partition import Partition, Sweep, added


def level_effects(objective: Objective, null: NullModel) -> Floats | None:
    """None unless the rows have a factor, and the link is the log or the logit."""
    problem, loss = objective.problem, objective.loss
    has_link = loss.has_log_link or (loss.takes_classes and not loss.is_piecewise)
    if not (has_link and problem.n_outputs == 1 and problem.fit_intercept):
        return None
    found = problem.data.map(_level_sums, null.snapshot.sweep)
    if not (parts := [part for part in found if part]):
        return None
    span, (n, observed, expected) = parts[0][0], added([sums for _, sums in parts])
    summary, ridge = problem.summary, problem.to_x(objective.penalty.l2)[span, 0]
    prior = np.append(0, ridge) * (summary.total_weight / null.curvature)
    prior += tuning.SEPARATED * n

    def link(total: Floats) -> Floats:
        total = total + prior * summary.label_mean
        if loss.has_log_link:
            return np.log(total)
        return np.log(total / (n + prior - total))

    effects = np.nan_to_num(link(observed) - link(expected), posinf=0, neginf=0)
    step = np.zeros((problem.n_columns + 1, 1))
    step[span, 0], step[-1] = effects[1:] - effects[0], effects[0]
    return null.theta + problem.to_theta(step)


def _level_sums(part: Partition, sweep: Sweep) -> tuple[slice, Floats] | None:
    """Its columns, and the three sums for the base and for each level."""
    rows, y, weight, offset = part.batch
    terms = rows.terms if isinstance(rows, Table) else ()
    if not (factors := [term for term in terms if term.values is None]):
        return None
    factor, loss = max(factors, key=lambda term: term.width), sweep.context.loss

    def total(values: Floats | None) -> Floats:
        assert factor.codes is not None
        if weight is not None:
            values = weight if values is None else np.where(weight, values * weight, 0)
        return levels.totals(factor.codes, factor.width, values)

    n = total(None)
    if offset is None:
        expected = n * loss.predict(sweep.theta[-1])
    else:
        expected = total(loss.predict(part.margins_at(sweep)))
    return factor.span, np.array([n, total(y), expected])
