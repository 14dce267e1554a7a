"""From an estimator's options to the penalties that they stand for."""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from isgd.common.types import Floats
from isgd.model.penalties import Box, Penalty, penalty_of
from isgd.solver.scales import column_scales, weak_ridge_fit
from isgd.solver.solver import Solution, Solver


class PenaltyOptions(NamedTuple):
    """Checked, and without alpha. Arrays have an entry for each column of X."""

    l1_ratio: float
    factor: Floats | str | None
    bounds: Floats | None = None  # the lower and upper, by output and column

    @property
    def allows_zeros(self) -> bool:
        return self.bounds is None or self.bounds[0].max() <= 0 <= self.bounds[1].min()

    def on_columns(self, pick: Callable[[Any], Any]) -> "PenaltyOptions":
        return PenaltyOptions(self.l1_ratio, pick(self.factor), pick(self.bounds))

    def of_class(self, k: int | None) -> "PenaltyOptions":
        if k is None or self.bounds is None:
            return self
        return self._replace(bounds=self.bounds[:, k : k + 1])


class Penalizer:
    """For one solver's problem. An alpha of "auto" is the weak ridge."""

    def __init__(self, solver: Solver, options: PenaltyOptions) -> None:
        self._solver, self._options = solver, options
        self._scales = cache(partial(column_scales, solver))

    @np.errstate(all="ignore")
    def at(self, alpha: float | str) -> Penalty:
        problem, l1_ratio, factor = self._solver.problem, *self._options[:2]
        strength = 1 / problem.summary.n_effective if isinstance(alpha, str) else alpha
        factors = (
            factor if isinstance(factor, np.ndarray) else np.ones(problem.n_columns)
        )
        factors = strength * problem.from_x(factors, 0)
        l1, l2 = l1_ratio * factors, (1 - l1_ratio) * factors
        if isinstance(alpha, str) or (alpha and isinstance(factor, str)):
            scales = problem.from_x(self._scales(is_auto=isinstance(alpha, str)), 0)
            l1, l2 = l1 * scales, l2 * scales**2
        if not math.isfinite(l1.max() + l2.max()):
            raise ValueError(
                "alpha times a column's penalty factor overflows. Lower it."
            )
        return penalty_of(l1, l2, self._bounds)

    @cached_property
    def _bounds(self) -> Box | None:
        if (bounds := self._options.bounds) is None:
            return None
        from_x = self._solver.problem.from_x
        low = np.column_stack([from_x(values, -np.inf) for values in bounds[0]])
        high = np.column_stack([from_x(values, np.inf) for values in bounds[1]])
        return Box(low, high)

    def infinite(self) -> Penalty:
        """One that pins each penalised coefficient, as an infinite alpha does."""
        unit, zeros = self.at(1.0), np.zeros(self._solver.null.theta.shape)
        ends = self._bounds or Box(zeros - np.inf, zeros + np.inf)
        pinned = (
            np.where(unit.free[:, None], end, unit.feasible(zeros)) for end in ends
        )
        return penalty_of(zeros[:, 0], zeros[:, 0], Box(*pinned))

    def fit(self, alpha: float | str, solve: Callable[..., Solution]) -> Solution:
        """`solve` under that alpha, which may spare the scales a fit of their own."""
        problem, (_, factor, bounds) = self._solver.problem, self._options
        is_plain = bounds is None and not isinstance(factor, np.ndarray)
        if isinstance(alpha, str) and is_plain and not problem.loss.is_piecewise:
            return weak_ridge_fit(problem, solve)
        return self.completed(solve(self.at(alpha)))

    def completed(self, solution: Solution) -> Solution:
        """The solver leaves constant columns at 0. Move them within their bounds."""
        if self._options.bounds is None or self._options.allows_zeros:
            return solution
        coef = np.clip(solution.coef, *self._options.bounds)
        shift = (coef - solution.coef) @ self._solver.problem.summary.mean
        return solution._replace(coef=coef, intercept=solution.intercept - shift)
