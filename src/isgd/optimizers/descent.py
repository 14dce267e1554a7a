"""What the implicit and explicit optimizers share; scaling.pxi explains the state."""

import math
import sys
from collections.abc import Callable

import numpy as np

from isgd._kernels.common import scan
from isgd._kernels.optimizers import descent
from isgd.common.aligned import aligned_zeros
from isgd.common.types import ALL, Array, Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.model.losses import Loss
from isgd.optimizers.base import Optimizer
from isgd.optimizers.layout import (
    AT,
    longest_memory,
    most_renorms,
    n_past_scalings,
    plane_names,
)
from isgd.optimizers.learner import Learner, copy_at
from isgd.optimizers.rule import DescentRule
from isgd.saving.checks import require_indices


class Descent(Optimizer):
    _rule: DescentRule

    def _new_learner(self, n_columns: int, coef_init: Floats | None) -> Learner:
        return DescentLearner(self._rule, self._loss, n_columns, coef_init)

    def _strengths(self, learner: Learner) -> tuple[float, float]:
        return float(self.alpha) * float(self.l1_ratio), self._rule.l2


class DescentLearner(Learner):
    at, remedy = AT, "ImplicitSGD, which is stable at any rate"

    def __init__(
        self, rule: DescentRule, loss: Loss, n_columns: int, coef_init: Floats | None
    ) -> None:
        super().__init__(loss, n_columns, coef_init)
        self.rule, self.sweeps = rule, rule.eager
        self._names = names = plane_names(rule)
        self.scalars[[AT["weight_of_weight"], AT["velocity_of_velocity"]]] = 1
        self.columns = aligned_zeros(len(names), n_columns)
        n_renorms = n_past_scalings(rule, n_columns) if "stamp" in names else 0
        self.past_scalings = np.zeros((n_renorms, 6))
        # A batch that overflows this list sweeps all columns.
        self.touched = np.zeros(n_columns // 4 if "gradient" in names else 0, np.int64)
        if coef_init is not None:
            self.columns[0] = coef_init
        self._tallied = (0.0, 0.0)
        self.stepper = descent.Stepper(
            self.rule,
            self.loss.code,
            self.loss.label_range,
            self.scalars,
            self.columns,
            self._names,
            self.past_scalings,
            self.touched,
            np.empty_like(self.columns),  # its pages stay unused but for learn_one
        )

    def arrays(self) -> dict[str, Array]:
        arrays = {"scalars": self.scalars, "columns": self.columns}
        return arrays | {"ledger": self.past_scalings, "touched": self.touched}

    def check_indices(self) -> None:
        require_indices(
            "renorms", self.scalars[AT["renorms"]], len(self.past_scalings) or 1
        )
        names = self._names
        open_batch = self.scalars[[AT["batch_rows"], AT["n_touched"]]]
        require_indices("the batch", open_batch, 2**53 if "gradient" in names else 1)
        require_indices("touched", self.touched[self.touched != 0], self.n_columns)
        if "stamp" in names:
            stamps = self.columns[names.index("stamp")]
            require_indices(
                "a column's stamp", stamps[stamps != 0], self.scalar("renorms") + 1
            )

    def learn(self, batch: Batch, order: Integers | None, start: int, size: int) -> int:
        if start == 0:
            self._tallied = (self.scalar("loss_sum"), self.scalar("loss_rows"))
        return self.stepper.learn(batch, order, start, size)

    def finish_pass(self, batch: Batch, *, ends_epoch: bool) -> None:
        if ends_epoch or math.isinf(self.rule.batch_size):
            self.stepper.close_batch()
        self._refuse_overflow(batch.rows)
        if self.rule.implicit:
            return
        n_rows = max(self.scalar("loss_rows") - self._tallied[1], 1)
        mean_loss = (self.scalar("loss_sum") - self._tallied[0]) / n_rows
        if self.stepper.looks_blown_up(batch, mean_loss):
            self.refuse_blow_up(batch)

    def _refuse_overflow(self, rows: Design) -> None:
        """A column's last step of a pass shows in no later margin."""
        blank = ("stamp",) if self.scalar("batch_rows") else ("gradient", "stamp")
        changed = self._planes_but(*blank)
        # A scan of all columns is 16 times as quick as a look at each stored value's.
        if 16 * rows.n_stored < self.n_columns and self._stays_lazy(rows):
            changed = copy_at(changed, rows.touched_columns(), axis=1)
        for values in (changed, self.scalars[: AT["loss_sum"]]):
            if scan.first_outside(values, -sys.float_info.max, sys.float_info.max) < 0:
                continue
            if self.rule.implicit:
                raise ValueError(
                    "The weights overflowed. Scale X and y, or lower learning_rate."
                )
            raise self.divergence("the weights overflowed")

    def overflow_error(self, row: int) -> Exception:
        if self.rule.implicit:
            return ValueError(
                f"Row {row} of X or y is so large that its step overflows."
            )
        return self.divergence(f"the margin of row {row} overflowed")

    def _planes_but(self, *last: str) -> Floats:
        return self.columns[: sum(name not in last for name in self._names)]

    def checkpoint(self, rows: Design) -> Callable[[], None]:
        n_touched, renorms = int(self.scalar("n_touched")), int(self.scalar("renorms"))
        scalars = self.scalars.copy()
        # Until a renormalisation, the stamps are zeros that nothing has touched.
        planes = self.columns if renorms else self._planes_but("stamp")
        touched = self.touched[: n_touched + rows.n_stored].copy()
        changing: slice | Integers = ALL
        oldest = 0
        if self._stays_lazy(rows):
            changing = rows.touched_columns()
            if n_touched:
                changing = np.r_[changing, touched[:n_touched]]
            oldest = int(max(renorms - longest_memory(self.rule), 0))
        columns = copy_at(planes, changing, axis=1)
        past_scalings = self.past_scalings[oldest : renorms + 1].copy()

        def undo() -> None:
            self.scalars[:] = scalars
            self.columns[len(planes) :, changing] = 0
            planes[:, changing] = columns
            self.past_scalings[oldest : renorms + 1] = past_scalings
            self.past_scalings[renorms + 1 :] = 0
            self.touched[: len(touched)] = touched

        return undo

    def _stays_lazy(self, rows: Design) -> bool:
        """Whether a pass will change few columns besides those of the open batch."""
        rule = self.rule
        if rule.eager or not rows.touches_few(int(self.scalar("n_touched"))):
            return False
        if not len(self.past_scalings):
            return True
        decay = rule.l2 * rule.rate_scale / (1 + rule.rate_shift) ** rule.rate_power
        if decay >= 1 and not rule.implicit:
            return False
        return self.scalar("renorms") + most_renorms(rule, decay, rows.n_rows) < len(
            self.past_scalings
        )

    def read(self, columns: Integers | slice = ALL) -> tuple[Floats, float]:
        if not isinstance(columns, slice):
            coef = np.empty(len(columns))
            return coef, self.stepper.read(columns, 0, coef)
        start, stop, _ = columns.indices(self.n_columns)
        coef = np.empty(stop - start)
        return coef, self.stepper.read(None, start, coef)

    @property
    def rate(self) -> float:
        return self.scalar("rate")
