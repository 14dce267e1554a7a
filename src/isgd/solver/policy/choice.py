"""Which method takes the next round. In order of preference:

1. truncated Newton, where the Hessian is large but cheap to factor;
2. from a cold start, dual ascent or interior points, while they keep their pace;
3. Newton's method, dense or truncated, once a Hessian pays: from the start if it is
   tiny, when first-order rounds are slow, or to check that they are done;
4. quasi-Newton steps, where the columns are nearly uncorrelated;
5. SVRG passes.
"""

import math
from typing import NamedTuple

from isgd.model.losses import Loss
from isgd.solver.methods.base import Method, Setting
from isgd.solver.methods.dual import DualAscent
from isgd.solver.methods.interior import InteriorPoint
from isgd.solver.methods.newton import Newton
from isgd.solver.methods.newton_cg import NewtonCG
from isgd.solver.methods.quadratic import Hessian
from isgd.solver.methods.quasi_newton import QuasiNewton
from isgd.solver.methods.svrg import Svrg
from isgd.solver.objective import Point
from isgd.solver.policy import tuning
from isgd.solver.progress import Progress


class Methods(NamedTuple):
    interior: Method
    dual: Method
    quasi_newton: Method
    svrg: Method
    newton: Newton
    newton_cg: NewtonCG


