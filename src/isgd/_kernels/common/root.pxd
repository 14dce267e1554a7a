# The implicit step of one row, as a scalar equation for the change d of its margin:
#
#     d = reach * q(u + d),        reach = rate * row weight * kappa
#
# kappa = x'P x, for the caller's preconditioner P.

from libc.math cimport fabs, log

from .elementary cimport clamp
from .losses cimport (
    Local,
    Loss,
    Ramp,
    expand,
    highest_change,
    is_ramp,
    lowest_change,
    ramp_of,
)


cdef struct Bracket:
    double low
    double high

cdef struct Correction:
    double newton
    double halley
    double refined
    double error  # a bound for `refined`, valid while |newton| < 1/2


cdef inline double ramp_root(
    Loss loss, double y, double u, double reach
) noexcept nogil:
    cdef Ramp ramp = ramp_of(loss, y)
    cdef double free = (ramp.target - u) * (reach / (loss.width + reach))
    return clamp(free, reach * ramp.lower, reach * ramp.upper)


cdef inline Bracket bracket_root(
    Loss loss, double y, double u, double reach, double score
) noexcept nogil:
    """The explicit step bounds the root, but it can be huge or overflow."""
    if score > 0:
        return Bracket(0, min(reach * score, highest_change(loss, y, u, reach)))
    return Bracket(max(reach * score, lowest_change(loss, y, u, reach)), 0)


cdef inline double bisect_root(
    Loss loss, double y, double u, double reach
) noexcept nogil:
    cdef Bracket around = bracket_root(loss, y, u, reach, expand(loss, y, u).score)
    cdef double middle = 0
    for _ in range(200):
        middle = 0.5 * (around.low + around.high)
        # Relative below 1, so that tiny rates still take steps of the right size.
        if around.high - around.low <= 1e-10 * min(1.0, fabs(middle)):
            break
        if middle < reach * expand(loss, y, u + middle).score:
            around.low = middle
        else:
            around.high = middle
    return middle


cdef inline Correction correct(Local at, double change, double reach) noexcept nogil:
    """Invert the equation's Taylor series around `change`, to fourth order.

    The error bound holds because no derivative up to the sixth exceeds the
    curvature in size.
    """
    cdef double damping = 1 / (at.denominator + reach * at.curvature_numerator)
    cdef double gain = (reach * at.denominator) * damping
    cdef double d = (reach * at.score_numerator - change * at.denominator) * damping
    cdef double d2 = d * d, c2 = gain * (0.5 * at.third)
    cdef double c3 = gain * (at.fourth * (1 / 6.0))
    cdef double c4 = gain * (at.fifth * (1 / 24.0))
    cdef double bend = gain * at.curvature
    return Correction(
        d,
        d - clamp(c2 * d2, -0.45 * fabs(d), 0.45 * fabs(d)),
        d - c2 * d2 + d2 * d * (2 * c2 * c2 - c3 + d * (5 * c2 * (c3 - c2 * c2) - c4)),
        bend * (0.02 + bend * (0.42 + 3.5 * bend)) * d2 * d2 * fabs(d),
    )


cdef inline double log_newton(Local at, double change, double reach) noexcept nogil:
    """Newton's step on the log of both sides, which crosses an exponential at once."""
    cdef double lifting = reach * at.up + max(-change, 0.0)
    cdef double sinking = reach * at.down + max(change, 0.0)
    cdef double slope = (
        (reach * at.up_slope + (change < 0)) / lifting
        + (reach * (at.curvature - at.up_slope) + (change > 0)) / sinking
    )
    return log(lifting / sinking) / slope


cdef inline double accelerated_root(
    Loss loss, double y, double u, double nearby, double reach, double tolerance
) noexcept nogil:
    cdef Local at = expand(loss, y, nearby)
    cdef double change = nearby - u, move, previous_move = 1e300
    cdef Correction step = correct(at, change, reach)
    cdef Bracket around
    if (fabs(step.newton) < 0.5) & (step.error <= tolerance):
        return change + step.refined
    if fabs(step.newton) < 2:
        # The score falls, so the root lies between `change` and its explicit step.
        around = Bracket(min(change, reach * at.score), max(change, reach * at.score))
        change = clamp(change + step.halley, around.low, around.high)
    else:
        if change != 0:
            at = expand(loss, y, u)
            step = correct(at, 0, reach)
        around = bracket_root(loss, y, u, reach, at.score)
        change = around.high if at.score > 0 else around.low
        if around.low < step.newton < around.high and fabs(u) < 4:
            change = step.newton
    for _ in range(200):
        at = expand(loss, y, u + change)
        step = correct(at, change, reach)
        if fabs(step.newton) < 0.5:
            if step.error <= tolerance:
                return change + step.refined
            move = step.refined
        else:
            move = log_newton(at, change, reach)
        if change < reach * at.score:
            around.low = change
        else:
            around.high = change
        if not (
            around.low < change + move < around.high
            and fabs(move) < 0.75 * previous_move
        ):
            move = 0.5 * (around.low + around.high) - change
        change += move
        previous_move = fabs(move)
        if around.high - around.low <= 1e-15 * fabs(change):
            break
    return change


cdef inline double implicit_move_near(
    Loss loss, double y, double u, double nearby, double rate, double kappa,
    double tolerance,
) noexcept nogil:
    """`implicit_move`, with the search begun at the margin `nearby`."""
    # The limits keep `reach` and 1 / kappa finite, and change no digit of the step.
    cdef double bounded = max(kappa, 1e-200)
    cdef double reach = clamp(rate * bounded, 1e-300, 1e200)
    cdef double per_margin = 1 / bounded if kappa > 0 else 0.0
    if is_ramp(loss):
        return ramp_root(loss, y, u, reach) * per_margin
    if tolerance == 0:
        return bisect_root(loss, y, u, reach) * per_margin
    return accelerated_root(loss, y, u, nearby, reach, tolerance) * per_margin


cdef inline double implicit_move(
    Loss loss, double y, double u, double rate, double kappa, double tolerance
) noexcept nogil:
    """The xi that solves xi = rate * q(u + xi * kappa).

    The new margin is good to `tolerance`; 0 asks for plain bisection.
    """
    return implicit_move_near(loss, y, u, u, rate, kappa, tolerance)


cdef inline double reduced_move(
    Loss loss, double y, double u, double rate, double kappa, double snapshot_score
) noexcept nogil:
    """The xi that solves xi = rate * (q(u + xi * kappa) - snapshot_score), to 1%."""
    cdef double reach = rate * kappa
    cdef Local at
    cdef double xi
    if not is_ramp(loss):
        at = expand(loss, y, u)
        xi = (at.score_numerator - snapshot_score * at.denominator) * rate
        xi /= at.denominator + reach * at.curvature_numerator
        if fabs(xi * kappa) * reach * at.curvature < 0.02 and fabs(xi * kappa) < 0.5:
            return xi
    xi = implicit_move(loss, y, u - reach * snapshot_score, rate, kappa, 1e-3)
    return xi - rate * snapshot_score
