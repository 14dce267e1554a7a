"""Truncated Newton (Dembo and Steihaug 1983), which takes any number of unknowns.

Conjugate gradients solve H s = −g with products from all rows. The preconditioner is
the diagonal, or the cheapest factorisation in linear/ once that pays. At a penalty's
kinks only the unknowns that are free to move take part.

The stop trusts no preconditioner. If r is the residual, the model can still fall by

    ½ r'H⁻¹r ≤ ½ Σ rⱼ² / floorⱼ

where the floor is the ridge plus the curvature below which a direction counts as
flat. That is tiny, so without a ridge r must fall to near its rounding, and no signal
between nearly equal columns can stay hidden.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from isgd.common.types import Floats
from isgd.solver.level_effects import level_effects
from isgd.solver.linear.base import Factorisation
from isgd.solver.linear.conjugate import Iterate, iterates
from isgd.solver.linear.curvature import Curvature
from isgd.solver.linear.diagonal import diagonal_solver
from isgd.solver.linear.gram import Gram
from isgd.solver.linear.row_space import RowSpace
from isgd.solver.linear.sparse import Sparse
from isgd.solver.methods.base import Estimate, Method, Setting
from isgd.solver.objective import Direction, Point
from isgd.solver.policy import tuning
from isgd.solver.progress import Progress

FACTORISATIONS: list[type[Factorisation]] = [Sparse, RowSpace, Gram]


class NewtonCG(Method):
    metric = "matrix"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._factors: Factorisation | None = None
        self._forcing = tuning.forcing(self.problem.loss)
        self._kink_ahead = tuning.KINK_AHEAD[1]
        self._stretch, self._in_tail = 1.0, False  # of the next step
        self._n_products = 0  # in this fit
        self._wasted = 0.0  # nanoseconds that a new factorisation would save

    @cached_property
    def _cheapest(self) -> tuple[float, type[Factorisation]]:
        costs = [(kind.cost(self.prices), kind) for kind in FACTORISATIONS]
        return min(costs, key=lambda pair: pair[0])

    @property
    def factoring_cost(self) -> float:
        return self._cheapest[0] if self.penalty.is_smooth else math.inf

    def supports(self, point: Point | None) -> bool:
        return True

    def cost(self, point: Point | None, *, to_judge: bool = False) -> float:
        """Of a round that factors anew, or of one that does without."""
        factoring, n_products = self.factoring_cost, 1
        if factoring == math.inf:
            factoring, n_products = 0, tuning.LIKELY_PRODUCTS
        if self.problem.n_outputs > 1:
            n_products = tuning.CLASS_PRODUCTS
        return factoring + n_products * self.prices.sweep

    def opening(self) -> Floats | None:
        return level_effects(self.setting.objective, self.setting.null)

    def assess(self, point: Point, progress: Progress, target: float) -> Estimate:
        caution = tuning.newton_caution(
            progress.decreases,
            is_curving=progress.is_curving,
            is_proximal=not self.penalty.is_smooth,
        )
        step, decrease, unseen = self._solve(point, target / caution)
        box = self.penalty.orthant(point.theta, point.subgradient)
        direction = Direction(self._stretch * step, decrease, box)
        return Estimate(caution * (decrease + unseen), direction)

    def _solve(self, point: Point, enough: float) -> tuple[Floats, float, float]:
        """A step, the model's decrease by it, and the most that it can fall besides.

        It goes on until their sum is known to be within `enough`, or above it.
        """
        model = _Model(point, self._kink_ahead)
        step, decrease = np.zeros(point.theta.shape), 0.0
        first = model.size(point.subgradient)
        most = max(tuning.MOST_PRODUCTS, self._n_products + tuning.FEW_PRODUCTS)

        def share_wanted(residual: Floats) -> float:
            """Of its square. Far from the optimum a rough step will do."""
            size, room = model.size(residual), max(enough - decrease, enough / 100)
            is_far = max(decrease, size) > enough
            exact = room / max(model.unseen(residual), 1e-300)
            rough = is_far * self._rough * first / max(size, 1e-300)
            return tuning.INNER_SHARE * max(exact, rough)

        if (unseen := model.unseen(point.subgradient)) <= enough:
            return step, decrease, unseen
        if self._wants_factors(point):
            factors = self._renew(model.curvature)
            if self.problem.n_outputs == 1:
                # They are this point's Hessian, and the line search will read the rows.
                right = -point.subgradient
                plain = model.moving * factors.solve(right, share_wanted(right))
                found = Iterate(plain, float(np.vdot(right, plain)) / 2, right)
                if found.decrease > enough and not model.is_flat(found):
                    return plain, found.decrease, unseen
        for found in self._iterates(model, share_wanted):
            unseen = model.unseen(found.residual)
            if not model.is_flat(found):
                step, decrease = step + found.step, decrease + found.decrease
            elif found.decrease <= tuning.FLAT_DECREASE * max(enough, 1e-4 * decrease):
                # Rounding now leads the residual, and what it masks is smaller still.
                return step, decrease, found.decrease / tuning.FLAT_DECREASE
            is_known = unseen <= max(enough - decrease, tuning.INNER_TOL * enough)
            if is_known or self._n_products >= most:
                break
            if decrease > enough and model.size(found.residual) <= self._rough * first:
                break
        return step, decrease, unseen

    @property
    def _rough(self) -> float:
        """The forcing. Factors stretch a gradient's rounding, so it is spent sooner."""
        is_exact = self._factors and not self._factors.keeps_least_norm
        return max(self._forcing, tuning.FACTORED_FORCING if is_exact else 0)

    def _iterates(
        self, model: "_Model", share: Callable[[Floats], float]
    ) -> Iterator[Iterate]:
        """They start afresh from where they are whenever a new factorisation pays."""
        point, diagonal = model.point, diagonal_solver(model.point)
        n_usual = 1 if self.problem.n_outputs == 1 else tuning.CLASS_PATIENCE

        def precondition(right: Floats) -> Floats:
            if not self._factors:
                return model.moving * diagonal(right)
            least = tuning.STALE_SHARE * self._is_old(point)
            return model.moving * self._factors.solve(right, max(share(right), least))

        residual = -point.subgradient
        while True:
            if self._wants_factors(point):
                self._renew(model.curvature)
            steps = iterates(model.times, precondition, residual)
            first = max(model.size(residual), 1e-300)
            for count, found in enumerate(steps):
                self._n_products, residual = self._n_products + 1, found.residual
                yield found
                if n_usual == 1 and self._factors:  # judge old ones by their pace
                    pace = np.log(min(model.size(residual) / first, 0.99)) / (count + 1)
                    ahead = np.log(share(residual) / tuning.INNER_SHARE) / pace
                    ahead = min(ahead - tuning.FRESH_PRODUCTS, tuning.FORESIGHT * count)
                    self._wasted = ahead * self._a_product
                elif count + 1 >= n_usual:
                    self._wasted += self._a_product
                if self._wants_factors(point):
                    break
            else:
                return

    @property
    def _a_product(self) -> float:
        """Nanoseconds, with its preconditioner."""
        return self.prices.sweep + (self._factors.last_cost if self._factors else 0)

    def observe(self, start: Point, end: Point, progress: Progress) -> None:
        """If rounds along a parabola are slow, their steps were too rough."""
        recent = progress.decreases[-3:]
        # As in Levenberg and Marquardt's method: trust the model as far as it held.
        held = recent[-1] / max(progress.predicted, 1e-300)
        ahead = self._kink_ahead * (4 if held < 0.3 else 0.25 if held > 0.9 else 1)
        self._kink_ahead = float(np.clip(ahead, *tuning.KINK_AHEAD))
        self._follow_tail(held, recent)
        if self._factors and self.problem.n_outputs == 1:
            self._wasted = tuning.stale_products(progress.misfit) * self._a_product
        is_slow = recent[-1] > tuning.FAST * min(recent[:-1], default=math.inf)
        if is_slow and not progress.is_curving:
            self._forcing = max(self._forcing * tuning.TIGHTENING, tuning.LEAST_FORCING)

    def _follow_tail(self, held: float, recent: list[float]) -> None:
        """Levels without events lead down exp(−t), where Newton's step is always 1.

        It then falls by 2 (1 − 1/e) times its prediction, and 1/e of the last round.
        Every other step is stretched; the next one mends what that overshot.
        """
        loss = self.problem.loss
        if loss.is_quadratic or loss.is_piecewise or not self.penalty.is_smooth:
            return
        if self._stretch > 1:
            self._stretch, self._in_tail = 1.0, held > tuning.TAIL_RATIO
            return
        is_steady = len(recent) > 1 and recent[-1] > tuning.TAIL_RATE * recent[-2]
        if (self._in_tail and held > 1) or (is_steady and held > tuning.TAIL_RATIO):
            self._stretch = tuning.STRETCH

    def _wants_factors(self, point: Point) -> bool:
        """As in ski rental: once products have cost as much as factoring would."""
        cost = self.factoring_cost
        if not self._factors:
            ahead = tuning.FORESIGHT * self._wasted
            return cost <= ahead + tuning.LIKELY_PRODUCTS * self.prices.sweep
        return self._is_old(point) and cost + self._factors.extra_cost <= self._wasted

    def _is_old(self, point: Point) -> bool:
        """Whether the factors are of another Hessian than this point's."""
        assert self._factors
        is_constant = self.problem.loss.is_quadratic
        return not is_constant and self._factors.sweep is not point.sweep

    def _renew(self, curvature: Curvature) -> Factorisation:
        effort = self._factors.effort if self._factors else 0.0
        self._factors = None  # so that there are never two in memory
        self._factors, self._wasted = self._cheapest[1](curvature, effort), 0.0
        return self._factors

    def finish(self, point: Point, estimate: Estimate, spare: float | None) -> Floats:
        """Take least squares' last step unchecked, and move to the least norm."""
        theta, factors = point.theta, self._factors
        if not (self.problem.loss.is_quadratic and self.penalty.is_smooth):
            return theta
        if estimate.direction and spare is not None:
            theta = theta + estimate.direction.step
        if not (factors and self.penalty.n_free) or factors.keeps_least_norm:
            return theta
        if (least := self._least_norm(theta, factors)) is theta:
            return theta
        # The damping makes weak directions pass for flat ones; solve for them again.
        moved = point.objective.at(least, point.profile, renew=False)
        noise = point.allowance(spare)
        if moved.value > point.value + noise:
            least = least + self._solve(moved, noise)[0]
            moved = point.objective.at(least, point.profile, renew=False)
        return least if moved.value <= point.value + noise else theta

    def _least_norm(self, theta: Floats, factors: Factorisation) -> Floats:
        """Minimise the standardised norm along the null space.

        With the damping Λ, P⁻¹Λ all but projects onto that space, so this is projected
        CG (Gould, Hribar and Nocedal 2001), for as long as its steps stay there.
        """
        squares, damping = self.problem.norm_weights[:, None], factors.damping[:, None]
        least, norm = theta, float(np.vdot(theta, squares * theta))

        def slope(step: Floats) -> Floats:
            return damping * factors.solve(squares * step, tuning.FULL_SOLVE)

        # Most designs have no null space, as a rough solve shows: its residual is no
        # larger than what it leaves of θ's part there.
        share = tuning.NULL_SPACE_SHARE * self.setting.tol
        flat = (damping * factors.solve(squares * theta, share))[:-1]
        if np.vdot(flat, flat / np.maximum(squares, damping)[:-1]) <= share * norm:
            return theta
        steps = iterates(slope, lambda right: right / damping, -slope(theta))
        for found in islice(steps, tuning.LEAST_NORM_STEPS):
            length = float(np.vdot(found.step, squares * found.step))
            if 2 * found.decrease < 0.9 * length:
                break
            least = least + found.step
            if length <= tuning.LEAST_NORM_TOL**2 * norm:
                break
        return least


