"""Which method takes the next round, and the solver's tuned numbers.

(Allowances for the rounding of float64, and the textbook limits inside the line search
and the forecast, stay beside their formulas.)

None of this changes the optimum. Choices follow from cost formulas and never from
timings, so the same input always gives the same bits. Each number says its origin:

    [theory]    it follows from the argument beside it
    [custom]    the usual value in the literature
    [speed]     tuned by hand on `python -m bench answer paths calls`
    [safety]    tuned by hand so that `python -m bench accuracy` and tests/solver/ pass
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from isgd.solver.rows.sampling import probe

if TYPE_CHECKING:
    from isgd.data.design import Design
    from isgd.model.losses import Loss
    from isgd.model.penalties import Penalty
    from isgd.solver.methods.base import Method
    from isgd.solver.methods.newton import Newton
    from isgd.solver.methods.newton_cg import NewtonCG
    from isgd.solver.objective import Point
    from isgd.solver.problem import Problem
    from isgd.solver.progress import Progress


class Methods(NamedTuple):
    interior: "Method"
    dual: "Method"
    quasi_newton: "Method"
    svrg: "Method"
    newton: "Newton"
    newton_cg: "NewtonCG"


class Policy:
    """For one fit. In order of preference:

    1. truncated Newton, where the Hessian is large but cheap to factor;
    2. from a cold start, dual ascent or interior points, while they keep their pace;
    3. Newton's method, dense or truncated, once a Hessian pays: from the start if it
       is tiny, when first-order rounds are slow, or to check that they are done;
    4. quasi-Newton steps, where the columns are nearly uncorrelated;
    5. SVRG passes.
    """

    def __init__(
        self, methods: Methods, prices: "Prices", penalty: "Penalty", smooth: "Loss"
    ) -> None:
        self._methods, self._prices, self._penalty = methods, prices, penalty
        self._problem = problem = prices.problem
        hessian = (
            methods.newton.cost(None) if methods.newton.supports(None) else math.inf
        )
        self._is_tiny = hessian < TINY * prices.call
        # A pass has to put columns in row order, which may cost more than a Hessian.
        self._skips_passes = problem.loss.n_outputs == 1 and hessian < 2 * prices.rows
        self._spent, self._n_rounds = 0.0, 0  # on first-order rounds; of all kinds
        self._duals: list[Method] = []  # each goes on until it gives up
        self._may_tie = problem.loss.is_quadratic and bool(penalty.n_free)
        self._in_cg = not self._is_tiny and self._cg_opens()
        self._quasi_newton_rounds = 0
        if not self._in_cg and self._quasi_newton_pays(smooth):
            self._quasi_newton_rounds = MOST_QUASI_NEWTON_ROUNDS

    @property
    def needs_norms(self) -> bool:
        """Whether any round may draw rows, which goes by their norms."""
        return not self._in_cg

    def opener(self) -> "Method | None":
        """The method whose `opening` is the start of a cold fit."""
        methods, problem = self._methods, self._problem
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

    def dual(self, point: "Point") -> "Method | None":
        """The dual method that is under way, if any. It needs no choice."""
        return next((one for one in self._duals if one.supports(point)), None)

    def choose(
        self, point: "Point", progress: "Progress", bound: float, target: float
    ) -> "Method":
        """`bound` is the penalty's on F − F*, which is to reach `target`."""
        *_, quasi_newton, svrg, newton, newton_cg = self._methods
        if self._in_cg:
            return newton_cg
        first_order = quasi_newton if self._quasi_newton_rounds else svrg
        second_order = self._second_order(point)
        if bound <= target:
            # Only a Hessian shows whether other least squares optima tie with this one.
            return newton if self._may_tie and second_order is newton else first_order
        is_kept = second_order is newton and (newton.hessian or self._is_tiny)
        is_kept = is_kept or self._skips_passes
        # Progress alone never ends a fit.
        seems_done = _excess_from(progress, self._penalty) <= 4 * target
        if not (is_kept or seems_done):
            if second_order is newton_cg and newton_cg.factoring_cost == math.inf:
                if not self._penalty.n_free or progress.forecast(point)[0] > target:
                    return first_order
            elif not self._newton_pays(point, progress, bound, target, first_order):
                return first_order
        self._in_cg = second_order is newton_cg and self._penalty.is_smooth
        return second_order

    def _second_order(self, point: "Point | None") -> "Newton | NewtonCG":
        """A dense Hessian, unless it is too large or another factorisation is cheap."""
        newton, newton_cg = self._methods.newton, self._methods.newton_cg
        if not newton.supports(point):
            return newton_cg
        n_unknowns = self._problem.n_coefficients * self._problem.n_outputs
        if n_unknowns <= SMALL_HESSIAN or newton_cg.factoring_cost == math.inf:
            return newton
        sampling, problem = newton.cost(point), self._problem
        if not (problem.summary.storage.stores_zeros or problem.loss.is_piecewise):
            sampling += self._prices.rows / 2  # a table's counts need no rows gathered
        return newton_cg if newton_cg.cost(point) < sampling else newton

    def _cg_opens(self) -> bool:
        """Where no bound can end the fit, or factoring costs only a few rounds."""
        newton_cg, penalty = self._methods.newton_cg, self._penalty
        if not penalty.is_smooth or self._problem.loss.is_piecewise:
            return False
        if self._problem.n_outputs > 1 or self._second_order(None) is not newton_cg:
            return False
        if self._may_tie:  # passes would break ties at random
            return True
        n_sweeps = LIKELY_PRODUCTS if penalty.n_free else RIDGE_SWEEPS
        rival = n_sweeps * (self._prices.sweep + self._prices.rows / 2)
        dual = self._methods.dual
        if dual.supports(None) and self._dual_pays():
            n_factorings = 1 if self._problem.loss.is_quadratic else LIKELY_FACTORINGS
            rival = min(rival, dual.cost(None) / n_factorings)
        return newton_cg.factoring_cost <= rival

    def observe(self, method: "Method", point: "Point") -> None:
        """`method` takes a round from this point."""
        self._n_rounds += 1
        if self._n_rounds == SMOOTHING_PATIENCE and self._interior_pays():
            self._duals.append(self._methods.interior)
        if method in (self._methods.quasi_newton, self._methods.svrg):
            self._spent += method.cost(point) + self._prices.sweep
            self._quasi_newton_rounds = max(self._quasi_newton_rounds - 1, 0)

    def _dual_pays(self) -> bool:
        """On wide rows: under a kink always, and else if sparse and firmly held."""
        problem, summary = self._problem, self._problem.summary
        n_columns, n_rows = problem.n_coefficients, summary.n_counted
        if n_columns * problem.n_outputs <= DUAL_LEAST_COLUMNS:
            return False
        if problem.loss.has_kink or summary.storage.stores_zeros:
            return problem.loss.has_kink
        # [speed] The passes that each needs. Dual ascent's grow with the condition
        # number, and SVRG's shrink as a sample of many rows does a round's work.
        svrg_passes = 55 * (n_columns / n_rows) ** 0.4
        return n_columns > n_rows or self._methods.dual.cost(None) < (
            svrg_passes * self._prices.sweep
        )

    def _interior_pays(self) -> bool:
        """With many rows to a column, a few rounds of smoothing are often quicker."""
        interior, summary = self._methods.interior, self._problem.summary
        few = max(INTERIOR_ROWS, INTERIOR_HEIGHT * self._problem.n_coefficients)
        most = INTERIOR_L1_STEP if self._penalty.selects else INTERIOR_STEP
        return (
            interior.supports(None)
            and (summary.n_counted <= few or self._n_rounds >= SMOOTHING_PATIENCE)
            and summary.n_stored <= INTERIOR_VALUES
            and interior.cost(None) <= most
        )

    def _quasi_newton_pays(self, smooth: "Loss") -> bool:
        """Where the diagonal is nearly all the curvature, a dear pass adds little."""
        problem = self._problem
        # [speed] The longer the curvature takes to settle, the more a pass is worth.
        n_sweeps = (
            0 if problem.loss.is_quadratic else 0.7 if problem.n_outputs == 1 else 2.5
        )
        is_sharp = smooth.code.width > 16 * problem.loss.code.width
        return (
            not (self._is_tiny or is_sharp)
            and self._methods.svrg.cost(None) > n_sweeps * self._prices.sweep
            and self._prices.is_uncorrelated
        )

    def _rest_by(
        self, first_order: "Method", point: "Point", distance: float, looseness: float
    ) -> float:
        """The cost, sweeps aside, of rounds that divide the gap by `distance`.

        They end with a Hessian, or with more rounds for the bound's `looseness`.
        """
        a_pass, per_round = first_order.cost(point), -math.log(FAST)
        ending = self._methods.newton.cost(point, to_judge=True)
        if not self._penalty.n_free:
            n_more = math.log(max(looseness, 1)) / per_round
            ending = min(ending, n_more * (a_pass + self._prices.sweep))
        return math.log(distance) / per_round * a_pass + ending

    def _newton_pays(
        self,
        point: "Point",
        progress: "Progress",
        bound: float,
        target: float,
        first_order: "Method",
    ) -> bool:
        newton, penalty = self._second_order(point), self._penalty
        likely, rate = progress.forecast(point)
        seems_done = likely <= target
        # [speed] Rounds before the rate means anything. The opening says little, and
        # quasi-Newton steps must first find an L1 fit's support.
        n_early = 2 if penalty.is_smooth else 5 if self._quasi_newton_rounds else 1
        if not seems_done and (rate < FAST or len(progress.decreases) < n_early):
            return False
        # Once the curvature has settled, one Hessian serves all further rounds.
        if (
            target < likely < SETTLED * sum(progress.decreases)
            and newton is self._methods.newton
            and penalty.is_smooth
            and not self._problem.loss.is_piecewise
        ):
            ratios = likely / max(target, 1e-300), bound / likely
            if newton.cost(point) < self._rest_by(first_order, point, *ratios):
                return True
        excess = bound if seems_done and not penalty.n_free else likely
        n_rounds = math.log(max(excess / target, 1)) / -math.log(max(rate, 1e-6))
        a_round = first_order.cost(point) + self._prices.sweep
        ahead = math.ceil(n_rounds) * a_round if n_rounds < 1e9 else math.inf
        # The forecast may be wrong, so what was spent counts too, as in ski rental.
        if seems_done:
            cost = newton.cost(point, to_judge=True)
            return bool(penalty.n_free) or cost < max(ahead, self._spent / 4)
        if newton is self._methods.newton_cg and self._problem.n_outputs > 1:
            return newton.cost(point) < self._spent  # it is no surer than the forecast
        # [speed] Newton's method needs about this many Hessians, and three rounds.
        cost = (3 if progress.is_curving else 1.5) * newton.cost(point)
        return cost + 3 * self._prices.sweep < max(ahead, self._spent)


