"""Where a path of alphas begins and ends.

No fixed ratio between the ends will do: on raw columns the alphas at which they enter
are as far apart as their units. So a pilot descends in long strides until the loss
stops improving and no column is still waiting with much to give.
"""

import math
from dataclasses import dataclass

import numpy as np

from isgd._types import Floats, LossCode
from isgd.losses import Family, Loss
from isgd.selection.folds import Fold, mean_deviances, weight_of
from isgd.selection.outset import outset, prospect
from isgd.selection.path import Path
from isgd.selection.task import Task
from isgd.solver import smoothing
from isgd.solver.fit import Solver
from isgd.solver.null_model import NullModel

_STRIDE = 10**-0.5
_MOST_STRIDES = 80


@dataclass(frozen=True)
class _Rounded(Loss):
    """A kinked loss with the kink rounded, so that rows on it share their pull."""

    rounded: LossCode

    @property
    def code(self) -> LossCode:
        return self.rounded


def alpha_grid(task: Task, folds: list[Fold], n_alphas: int) -> Floats:
    """`n_alphas` values, evenly spaced in the logarithm and falling."""
    top = largest_alpha(task)
    if top == 0:  # no column helps at any alpha
        return np.geomspace(1, 1e-3, n_alphas)
    fold = max(
        folds, key=lambda fold: weight_of(task, fold.train) * bool(len(fold.test))
    )
    return np.geomspace(top, _smallest_alpha(task, fold, top), n_alphas)


def largest_alpha(task: Task) -> float:
    """The least alpha at which every penalised coefficient is 0, or nearly so."""
    largest = 0.0
    for k, problem in enumerate(task.problems()):
        if problem.loss.code.width == 0:
            code = NullModel(problem).smooth_code
            rounded = _Rounded(smoothing.narrowed(problem.loss.code, code.width * 1e-3))
            problem = task.problems(rounded)[k]
        at_outset = prospect(task, problem, outset(task, Solver(problem, task.key)))
        largest = max(largest, at_outset.largest_alpha)
    # A hair above, so that rounding lets no coefficient in.
    return largest * (1 + 1e-6)


def _smallest_alpha(task: Task, fold: Fold, top: float) -> float:
    path, alpha = Path(fold.training(task)), top
    training: list[float] = []
    held_out: list[float] = []
    for stride in range(_MOST_STRIDES):
        alpha = top * _STRIDE**stride
        solution = path.solve(alpha)
        prospects = [prospect(task, leg.problem, leg.last) for leg in path.legs]
        training.append(math.fsum(one.deviance for one in prospects))
        model = solution.coef[None], solution.intercept[None]
        held_out.append(float(mean_deviances(task, fold.test, *model)[0]))
        gain = max(one.gain for one in prospects)
        if stride >= 2 and (
            solution.failure
            or _is_flat(task, training, gain)
            or _overfits(training, held_out, gain, len(fold.test))
        ):
            break
    return alpha


def _explained(training: list[float]) -> float:
    return max(training[0] - training[-1], 1e-9 * training[0])


def _is_flat(task: Task, training: list[float], gain: float) -> bool:
    """Whether the last stride gave next to nothing, and no column promises more."""
    explained, left = _explained(training), training[-1]
    if task.loss.code.family in (Family.LOGISTIC, Family.HINGE) and (
        left <= 1e-3 * explained
    ):
        return True  # the classes are separated
    negligible = 1e-3 * min(explained, max(left, 0.1 * explained))
    return max(training[-2] - left, gain) <= negligible


def _overfits(
    training: list[float], held_out: list[float], gain: float, n_held_out: int
) -> bool:
    """Whether held-out rows suffer by more than chance, with no strong column left."""
    least = min(held_out)
    twice = least < held_out[-2] < held_out[-1]
    margin = 0.02 if twice else max(0.02, 2 / math.sqrt(n_held_out))
    suffers = held_out[-1] > least + margin * held_out[0]
    return suffers and gain <= 1e-2 * _explained(training)