class _Model:
    """The objective's Hessian at a point, in the unknowns that may move."""

    def __init__(self, point: Point, kink_ahead: float) -> None:
        problem, penalty = point.objective.problem, point.objective.penalty
        self.point, self.curvature = point, Curvature(point, kink_ahead)
        moving = point.working_set(math.inf)
        self.moving = np.ones(point.theta.shape) if moving is None else moving * 1.0
        self.moving[-1] = problem.fit_intercept
        diagonal = np.nan_to_num(point.preconditioner, posinf=1.0)
        flat = np.maximum(problem.column_rounding**2, tuning.FLAT)[:, None]
        self._flat, self._inverse = flat * diagonal, 1 / diagonal
        self._ridge = penalty.l2 + self._flat
        self._reach = 1 / self._ridge
        if not penalty.n_free:  # the intercept acts only through the columns' means
            through = problem.shift**2 @ self._reach
            self._reach[-1] = tuning.CAUTION * self._inverse[-1] + through

    def times(self, step: Floats) -> Floats:
        return self.moving * (self.curvature.times(step) + self._ridge * step)

    def size(self, residual: Floats) -> float:
        """The decrease that the diagonal would promise."""
        return 0.5 * float(np.vdot(residual, self._inverse * residual))

    def unseen(self, residual: Floats) -> float:
        return 0.5 * float(np.vdot(residual, self._reach * residual))

    def is_flat(self, found: Iterate) -> bool:
        """Whether a step is flat, and falls by no more than rounding explains."""
        flat, point = float(np.vdot(found.step, self._flat * found.step)), self.point
        remaining = point.value - point.objective.problem.summary.perfect_loss
        return found.decrease <= min(
            flat, tuning.CAUTION * (remaining + point.rounding)
        )
