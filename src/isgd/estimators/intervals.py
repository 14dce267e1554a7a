"""`standard_errors_`, `conf_int` and `summary`."""

import warnings
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from isgd.common import checks
from isgd.common.types import Floats
from isgd.estimators.base import LinearModel
from isgd.exceptions import InferenceError
from isgd.inference.errors import EXPLANATIONS, Errors, standard_errors
from isgd.inference.evidence import MISSED_ROWS, Evidence
from isgd.inference.table import TableText, table

_FEW_ROWS_A_COEFFICIENT = 10


class InferringModel(LinearModel):
    """Reports on the evidence that training with `inference=True` has left."""

    @property
    def standard_errors_(self) -> Floats:
        """Robust errors √diag(H⁻¹ M H⁻¹), of the intercept and then of each column.

        H = Σ sᵢ ℓ″ᵢ xᵢ xᵢ' and M = Σ (sᵢ ℓ′ᵢ)² xᵢ xᵢ', which is HC0. Raises
        `InferenceError` if the model has none. A coefficient that the rows do not
        determine gets NaN, with a warning that says why.
        """
        return self._warned_errors()

    def conf_int(self, level: float = 0.95) -> Floats:
        """Lower and upper bounds, of shape (columns + 1, 2), with the intercept first.

        >>> from isgd import ISGDRegressor
        >>> x = np.arange(100.0)[:, None]
        >>> model = ISGDRegressor(inference=True).fit(x, 2 * x[:, 0] + np.sin(x[:, 0]))
        >>> model.conf_int()[1].round(3)
        array([1.994, 2.004])
        """
        level = checks.number("level", level, 0, 1, "()")
        return self._bounds(self._warned_errors(), level)

    def summary(self, level: float = 0.95) -> TableText:
        """A table of the coefficients, with their intervals or why they have none."""
        level = checks.number("level", level, 0, 1, "()")
        names, estimates = self._terms()
        title = f"{type(self).__name__}, {self._loss.name} loss"
        shown = slice(0 if self.fit_intercept or estimates[0] else 1, None)
        try:
            errors = self._errors()
        except InferenceError as error:
            return table(title, names[shown], estimates[shown], None, [str(error)])
        evidence, bounds = self._checked_evidence(), self._bounds(errors.values, level)
        title += f", {evidence.n_rows:,} rows" + " in one pass" * evidence.streamed
        intervals = Errors(*(part[shown] for part in errors)), bounds[shown], level
        notes = _notes(evidence) + _explained(errors, names)
        return table(title, names[shown], estimates[shown], intervals, notes)

    def _checked_evidence(self) -> Evidence:
        evidence = vars(self).get("_evidence")
        if evidence is None:
            raise InferenceError("the model has learned no rows with inference=True")
        if isinstance(evidence, str):
            raise InferenceError(evidence)
        stream = vars(self).get("_stream")
        if stream is not None and stream.n_rows != evidence.n_rows:
            raise InferenceError(MISSED_ROWS)
        return evidence

    def _errors(self) -> Errors:
        coef, intercept = self._model()
        evidence = self._checked_evidence()
        return standard_errors(evidence, self._loss, coef[0], intercept[0])

    def _warned_errors(self) -> Floats:
        errors = self._errors()
        if causes := _explained(errors, self._terms()[0]):
            message = " ".join(["Some standard errors are NaN.", *causes])
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return errors.values

    def _bounds(self, errors: Floats, level: float) -> Floats:
        reach = -ndtri((1 - level) / 2) * errors
        return self._terms()[1][:, None] + np.outer(reach, [-1.0, 1.0])

    def _snapshot(self) -> dict[str, Any]:
        snapshot, evidence = super()._snapshot(), vars(self).get("_evidence")
        if evidence is not None:
            is_reason = isinstance(evidence, str)
            snapshot["evidence"] = evidence if is_reason else evidence.snapshot()
        return snapshot

    @classmethod
    def _restore(cls, snapshot: dict[str, Any]) -> Self:
        model, saved = super()._restore(snapshot), snapshot.get("evidence")
        if not (saved is None or isinstance(saved, str)):
            n_columns = vars(model).get("n_features_in_", len(saved["centre"]))
            saved = Evidence.restore(saved, n_columns)
        if saved is not None:
            model._evidence = saved
        return model


def _notes(evidence: Evidence) -> list[str]:
    notes = ["Robust (HC0) standard errors, which take the rows to be independent."]
    if evidence.streamed:
        notes.append("They include this pass's distance from an exact fit.")
    if evidence.ridge.l2.any():
        remedy = ' (alpha="auto" is a weak ridge)' * evidence.ridge.fading
        notes.append(f"The intervals are for the penalised coefficients{remedy}.")
    if evidence.n_rows < _FEW_ROWS_A_COEFFICIENT * (len(evidence.centre) + 1):
        notes.append("With so few rows for each coefficient they are too narrow.")
    return notes


def _explained(errors: Errors, names: list[str]) -> list[str]:
    notes = []
    for fault, explanation in EXPLANATIONS.items():
        if found := [names[j] for j in np.flatnonzero(errors.faults == fault)]:
            more = f" and {len(found) - 5} more" if len(found) > 5 else ""
            listed = ", ".join(found[:5]) + more
            notes.append(f"{fault.capitalize()} ({listed}): {explanation}.")
    return notes
