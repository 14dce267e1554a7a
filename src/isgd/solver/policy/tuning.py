"""The tuned numbers, by the part that uses them. The package says what [tags] mean."""

import math

from isgd.model.losses import Loss
from isgd.model.penalties import Penalty

# The choice.
HESSIAN_LIMIT = 4096  # [theory] unknowns: 134 MB, and about a second to factor
SMALL_HESSIAN = 128  # [speed] up to here a working set saves nothing
TINY = 4  # [speed] calls that first-order rounds would spend on other things than rows
FAST = 0.05  # [speed] rounds that leave less of the gap need no Hessian
SETTLED = 0.02  # [speed] of the decrease so far: with less ahead, so is the curvature
MOST_QUASI_NEWTON_ROUNDS = 80  # [safety] the probe missed a correlation: take passes
DUAL_LEAST_COLUMNS = 1000  # [speed] unknowns; with fewer, a Hessian ends sooner
PROBE_ROWS = 64  # [speed] enough to tell correlations, or a factor of 100 in scale
CORRELATED = 1.5  # [speed] a column's squared correlations, with itself, add up to this

# The stop; see stopping.py.
TOL, NON_SMOOTH_TOL, KINKED_TOL = 1e-6, 1e-5, 1e-3  # the documented defaults
FINE_FLOOR = 1e-12  # [theory] of the null deviance: a signal 1e6 times the noise
COARSE_FLOOR = 1e-8  # [theory] the same for a linear loss, with room to spare
CAUTION = 1e3  # [safety] what nothing bounds is taken as this many times its estimate
NOTHING = 1e-8  # [safety] at a kink, a decrease below this share of the loss is none
KINK_REACH = 0.1  # [safety] 2 R² over the square of a typical residual
LEAST_ROOM = 0.4  # [speed] times the slack must be left of tol, or the loss is narrowed
NULL_STAGE = 0.05  # [safety] of the slack: how well to solve while the null model leads
MOST_AGEING = 8  # [safety] a Hessian's caution doubles with each round, up to this
WINDOW = 4  # [safety] rounds over which progress is judged


def default_tol(loss: Loss, penalty: Penalty) -> float:
    if loss.has_kink:
        return KINKED_TOL
    return NON_SMOOTH_TOL if penalty.selects or loss.n_outputs > 1 else TOL


def slowest_rate(n_rounds: int, is_curving: bool) -> float:
    """[speed] The worst forecast. Progress picks up once the curvature settles."""
    return 0.4 if is_curving and n_rounds < 8 else 0.9 if n_rounds < 16 else 0.98


def newton_caution(
    decreases: list[float],
    *,
    is_curving: bool,
    is_proximal: bool,
    is_sampled: bool = False,
    staleness: float = 1.0,
) -> float:
    """The factor on the Newton decrement, for all that could make it too small."""
    # [theory] Along an exponential tail the true gap is twice the model's.
    caution = 2.5 * staleness
    recent = decreases[-2:]
    for applies, factor in (  # [safety]
        (is_sampled, 2),
        (is_proximal, 10),  # the support settles later than the objective
        (len(recent) > 1 and recent[1] > 0.3 * recent[0], 10),  # slow progress
        (is_curving, 20),  # tails that fall at different rates hide each other
    ):
        caution *= factor if applies else 1
    return caution


# The safeguard; see outliers.py.
OUTLYING = 200  # [safety] a standard deviation of this many median distances
SPENT = 1e-6  # [safety] of the target: with less left, ordinary rounds are spent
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
RESUMABLE = 1 / 64  # [speed] of the first width: a narrower loss is a poor warm start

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


