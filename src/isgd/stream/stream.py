"""A model that learns rows as they come."""

import math
import threading
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from isgd._kernels.common import scan
from isgd._kernels.stream import stream
from isgd.common import checks
from isgd.common.types import ALL, Floats, Integers
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.data.margins import checked_margins
from isgd.exceptions import DivergenceError
from isgd.model.losses import LossCode
from isgd.saving.checks import require_finite, saved_array
from isgd.stream.state import Field, Rule, State

# Below these limits no sum of squares or products overflows.
LARGEST_VALUE = 1e100
LARGEST_WEIGHT_RATIO = 1e60


class Stream:
    """With several outputs, y is a class index: softmax, or one-vs-rest for hinge."""

    def __init__(self, rule: Rule, state: State) -> None:
        self.rule, self.state = rule, state
        self.n_columns, self.n_outputs = state.table.shape[:2]
        # The kernel releases the GIL while the table is half written.
        self._lock = threading.Lock()
        self.learner = stream.Learner(rule, state)
        self._coef: Floats | None = None
        self._coef_rows = 0

    def check(self, batch: Batch, names: Sequence[object] | None = None) -> None:
        """Refuse what `learn` could not finish, as it keeps no copy to go back to."""
        rows, y, weight, offset = batch
        if found := rows.first_outside(LARGEST_VALUE):
            validation.refuse_non_finite(rows, names)
            raise _too_large("X", found[2], found[0])
        for name, part in (("y", y), ("offset", offset)):
            if part is None:
                continue
            if (bad := scan.first_outside(part, -LARGEST_VALUE, LARGEST_VALUE)) >= 0:
                raise _too_large(name, part.flat[bad], bad // part[0].size)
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
            self.learner.learn(batch, margins)
        return margins

    def coef(self, columns: Integers | slice = ALL) -> Floats:
        """Shape (outputs, columns). All of them cost O(columns) once after a batch."""
        listed = None if isinstance(columns, slice) else columns
        with self._lock:
            if self._coef is not None and self._coef_rows == self.n_rows:
                return self._coef if listed is None else self._coef.take(listed, axis=1)
            size = self.n_columns if listed is None else len(listed)
            coef = np.empty((self.n_outputs, size))
            stream.coefficients(self.rule, self.state, listed, coef)
            _refuse_overflow(coef)
            if listed is None:
                coef.flags.writeable = False  # a write would not reach the state
                self._coef, self._coef_rows = coef, self.n_rows
        return coef

    def intercept(self) -> Floats:
        intercept = np.empty(self.n_outputs)
        with self._lock:
            stream.intercepts(self.rule, self.state, intercept)
        _refuse_overflow(intercept)
        return intercept

    def margins(
        self, rows: Design, offset: Floats | None, names: Sequence[object] | None
    ) -> Floats:
        return checked_margins(rows, self.coef, self.intercept(), offset, names)

    @property
    def n_rows(self) -> int:
        """Of positive weight, those of a fit that it continues included."""
        return int(self.state.totals["rows"])

    @property
    def progressive_loss(self) -> float:
        totals = self.state.totals
        return totals["loss"] / totals["scored"] if totals["scored"] else math.nan

    def variances(self) -> Floats:
        """Of each column."""
        weight, table = self.state.totals["weight"], self.state.table[:, 0]
        scatter = table[:, Field.SQUARES] - table[:, Field.TOTAL] ** 2 / weight
        return np.maximum(scatter, 0) / weight

    def ridge(self) -> tuple[Floats, Floats]:
        """Each column's l2, and its squared scale: variance over share of non-zeros."""
        rule, totals, table = self.rule, self.state.totals, self.state.table[:, 0]
        weight, present = totals["weight"], np.maximum(table[:, Field.PRESENT], 1e-300)
        squared_scale = self.variances() * weight / present
        l2 = np.full(len(table), rule.l2)
        if rule.fading:
            l2 = squared_scale / max(weight * totals["weight_unit"], totals["rows"])
        elif rule.scaled:
            l2 *= squared_scale
        return l2 if rule.factors is None else l2 * rule.factors, squared_scale

    def adopt(self, rule: Rule, coef: Floats, intercept: Floats) -> None:
        """Go on from this model and rule, as if the rows so far had led here."""
        with self._lock:
            self.rule, self._coef = rule, None
            stream.adopt(rule, self.state, coef, intercept * rule.fit_intercept)
            self.learner = stream.Learner(rule, self.state)

    def widened(self, places: Integers, size: int, later: Rule) -> "Stream":
        """With new columns, which take their penalty factors from a `later` rule."""
        rule = self.rule
        if rule.factors is not None:
            factors = np.ones(size) if later.factors is None else later.factors.copy()
            factors[places] = rule.factors
            rule = rule._replace(factors=factors)
        with self._lock:
            return Stream(rule, self.state.widened(places, size))

    def selected(self, columns: Integers) -> "Stream":
        """With these columns, in this order. No row has held the others."""
        rule = self.rule
        if rule.factors is not None:
            rule = rule._replace(factors=rule.factors[columns])
        with self._lock:
            return Stream(rule, self.state.selected(columns))

    def snapshot(self) -> dict[str, Any]:
        """A copy, so that another thread may go on learning."""
        code = self.rule.loss  # a dispersion of 0 is not stored
        terms = [float(term) for term in (code if code.dispersion else code[:-1])]
        rule = self.rule._asdict() | {"loss": terms}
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
            LossCode(checks.whole("family", int(family), low=0), *map(float, terms)),
            checks.flag("fit_intercept", given["fit_intercept"]),
            checks.number("l1", given["l1"]),
            checks.number("l2", given["l2"]),
            checks.flag("fading", given["fading"]),
            checks.flag("scaled", given["scaled"]),
            factors,
        )
        return cls(rule, state)


def _too_large(name: str, value: float, row: int) -> ValueError:
    return ValueError(
        f"{name} has {value:g} at row {row}, too large for partial_fit. Rescale it."
    )


def _refuse_overflow(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise DivergenceError(
            "The stream's sums overflowed, as its values span too many orders of "
            "magnitude. Rescale X, y or sample_weight and start again."
        )
