"""Follow the regularised leader, with a rate for each column."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from isgd._kernels.optimizers import ftrl
from isgd.common import checks
from isgd.common.checks import given_options
from isgd.common.types import ALL, Array, Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.model.losses import Loss
from isgd.optimizers.base import Optimizer
from isgd.optimizers.learner import BLOW_UP, Learner, copy_at

SCALARS = (
    "n_updates",
    "intercept",
    "intercept_z",
    "intercept_root",
    "loss_sum",
    "loss_rows",
    "null_loss_sum",
    "null_loss_rows",
)
_AUDIT_ROWS = 64


class FTRLRule(NamedTuple):
    rate: float
    beta: float
    l1: float
    l2: float
    fit_intercept: bool


class FTRL(Optimizer):
    """FTRL-Proximal (McMahan et al. 2013), whose `l1` gives exact zeros.

    With α = `learning_rate` and a row's gradient g, each column keeps two sums:

        z ← z + g − w (√(n + g²) − √n) / α        n ← n + g²
        w = −sgn(z) max(0, |z| − l1) / ((β + √n) / α + l2)

    Parameters
    ----------
    loss : str or loss
        As for `ImplicitSGD`.
    learning_rate : float
        α.
    beta : float
        β, which tempers a column's first steps.
    l1, l2 : float
        Penalties on the sum of the losses, so `objective` divides them by `n_updates_`.
    fit_intercept : bool
        Whether to learn b, by the same rule with no penalty.

    Examples
    --------
    >>> model = FTRL("squared_error", 1.0, l1=0.5, fit_intercept=False)
    >>> model.fit([[1.0, 0.1]], [1.0]).coef_
    array([0.25, 0.  ])
    """

    def __init__(
        self,
        loss: str | Loss,
        learning_rate: float,
        *,
        beta: float = 1.0,
        l1: float = 0.0,
        l2: float = 0.0,
        fit_intercept: bool = True,
    ) -> None:
        super().__init__(loss, **given_options(locals()))
        self._rule = FTRLRule(
            checks.number("learning_rate", learning_rate, 1e-100, 1e100, "[]"),
            checks.number("beta", beta),
            checks.number("l1", l1),
            checks.number("l2", l2),
            checks.flag("fit_intercept", fit_intercept),
        )

    def _new_learner(self, n_columns: int, coef_init: Floats | None) -> Learner:
        return FTRLLearner(self._rule, self._loss, n_columns, coef_init)

    def _strengths(self, learner: Learner) -> tuple[float, float]:
        n_updates = max(learner.n_updates, 1)
        return self._rule.l1 / n_updates, self._rule.l2 / n_updates


class FTRLLearner(Learner):
    at: ClassVar = {name: position for position, name in enumerate(SCALARS)}
    remedy = "an estimator's partial_fit, which needs neither"

    def __init__(
        self, rule: FTRLRule, loss: Loss, n_columns: int, coef_init: Floats | None
    ) -> None:
        super().__init__(loss, n_columns, coef_init)
        self.rule = rule
        self.coef, self.sums = np.zeros(n_columns), np.zeros((n_columns, 2))
        if coef_init is not None:
            precision = rule.beta / rule.rate + rule.l2
            if not precision:
                raise ValueError("coef_init needs beta or l2 above 0.")
            self.coef[:] = coef_init
            self.sums[:, 0] = -precision * coef_init - rule.l1 * np.sign(coef_init)
        self.stepper = ftrl.Stepper(
            rule, loss.code, loss.label_range, self.scalars, self.coef, self.sums
        )

    def start_intercept(self, intercept: float) -> None:
        super().start_intercept(intercept)
        self.scalars[self.at["intercept_z"]] = (
            -intercept * self.rule.beta / self.rule.rate
        )

    def arrays(self) -> dict[str, Array]:
        return {"scalars": self.scalars, "coef": self.coef, "sums": self.sums}

    def finish_pass(self, batch: Batch, *, ends_epoch: bool) -> None:
        last = batch.between(max(batch.rows.n_rows - _AUDIT_ROWS, 0), batch.rows.n_rows)
        if not (len(last.y) and (last.weight is None or last.weight.any())):
            return
        null = self.mean_deviance(last, None)
        self.scalars[self.at["null_loss_sum"]] += null * len(last.y)
        self.scalars[self.at["null_loss_rows"]] += len(last.y)
        loss = self.mean_deviance(last, self.coef, self.scalar("intercept"))
        if not loss <= BLOW_UP * max(null, self.null_loss):
            self.refuse_blow_up(batch)

    def checkpoint(self, rows: Design) -> Callable[[], None]:
        changing = rows.touched_columns()
        scalars = self.scalars.copy()
        coef, sums = copy_at(self.coef, changing), copy_at(self.sums, changing)

        def undo() -> None:
            self.scalars[:] = scalars
            self.coef[changing], self.sums[changing] = coef, sums

        return undo

    def read(self, columns: Integers | slice = ALL) -> tuple[Floats, float]:
        return copy_at(self.coef, columns), self.scalar("intercept")

    @property
    def rate(self) -> float:
        return self.rule.rate
