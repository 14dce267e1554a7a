"""From an estimator's options to the penalties that they stand for."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from isgd.common.types import Floats
from isgd.model.penalties import Penalty, penalty_of
from isgd.solver.scales import column_scales, weak_ridge_fit
from isgd.solver.solver import Solution, Solver


class PenaltyOptions(NamedTuple):
    """Checked, and without alpha. Arrays have an entry for each column of X."""

    l1_ratio: float
    factor: Floats | str | None

    def on_columns(self, pick: Callable[[Floats], Floats]) -> "PenaltyOptions":
        fields: list[Any] = [pick(x) if isinstance(x, np.ndarray) else x for x in self]
        return PenaltyOptions(*fields)


class Penalizer:
    """For one solver's problem. An alpha of "auto" is the weak ridge."""

    def __init__(self, solver: Solver, options: PenaltyOptions) -> None:
        self._solver, self._options = solver, options

    @cached_property
    def _scales(self) -> Floats:
        return self._solver.problem.from_x(column_scales(self._solver), 0)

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
            l1, l2 = l1 * self._scales, l2 * self._scales**2
        if not math.isfinite(l1.max() + l2.max()):
            raise ValueError(
                "alpha times a column's penalty factor overflows. Lower it."
            )
        return self._penalty(l1, l2)

    def wall(self) -> Penalty:
        """One that holds every penalised coefficient at 0, like an infinite alpha."""
        held = ~self.at(1.0).free
        return self._penalty(1e150 * held, 0.0 * held)

    def _penalty(self, l1: Floats, l2: Floats) -> Penalty:
        return penalty_of(l1, l2)

    def fit(self, alpha: float | str, solve: Callable[..., Solution]) -> Solution:
        """`solve` under that alpha, which may spare the scales a fit of their own."""
        problem = self._solver.problem
        is_plain = not any(isinstance(one, np.ndarray) for one in self._options)
        if isinstance(alpha, str) and is_plain and not problem.loss.is_piecewise:
            return weak_ridge_fit(problem, solve)
        return solve(self.at(alpha))
