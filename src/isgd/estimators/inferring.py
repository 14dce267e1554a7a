"""What a model trained with `inference=True` can report."""

import copy
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from isgd.common import checks
from isgd.common.types import Array, Data, Floats
from isgd.data.containers import is_lazy
from isgd.estimators.base import LinearModel
from isgd.estimators.columns import Columns
from isgd.estimators.state import Streaming
from isgd.exceptions import InferenceError
from isgd.inference import notes
from isgd.inference.covariance import Covariance, Status, WaldTest
from isgd.inference.predictions import margin_intervals
from isgd.inference.statistics import MISSED_ROWS, RECENT_ROWS, SandwichStatistics
from isgd.inference.table import TableText, rows_of

_FAULTS = [status for status in Status if Status.COLLINEAR <= status < Status.NESTED]
_FIXED_EFFECTS = [Status.ABSORBED, Status.NESTED]


class _Terms(NamedTuple):
    """The intercept and each coefficient; under softmax, less the first class's."""

    names: Array
    groups: Array  # the name of each one's column
    estimates: Array
    is_listed: Array  # False for an intercept that the model lacks


class InferringModel(LinearModel):
    """Errors, intervals and tests, from the statistics that training left.

    All but `summary` raise `InferenceError` if the model has no errors. A coefficient
    that the rows do not determine gets NaN, with a warning that says why.
    """

    @property
    def standard_errors_(self) -> Floats:
        """Of the intercept and then each coefficient; see docs/inference.md.

        Under softmax there is a row for each class but the first, against that class.
        """
        covariance = self._warned_covariance()
        return self._by_class(covariance, covariance.errors())

    @property
    def covariance_(self) -> Floats:
        """The sandwich H⁻¹ M H⁻¹, over the rows of `coef_table()`."""
        covariance = self._warned_covariance()
        listed = self._contrasts().is_listed[covariance.reported]
        return covariance.matrix()[np.ix_(listed, listed)]

    @property
    def deviance_(self) -> float:
        """2 Σ sᵢ (ℓᵢ − the least ℓ that yᵢ allows); for least squares, Σ sᵢ rᵢ²."""
        return self._deviances()["deviance"]

    @property
    def null_deviance_(self) -> float:
        """The deviance of the best constant, with the same offsets."""
        return self._deviances()["null_deviance"]

    @property
    def dispersion_(self) -> float:
        """Pearson's χ² / (rows − rank). For counts, above 1 is overdispersed."""
        return self._deviances()["dispersion"]

    def conf_int(self, level: float = 0.95) -> Floats:
        """The lower and upper bound for each entry of `standard_errors_`.

        >>> from isgd import ISGDRegressor
        >>> x = np.arange(100.0)[:, None]
        >>> model = ISGDRegressor(inference=True).fit(x, 2 * x[:, 0] + np.sin(x[:, 0]))
        >>> model.conf_int()[1].round(2)
        array([1.99, 2.  ])
        """
        level, covariance = _checked(level), self._warned_covariance()
        estimates = self._estimates()[covariance.reported]
        columns = covariance.columns(estimates, level)
        ends = [self._by_class(covariance, columns[end]) for end in ("lower", "upper")]
        return np.stack(ends, axis=-1)

    def coef_table(self, level: float = 0.95, exponentiate: bool = False) -> Any:
        """A pandas frame of coef, std_error, statistic, p_value, lower and upper.

        `exponentiate` turns coef, lower and upper into rate or odds ratios.

        >>> from isgd import ISGDRegressor
        >>> x = np.repeat([[0.0], [1.0]], 50, axis=0)
        >>> y = [1, 3] * 25 + [5, 7] * 25
        >>> model = ISGDRegressor("poisson", inference=True).fit(x, y)
        >>> table = model.coef_table(exponentiate=True)
        >>> table.loc["x0", ["coef", "lower", "upper"]].round(2).tolist()
        [3.0, 2.58, 3.49]
        """
        import pandas as pd  # type: ignore[import-untyped]

        level, covariance = _checked(level), self._warned_covariance()
        names, _, estimates, listed = (
            part[covariance.reported] for part in self._contrasts()
        )
        table = pd.DataFrame(covariance.columns(estimates, level), names)
        if checks.flag("exponentiate", exponentiate):
            with np.errstate(over="ignore"):
                for name in ("coef", "lower", "upper"):
                    table[name] = np.exp(table[name])
        return table[listed]

    def wald_test(self, names: Data) -> WaldTest:
        """Test that these coefficients, or all those of these columns, are 0.

        The `statistic` is b'V⁻¹b. Its `pvalue` is from χ² with `df` degrees of freedom,
        or from F where the coefficients have Student's t.

        >>> from isgd import ISGDRegressor
        >>> X = np.random.default_rng(0).normal(size=(200, 4))
        >>> model = ISGDRegressor(inference=True).fit(X[:, :3], X[:, 0] + X[:, 3])
        >>> test = model.wald_test(["x1", "x2"])
        >>> test.df, test.pvalue > 0.05
        (2, True)
        """
        covariance, terms = self._covariance(), self._contrasts()
        chosen = self._chosen(names, terms) & (covariance.status != Status.BASE)
        status = np.where(chosen, covariance.status, Status.ESTIMATED)
        causes = notes.of_terms(status, *terms[:2], _FAULTS + _FIXED_EFFECTS)
        tested = np.flatnonzero(chosen[covariance.reported] & covariance.has_error)
        if not len(tested):
            reason = " ".join(causes) or "a base level is 0 by definition"
            raise InferenceError(f"{names!r} cannot be tested. {reason.rstrip('.')}")
        if causes:
            message = " ".join(["The test leaves out some coefficients.", *causes])
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return covariance.wald_test(tested, terms.estimates[covariance.reported])

    def predict_interval(
        self, X: Data, level: float = 0.95, offset: Data = None
    ) -> Data:
        """Bounds for each row's mean, not for its y: g⁻¹(u ± t √(x'V x)).

        For two classes, the mean is the probability of the second. For more, the shape
        is (rows, classes, 2), and u is each class's log odds against all the others.

        >>> from isgd import ISGDRegressor
        >>> x = np.arange(100.0)[:, None]
        >>> model = ISGDRegressor(inference=True).fit(x, 2 * x[:, 0] + np.sin(x[:, 0]))
        >>> model.predict_interval([[50.0]]).round(1)
        array([[ 99.9, 100.1]])
        """
        level, covariance = _checked(level), self._covariance()
        if not covariance.reported.all():
            raise InferenceError("predictions have none beside absorbed columns")
        margins = self._of_margins(np.asarray, X, offset)
        if is_lazy(X):
            from isgd.parallel import blocks

            like = np.empty((0, *margins.shape[1:], 2))
            of_block = partial(_block_intervals, copy.deepcopy(self), level, like)
            return blocks.mapped(of_block, X, offset, like)
        rows, _, unseen = Columns.of(self).read(X, {"in_blocks": True})
        margins, reach = margin_intervals(covariance, rows, margins, level)
        for found in unseen or ():
            reach[found.rows] = np.nan
        if n_open := np.count_nonzero(np.isnan(reach)):
            message = (
                f"{n_open} intervals are NaN, as the training rows do not fix those "
                "means: they have a separated or unseen level, or break a collinearity."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        mean = expit if margins.ndim > 1 else self._trained().loss.predict
        with np.errstate(over="ignore"):
            return mean(np.stack([margins - reach, margins + reach], axis=-1))

    def summary(self, level: float = 0.95) -> TableText:
        """A table of the coefficients, with their intervals or why they have none."""
        level, state = _checked(level), self._trained()
        title = f"{type(self).__name__}, {state.loss.name} loss"
        try:
            covariance = self._covariance()
        except InferenceError as error:
            names, groups, estimates, listed = self._contrasts(against_first=False)
            columns, status = {"coef": estimates[listed]}, np.zeros(len(names))
            rows = rows_of(names[listed], groups[listed], status, columns, level, "")
            return TableText.of(title, rows, [str(error)])
        title += f", {covariance.n_rows:,} rows"
        title += " in one pass" * isinstance(state, Streaming)
        terms, found = self._contrasts(), [*covariance.notes]
        if len(self._model()[1]) > 1:
            title += f", against class {self.classes_[0]}"
        if deviances := covariance.deviances:
            found.append(
                "Deviance {deviance:.6g}, against {null_deviance:.6g} for a constant; "
                "dispersion {dispersion:.4g}.".format(**deviances)
            )
        kinds = [*_FIXED_EFFECTS, *_FAULTS, Status.PENALISED]
        found += notes.of_terms(covariance.status, *terms[:2], kinds)
        shown = covariance.reported & terms.is_listed
        listed = terms.is_listed[covariance.reported]
        columns = covariance.columns(terms.estimates[covariance.reported], level)
        rows = rows_of(
            terms.names[shown],
            terms.groups[shown],
            covariance.status[shown],
            {name: values[listed] for name, values in columns.items()},
            level,
            "z" if np.isinf(covariance.df).all() else "t",
        )
        return TableText.of(title, rows, found)

    def _covariance(self) -> Covariance:
        state = self._trained()
        inference = state.inference
        if isinstance(state, Streaming) and (
            getattr(inference, "n_rows", state.stream.n_rows) != state.stream.n_rows
        ):
            raise InferenceError(MISSED_ROWS.reason)
        if isinstance(state, Streaming) and state.stream.favours_recent_rows:
            raise InferenceError(RECENT_ROWS)
        covariance = inference.covariance(state.loss, self._model())
        if isinstance(inference, SandwichStatistics) and self._encoding is not None:
            is_base = np.append(False, self._encoding.is_base)
            status = np.where(is_base, np.int8(Status.BASE), covariance.status)
            return covariance._replace(status=status)
        return covariance

    def _warned_covariance(self) -> Covariance:
        covariance = self._covariance()
        is_faulty = np.isin(covariance.status, _FAULTS)
        # Beside absorbed levels, the intercept is merely that of their base.
        if is_faulty[0 if covariance.reported.all() else 1 :].any():
            causes = notes.of_terms(covariance.status, *self._contrasts()[:2], _FAULTS)
            message = " ".join(["Some standard errors are NaN.", *causes])
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return covariance

    def _warn_if_no_errors(self) -> None:
        """After `fit`, unless it has already warned that it did not converge."""
        try:
            if self.inference and self.converged_:
                self._covariance()
        except InferenceError as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=4)

    def _deviances(self) -> dict[str, float]:
        if (deviances := self._covariance().deviances) is None:
            raise InferenceError("deviances need all rows at the final model. Use fit")
        return deviances

    def _estimates(self) -> Floats:
        coef, intercept = self._model()
        values = np.column_stack([intercept, coef])
        return (values[1:] - values[0] if len(coef) > 1 else values).ravel()

    def _contrasts(self, *, against_first: bool = True) -> _Terms:
        names, estimates = self._terms()
        columns = Columns.of(self)
        width = columns.n_coefficients + 1
        groups = np.array(["intercept", *columns.coefficient_names()], object)
        for key, span in reversed(columns.spans().items()):
            if isinstance(key, str) and span.stop - span.start > 1:
                groups[1:][span] = key
        if len(names) > width:
            groups = np.concatenate([f"{label}: " + groups for label in self.classes_])
            if against_first:
                names, groups = names[width:], groups[width:]
                estimates = self._estimates()
        is_listed = np.ones(len(names), bool)
        is_listed[::width] = bool(self.fit_intercept or estimates[::width].any())
        return _Terms(np.array(names, object), groups, estimates, is_listed)

    def _chosen(self, names: Data, terms: _Terms) -> Array:
        """Under softmax, a name without its class stands for all classes."""
        columns = Columns.of(self)
        spans, own = columns.spans(), ["intercept", *columns.coefficient_names()]
        chosen = np.zeros((len(terms.names) // len(own), len(own)), bool)
        for name in [names] if np.isscalar(names) else names:
            if name in spans:
                chosen[:, 1:][:, spans[name]] = True
            elif name in own:
                chosen[:, own.index(str(name))] = True
            elif (found := terms.names == name).any():
                chosen |= found.reshape(chosen.shape)
            else:
                raise ValueError(
                    f"{name!r} is not a column or a coefficient. The names are like "
                    f"{terms.names[:4].tolist()}."
                )
        if not chosen.any():
            raise ValueError("names is empty.")
        return chosen.ravel()

    def _by_class(self, covariance: Covariance, values: Floats) -> Floats:
        """From the reported terms to all."""
        found = np.full(len(covariance.status), np.nan)
        found[covariance.reported] = values
        n_outputs = len(self._model()[1])
        return found.reshape(n_outputs - 1, -1) if n_outputs > 1 else found


def _block_intervals(
    model: InferringModel, level: float, like: Floats, X: Data, offset: Data
) -> Data:
    return model.predict_interval(X, level, offset) if X.shape[0] else like


def _checked(level: float) -> float:
    return checks.number("level", level, 0, 1, "()")
