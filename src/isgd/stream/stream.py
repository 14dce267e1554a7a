"""A model that learns rows as they come."""

import math
import threading
import warnings
from collections.abc import Sequence
from numbers import Real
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
from isgd.exceptions import DivergenceError, DriftWarning
from isgd.model.losses import LossCode, as_loss
from isgd.saving.checks import require_finite, saved_array
from isgd.stream.state import CENTRE, PRESENT, SQUARES, TOTAL, Rule, State

# Below these limits no sum of squares or products overflows.
LARGEST_VALUE = 1e100
LARGEST_WEIGHT_RATIO = 1e60
SQUARES_LOSS = as_loss("squared_error").code
HINGE = as_loss("hinge").code.family


class Stream:
    """With several outputs, y is a class index: softmax, or one-vs-rest for hinge."""

    def __init__(self, rule: Rule, state: State) -> None:
        self.rule, self.state = rule, state
        self.n_columns, self.n_outputs = len(state.table), len(state.intercepts)
        if not state.totals["rows"] and not state.n_slots and self._may_be_narrow():
            state.start_narrow()
        # The kernel releases the GIL while the table is half written.
        self._lock = threading.Lock()
        self.learner = stream.Learner(rule, state)
        self._coef: Floats | None = None
        self._coef_rows = 0

    def _may_be_narrow(self) -> bool:
        """The step in the Hessian is for one output, some curvature and no lasso."""
        rule = self.rule
        return self.n_outputs == 1 and not rule.l1 and rule.loss.family != HINGE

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
            self.learner.coefficients(listed, coef)
            _refuse_overflow(coef)
            if listed is None:
                coef.flags.writeable = False  # a write would not reach the state
                self._coef, self._coef_rows = coef, self.n_rows
        return coef

    def intercept(self) -> Floats:
        intercept = np.empty(self.n_outputs)
        with self._lock:
            self.learner.intercepts(intercept)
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
        return self._mean_loss(slice(1))

    @property
    def recent_loss(self) -> float:
        return self._mean_loss(slice(1, 3))

    def _mean_loss(self, windows: slice) -> float:
        totals = self.state.totals
        weight = float(totals["scored"][windows].sum())
        return float(totals["losses"][windows].sum()) / weight if weight else math.nan

    @property
    def has_followed_drift(self) -> bool:
        return bool(self.state.totals["has_followed"])

    @property
    def favours_recent_rows(self) -> bool:
        if self.rule.half_life is None:
            return bool(self.state.blend["following"])
        return self.rule.half_life < math.inf

    @property
    def n_narrow_rows(self) -> int:
        """The first rows, whose sums the Hessian holds."""
        return 0 if self.state.hessian is None else int(self.state.hessian["rows"])

    def narrow_sums(self, columns: Integers) -> tuple[list[Floats], Floats]:
        """The fields of `SandwichSums` and their centres, 0 but for these columns."""
        hessian, size = self.state.hessian, self.n_columns + 1
        if hessian["held_weight"]:  # a copy that turns wide adds that row to its sums
            (copy := self.selected(np.arange(self.n_columns))).learner.widen()
            return copy.narrow_sums(columns)
        places = np.append(self.n_columns, self.state.members[1:])
        slots = np.append(0, np.flatnonzero(np.isin(places, columns)))
        places, growth = places[slots], float(hessian["growth"]) or 1.0
        sums = []
        for name in ("bread", "meat", "target", "cross", "score_sum"):
            power = 2 if name in ("meat", "cross") else 1
            own = hessian[name][np.ix_(*[slots] * hessian[name].ndim)] / growth**power
            if own.ndim == 2:
                own = np.tril(own) + np.tril(own, -1).T
            sums.append(np.zeros([size] * own.ndim))
            sums[-1][np.ix_(*[places] * own.ndim)] = own
        sums[2] += sums[0][-1] * hessian["origin"]
        shares = [hessian["shares"] / growth, hessian["squared_shares"] / growth**2]
        centre = np.zeros(size)
        centre[places] = self.state.slot_scales()[slots, CENTRE]
        return [*sums, np.array(shares)], centre[:-1]

    def variances(self) -> Floats:
        """Of each column. Late rows count most, unless the Hessian has them all."""
        state, size = self.state, self.state.n_slots
        variances = self._scatters() / state.totals["weight"]
        if size and self.rule.fit_intercept and self.rule.loss == SQUARES_LOSS:
            moments = (
                state.hessian["bread"][:size, :size] / state.hessian["bread"][0, 0]
            )
            own = np.maximum(moments.diagonal() - moments[:, 0] ** 2, 0)
            variances[state.members[1:size]] = own[1:]
        return variances

    def _scatters(self) -> Floats:
        weight, scales = self.state.totals["weight"], self.state.scales()
        return np.maximum(scales[:, SQUARES] - scales[:, TOTAL] ** 2 / weight, 0)

    def ridge(self) -> tuple[Floats, Floats]:
        """Each column's l2, and its squared scale: variance over share of non-zeros."""
        rule, totals, scales = self.rule, self.state.totals, self.state.scales()
        squared_scale = self._scatters() / np.maximum(scales[:, PRESENT], 1e-300)
        l2 = np.full(len(scales), rule.l2)
        if rule.auto_alpha:
            l2 = squared_scale / max(
                totals["mass"] * totals["weight_unit"], self.n_rows
            )
        elif rule.scaled:
            l2 *= squared_scale
        return l2 if rule.factors is None else l2 * rule.factors, squared_scale

    def adopt(self, rule: Rule, coef: Floats, intercept: Floats) -> None:
        """Go on from this model and rule, as if the rows so far had led here."""
        with self._lock:
            self.learner.widen()
            self.state.forget_drift()
            self._bind(rule)
            self.learner.adopt(coef, intercept * rule.fit_intercept)

    def change_rule(self, rule: Rule) -> None:
        """A narrow model solves for the new optimum. A wide one steers towards it."""
        state = self.state
        drift = state.watch, state.blend, state.recent
        with self._lock:
            state.forget_drift()
            state.totals["next_review"] = 0
            self._bind(self.rule)
        if rule.l1 or not state.n_slots:
            self.adopt(rule, self.coef(), self.intercept())
        with self._lock:
            if rule.half_life is None:
                state.watch, state.blend, state.recent = drift
            self._bind(rule)

    def _bind(self, rule: Rule) -> None:
        self.rule, self._coef = rule, None
        self.learner = stream.Learner(rule, self.state)

    def widened(self, places: Integers, size: int, later: Rule) -> "Stream":
        """With new columns, which take their penalty factors from a `later` rule."""
        rule = self.rule
        if rule.factors is not None:
            factors = np.ones(size) if later.factors is None else later.factors.copy()
            factors[places] = rule.factors
            rule = rule._replace(factors=factors)
        with self._lock:
            return Stream(rule, self.state.moved(np.arange(len(places)), places, size))

    def selected(self, columns: Integers) -> "Stream":
        """With these columns, in this order. No row has held the others."""
        rule, size = self.rule, len(columns)
        if rule.factors is not None:
            rule = rule._replace(factors=rule.factors[columns])
        with self._lock:
            return Stream(rule, self.state.moved(columns, np.arange(size), size))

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
            checks.flag("auto_alpha", given["auto_alpha"]),
            checks.flag("scaled", given["scaled"]),
            half_life_of("auto" if given["half_life"] is None else given["half_life"]),
            checks.flag("inference", given["inference"]),
            factors,
        )
        return cls(rule, state)


def half_life_of(option: Any) -> float | None:
    """As a Rule holds it."""
    if isinstance(option, str) and option == "auto":
        return None
    if isinstance(option, bool) or not (
        isinstance(option, Real) and float(option) >= 1
    ):
        raise ValueError(
            'half_life must be "auto", math.inf or a number of rows from 1 up, not '
            f"{option!r}."
        )
    return float(option)


def warn_of_drift(stacklevel: int) -> None:
    warnings.warn(
        "Recent rows predict clearly better than all rows alike, so the model now "
        "follows them. Either the data drift or the rows are sorted. If they drift, "
        "all is well: filter isgd.DriftWarning, or set half_life to a number of rows. "
        "If they are sorted, shuffle them, use fit, or set half_life=math.inf.",
        DriftWarning,
        stacklevel=stacklevel + 1,
    )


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
