"""The state of the implicit and explicit rules; units.pxi explains it."""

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
from isgd.exceptions import DivergenceError
from isgd.model.losses import Loss
from isgd.optimizers.blow_up import BLOW_UP, mean_deviance
from isgd.optimizers.layout import (
    AT,
    SCALARS,
    ledger_length,
    longest_memory,
    most_eras,
    plane_names,
)
from isgd.optimizers.learner import Learner, copy_at
from isgd.optimizers.rule import DescentRule
from isgd.saving.checks import require_indices


class DescentLearner(Learner):
    def __init__(
        self, rule: DescentRule, loss: Loss, n_columns: int, coef_init: Floats | None
    ) -> None:
        self.rule, self.loss, self.n_columns = rule, loss, n_columns
        self.sweeps = rule.eager
        self._names = names = plane_names(rule, loss, n_columns)
        self.scalars = np.zeros(len(SCALARS))
        self.scalars[[AT["weight_of_weight"], AT["velocity_of_velocity"]]] = 1
        self.columns = aligned_zeros(len(names), n_columns)
        n_eras = ledger_length(rule, n_columns) if "era" in names else 0
        self.ledger = np.zeros((n_eras, 6))
        # A batch that overflows this list sweeps all columns.
        self.touched = np.zeros(n_columns // 4 if "gradient" in names else 0, np.int64)
        if coef_init is not None:
            self.columns[0] = coef_init
        self.coef_init = None if coef_init is None else coef_init.copy()
        self._tallied = (0.0, 0.0)
        self._stepper = descent.Stepper(
            self.rule,
            self.loss.code,
            self.loss.label_range,
            self.scalars,
            self.columns,
            self._names,
            self.ledger,
            self.touched,
            np.empty_like(self.columns),  # its pages stay unused but for learn_one
        )

    def arrays(self) -> dict[str, Array]:
        names = ("scalars", "columns", "ledger", "touched")
        return {name: getattr(self, name) for name in names}

    def check_indices(self) -> None:
        require_indices("era", self.scalars[AT["era"]], len(self.ledger) or 1)
        names = self._names
        open_batch = self.scalars[[AT["batch_rows"], AT["n_touched"]]]
        require_indices("the batch", open_batch, 2**53 if "gradient" in names else 1)
        require_indices("touched", self.touched[self.touched != 0], self.n_columns)
        if "era" in names:
            eras = self.columns[names.index("era")]
            require_indices("a column's era", eras[eras != 0], self._get("era") + 1)

    def _get(self, name: str) -> float:
        return float(self.scalars[AT[name]])

    def learn(self, batch: Batch, order: Integers | None, start: int, size: int) -> int:
        if start == 0:
            self._tallied = (self._get("loss_sum"), self._get("loss_rows"))
        return self._stepper.learn(batch, order, start, size)

    def learn_one(self, x: object, y: float) -> bool:
        return self._stepper.learn_one(x, y)

    def finish_pass(self, batch: Batch, *, ends_epoch: bool) -> None:
        if ends_epoch or math.isinf(self.rule.batch_size):
            self._stepper.close_batch()
        self._refuse_overflow(batch.rows)
        if self.rule.implicit:
            return
        n_rows = max(self._get("loss_rows") - self._tallied[1], 1)
        mean_loss = (self._get("loss_sum") - self._tallied[0]) / n_rows
        if self._stepper.looks_blown_up(batch, mean_loss):
            self._refuse_blow_up(batch)

    def _refuse_overflow(self, rows: Design) -> None:
        """A column's last step of a pass shows in no later margin."""
        blank = ("era",) if self._get("batch_rows") else ("gradient", "era")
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
            raise self._divergence("the weights overflowed")

    def _refuse_blow_up(self, batch: Batch) -> None:
        loss = mean_deviance(self.loss, batch, *self.read())
        usual = [
            self._get("null_loss_sum") / self._get("null_loss_rows"),
            mean_deviance(self.loss, batch, None, 0.0),
        ]
        if self.coef_init is not None:
            usual.append(mean_deviance(self.loss, batch, self.coef_init, 0.0))
        if not loss <= BLOW_UP * max(usual):
            raise self._divergence(f"the loss rose from {max(usual):.3g} to {loss:.3g}")

    def _divergence(self, symptom: str) -> DivergenceError:
        return DivergenceError(
            f"The steps diverged: {symptom}. Lower learning_rate, scale the columns, "
            "or use ImplicitSGD, which is stable at any rate."
        )

    def overflow_error(self, row: int) -> Exception:
        if self.rule.implicit:
            return ValueError(
                f"Row {row} of X or y is so large that its step overflows."
            )
        return self._divergence(f"the margin of row {row} overflowed")

    def _planes_but(self, *last: str) -> Floats:
        return self.columns[: sum(name not in last for name in self._names)]

    def checkpoint(self, rows: Design) -> Callable[[], None]:
        n_touched, era = int(self._get("n_touched")), int(self._get("era"))
        scalars = self.scalars.copy()
        # Until an era ends, its plane holds zeros that nothing has touched.
        planes = self.columns if era else self._planes_but("era")
        touched = self.touched[: n_touched + rows.n_stored].copy()
        changing: slice | Integers = ALL
        first_era = 0
        if self._stays_lazy(rows):
            changing = rows.touched_columns()
            if n_touched:
                changing = np.r_[changing, touched[:n_touched]]
            first_era = int(max(era - longest_memory(self.rule), 0))
        columns = copy_at(planes, changing, axis=1)
        ledger = self.ledger[first_era : era + 1].copy()

        def undo() -> None:
            self.scalars[:] = scalars
            self.columns[len(planes) :, changing] = 0
            planes[:, changing] = columns
            self.ledger[first_era : era + 1] = ledger
            self.ledger[era + 1 :] = 0
            self.touched[: len(touched)] = touched

        return undo

    def _stays_lazy(self, rows: Design) -> bool:
        """Whether a pass will change few columns besides those of the open batch."""
        rule = self.rule
        if rule.eager or not rows.touches_few(int(self._get("n_touched"))):
            return False
        if not len(self.ledger):
            return True
        decay = rule.l2 * rule.rate_scale / (1 + rule.rate_shift) ** rule.rate_power
        if decay >= 1 and not rule.implicit:
            return False
        return self._get("era") + most_eras(rule, decay, rows.n_rows) < len(self.ledger)

    def read(self, columns: Integers | slice = ALL) -> tuple[Floats, float]:
        if not isinstance(columns, slice):
            coef = np.empty(len(columns))
            return coef, self._stepper.read(columns, 0, coef)
        start, stop, _ = columns.indices(self.n_columns)
        coef = np.empty(stop - start)
        return coef, self._stepper.read(None, start, coef)

    @property
    def n_updates(self) -> int:
        return int(self._get("n_updates"))

    def tally(self) -> tuple[float, float] | None:
        if not (n_rows := self._get("loss_rows")):
            return None
        return self._get("loss_sum") / n_rows, self._get("rate")

    def clear_tally(self) -> None:
        self.scalars[[AT["loss_sum"], AT["loss_rows"]]] = 0
