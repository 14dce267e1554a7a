# The steps of eight rows, solved together. Each row's margin is linear in the steps
# before it, so the equations of root.pxd form a lower triangular system:
#
#     t_i = margin_i + sum over j < i of coupling_ji xi_j
#     xi_i = rate_i q(t_i + kappa_i xi_i)             kappa = 0 for explicit steps
#
# One row's root is a chain of operations that each wait for the last. Here a round of
# Newton's method takes eight exponentials at once, and one forward substitution.

from libc.math cimport isfinite

from .elementary cimport clamp
from .lanes cimport (
    Aligned,
    Lanes,
    clamp_lanes,
    lanes_at,
    load,
    prefetch,
    splat,
    store,
    total,
    where_below,
)
from .losses cimport Locals, Loss, Ramp, expand_eight, is_piecewise, is_ramp, ramp_of


cdef enum:
    ROWS = 8
    # A rate of 10 on 300 standard normal columns takes 8 on average.
    MOST_ROUNDS = 16

cdef struct System:
    Aligned[ROWS - 1][2] coupling  # [j][half], and 0 up to row j
    double[ROWS] y
    double[ROWS] rate
    double[ROWS] margin
    double[ROWS] kappa
    double[ROWS] norm  # kappa, as an implicit step would have it
    double[ROWS] guess  # of t + kappa xi
    double[ROWS] before  # t
    double[ROWS] xi

# Addresses that later blocks will read. A round mostly waits for its own results, so
# it is the time to ask for them.
cdef struct Wanted:
    const void* addresses[3][ROWS]
    int n_left


cdef inline void fetch_eight(Wanted* wanted) noexcept nogil:
    cdef int i
    if wanted.n_left:
        wanted.n_left -= 1
        for i in range(ROWS):
            prefetch(wanted.addresses[wanted.n_left][i])


cdef inline void substitute(
    System* system, const double* slope, const double* low, const double* high
) noexcept nogil:
    """Solve xi_i = system.xi_i - slope_i (t_i - margin_i), one row after another.

    Later rows see each xi within its bounds, if there are any.
    """
    cdef int j
    cdef Lanes xi = load(system.xi), later_xi = load(system.xi + 4), known
    cdef Lanes t = load(system.margin), later_t = load(system.margin + 4)
    cdef double value
    for j in range(4):
        value = lanes_at(xi, j)
        known = splat(clamp(value, low[j], high[j]) if low else value)
        if j < 3:
            xi -= (load(slope) * system.coupling[j][0]) * known
            t += system.coupling[j][0] * known
        later_xi -= (load(slope + 4) * system.coupling[j][1]) * known
        later_t += system.coupling[j][1] * known
    for j in range(4, 7):
        value = lanes_at(later_xi, j - 4)
        known = splat(clamp(value, low[j], high[j]) if low else value)
        later_xi -= (load(slope + 4) * system.coupling[j][1]) * known
        later_t += system.coupling[j][1] * known
    store(system.xi, xi)
    store(system.xi + 4, later_xi)
    store(system.before, t)
    store(system.before + 4, later_t)


cdef inline void solve_ramps(Loss loss, System* system) noexcept nogil:
    cdef Py_ssize_t i
    cdef double[ROWS] slope, low, high
    cdef double rate
    cdef Ramp ramp
    for i in range(ROWS):
        ramp, rate = ramp_of(loss, system.y[i]), system.rate[i]
        slope[i] = rate / max(loss.width + rate * system.kappa[i], 1e-300)
        system.xi[i] = slope[i] * (ramp.target - system.margin[i])
        low[i], high[i] = rate * ramp.lower, rate * ramp.upper
    if not is_piecewise(loss):
        substitute(system, slope, NULL, NULL)
        return
    substitute(system, slope, low, high)
    for i in range(ROWS):
        system.xi[i] = clamp(system.xi[i], low[i], high[i])


