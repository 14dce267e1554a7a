"""What all four estimators share: parameters, state, prediction and saving."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

import isgd
from isgd.common import checks
from isgd.common.types import Array, Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.containers import c_ordered_floats, column_names, is_lazy
from isgd.data.design import Design
from isgd.data.encoding import Encoding
from isgd.data.margins import checked_margins
from isgd.data.unseen import Unseen
from isgd.estimators import by_name
from isgd.estimators.columns import Columns, Use, may_be_table, no_columns, source_of
from isgd.estimators.file_checks import check_fitted, is_fitted_name
from isgd.estimators.labels import outputs_for
from isgd.estimators.solving import Options
from isgd.estimators.state import Fitted, State, Streaming, snapshot_of, state_from
from isgd.estimators.target import Target
from isgd.model.losses import Loss, as_loss, as_option
from isgd.parallel import threads
from isgd.saving import encodings
from isgd.saving.models import Saveable
from isgd.saving.public import public_parameters, publish
from isgd.solver.penalizer import PenaltyOptions
from isgd.solver.solver import Solution

MODEL = ("coef_", "intercept_")


class LinearModel(Saveable, BaseEstimator):
    """Margins u = X w + b + offset, for one output or several."""

    _takes_auto_alpha: ClassVar[bool] = False
    _state: State = None
    _encoding: Encoding | None = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.__module__.startswith("isgd.") and cls.__name__ in isgd.__all__:
            publish(cls)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    # What a regressor and a classifier do differently.

    def _target_and_batch(
        self, rows: Design, y: Data, sample_weight: Data, offset: Data
    ) -> tuple[Target, Batch]:
        """From all the rows of a fit."""
        raise NotImplementedError

    def _public_model(self, coef: Floats, intercept: Floats) -> tuple[Floats, Any]:
        """`coef_` and `intercept_`, from shapes (outputs, columns) and (outputs,)."""
        raise NotImplementedError

    # Parameters.

    @property
    def penalty(self) -> Any:
        """For a lasso "l1", by which `SelectFromModel` keeps all non-zero terms."""
        ratio = vars(self).get("l1_ratio_", self.l1_ratio)
        found = "l1" if isinstance(ratio, Real) and ratio == 1 else None
        return vars(self).get("penalty", found)

    @penalty.setter
    def penalty(self, value: object) -> None:
        self.__dict__["penalty"] = value  # a subclass may have an option of this name

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """From a constructor's `locals()`."""
        for name in public_parameters(type(self)):
            setattr(self, name, arguments[name])

    def _unchecked_loss(self) -> Loss:
        """For its traits where nothing may raise. An invalid loss has the defaults."""
        try:
            return as_loss(self.loss)
        except ValueError:
            return Loss()

    def _checked_penalty(self, columns: Columns, n_outputs: int) -> PenaltyOptions:
        if isinstance(factor := self.penalty_factor, str):
            checks.choice("penalty_factor", factor, ["scale"])
        elif factor is not None:
            factor = by_name.penalty_factors(factor, columns)
        bounds = by_name.bounds(self.bounds, n_outputs, columns)
        return PenaltyOptions(self._checked_l1_ratio(), factor, bounds)

    def _checked_l1_ratio(self) -> float:
        return checks.number("l1_ratio", self.l1_ratio, 0, 1, "[]")

    def _checked_options(self, columns: Columns, n_outputs: int) -> Options:
        penalty = self._checked_penalty(columns, n_outputs)
        alpha, inference = self.alpha, checks.flag("inference", self.inference)
        if not (self._takes_auto_alpha and _is_auto(alpha)):
            alpha = checks.number("alpha", alpha)
        elif penalty.l1_ratio:
            raise ValueError('l1_ratio above 0 needs a number for alpha, not "auto".')
        elif inference:
            alpha = 0.0  # intervals do not allow for shrinkage
        checks.flag("warm_start", self.warm_start)
        threads.checked_n_jobs(self.n_jobs)
        return Options(
            alpha,
            penalty,
            checks.flag("fit_intercept", self.fit_intercept),
            None if _is_auto(self.tol) else checks.number("tol", self.tol, 0, 1),
            checks.whole("max_iter", self.max_iter),
            checks.flag("progress", self.progress),
            inference,
        )

    def _options_and_bases(
        self, columns: Columns, target: Target
    ) -> tuple[Options, Columns]:
        if target.classes is not None:
            outputs_for(target.classes, columns.n_coefficients)
        options = self._checked_options(columns, target.n_outputs)
        if columns.encoding is None:
            return options, columns
        alpha, penalty = self._largest_alpha(options), options.penalty
        columns = columns.with_bases(alpha, penalty.factor, options.fit_intercept)
        penalty = penalty._replace(bounds=columns.free_bases(penalty.bounds))
        return options._replace(penalty=penalty), columns

    def _largest_alpha(self, options: Options) -> float | str:
        return options.alpha

    # The rows of a fit.

    def _read_all(
        self, X: Data, y: Data, sample_weight: Data, offset: Data, how: Use
    ) -> tuple[Columns, Target, Options, Batch]:
        source = source_of(X, how) if may_be_table(self, X) else None
        rows = no_columns(source.n_rows) if source else validation.as_rows(X, **how)
        columns = Columns.declared(self, X, (source or rows).n_columns)
        target, batch = self._target_and_batch(rows, y, sample_weight, offset)
        if source:
            terms = self.categorical_features, self.interactions
            columns = columns.encoded(Encoding.learn(source, *terms, batch.weight))
        options, columns = self._options_and_bases(columns, target)
        if source:
            rows = columns.to_train(source if columns.encoding else X, how)
            batch = batch._replace(rows=rows)
        return columns, target, options, batch

    # What training leaves.

    @property
    def feature_names_(self) -> Array:
        """Each coefficient's name.

        They are like "age", "area=B" and "area=B:age".
        """
        self._trained()
        if self._encoding is not None:
            return self._encoding.all_names
        return np.array(Columns.of(self).coefficient_names(), object)

    @property
    def categories_(self) -> dict[object, list[Any]]:
        """Each categorical column's levels, in the order of their coefficients."""
        self._trained()
        return {} if self._encoding is None else self._encoding.categories

    def _record_inputs(self, columns: Columns, target: Target, offset: Data) -> None:
        columns.record_in(self)
        self.offset_in_ = is_offset(offset)
        if target.classes is not None:
            self.classes_ = target.classes

    def _record_fit(self, solution: Solution, state: Fitted, stacklevel: int) -> None:
        """`stacklevel` counts the frames from here to the caller of `fit`."""
        self.coef_, self.intercept_ = self._public_model(*solution[:2])
        self.history_, self.n_iter_ = solution.history, len(solution.history)
        self.converged_ = solution.failure is None
        self._state = state
        if solution.interrupted:
            raise KeyboardInterrupt
        if solution.failure is not None:
            warnings.warn(solution.failure, ConvergenceWarning, stacklevel=stacklevel)

    def _trained(self) -> Fitted | Streaming:
        if (state := self._state) is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call 'fit' first."
            )
        return state

    def _is_assigned(self) -> bool:
        """Whether `fit` or the user has set the model since the last chunk."""
        return not vars(self).keys().isdisjoint(MODEL)

    def _model(self) -> tuple[Floats, Floats]:
        """The reverse of `_public_model`."""
        self._trained()
        coef = np.ascontiguousarray(np.atleast_2d(self.coef_), np.float64)
        return coef, np.full(len(coef), self.intercept_, np.float64)

    def _terms(self, *, intercepts: bool = True) -> tuple[list[str], Floats]:
        """The name and value of each intercept and coefficient, class by class."""
        (coef, intercept), names = self._model(), Columns.of(self).coefficient_names()
        if intercepts:
            names, coef = ["intercept", *names], np.column_stack([intercept, coef])
        if len(coef) > 1:
            names = [f"{label}: {name}" for label in self.classes_ for name in names]
        return names, coef.flatten()

    # Prediction.

    def _require_offset(self, offset: Data) -> None:
        """A score without the offset of training would be that of another model."""
        if offset is None and getattr(self, "offset_in_", False):
            raise ValueError(
                "The model was trained with an offset, so score needs "
                "the offset of these rows; offset=0 asks for none. In cross_val_score "
                "or a search, enable scikit-learn's metadata routing and call "
                "set_fit_request(offset=True).set_score_request(offset=True)."
            )

    def _of_margins(
        self, link: Callable[[Floats], Data], X: Data, offset: Data
    ) -> Data:
        """`link` of the margins; for a Dask collection, as a lazy Dask array."""
        state = self._trained()
        with self._held():
            if (margins := self._margins_of_stream(X, offset)) is not None:
                return link(margins)
            columns, (coef, intercept) = Columns.of(self), self._model()
        if is_lazy(X):
            from isgd.parallel import blocks

            blank = blocks.template(X)
            columns.require_same(blank, blank.shape[1], column_names(blank))
            # A copy, since the model may change before the result is computed.
            model = [coef.copy(), intercept]
            of_block = partial(_of_block, link, columns, state.loss, model)
            like = link(np.empty((0, len(coef)) if len(coef) > 1 else 0))
            return blocks.mapped(of_block, X, offset, like)
        rows, names, unseen = columns.read(X, {"in_blocks": True, "to_predict": True})
        offset = validation.as_offsets(offset, rows.n_rows, len(coef), state.loss)
        margins = threads.margins(rows, coef, intercept, offset, names, self.n_jobs)
        return link(_with_unseen(margins, unseen, coef) if unseen else margins)

    def _held(self) -> AbstractContextManager[object]:
        """Within it, no other thread changes a stream."""
        return nullcontext()

    def _margins_of_stream(self, X: Data, offset: Data) -> Floats | None:
        """If a stream can give them without reading all of its coefficients."""
        return None

    # Saving: the parameters, every attribute named like `coef_`, and the state.

    def _snapshot(self) -> dict[str, Any]:
        with self._held():
            kept, state = dict(vars(self)), snapshot_of(self._state)
        found, parameters = kept.get("_encoding"), public_parameters(type(self))
        return {
            "options": {name: kept[name] for name in parameters if name in kept},
            "fitted": {name: kept[name] for name in kept if is_fitted_name(name)},
            **state,
            **({"encoding": encodings.to_plain(found)} if found else {}),
        }

    def _pickled(self) -> tuple[dict[str, Any], dict[str, Any]]:
        # A pickle can hold any option as it is, so no subclass converts them.
        snapshot, kept = LinearModel._snapshot(self), dict(vars(self))
        snapshot["loss"] = snapshot["loss"] and as_option(snapshot["loss"])
        own = {"_state", "_encoding", *snapshot["options"], *snapshot["fitted"]}
        return snapshot, {name: kept[name] for name in kept if name not in own}

    @classmethod
    def _unpickled(cls, snapshot: dict[str, Any]) -> dict[str, Any]:
        # Users may assign anything to fitted attributes, so these go unchecked.
        return super()._unpickled(snapshot | {"fitted": {}}) | snapshot["fitted"]

    @classmethod
    def _restore(cls, snapshot: dict[str, Any]) -> Self:
        model, fitted = cls._with_options(snapshot["options"]), snapshot["fitted"]
        if state := state_from(snapshot):
            model._state = state
        if encoding := snapshot.get("encoding"):
            model._encoding = encoding = encodings.from_plain(encoding)
        if fitted:
            check_fitted(fitted, state, encoding, is_classifier(model))
            model.__dict__.update(fitted)
        return model


def _of_block(
    link: Callable[[Floats], Data],
    columns: Columns,
    loss: Loss,
    model: list[Floats],
    X: Data,
    offset: Data,
) -> Data:
    rows, names, unseen = columns.convert(X, {"allow_empty": True, "to_predict": True})
    coef, intercept = map(c_ordered_floats, model)  # a worker's copy may be unaligned
    validation.require_same_columns(rows.n_columns, None, coef.shape[1], None)
    offsets = validation.as_offsets(offset, rows.n_rows, len(coef), loss)
    margins = checked_margins(rows, coef, intercept, offsets, names)
    return link(_with_unseen(margins, unseen, coef) if unseen else margins)


def _with_unseen(margins: Floats, unseen: Unseen, coef: Floats) -> Floats:
    unseen.add_effects(margins, coef)
    if message := unseen.warning:
        warnings.warn(message, stacklevel=4)
    return margins


def is_offset(offset: Data) -> bool:
    """Whether one is given. The number 0 stands for none."""
    return not (offset is None or (np.isscalar(offset) and offset == 0))


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
