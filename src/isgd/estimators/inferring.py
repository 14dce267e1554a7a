"""What a model trained with `inference=True` can report."""

import warnings

from isgd.common import checks
from isgd.common.types import Floats
from isgd.estimators.base import LinearModel
from isgd.estimators.state import Streaming
from isgd.exceptions import InferenceError
from isgd.inference.errors import Errors, standard_errors
from isgd.inference.statistics import MISSED_ROWS, SandwichStatistics
from isgd.inference.table import TableText, caveats, table


class InferringModel(LinearModel):
    """Errors, intervals and tests, from the statistics that training left."""

    @property
    def standard_errors_(self) -> Floats:
        """Robust errors √diag(H⁻¹ M H⁻¹), of the intercept and then of each column.

        H = Σ sᵢ ℓ″ᵢ xᵢ xᵢ' and M = Σ (sᵢ ℓ′ᵢ)² xᵢ xᵢ', which is HC0. Raises
        `InferenceError` if the model has none. A coefficient that the rows do not
        determine gets NaN, with a warning that says why.
        """
        return self._warned_errors().values

    def conf_int(self, level: float = 0.95) -> Floats:
        """Lower and upper bounds, of shape (columns + 1, 2), with the intercept first.

        >>> from isgd import ISGDRegressor
        >>> x = np.arange(100.0)[:, None]
        >>> model = ISGDRegressor(inference=True).fit(x, 2 * x[:, 0] + np.sin(x[:, 0]))
        >>> model.conf_int()[1].round(3)
        array([1.994, 2.004])
        """
        level = checks.number("level", level, 0, 1, "()")
        return self._warned_errors().intervals(self._terms()[1], level)

    def summary(self, level: float = 0.95) -> TableText:
        """A table of the coefficients, with their intervals or why they have none."""
        level = checks.number("level", level, 0, 1, "()")
        names, estimates = self._terms()
        title = f"{type(self).__name__}, {self._trained().loss.name} loss"
        shown = slice(0 if self.fit_intercept or estimates[0] else 1, None)
        try:
            statistics, errors = self._errors()
        except InferenceError as error:
            return table(
                title, names[shown], estimates[shown], None, level, [str(error)]
            )
        title += f", {statistics.n_rows:,} rows" + " in one pass" * statistics.streamed
        notes = caveats(statistics) + errors.explained(names)
        errors = Errors(*(part[shown] for part in errors))
        return table(title, names[shown], estimates[shown], errors, level, notes)

    def _errors(self) -> tuple[SandwichStatistics, Errors]:
        state, (coef, intercept) = self._trained(), self._model()
        statistics = state.inference.require()
        if isinstance(state, Streaming) and state.stream.n_rows != statistics.n_rows:
            raise InferenceError(MISSED_ROWS.reason)
        return statistics, standard_errors(
            statistics, state.loss, coef[0], intercept[0]
        )

    def _warned_errors(self) -> Errors:
        errors = self._errors()[1]
        if causes := errors.explained(self._terms()[0]):
            message = " ".join(["Some standard errors are NaN.", *causes])
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return errors