class Forced:
    """In place of a `Policy`: one method for every round, as tests want it."""

    needs_norms = True

    def __init__(self, method: "Method") -> None:
        self._method = method

    def opener(self) -> "Method":
        return self._method

    def dual(self, point: "Point") -> "Method | None":
        return self._method if self._method.is_dual else None

    def choose(self, *state: object) -> "Method":
        return self._method

    def observe(self, *state: object) -> None:
        pass


# The choice.
HESSIAN_LIMIT = 4096  # [theory] unknowns: 134 MB, and about a second to factor
SMALL_HESSIAN = 128  # [speed] up to here a working set saves nothing
TINY = 4  # [speed] calls that first-order rounds would spend on other things than rows
FAST = 0.05  # [speed] rounds that leave less of the gap need no better metric
SETTLED = 0.02  # [speed] of the decrease so far: with less ahead, so is the curvature
MOST_QUASI_NEWTON_ROUNDS = 80  # [safety] the probe missed a correlation: take passes
DUAL_LEAST_COLUMNS = 1000  # [speed] unknowns; with fewer, a Hessian ends sooner


class Prices:
    """Rough costs in nanoseconds, summed over all partitions with their waiting.

    [speed] All were fitted to timings of the AVX2 kernels on one core.
    """

    PYTHON = 100e3  # of one visit to the partitions

    def __init__(self, problem: "Problem") -> None:
        self.problem = problem
        summary, n_outputs, data = problem.summary, problem.n_outputs, problem.data
        per_value = summary.storage.value_cost
        if n_outputs > 1:  # classes go in whole lanes of four
            per_value = summary.storage.class_cost * (-(-n_outputs // 4) * 4 + 4)
        n_unknowns = problem.n_coefficients * n_outputs
        self.row = 4 * n_outputs + per_value * summary.n_stored / summary.n_counted
        self.waiting = data.call_cost + 4 * data.number_cost * n_unknowns
        self.call = self.PYTHON + self.waiting
        self.sweep = summary.n_counted * self.row + self.call
        self.rows = summary.storage.row_cost * summary.n_stored  # for each pass
        self.step = 40 + (2.5 if n_outputs == 1 else 3.5) * self.row  # an implicit one
        self.vectors = 40 * n_unknowns * len(data)  # a pass's work on columns
        self._is_uncorrelated: bool | None = None

    def hessian_row(self, width: int, row_size: float) -> float:
        storage, n_outputs = self.problem.summary.storage, self.problem.n_outputs
        is_scalar = n_outputs == 1  # softmax always takes dense products
        products = storage.gram_cost(
            width * n_outputs, row_size if is_scalar else math.inf
        )
        return 20 + 1.5 * self.row + products

    def factoring(self, n_unknowns: int, is_smooth: bool) -> float:
        """A lasso is mostly solved by coordinates, and factored only near the end."""
        per_entry = 8 + self.problem.data.number_cost
        return n_unknowns**3 / (70 if is_smooth else 200) + per_entry * n_unknowns**2

    def sparse_hessian(self, n_pairs: float) -> float:
        """To sum it, and to eliminate what is easy."""
        n_entries = min(n_pairs, self.problem.n_coefficients**2)
        sending = self.problem.data.number_cost * n_entries
        summing = self.problem.summary.storage.pair_cost * n_pairs
        return summing + sending + 10 * self.call

    @property
    def is_uncorrelated(self) -> bool:
        """For standardised rows, E (x·x')² is the sum of all squared correlations."""
        problem, whole = self.problem, self.problem.data.whole
        # A few rows would miss most dummies, and remote rows make rounds dear.
        if (
            problem.summary.density.mean() < 0.5
            or not whole
            or (whole.batch.rows.is_mapped and not whole.batch.rows.row_cost)
        ):
            return False
        if self._is_uncorrelated is None:
            columns = np.flatnonzero(problem.to_x(problem.spread)[:-1])
            rows = probe(whole, columns, PROBE_ROWS / problem.summary.total_weight)
            z = (rows - problem.centre[:-1]) / np.sqrt(problem.spread[:-1])
            np.fill_diagonal(products := z @ z.T, 0)
            expected = len(z) * (len(z) - 1) * z.shape[1]
            self._is_uncorrelated = np.vdot(products, products) < CORRELATED * expected
        return bool(self._is_uncorrelated)


PROBE_ROWS = 64  # [speed] enough to tell correlations, or a factor of 100 in scale
CORRELATED = 1.5  # [speed] a column's squared correlations, with itself, add up to this

# The stop; see stopping.py.
TOL, NON_SMOOTH_TOL, KINKED_TOL = 1e-6, 1e-5, 1e-3  # the documented defaults
FINE_FLOOR = 1e-12  # [theory] of the null deviance: a signal 1e6 times the noise
COARSE_FLOOR = 1e-8  # [theory] the same for a linear loss, with room to spare
CAUTION = 1e3  # [safety] what nothing bounds is taken as this many times its estimate
NOTHING = 1e-8  # [safety] at a kink, a gain below this share of a typical loss is none
KINK_REACH = 0.1  # [safety] 2 R² over the square of a typical residual
LEAST_ROOM = 0.4  # [speed] times the slack must be left of tol, or the loss is narrowed
NULL_STAGE = 0.05  # [safety] of the slack: how well to solve while the null model leads
MOST_AGEING = 8  # [safety] a Hessian's caution doubles with each round, up to this
WINDOW = 4  # [safety] rounds over which progress is judged


def default_tol(loss: "Loss", penalty: "Penalty") -> float:
    if loss.has_kink:
        return KINKED_TOL
    return NON_SMOOTH_TOL if penalty.selects or loss.n_outputs > 1 else TOL


def _excess_from(progress: "Progress", penalty: "Penalty") -> float:
    """F − F* by progress alone. It only says when to ask a Hessian."""
    return CAUTION ** (1 if penalty.n_free else 2) * progress.recent_decrease()


def slowest_rate(n_rounds: int, is_curving: bool) -> float:
    """[speed] The worst forecast. Progress picks up once the curvature settles."""
    return 0.4 if is_curving and n_rounds < 8 else 0.9 if n_rounds < 16 else 0.98


def newton_caution(
    *, is_sampled: bool, staleness: float, is_proximal: bool, progress: "Progress"
) -> float:
    """The factor on the Newton decrement, for all that could make it too small."""
    # [theory] Along an exponential tail the true gap is twice the model's.
    caution = 2.5 * staleness
    recent = progress.decreases[-2:]
    for applies, factor in (  # [safety]
        (is_sampled, 2),
        (is_proximal, 10),  # the support settles later than the objective
        (len(recent) > 1 and recent[1] > 0.3 * recent[0], 10),  # slow progress
        (progress.is_curving, 20),  # tails that fall at different rates hide each other
    ):
        caution *= factor if applies else 1
    return caution


# The safeguard; see outliers.py.
OUTLYING = 200  # [safety] a standard deviation of this many median distances
SPENT = 1e-6  # [safety] of the target: with less to gain, ordinary rounds are spent
OUTLIER_TRIES = 3  # [safety] more are in vain: the outlying rows are misfits

# The line search and the progress of rounds.
SUFFICIENT_DECREASE = 1e-4  # [custom] Armijo's constant
FLAT_ENOUGH = 0.7  # [speed] Wolfe's constant, between the usual 0.1 and 0.9
MOST_TRIALS = 40  # [theory] enough to shrink a step by 1e200
MOST_ROUNDING = 1e-3  # [safety] of the remaining loss, that a step may bring
BENT = 1e-3  # [speed] a round that misfits a parabola by more renews the profile
NOT_A_PARABOLA = 1e-2  # [safety] and by this much, its decrease is read from values
OUTDATING = 0.1  # [speed] and by this much, it clears the L-BFGS memory
LBFGS_DEPTH = 10  # [custom]
NARROWING = 0.25  # [speed] each smoothed loss is this much narrower than the last
RESUMABLE = (
    1 / 64
)  # [speed] from a narrower one, the next optimum is too many steps away

# Working sets.
NEWCOMERS = 100  # [speed] zeros that may start to move at once, or as many as do move
LIKELY_NEWCOMERS = 20  # [speed] those that do, for the cost of a round
HESSIAN_EAGERNESS = 1 / 0.9  # [speed] a Hessian also covers zeros this close to moving


def curvature_floor(mean_curvature: float) -> float:
    """[safety] Steps also reach rows that are flat now, so each gets this much."""
    return max(0.05 * mean_curvature, 1e-100)


def class_rank(n_rows: int, curvature: float) -> float:
    """[speed] Of softmax's Hessian: for each row, the classes in doubt less 1."""
    return n_rows * max(curvature / max(1 - curvature, 1e-6), 0.5)


# SVRG.
PLAIN_FLOOR = 60  # [speed] times that floor: plain steps are noisy in flat rows too
FIRST_CURVATURE = 2.0  # [speed] the least, over the diagonal, until a round shows it
MOST_AVERAGED = 24  # [speed] iterates in a pass's average


def svrg_steps(prices: Prices, n_coefficients: int) -> float:
    """[speed] With many rows to a column, a sample does a round's work."""
    problem = prices.problem
    n_rows = problem.summary.n_counted
    cheap = min(n_rows / 12, prices.sweep / (2 * prices.step))
    enough = max(cheap, 35 * n_coefficients * problem.n_outputs, 5000)
    # Where calls are dear, a pass may as well work for as long as it waits.
    free = min(prices.waiting / prices.step, max(2 * n_rows, 1000 * len(problem.data)))
    return max(min(n_rows, enough), 1000, free)


def svrg_duration(
    n_steps: int, n_in_all: float, trace: float, slowest: float, is_reduced: bool
) -> float:
    """[speed] The sum of the step sizes: what the slowest direction needs, in limits.

    Longer steps would be unstable, or add more noise than averaging removes.
    """
    stable = (0.5 if is_reduced else 2) * n_steps
    longest = min(stable, 3 * math.sqrt(n_in_all * trace)) / trace
    return min(max(12 / slowest, longest / 4), longest)


def n_averaged(n_steps: int, row_size: int, n_coefficients: int) -> int:
    """[speed] Few enough that copying them costs a twelfth of the steps."""
    return min(
        n_steps // 200, n_steps * row_size // (12 * n_coefficients), MOST_AVERAGED
    )


# Newton's method.
STALE_AFTER = 0.4  # [speed] of its cost spent on slow rounds, a Hessian is rebuilt
BFGS_LIMIT = 200  # [speed] unknowns; a larger Hessian is soon replaced anyway
BFGS_TRUST = 4  # [safety] a step's curvature may be this many times off the model's
QUICK_DESCENT = 1e-4  # [speed] of the decrease so far: less ends the sweeps
INNER_PROGRESS = 0.01  # [speed] of that decrease: less ends the exact solves
PROXIMAL_DAMPING = 1e-12  # [theory] of the diagonal: it outweighs the rounding
INNER_TOL = 1e-3  # [safety] the share of the target to solve a lasso's model to


def n_sweeps(n_unknowns: int) -> int:
    """[speed] Of coordinate descent between exact solves, which cost about as much."""
    return 5 + n_unknowns // 16


def hessian_sample_size(
    prices: Prices, n_unknowns: int, per_row: float, n_built: int, to_judge: bool
) -> float:
    """[speed] Enough rows for a good step, and more while that costs little."""
    for_a_sweep = prices.sweep / per_row
    wanted = 30 * n_unknowns if to_judge else max(500 * n_unknowns, for_a_sweep / 4)
    n_rows = max(12 * n_unknowns, min(2 * for_a_sweep, max(wanted, 5000)))
    # [safety] If Hessians keep failing to end the fit, the sample may be the cause.
    n_rows *= 2.0 ** min(max(n_built - 2, 0), 60)
    return math.inf if 1.5 * n_rows >= prices.problem.summary.n_counted else n_rows


# The lasso's working sets; see lasso/descent.py.
MOST_COPIED = 2**28  # [theory] values: 3 GB if sparse, and within 32-bit indices
SAMPLED_ROWS = 10_000  # [speed] with more, a tall softmax samples its Hessians
UNSCREENED = 32  # [speed] so few unknowns are all in the set
SCREEN_MARGIN = 0.6  # [speed] of alpha's change: how far a predicted gradient errs
NEARNESS = 0.9  # [speed] of alpha: zeros that would move at less stay out
MOST_AHEAD = 1.5  # [speed] a prediction's length, over the last step in alpha
SHORT_COLUMN = 64  # [speed] rows: a product with fewer costs as much
THIN_COLUMNS = 1  # [speed] a factor's entries for each of the columns' values
ROUGH = 0.03  # [speed] of the gain on a set that others wait to join: enough
ROUGH_SWEEPS, FINE_SWEEPS = (10, 1e-2), (100, 1e-4)  # [speed] see `proximal.Plan`
LEAST_SWEEPS = 20  # [speed] a factor that costs fewer is made at once
LAST_SWEEPS = 2, 0.0  # [speed] of a fit that is already within tol
LASSO_ROUND = 50e3  # [speed] nanoseconds in Python
EARLY_ROUNDS = 0.15  # [speed] the share of a fit's first two that an old Hessian causes
FACTOR_SHARE = 0.5  # [speed] of a factor's cost, that one alpha of a path bears
FRESH, AGED = 1.02, 1.2  # [speed] falls in curvature: too small to rebuild for; slow
SLOW_LASSO = 0.3  # [speed] of the last decrease: with more left, a Hessian is rebuilt
MOST_LASSO_ROUNDS, LASSO_TRIALS = 60, 6  # [speed] then the general loop takes over
BACKTRACK = 0.3  # [speed] a trial's length, over the last one's
LASSO_CAUTION = 4  # [theory] 2 for an exponential tail, 2 for the curvature's change
REACH = 0.5  # [theory] a move of the margins that changes a curvature by less than 2
OFF_CENTRE = 1e6  # [theory] a column's square over its variance; the damping is 1e-12


def is_tall(n_rows: int, n_columns: int) -> bool:
    """[speed] Whether folds do better to share each round's read of the rows."""
    return n_rows >= max(10 * n_columns, 2000) and n_columns <= 2000


def descends_alone(n_rows: int, n_columns: int) -> bool:
    """[speed] Whether a single fit does better on a working set than by SVRG."""
    return n_rows < max(n_columns, 2000) or n_rows * n_columns <= 2**17


def lasso_costs(
    size: int, n_values: int, per_value: float
) -> tuple[float, float, float]:
    """[speed] Of a round, a factor and a sweep, for so many unknowns and values."""
    sweep = 3 * per_value * n_values + 12 * size
    factor = 10e3 + per_value * size * n_values / 8 + 5 * size**2 + size**3 / 60
    return LASSO_ROUND + sweep + 0.3 * size**2, factor, sweep


def tall_costs(rows: "Design", width: int, n_fits: int) -> tuple[float, float]:
    """[speed] Of a round and a factor, for one of several fits that share them."""
    read = rows.row_size * (max(0.2, 0.7 / n_fits) if rows.stores_zeros else 2)
    gram = 20 + 1.5 * rows.row_size + rows.gram_cost(width, min(width, rows.row_size))
    factor = rows.n_rows * gram / n_fits + width**3 / 60
    return LASSO_ROUND + rows.n_rows * (10 + read), factor


# Truncated Newton.
FLAT = 1e-20  # [theory] of the diagonal: columns that agree in ten digits are tied
KINK_AHEAD = 1e-6, 1.0  # [speed] its range, of the mean curvature; see `KINK_REACH`
DAMPING = 1e-13  # [theory] of the diagonal: some hundred roundings
LIKELY_PRODUCTS = 60  # [speed] that the diagonal needs to take a residual to rounding
FRESH_PRODUCTS = 2  # [speed] that new factors need
STALE_SHARE = 1e-5  # [speed] of the squared residual: old factors remove no more
LIKELY_FACTORINGS = 3  # [speed] in a fit whose curvature changes
CLASS_PRODUCTS = 1000  # [speed] softmax's classes share factors, which fit none well
RIDGE_SWEEPS = 25  # [speed] that first-order rounds need to reach a ridge's bound
MOST_PRODUCTS, FEW_PRODUCTS = 30_000, 5  # [speed] in a fit, and in each round after it
LEAST_FORCING = 1e-24  # [theory] of the squared gradient: near its rounding
FACTORED_FORCING = 1e-14  # [theory] well above that rounding over the damping
TIGHTENING = 1e-4  # [speed] of the forcing, after a slow round
TAIL_GAIN, TAIL_RATE = 1.2, 0.25  # [theory] a little below 2 (1 − 1/e) and 1/e
SEPARATED = 1e-10  # [theory] of the mean: a level without events then adds no gap
STRETCH = 6.0  # [speed] of a step down a tail
SLIGHT_TIE = 0.03  # [safety] of the target: a tie that gains less ends a solve
INNER_SHARE = 0.1  # [speed] a core is solved this much better than its caller needs
TIE_PROBE = 1e-4  # [safety] times tol: ties may keep this share of the squared norm
TIE_STEPS, TIE_TOL = 20, 1e-7  # [safety] towards the least norm; the last one's share


def forcing(loss: "Loss") -> float:
    """[speed] The share of the squared gradient that a step's residual may keep."""
    return LEAST_FORCING if loss.is_quadratic else 1e-3


def stale_products(misfit: float) -> float:
    """[speed] That factors need more, after a round has changed the curvature."""
    return min(100 * misfit, 10)


def n_products(problem: "Problem", is_factored: bool) -> int:
    """[speed] That a round is likely to take."""
    if not is_factored:
        return LIKELY_PRODUCTS
    return 1 if problem.n_outputs == 1 else 20


# Sparse elimination.
SHORT_ROW = 24  # [theory] the most pairs for each stored value, if they are many
MOST_HUBS = 32  # [speed] unknowns that are coupled to nearly all, and so bring no fill
EAGER_DEGREE, EAGER_SHARE = 7, 0.13  # [speed] a cubic spline's; of the entries
EAGER_FILL = 1.5  # [speed] the pairs that it may add, over those that it removes
LONG_RUN = 0.2  # [speed] of the unknowns: so many uncoupled ones in a row are a factor
BORDER_DEGREE = 8  # [speed] times the median degree: beyond it, out of the band
DEGREE_SPREAD = 1.5  # [speed] a level's degrees, over the lowest fifth's
FEW_ITERATIONS, MANY_ITERATIONS = 100, 300  # [speed] on a core, for a full solve
ROUGH_ITERATIONS = 30  # [speed] for the rough solves before a Hessian is replaced
CORE_PATIENCE = 20  # [speed] iterations before their pace is judged
FORESIGHT = 4  # [speed] times the iterations so far are taken to lie ahead
MOST_ITERATIONS = 5000  # [speed] in one solve with a core
FULL_SOLVE = 1e-20  # [safety] of the squared residual; it must resolve the damping


def iteration_cost(size: int, n_entries: int) -> float:
    """[speed] Nanoseconds, as are the next three."""
    return 20e3 + 8 * size + 1.3 * n_entries


def level_cost(n_entries: int, n_products: float) -> float:
    return 200e3 + 10 * n_entries + 2.5 * n_products


def band_cost(size: int, width: int) -> float:
    return size * width * (width / 20 + 10)


def dense_cost(size: int) -> float:
    return size**3 / 100 + 12 * size**2


# Interior points.
INTERIOR_ROWS, INTERIOR_HEIGHT = 4000, 30  # [speed] at most: in all, or for each column
INTERIOR_VALUES = 2**22  # [theory] it centres a copy of them: 34 MB
INTERIOR_STEP, INTERIOR_L1_STEP = 5e8, 3e7  # [speed] the most; L1 has working sets
SMOOTHING_PATIENCE = 40  # [speed] rounds, which cost about what its steps would
INTERIOR_PATIENCE = 60  # [speed] steps
TO_THE_BOUNDARY = 0.995  # [custom] of the way
SHORTEST_STEP = 1e-6  # [speed] of Newton's: rounding has taken over


def interior_share(penalty: "Penalty") -> float:
    """[speed] Of tol, before the first look. Zeros show only near the optimum."""
    return 0.05 if penalty.selects else 0.8


# Dual ascent.
DUAL_INTERCEPT = 0.05  # [speed] with no ridge, it steps as this share of a row's norm
DUAL_PATIENCE, KINKED_DUAL_PATIENCE = 80, 2000  # [speed] passes
DUAL_FIRST_GAP = 0.25  # [speed] after one pass, as the energy extrapolates it
DUAL_TRIAL = 1 / 8  # [speed] of them, before its pace is judged
DUAL_LEAST_READS = 2**18  # [speed] values that a thread reads between two merges


def dual_passes(condition: float) -> float:
    """[theory] As the condition number over the rows, or with momentum as its root."""
    return 6 + 10 * condition / math.sqrt(1 + condition)  # [speed] the factors


def dual_slow_passes(n_slow: int, energies: list[float]) -> int:
    """[speed] They count from the first that fails to halve the energy.

    If the energy rises well above its recent least, momentum is taken back.
    """
    if len(energies) < 3 or (not n_slow and energies[-1] < 0.5 * energies[-2]):
        return 0
    return n_slow // 2 if energies[-1] > 2 * min(energies[-9:]) else min(n_slow + 1, 24)


def dual_momentum(n_slow: int) -> float:
    """[custom] Nesterov's sequence."""
    return n_slow / (n_slow + 3)


def dual_look(energy: float, share: float, loss: "Loss") -> float:
    """[speed] The energy at which the gap will have fallen to this share of itself.

    [theory] At a kink the gap is linear in the margins' errors, and not their square.
    """
    return 0.8 * energy * max(share, 1e-6) ** (2 if loss.has_kink else 1)


def dual_run(n_rows: int, row_size: int) -> int:
    """[speed] Neighbours visited in turn: beyond the cache, each jump costs a row."""
    return min(max(800 // row_size, 1), 16) if n_rows * row_size > 2**21 else 1


def dual_window(n_rows: int, n_columns: int, row_size: int, n_threads: int) -> int:
    """[speed] Twelve reads for each column that a thread copies; 4 windows a pass."""
    reads = max(12 * n_columns, DUAL_LEAST_READS)
    return min(reads // row_size, n_rows // (4 * n_threads)) + 1
