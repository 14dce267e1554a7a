"""Where a path of alphas begins and ends.

No fixed ratio between the ends will do: columns enter at alphas as far apart as their
effects, and a strong one can hide the rest. So a pilot on one fold descends in long
strides until the loss stops improving and no column is still waiting with much to give.
All folds then have the last word, through `extended`.
"""

import math

import numpy as np

from isgd.common.types import Floats
from isgd.selection.continuation import Continuation
from isgd.selection.folds import Fold, mean_deviances, weight_of
from isgd.selection.path import Paths
from isgd.selection.task import Task
from isgd.solver.null_model import NullModel

_STRIDE = 10**-0.5
_MOST_STRIDES = 80
_MANY_FOLDS = 20
# The best alpha lies within this factor of the bottom, which gets half a long grid.
_TAIL = 10**2.5
# A leap across a plateau: its factor on alpha, and its rounds.
_LEAP, _LEAP_ROUNDS = 1e-8, 10


def alpha_grid(task: Task, folds: list[Fold], n_alphas: int) -> Floats:
    """`n_alphas` falling values."""
    top = largest_alpha(task)
    if top == 0:  # no column helps at any alpha
        return np.geomspace(1, 1e-3, n_alphas)
    return _spaced(top, _smallest_alpha(task, _pilots(task, folds), top), n_alphas)


def _pilots(task: Task, folds: list[Fold]) -> list[Fold]:
    """The largest fold. Many small ones say little each, so they are pooled in five."""
    largest, pooled = max(folds, key=lambda fold: weight_of(task, fold.train)), []
    for k in range(5 * (len(folds) >= _MANY_FOLDS)):
        test = np.unique(np.concatenate([fold.test for fold in folds[k::5]]))
        train = largest.train[~np.isin(largest.train, test)]
        if 2 * weight_of(task, train) > weight_of(task, largest.train):
            pooled.append(Fold.checked(task, k, train, test))
    return [fold for fold in pooled if len(fold.test)] or [largest]


def extended(task: Task, alphas: Floats, scores: Floats) -> Floats | None:
    """A grid that reaches lower, if the mean score still clearly rises at the end."""
    is_coarse = alphas[-1] < _STRIDE * alphas[-2]  # it then shows no slope at the end
    if is_coarse or np.nanargmax(scores) < len(scores) - 1:
        return None
    before = np.interp(-math.log(alphas[-1] / _STRIDE), -np.log(alphas), scores)
    # Stricter than the pilot, since every path must then be fitted again.
    is_clear = scores[-1] - before > 3 * _least_rise(task, scores[0], scores[-1])
    if not is_clear or alphas[-1] < alphas[0] * _STRIDE**_MOST_STRIDES:
        return None
    return _spaced(alphas[0], alphas[-1] * _STRIDE**3, len(alphas))


def _spaced(top: float, bottom: float, n_alphas: int) -> Floats:
    """Even in the logarithm, or on a long path in each of two halves."""
    if top <= bottom * _TAIL**2 or n_alphas < 4:
        return np.geomspace(top, bottom, n_alphas)
    n_upper, middle = n_alphas // 2, bottom * _TAIL
    upper = np.geomspace(top, middle, n_upper, endpoint=False)
    return np.append(upper, np.geomspace(middle, bottom, n_alphas - n_upper))


def largest_alpha(task: Task) -> float:
    """The least alpha at which every penalised coefficient is 0, or nearly so."""
    largest = 0.0
    for part, problem in task.parts():
        loss = problem.loss
        if loss.has_kink:  # smoothed, so that rows on it share their score
            problem = problem.with_loss(loss.narrowed(NullModel(problem).smooth, 1e-3))
        largest = max(largest, Continuation(part, problem).prospect().largest_alpha)
    # A hair above, so that rounding lets no coefficient in.
    return largest * (1 + 1e-6)