# The lasso's working sets; see lasso/descent.py.
MOST_COPIED = 2**28  # [theory] values: 3 GB if sparse, and within 32-bit indices
SAMPLED_ROWS = 10_000  # [speed] with more, a tall softmax samples its Hessians
UNSCREENED = 32  # [speed] so few unknowns are all in the set
SCREEN_MARGIN = 0.6  # [speed] of alpha's change: how far a predicted gradient errs
NEARNESS = 0.9  # [speed] of alpha: zeros that would move at less stay out
MOST_AHEAD = 1.5  # [speed] a prediction's length, over the last step in alpha
SHORT_COLUMN = 64  # [speed] rows: a product with fewer costs as much
THIN_COLUMNS = 1  # [speed] a factor's entries for each of the columns' values
ROUGH = 0.03  # [speed] of the decrease on a set that others wait to join: enough
ROUGH_SWEEPS, FINE_SWEEPS = (10, 1e-2), (100, 1e-4)  # [speed] the first two of a `Plan`
LEAST_SWEEPS = 20  # [speed] a factor that costs fewer is made at once
LAST_SWEEPS = 2, 0.0  # [speed] of a fit that is already within tol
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


# Truncated Newton.
FLAT = 1e-20  # [theory] of the diagonal: columns that agree in ten digits are equal
KINK_AHEAD = 1e-6, 1.0  # [speed] its range, of the mean curvature; see `KINK_REACH`
DAMPING = 1e-13  # [theory] of the diagonal: some hundred roundings
LIKELY_PRODUCTS = 60  # [speed] that the diagonal needs to take a residual to rounding
FRESH_PRODUCTS = 2  # [speed] that new factors need
STALE_SHARE = 1e-5  # [speed] of the squared residual: old factors remove no more
LIKELY_FACTORINGS = 3  # [speed] in a fit whose curvature changes
CLASS_PRODUCTS = 1000  # [speed] softmax's classes share factors, which fit none well
CLASS_PATIENCE = 20  # [speed] its products before new factors could have saved any
RIDGE_SWEEPS = 25  # [speed] that first-order rounds need to reach a ridge's bound
MOST_PRODUCTS, FEW_PRODUCTS = 30_000, 5  # [speed] in a fit, and in each round after it
LEAST_FORCING = 1e-24  # [theory] of the squared gradient: near its rounding
FACTORED_FORCING = 1e-14  # [theory] well above that rounding over the damping
TIGHTENING = 1e-4  # [speed] of the forcing, after a slow round
TAIL_RATIO, TAIL_RATE = 1.2, 0.25  # [theory] a little below 2 (1 − 1/e) and 1/e
SEPARATED = 1e-10  # [theory] of the mean: a level without events then adds no gap
STRETCH = 6.0  # [speed] of a step down a tail
FLAT_DECREASE = 0.03  # [safety] of the target: a flat step with less ends a solve
INNER_SHARE = 0.1  # [speed] a core is solved this much better than its caller needs
NULL_SPACE_SHARE = 1e-4  # [safety] times tol: of the squared norm, that may lie there
LEAST_NORM_STEPS, LEAST_NORM_TOL = 20, 1e-7  # [safety] the most; the last one's share


def forcing(loss: Loss) -> float:
    """[speed] The share of the squared gradient that a step's residual may keep."""
    return LEAST_FORCING if loss.is_quadratic else 1e-3


def stale_products(misfit: float) -> float:
    """[speed] That factors need more, after a round has changed the curvature."""
    return min(100 * misfit, 10)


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


# Interior points.
INTERIOR_ROWS, INTERIOR_HEIGHT = 4000, 30  # [speed] at most: in all, or for each column
INTERIOR_VALUES = 2**22  # [theory] it centres a copy of them: 34 MB
INTERIOR_STEP, INTERIOR_L1_STEP = 5e8, 3e7  # [speed] the most; L1 has working sets
SMOOTHING_PATIENCE = 40  # [speed] rounds, which cost about what its steps would
INTERIOR_PATIENCE = 60  # [speed] steps
TO_THE_BOUNDARY = 0.995  # [custom] of the way
SHORTEST_STEP = 1e-6  # [speed] of Newton's: rounding has taken over


def interior_share(penalty: Penalty) -> float:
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


def dual_look(energy: float, share: float, loss: Loss) -> float:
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
