"""A model that learns rows as they come."""

import math
import threading
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from isgd import _options, _validation
from isgd._kernels import scan, stream
from isgd._margins import margins_by_need
from isgd._types import ALL, Batch, Floats, Integers, LossCode, Rows
from isgd.exceptions import DivergenceError
from isgd.losses import Family
from isgd.saving.checks import require_finite, saved_array
from isgd.stream.state import Rule, State

# Below these limits no sum of squares or products overflows.
LARGEST_VALUE = 1e100
LARGEST_WEIGHT_RATIO = 1e60


class Stream:
    """With several outputs, y is a class index: softmax, or one-vs-rest for hinge."""

    def __init__(self, rule: Rule, state: State) -> None:
        self.rule, self.state = rule, state
        self.n_columns, self.n_outputs = state.table.shape[:2]
        # The kernel releases the GIL while the table holds its bookmarks.
        self._lock = threading.Lock()
        self._coef: Floats | None = None

    def check(self, batch: Batch, names: Sequence[object] | None = None) -> None:
        """Refuse what `learn` could not finish, as it keeps no copy to go back to."""
        rows, y, weight, offset = batch
        values = rows.values.reshape(-1)[0 if rows.starts is None else rows.starts[0] :]
        too_large = "too large for partial_fit. Rescale it"
        for name, array in (
            ("X", values[: rows.n_stored]),
            ("y", y),
            ("offset", offset),
        ):
            if array is None:
                continue
            bad = scan.first_outside(array, -LARGEST_VALUE, LARGEST_VALUE)
            if bad >= 0:
                _validation.refuse_non_finite(rows, names)
                if name == "X" and rows.starts is not None:
                    row = (
                        int(rows.starts.searchsorted(bad + rows.starts[0], "right")) - 1
                    )
                else:
                    row = bad // (array.size // rows.n_rows)
                raise ValueError(
                    f"{name} has {array.flat[bad]:g} at row {row}, {too_large}."
                )
        if self.n_outputs > 1 and scan.first_outside(y, 0, self.n_outputs - 1) >= 0:
            raise ValueError(f"y must be a class index below {self.n_outputs}.")
        if weight is not None and len(weight):
            first = self.state.totals["weight_unit"] or weight[(weight > 0).argmax()]
            bad = scan.first_outside(weight, 0, float(first) * LARGEST_WEIGHT_RATIO)
            if bad >= 0:
                raise ValueError(
                    f"sample_weight at row {bad} is over {LARGEST_WEIGHT_RATIO:g} "
                    "times the first weight of the stream."
                )

    def learn(self, batch: Batch) -> Floats:
        """Learn a batch that has passed `check`. Ctrl-C stops it between two rows.

        Returns the reported model's margins from just before each row was learned,
        offset included. Rows of weight 0 have zeros.
        """
        n_rows = batch.rows.n_rows
        shape = (n_rows, self.n_outputs) if self.n_outputs > 1 else n_rows
        margins = np.zeros(shape)
        with self._lock:
            self._coef = None
            stream.learn(self.rule, self.state, batch, margins)
        return margins

    def coef(self, columns: Integers | slice = ALL) -> Floats:
        """Shape (outputs, columns). All of them cost O(columns) once after a batch."""
        listed = None if isinstance(columns, slice) else columns
        with self._lock:
            if self._coef is not None:
                return self._coef if listed is None else self._coef.take(listed, axis=1)
            size = self.n_columns if listed is None else len(listed)
            coef = np.empty((self.n_outputs, size))
            stream.coefficients(self.rule, self.state, listed, coef)
            _refuse_overflow(coef)
            if listed is None:
                coef.flags.writeable = False  # a write would not reach the state
                self._coef = coef
        return coef

    def intercept(self) -> Floats:
        intercept = np.empty(self.n_outputs)
        with self._lock:
            stream.intercepts(self.rule, self.state, intercept)
        _refuse_overflow(intercept)
        return intercept

    def margins(
        self, rows: Rows, offset: Floats | None, names: Sequence[object] | None
    ) -> Floats:
        return margins_by_need(rows, self.coef, self.intercept(), offset, names)

    @property
    def n_rows(self) -> int:
        """Of positive weight, those of a fit that it continues included."""
        return int(self.state.totals["rows"])

    @property
    def progressive_loss(self) -> float:
        totals = self.state.totals
        return totals["loss"] / totals["scored"] if totals["scored"] else math.nan

    def adopt(self, rule: Rule, coef: Floats, intercept: Floats) -> None:
        """Go on from this model and rule, as if the rows so far had led here."""
        with self._lock:
            self.rule, self._coef = rule, None
            stream.adopt(rule, self.state, coef, intercept * rule.fit_intercept)

    def snapshot(self) -> dict[str, Any]:
        """A copy, so that another thread may go on learning."""
        rule = self.rule._asdict() | {"loss": [float(x) for x in self.rule.loss]}
        with self._lock:
            return {"rule": rule, **self.state.snapshot()}

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> Self:
        state, given = State.restore(snapshot), snapshot["rule"]
        family, *terms = given["loss"]
        factors = given["factors"]
        if factors is not None:
            factors = saved_array("factors", factors, (len(state.table),)).copy()
            require_finite("factors", factors)
        rule = Rule(
            LossCode(Family(family), *map(float, terms)),
            _options.flag("fit_intercept", given["fit_intercept"]),
            _options.number("l1", given["l1"]),
            _options.number("l2", given["l2"]),
            _options.flag("fading", given["fading"]),
            _options.flag("scaled", given["scaled"]),
            factors,
        )
        return cls(rule, state)


def _refuse_overflow(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise DivergenceError(
            "The stream's sums overflowed, as its values span too many orders of "
            "magnitude. Rescale X, y or sample_weight and start again."
        )
