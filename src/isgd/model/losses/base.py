"""What every loss offers. The defaults suit a smooth loss of one margin."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from isgd._kernels.common import evaluate
from isgd.common.types import LARGEST, Array, Floats


class LossCode(NamedTuple):
    """A loss as the kernels know it; `family` is a member of losses.pxd's `Family`."""

    family: int
    power: float = 0.0  # a log link's variance is μ^power (1 + dispersion μ)
    lower: float = -math.inf
    upper: float = math.inf
    width: float = 1.0
    dispersion: float = 0.0


class Sums(NamedTuple):
    """Some rows' part of the mean loss and of its derivatives."""

    loss: float
    curvature: float
    gradient: Floats
    diagonal: Floats | None  # of the Hessian


class Labels(Protocol):
    """Weighted statistics of y and the offsets."""

    @property
    def label_mean(self) -> Floats: ...
    @property
    def offset_mean(self) -> float: ...
    @property
    def offset_max(self) -> float: ...


class Loss:
    """Pass a name, or an instance of a public subclass, as `loss=`."""

    name: ClassVar[str]
    label_range: ClassVar[tuple[float, float]] = (-LARGEST, LARGEST)
    label_rule: ClassVar[str] = "finite"

    n_outputs = 1  # margins of a row; with several, y is the index of a class
    is_quadratic = False
    is_piecewise = False  # its curvature jumps, so it is solved through `smoothed`
    takes_classes = False
    needs_classes = False  # its margin gives a class, but no mean or probability
    has_log_link = False
    has_units = False  # its margins are in the units of y
    has_dispersion = True  # its distribution leaves the scale of the variance free
    omits_constant = False  # a sweep's value exceeds ℓ by the label's least

    @property
    def code(self) -> LossCode:
        raise NotImplementedError

    @property
    def has_kink(self) -> bool:
        return self.code.width == 0

    def predict(self, margin: Floats) -> Floats:
        """The inverse link."""
        return margin

    def __call__(self, y: Floats, margin: Floats) -> Floats:
        """Each row's loss, from two float64 vectors."""
        values = np.empty(len(y))
        evaluate.losses(self.code, y, margin, values)
        return values

    def half_deviance(self, y: Floats, margin: Floats) -> Floats:
        """Each row's loss, less the least that its label allows."""
        values = np.empty(len(y))
        evaluate.half_deviances(self.code, y, margin, values)
        return values

    def perfect_total(self, y: Floats, weight: Floats | None) -> float:
        """The least weighted sum that a sweep can find for these labels."""
        values = np.zeros(len(y))
        evaluate.add_least_losses(self.code, y, values)
        return float(values.sum() if weight is None else values @ weight)

    def derivatives(self, y: Floats, margin: Floats) -> tuple[Floats, Floats]:
        """Each row's score −∂ℓ/∂u, and its curvature ∂²ℓ/∂u²."""
        score, curvature = np.empty((2, len(y)))
        evaluate.derivatives(self.code, y, margin, score, curvature)
        return score, curvature

    # Labels.

    def invalid_labels(self, y: Floats) -> Array | None:
        """Which labels within `label_range` it does not take, if there can be any."""
        return None

    def may_be_unexposed(self, y: Floats) -> Array:
        """Which rows have a loss of 0 at an offset of −∞, and so can be skipped."""
        return np.zeros(len(y), bool)

    def label_mean(self, y: Floats, weight: Floats | None, total: float) -> Floats:
        return np.array([(y.sum() if weight is None else y @ weight) / total])

    def learnable(self, train: Floats, test: Floats) -> Array:
        """Which `test` labels get a finite best constant from the `train` labels."""
        low, high = self.label_range
        at_an_end = train.min() == high or train.max() == low
        return np.full(len(test), not at_an_end)

    def separated(self, y: Floats, margin: Floats) -> bool:
        """Whether scaling up these margins would lower the loss for ever."""
        return False

    def for_classes(self, n_classes: int) -> "Loss":
        """The loss of class indices. Two classes need only one margin."""
        return self

    def parts(self) -> list[tuple["Loss", int | None]]:
        """Its independent problems: each one's loss, and its class if one is meant."""
        return [(self, None)]

    # For a stream that goes on from a fit, and knows only its mean label.

    def information(self, mean: Floats) -> Floats:
        """A row's expected curvature at this mean, for each output."""
        raise NotImplementedError

    def relative_variance(self, mean: float, mean_loss: float) -> float | None:
        """Roughly Var(y) / mean², or None if the link is not the log."""
        return None

    # For standard errors.

    def score_variance(self, margin: Floats) -> Floats:
        """At a dispersion of 1. For a likelihood, that is the expected curvature."""
        return np.ones(margin.shape)

    def runs_off(self, y: Floats, move: Floats) -> Array:
        """Which margins move by over ½ the way in which their loss falls for ever."""
        low, high = self.label_range
        return np.where(move < 0, y == low, y == high) & (np.abs(move) > 0.5)

    def with_density(self, y: Floats, margin: Floats) -> "Loss":
        """For a kink: the loss with a curvature, estimated from these rows."""
        raise NotImplementedError

    # For the solver.

    def best_constant(self, labels: Labels, at: Callable[[Floats], Sums]) -> Floats:
        """The best intercept, by damped Newton steps. `at` evaluates one."""
        intercept = self._first_constant(labels)
        for _ in range(100):
            step = self._constant_step(labels, at(intercept))
            if not np.abs(step).max() > 1e-9:
                break
            intercept = intercept + step
        return intercept

    def _first_constant(self, labels: Labels) -> Floats:
        raise NotImplementedError

    def _constant_step(self, labels: Labels, sums: Sums) -> Floats:
        """It never overshoots if |ℓ‴| ≤ ℓ″."""
        newton = -sums.gradient[0] / max(sums.curvature, 1e-300)
        return np.copysign(np.log1p(np.abs(newton)), newton)

    def smoothed(self, mean_loss: float) -> "Loss":
        """The loss, or a smooth version for residuals that have this mean loss."""
        return self

    def narrowed(self, smooth: "Loss", factor: float) -> "Loss":
        """A version that is closer to the loss than `smooth` is."""
        return self

    def dual_value(self, smooth: "Loss", y: Floats, margin: Floats) -> Floats:
        """Its lower bound at the scores of `smooth`; the difference is the *slack*."""
        return self(y, margin)

    def margin_scale(self, mean_loss: float) -> float:
        """A change of the margins that matters."""
        return 1.0

    def sweep(
        self,
        batch: Any,
        context: Any,
        theta: Floats,
        inverse: Floats | None,
        state: Any,
    ) -> Sums:
        """One read of the rows at θ, which fills in their `state`; see sweep.pyx."""
        coef, gradient = theta, np.zeros(theta.shape)
        if context.centre is not None:
            coef = theta.copy()
            coef[-1] -= context.centre @ theta[:-1]
        diagonal = None if inverse is None else np.zeros(len(theta))
        loss, curvature = batch.rows.sweep_kernel(
            batch, context, coef, inverse, gradient, diagonal, state
        )
        return Sums(loss, curvature, gradient, diagonal)

    def hessian(
        self, rows: Any, state: Any, chosen: Any, shares: Floats, basis: Floats | None
    ) -> Floats:
        """Σ share ℓ″ z z' over the `chosen` part of a design; see `Design.gram`."""
        shares = shares * state.curvatures[chosen.rows]
        return rows.gram(chosen, [shares], basis=basis)[0][0]