cdef inline Lanes linearise(
    Py_ssize_t i, System* system, const Locals* at, double* slope
) noexcept nogil:
    """Prepare four rows from i on for `substitute`. Returns d xi / d q."""
    cdef Lanes rate = load(system.rate + i)
    cdef Lanes curvature = load(at.curvature_numerator + i)
    cdef Lanes stiffness = (rate * load(system.kappa + i)) * curvature
    cdef Lanes damping = rate / (load(at.denominator + i) + stiffness)
    cdef Lanes lead = load(system.margin + i) - load(system.guess + i)
    # NaN if the stiffness overflowed, which would pass for a step of 0.
    store(slope + i, splat(0) * stiffness + damping * curvature)
    store(system.xi + i, damping * (load(at.score_numerator + i) - curvature * lead))
    return damping * load(at.denominator + i)


cdef inline Lanes improve_guess(
    Py_ssize_t i, System* system, const Locals* at, const double* slope, Lanes gain,
    double tolerance,
) noexcept nogil:
    """Of four rows from i on. Returns 1 for those that were near enough, else 0."""
    cdef Lanes guess = load(system.guess + i), kappa = load(system.kappa + i)
    cdef Lanes d = kappa * load(system.xi + i) + (load(system.before + i) - guess)
    # Halley's correction, for the row's own curvature, saves about one round in five.
    cdef Lanes skew = (splat(0.5) * kappa) * load(at.third + i) * gain
    cdef Lanes moved = guess + d - d * clamp_lanes(skew * d, splat(-0.5), splat(0.4))
    # Newton's step overshoots where the curvature grows: go 2 at most, or back to 0.
    cdef Lanes zero = splat(0), uphill = load(at.uphill + i)
    cdef Lanes most = where_below(guess * uphill, splat(-2), -guess * uphill, splat(2))
    moved = where_below(most, (moved - guess) * uphill, guess + most * uphill, moved)
    store(system.guess + i, moved)
    # No derivative exceeds the curvature, so for |d| < 1/2 the tangent misses q by less
    # than 0.6 curvature d^2.
    cdef Lanes error = splat(0.6) * load(system.norm + i) * load(slope + i) * (d * d)
    cdef Lanes is_near = where_below(d * d, splat(0.25), splat(1), zero)
    return where_below(error, splat(tolerance), is_near, zero)


cdef inline bint solve_smooth(
    const Loss* loss, System* system, double tolerance, Wanted* wanted
) noexcept nogil:
    cdef Locals at
    cdef double[ROWS] slope
    cdef Lanes gain, later_gain, settled
    for _ in range(MOST_ROUNDS):
        fetch_eight(wanted)
        expand_eight(loss[0], system.y, system.guess, &at)
        gain = linearise(0, system, &at, slope)
        later_gain = linearise(4, system, &at, slope)
        substitute(system, slope, NULL, NULL)
        settled = improve_guess(0, system, &at, slope, gain, tolerance)
        settled += improve_guess(4, system, &at, slope, later_gain, tolerance)
        if total(settled) == ROWS:
            return True
    return False


cdef inline void guess_no_steps(System* system) noexcept nogil:
    store(system.guess, load(system.margin))
    store(system.guess + 4, load(system.margin + 4))


cdef inline bint solve_block(
    const Loss* loss, System* system, double tolerance, Wanted* wanted
) noexcept nogil:
    """Find `xi` and `before`, from the guess on. New margins are good to `tolerance`.

    False leaves the rows to root.pxd, which is safe at any magnitude.
    """
    cdef Py_ssize_t i
    cdef Lanes probe = splat(0)
    if is_ramp(loss[0]):
        fetch_eight(wanted)
        solve_ramps(loss[0], system)
    elif not solve_smooth(loss, system, tolerance, wanted):
        return False
    for i in range(0, ROWS, 4):
        probe += load(system.before + i) + load(system.xi + i)
        # As there, the reach must be below 1e200.
        probe += load(system.rate + i) * load(system.norm + i) * splat(1e108)
    return isfinite(total(probe))