def _smallest_alpha(task: Task, folds: list[Fold], top: float) -> float:
    paths, alpha = [Paths([fold.training(task)]) for fold in folds], top
    weights = [weight_of(task, fold.test) for fold in folds]
    n_held_out = sum(len(fold.test) for fold in folds)
    training: list[float] = []
    held_out: list[float] = []
    far_alpha = far_deviance = math.inf

    def deviance_at(alpha: float, max_iter: int | None = None) -> tuple[float, bool]:
        """On the held-out rows; and whether a fit fell short."""
        found = [path.solve(alpha, max_iter) for path in paths]
        deviances = [
            mean_deviances(task, fold.test, one.coef[None], one.intercept[None])[0]
            for fold, one in zip(folds, found, strict=True)
        ]
        has_failed = any(one.failure for one in found)
        return float(np.dot(deviances, weights)) / sum(weights), has_failed

    for stride in range(_MOST_STRIDES):
        deviance, has_failed = deviance_at(alpha := top * _STRIDE**stride)
        prospects = [fit.prospect() for fit in paths[0].fits]
        training.append(math.fsum(one.deviance for one in prospects))
        held_out.append(deviance)
        gain = max(one.gain for one in prospects)
        if stride < 2:
            continue
        if has_failed:
            break
        rise = min(held_out[:-1]) - held_out[-1]
        if rise > _least_rise(task, -held_out[0], -held_out[-1]):
            continue
        if _is_separated(task, training):
            break
        is_flat = _is_flat(task, training, held_out, gain)
        if is_flat and far_alpha == math.inf:
            # A signal between nearly equal columns shows in neither one's gain, and
            # enters only after a plateau.
            far_alpha = alpha * _LEAP
            far_deviance = deviance_at(far_alpha, _LEAP_ROUNDS)[0]
        excess = min(held_out) - 1.05 * far_deviance
        if alpha > far_alpha and excess > _resolution(task) * held_out[0]:
            continue
        if is_flat or _overfits(training, held_out, gain, n_held_out):
            break
    return alpha


def _is_separated(task: Task, training: list[float]) -> bool:
    return task.loss.takes_classes and training[-1] <= 1e-3 * training[0]


def _resolution(task: Task) -> float:
    """The share of the explained deviance below which a change is of no use."""
    if task.loss.takes_classes:
        return 1e-4  # it only widens a clean separation
    # Rounding. A kinked loss is linear in the residual, and a smooth one quadratic.
    return 1e-10 if task.loss.has_kink else 1e-16


def _least_rise(task: Task, first: float, last: float) -> float:
    """The rise in a held-out score, over one stride, that is worth going on for.

    It is a share of the way left to a perfect score: 0 for minus a loss, and 1 for
    the likes of R² and accuracy.
    """
    left = abs(last) if first <= 0 and last <= 0 else abs(1 - last)
    return max(4e-3 * left, _resolution(task) * (last - first))


def _gap_scale(training: list[float], held_out: list[float]) -> float:
    """The lesser of the explained and the remaining deviance, as in the gap.

    A wide model can fit its own rows exactly, so held-out rows also say what remains.
    """
    explained = max(training[0] - training[-1], 1e-9 * training[0])
    return min(explained, max(training[-1], min(held_out)))


def _is_flat(
    task: Task, training: list[float], held_out: list[float], gain: float
) -> bool:
    """Whether the last stride gave next to nothing, and no column promises more."""
    explained, left = training[0] - training[-1], training[-1]
    negligible = max(
        1e-3 * _gap_scale(training, held_out), _resolution(task) * explained
    )
    return max(training[-2] - left, gain) <= negligible


def _overfits(
    training: list[float], held_out: list[float], gain: float, n_held_out: int
) -> bool:
    """Whether held-out rows suffer by more than chance, with no strong column left."""
    least = min(held_out)
    twice = least < held_out[-2] < held_out[-1]
    margin = 0.02 if twice else max(0.02, 2 / math.sqrt(n_held_out))
    suffers = held_out[-1] > (1 + margin) * least
    return suffers and gain <= 1e-2 * _gap_scale(training, held_out)
