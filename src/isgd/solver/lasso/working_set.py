"""The unknowns that a round may move: the non-zeros, and the zeros close to moving.

This is the strong rule of Tibshirani et al. (2012), on a predicted gradient.
"""

import numpy as np

from isgd._kernels.solver import working_set as kernel
from isgd.common.types import Floats, Integers
from isgd.model.penalties import Bounded, Box, ElasticNet, Kinks
from isgd.solver.lasso.shared import SharedRows
from isgd.solver.methods.proximal import UpdatedCholesky
from isgd.solver.policy import tuning
from isgd.solver.problem import Problem


class WorkingSet:
    """Of one fit, whose penalty is `alpha` times a unit one.

    `table` describes the `chosen` unknowns, as working_set.pyx says. The intercepts are
    always chosen. A set is *crowded* if it had no room for some that would move.
    """

    def __init__(
        self, rows: SharedRows, problem: Problem, unit: ElasticNet, extent: Floats
    ) -> None:
        """`extent` is the farthest that a row can be from each column's centre."""
        self._rows, n_outputs = rows, problem.n_outputs
        table = np.empty((5, problem.n_coefficients, n_outputs))
        table[0], table[1] = unit.l1, unit.l2
        table[2], table[3] = unit.bounds if isinstance(unit, Bounded) else _NO_BOUNDS
        table[4] = problem.from_x(extent, 0)[:, None]
        self.base = None  # softmax ignores a shift, so this class's intercept stays 0
        if not problem.fit_intercept:
            table[2:4, -1] = 0
        elif n_outputs > 1:
            self.base = int(problem.summary.label_mean.argmax())
            table[2:4, -1, self.base] = 0
        # Constant columns get bounds of 0.
        table = problem.to_x(table.swapaxes(0, 1)).transpose(1, 2, 0)
        parts = table[..., :-1].reshape(5, -1), table[..., -1]
        self._all = np.ascontiguousarray(np.concatenate(parts, axis=1))
        self.bounds, size = Box(self._all[2], self._all[3]), self._all.shape[1]
        self._intercepts = np.arange(size - n_outputs, size)
        self.has_ridge, self.is_screened = unit.l2.any(), size > tuning.UNSCREENED
        self.alpha, self.is_crowded = 1.0, False
        self._take(self._intercepts if self.is_screened else np.arange(size))

    def begin(self, theta: Floats) -> None:
        """Choose the non-zeros and the free unknowns."""
        if self.is_screened:
            self.screen(theta, theta, theta, 0, 1e100, None)

    def would_move(self, theta: Floats, gradient: Floats) -> bool:
        """Whether any outside the set would. The arrays have all unknowns."""
        least = self.alpha * (1 + 1e-11)  # a copy of a non-zero column stays out
        found = kernel.screen(self._all, theta, gradient, gradient, 0, least)[0]
        return bool((self.chosen[self.chosen.searchsorted(found)] != found).any())

    def screen(
        self,
        theta: Floats,
        gradient: Floats,
        earlier: Floats,
        ahead: float,
        nearness: float,
        factor: UpdatedCholesky | None,
    ) -> None:
        """Choose anew, as the kernel says. What a `factor` holds stays in the set."""
        least = nearness * self.alpha
        found, alphas = kernel.screen(self._all, theta, gradient, earlier, ahead, least)
        self.is_crowded = False
        if len(found) > tuning.NEWCOMERS:
            n_moving = int(np.count_nonzero(alphas == np.inf))
            if len(found) > (room := n_moving + max(tuning.NEWCOMERS, n_moving)):
                order = np.argpartition(-alphas, room)
                found = found[order[:room]]
                self.is_crowded = alphas[order[room]] > self.alpha
        held = self.chosen[factor.basis[: factor.size]] if factor else found[:0]
        found = np.concatenate([found, held, self._intercepts])
        found.sort()
        is_first = np.ones(len(found), bool)
        np.not_equal(found[1:], found[:-1], is_first[1:])
        self._take(found[is_first])
        if factor:
            factor.basis[: factor.size] = self.chosen.searchsorted(held)

    def _take(self, chosen: Integers) -> None:
        self.chosen, self.unknowns = chosen, self._rows.unknowns(chosen)
        self.table = table = self._all.take(chosen, axis=1)
        self._l1, self.l2, self._box = table[0], table[1], Box(table[2], table[3])

    def with_next(self, gradient: Floats) -> Integers:
        """The set, and about as many of those that will join it next."""
        zeros = np.zeros(len(gradient))
        found, alphas = kernel.screen(self._all, zeros, gradient, gradient, 0, 0)
        room = 2 * len(self.chosen) + tuning.NEWCOMERS // 2
        return np.append(self.chosen, found[np.argsort(-alphas)[:room]])

    @property
    def kinks(self) -> Kinks:
        return Kinks(self.alpha * self._l1, self._box)


_NO_BOUNDS = -np.inf, np.inf