class Policy:
    """For one fit. `hessian` is a warm start's."""

    def __init__(self, setting: Setting, hessian: Hessian | None) -> None:
        self.methods = Methods(
            InteriorPoint(setting),
            DualAscent(setting),
            QuasiNewton(setting),
            Svrg(setting),
            newton := Newton(setting, hessian),
            NewtonCG(setting),
        )
        self._prices = prices = setting.prices
        self._problem = problem = prices.problem
        self._penalty = penalty = setting.objective.penalty
        cost = newton.cost(None) if newton.supports(None) else math.inf
        self._is_tiny = cost < tuning.TINY * prices.call
        # A pass has to put columns in row order, which may cost more than a Hessian.
        self._skips_passes = problem.loss.n_outputs == 1 and cost < 2 * prices.rows
        self._spent, self._n_rounds = 0.0, 0  # on first-order rounds; of all kinds
        self._duals: list[Method] = []  # each goes on until it gives up
        self._may_be_singular = problem.loss.is_quadratic and bool(penalty.n_free)
        self._in_cg = not self._is_tiny and self._cg_opens()
        self._quasi_newton_rounds = 0
        if not self._in_cg and self._quasi_newton_pays(setting.null.smooth):
            self._quasi_newton_rounds = tuning.MOST_QUASI_NEWTON_ROUNDS

    @property
    def needs_norms(self) -> bool:
        """Whether any round may draw rows, which goes by their norms."""
        return not self._in_cg

    def opener(self) -> Method | None:
        """The method whose `opening` is the start of a cold fit."""
        methods, problem = self.methods, self._problem
        if self._in_cg:
            return methods.newton_cg
        if methods.dual.supports(None) and self._dual_pays():
            self._duals.append(methods.dual)
        if self._interior_pays():
            self._duals.append(methods.interior)
        if self._duals:
            return self._duals[0]
        is_exact = problem.loss.is_quadratic and methods.newton.takes_all_rows()
        # Plain steps keep no signs, and sorted rows lead each partition astray.
        suits = self._penalty.is_smooth and problem.summary.is_shuffled
        if self._skips_passes and not problem.summary.storage.stores_zeros:
            return None  # [speed] its noise in thin levels costs Newton's method rounds
        if not suits or (self._is_tiny and is_exact) or self._quasi_newton_rounds:
            return None
        return methods.svrg

    def dual(self, point: Point) -> Method | None:
        """The dual method that is under way, if any. It needs no choice."""
        return next((one for one in self._duals if one.supports(point)), None)

    def choose(
        self, point: Point, progress: Progress, bound: float, target: float
    ) -> Method:
        """`bound` is the penalty's on F − F*, which is to reach `target`."""
        *_, quasi_newton, svrg, newton, newton_cg = self.methods
        if self._in_cg:
            return newton_cg
        first_order = quasi_newton if self._quasi_newton_rounds else svrg
        second_order = self._second_order(point)
        if bound <= target:
            # Only a Hessian shows whether this is the optimum of least norm.
            needs_hessian = self._may_be_singular and second_order is newton
            return newton if needs_hessian else first_order
        is_kept = second_order is newton and (newton.hessian or self._is_tiny)
        is_kept = is_kept or self._skips_passes
        # Slow progress never ends a fit: it only says when to ask a Hessian.
        caution = tuning.CAUTION ** (1 if self._penalty.n_free else 2)
        seems_done = caution * progress.recent_decrease() <= 4 * target
        if not (is_kept or seems_done):
            if second_order is newton_cg and newton_cg.factoring_cost == math.inf:
                if not self._penalty.n_free or progress.forecast(point)[0] > target:
                    return first_order
            elif not self._newton_pays(point, progress, bound, target, first_order):
                return first_order
        self._in_cg = second_order is newton_cg and self._penalty.is_smooth
        return second_order

    def _second_order(self, point: Point | None) -> Newton | NewtonCG:
        """A dense Hessian, unless it is too large or another factorisation is cheap."""
        newton, newton_cg = self.methods.newton, self.methods.newton_cg
        if not newton.supports(point):
            return newton_cg
        n_unknowns = self._problem.n_coefficients * self._problem.n_outputs
        if n_unknowns <= tuning.SMALL_HESSIAN or newton_cg.factoring_cost == math.inf:
            return newton
        sampling, problem = newton.cost(point), self._problem
        if not (problem.summary.storage.stores_zeros or problem.loss.is_piecewise):
            sampling += self._prices.rows / 2  # a table's counts need no rows gathered
        return newton_cg if newton_cg.cost(point) < sampling else newton

    def _cg_opens(self) -> bool:
        """Where no bound can end the fit, or factoring costs only a few rounds."""
        newton_cg, penalty = self.methods.newton_cg, self._penalty
        if not penalty.is_smooth or self._problem.loss.is_piecewise:
            return False
        if self._problem.n_outputs > 1 or self._second_order(None) is not newton_cg:
            return False
        if self._may_be_singular:  # passes would stray into the null space
            return True
        n_sweeps = tuning.LIKELY_PRODUCTS if penalty.n_free else tuning.RIDGE_SWEEPS
        rival = n_sweeps * (self._prices.sweep + self._prices.rows / 2)
        dual = self.methods.dual
        if dual.supports(None) and self._dual_pays():
            is_quadratic = self._problem.loss.is_quadratic
            n_factorings = 1 if is_quadratic else tuning.LIKELY_FACTORINGS
            rival = min(rival, dual.cost(None) / n_factorings)
        return newton_cg.factoring_cost <= rival

    def observe(self, method: Method, point: Point) -> None:
        """`method` takes a round from this point."""
        self._n_rounds += 1
        if self._n_rounds == tuning.SMOOTHING_PATIENCE and self._interior_pays():
            self._duals.append(self.methods.interior)
        if method in (self.methods.quasi_newton, self.methods.svrg):
            self._spent += method.cost(point) + self._prices.sweep
            self._quasi_newton_rounds = max(self._quasi_newton_rounds - 1, 0)

    def _dual_pays(self) -> bool:
        """On wide rows: under a kink always, and else if sparse and firmly held."""
        problem, summary = self._problem, self._problem.summary
        n_columns, n_rows = problem.n_coefficients, summary.n_counted
        if n_columns * problem.n_outputs <= tuning.DUAL_LEAST_COLUMNS:
            return False
        if problem.loss.has_kink or summary.storage.stores_zeros:
            return problem.loss.has_kink
        # [speed] The passes that each needs. Dual ascent's grow with the condition
        # number, and SVRG's shrink as a sample of many rows does a round's work.
        svrg_passes = 55 * (n_columns / n_rows) ** 0.4
        return n_columns > n_rows or self.methods.dual.cost(None) < (
            svrg_passes * self._prices.sweep
        )

    def _interior_pays(self) -> bool:
        """With many rows to a column, a few rounds of smoothing are often quicker."""
        interior, summary = self.methods.interior, self._problem.summary
        width, selects = self._problem.n_coefficients, self._penalty.selects
        few = max(tuning.INTERIOR_ROWS, tuning.INTERIOR_HEIGHT * width)
        most = tuning.INTERIOR_L1_STEP if selects else tuning.INTERIOR_STEP
        is_late = self._n_rounds >= tuning.SMOOTHING_PATIENCE
        return (
            interior.supports(None)
            and (summary.n_counted <= few or is_late)
            and summary.n_stored <= tuning.INTERIOR_VALUES
            and interior.cost(None) <= most
        )

    def _quasi_newton_pays(self, smooth: Loss) -> bool:
        """Where the diagonal is nearly all the curvature, a dear pass adds little."""
        problem = self._problem
        # [speed] The longer the curvature takes to settle, the more a pass is worth.
        n_sweeps = 0.7 if problem.n_outputs == 1 else 2.5
        if problem.loss.is_quadratic:
            n_sweeps = 0
        # [speed] Smoothing would have to narrow more than twice.
        is_sharp = smooth.code.width > 16 * problem.loss.code.width
        return (
            not (self._is_tiny or is_sharp)
            and self.methods.svrg.cost(None) > n_sweeps * self._prices.sweep
            and problem.is_uncorrelated
        )

    def _cost_to_finish(
        self, first_order: Method, point: Point, distance: float, looseness: float
    ) -> float:
        """The cost, sweeps aside, of rounds that divide the gap by `distance`.

        They end with a Hessian, or with more rounds for the bound's `looseness`.
        """
        a_pass, per_round = first_order.cost(point), -math.log(tuning.FAST)
        ending = self.methods.newton.cost(point, to_judge=True)
        if not self._penalty.n_free:
            n_more = math.log(max(looseness, 1)) / per_round
            ending = min(ending, n_more * (a_pass + self._prices.sweep))
        return math.log(distance) / per_round * a_pass + ending

    def _newton_pays(
        self,
        point: Point,
        progress: Progress,
        bound: float,
        target: float,
        first_order: Method,
    ) -> bool:
        newton, penalty = self._second_order(point), self._penalty
        likely, rate = progress.forecast(point)
        seems_done = likely <= target
        # [speed] Rounds before the rate means anything. The opening says little, and
        # quasi-Newton steps must first find an L1 fit's support.
        n_early = 2 if penalty.is_smooth else 5 if self._quasi_newton_rounds else 1
        if not seems_done and (rate < tuning.FAST or len(progress.decreases) < n_early):
            return False
        # Once the curvature has settled, one Hessian serves all further rounds.
        if (
            target < likely < tuning.SETTLED * sum(progress.decreases)
            and newton is self.methods.newton
            and penalty.is_smooth
            and not self._problem.loss.is_piecewise
        ):
            ratios = likely / max(target, 1e-300), bound / likely
            if newton.cost(point) < self._cost_to_finish(first_order, point, *ratios):
                return True
        excess = bound if seems_done and not penalty.n_free else likely
        n_rounds = math.log(max(excess / target, 1)) / -math.log(max(rate, 1e-6))
        a_round = first_order.cost(point) + self._prices.sweep
        ahead = math.ceil(n_rounds) * a_round if n_rounds < 1e9 else math.inf
        # The forecast may be wrong, so what was spent counts too, as in ski rental.
        if seems_done:
            cost = newton.cost(point, to_judge=True)
            return bool(penalty.n_free) or cost < max(ahead, self._spent / 4)
        if newton is self.methods.newton_cg and self._problem.n_outputs > 1:
            return newton.cost(point) < self._spent  # it is no surer than the forecast
        # [speed] Newton's method needs about this many Hessians, and three rounds.
        cost = (3 if progress.is_curving else 1.5) * newton.cost(point)
        return cost + 3 * self._prices.sweep < max(ahead, self._spent)
