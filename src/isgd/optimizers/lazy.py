"""The state of the implicit and explicit rules; weights.pxi explains it."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from isgd._aligned import aligned_zeros
from isgd._kernels import descent, scan
from isgd._types import Array, Batch, Floats, Integers, Rows
from isgd.exceptions import DivergenceError
from isgd.losses import Loss
from isgd.optimizers.blow_up import BLOW_UP, mean_deviance
from isgd.optimizers.learner import Learner
from isgd.optimizers.rule import Rule
from isgd.saving.checks import require_indices

SCALARS = (
    "n_updates",
    "rate",
    "intercept",
    "intercept_sum",
    "intercept_gradient",
    "intercept_velocity",
    "scale",
    "scale_sum",
    "l1_total",
    "truncation_total",
    "era",
    "batch_rows",
    "n_touched",
    "loss_sum",
    "loss_rows",
    "null_loss_sum",
    "null_loss_rows",
)
_AT = {name: position for position, name in enumerate(SCALARS)}


def _plane_names(rule: Rule) -> tuple[str, ...]:
    needed = {
        "weight": True,
        "sum": rule.average,
        "l1_paid": rule.cumulative_l1,
        "truncation_paid": rule.period,
        "era": rule.l2 and not rule.eager,
        "gradient": rule.batch_size > 1 or rule.momentum,
        "velocity": rule.momentum,
    }
    return tuple(name for name, is_needed in needed.items() if is_needed)


class LazyLearner(Learner):
    def __init__(
        self, rule: Rule, loss: Loss, n_columns: int, coef_init: Floats | None
    ) -> None:
        self.rule, self.loss, self.n_columns = rule, loss, n_columns
        self.sweeps = rule.eager
        names = _plane_names(rule)
        self.scalars = np.zeros(len(SCALARS))
        self.scalars[_AT["scale"]] = 1
        self.columns = aligned_zeros(len(names), n_columns)
        # Either list sweeps all columns when full, so its length spreads that cost.
        self.ledger = np.zeros((n_columns // 16 + 1 if "era" in names else 0, 2))
        self.touched = np.zeros(n_columns // 4 if "gradient" in names else 0, np.int64)
        if coef_init is not None:
            self.columns[0] = coef_init
        self.coef_init = None if coef_init is None else coef_init.copy()
        self._tallied = (0.0, 0.0)
        self._bind()

    def _bind(self) -> None:
        self._stepper = descent.Stepper(
            self.rule,
            self.loss.code,
            self.loss.label_range,
            self.scalars,
            self.columns,
            _plane_names(self.rule),
            self.ledger,
            self.touched,
            np.empty_like(self.columns),  # its pages stay unused but for learn_one
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: kept for name, kept in vars(self).items() if name != "_stepper"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The kernels write to these, and a loader may hand over read-only maps.
        for name in self.arrays():
            setattr(self, name, np.array(state[name]))
        self._bind()

    def arrays(self) -> dict[str, Array]:
        names = ("scalars", "columns", "ledger", "touched")
        return {name: getattr(self, name) for name in names}

    def check_indices(self) -> None:
        require_indices("era", self.scalars[_AT["era"]], len(self.ledger) + 1)
        names = _plane_names(self.rule)
        open_batch = self.scalars[[_AT["batch_rows"], _AT["n_touched"]]]
        require_indices("the batch", open_batch, 2**53 if "gradient" in names else 1)
        require_indices("touched", self.touched, self.n_columns)
        if "era" in names:
            eras = self.columns[names.index("era")]
            require_indices("a column's era", eras, self._get("era") + 1)

    def _get(self, name: str) -> float:
        return float(self.scalars[_AT[name]])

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

    def _refuse_overflow(self, rows: Rows) -> None:
        """A column's last step of a pass shows in no later margin."""
        changed = self.columns
        if rows.columns is not None and self._stays_lazy(rows):
            changed = changed.take(rows.columns, axis=1)
        for values in (changed, self.scalars[: _AT["loss_sum"]]):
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

    def checkpoint(self, rows: Rows) -> Callable[[], None]:
        n_touched = int(self._get("n_touched"))
        scalars = self.scalars.copy()
        touched = self.touched[: n_touched + rows.n_stored].copy()
        changing: slice | Integers = slice(None)
        eras = slice(None)
        if rows.columns is not None and self._stays_lazy(rows):
            changing = np.concatenate([rows.columns, touched[:n_touched]])
            eras = slice(era := int(self._get("era")), era + rows.n_rows)
        columns = np.array(self.columns[:, changing])
        ledger = self.ledger[eras].copy()

        def undo() -> None:
            self.scalars[:] = scalars
            self.columns[:, changing] = columns
            self.ledger[eras] = ledger
            self.touched[: len(touched)] = touched

        return undo

    def _stays_lazy(self, rows: Rows) -> bool:
        """Whether a pass will change few columns besides those of the open batch."""
        rule = self.rule
        first_rate = rule.rate_scale / (1 + rule.rate_shift) ** rule.rate_power
        return not (
            rule.eager
            or rows.n_stored + self._get("n_touched") >= self.n_columns // 4
            or (rule.l2 and self._get("era") + rows.n_rows >= len(self.ledger))
            or (not rule.implicit and first_rate * rule.l2 >= 1)
        )

    def read(self, columns: Integers | None = None) -> tuple[Floats, float]:
        coef = np.empty(self.n_columns if columns is None else len(columns))
        return coef, self._stepper.read(columns, coef)

    @property
    def n_updates(self) -> int:
        return int(self._get("n_updates"))

    def tally(self) -> tuple[float, float] | None:
        if not (n_rows := self._get("loss_rows")):
            return None
        return self._get("loss_sum") / n_rows, self._get("rate")

    def clear_tally(self) -> None:
        self.scalars[[_AT["loss_sum"], _AT["loss_rows"]]] = 0
