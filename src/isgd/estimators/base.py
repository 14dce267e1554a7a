"""What the regressor and the classifier share."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from isgd.common import checks
from isgd.common.types import Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.containers import c_ordered_floats, column_names, is_lazy
from isgd.data.margins import checked_margins
from isgd.estimators.columns import note_columns
from isgd.estimators.saving import SaveableEstimator
from isgd.estimators.solving import Options, Request, solve, solve_in_memory
from isgd.model.losses import Loss
from isgd.parallel import threads
from isgd.solver.penalizer import PenaltyOptions
from isgd.solver.solver import Solution

if TYPE_CHECKING:
    from isgd.parallel.blocks import Blocks

# A fit's checked rows, its loss, its number of outputs, and attributes to set.
Prepared: TypeAlias = tuple[Batch, Loss, int, dict[str, Any]]
# The same for Dask, with a function that checks one block's X, y, weights and offsets.
Reader: TypeAlias = tuple[Callable[..., Batch], Loss, int, dict[str, Any]]


class LinearModel(SaveableEstimator):
    """Fits margins u = X w + b + offset, for one output or several."""

    _takes_auto_alpha: ClassVar[bool] = False
    _note_columns = note_columns
    n_features_in_: int

    def __init__(
        self,
        loss: str | Loss,
        *,
        alpha: float | str,
        l1_ratio: float,
        penalty_factor: Data,
        fit_intercept: bool,
        tol: float | str,
        max_iter: int,
        warm_start: bool,
        inference: bool,
        n_jobs: int | None,
        random_state: Any,
        progress: bool,
    ) -> None:
        self.loss = loss
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.inference = inference
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def _checked_options(self, n_columns: int) -> Options:
        l1_ratio = checks.number("l1_ratio", self.l1_ratio, 0, 1, "[]")
        alpha, inference = self.alpha, checks.flag("inference", self.inference)
        if not (self._takes_auto_alpha and _is_word(alpha, "auto")):
            alpha = checks.number("alpha", alpha)
        elif l1_ratio:
            raise ValueError('l1_ratio above 0 needs a number for alpha, not "auto".')
        elif inference:
            alpha = 0.0  # intervals do not allow for shrinkage
        factor = self.penalty_factor
        if isinstance(factor, str):
            checks.choice("penalty_factor", factor, ["scale"])
        elif factor is not None:
            factor = validation.as_vector(
                "penalty_factor",
                factor,
                n_columns,
                (0.0, 1e100),
                "finite and not negative",
                entry="column",
            )
        checks.flag("warm_start", self.warm_start)
        threads.checked_n_jobs(self.n_jobs)
        return Options(
            alpha,
            PenaltyOptions(l1_ratio, factor),
            checks.flag("fit_intercept", self.fit_intercept),
            None
            if _is_word(self.tol, "auto")
            else checks.number("tol", self.tol, 0, 1),
            checks.whole("max_iter", self.max_iter),
            checks.flag("progress", self.progress),
            inference,
        )

    def _prepared(
        self,
        X: Data,
        y: Data,
        sample_weight: Data,
        offset: Data,
        *,
        in_blocks: bool = False,
    ) -> Prepared:
        raise NotImplementedError

    def _reader(self, blocks: "Blocks", n_columns: int) -> Reader:
        raise NotImplementedError

    def _fit(self, X: Data, y: Data, sample_weight: Data, offset: Data) -> None:
        """Solve, and only then change the estimator."""
        if is_lazy(X):
            from isgd.parallel.blocks import Blocks, template

            lazy, X = X, template(X)
            options = self._checked_options(n_columns := X.shape[1])
            blocks = Blocks(lazy, y=y, sample_weight=sample_weight, offset=offset)
            read, loss, n_outputs, fitted = self._reader(blocks, n_columns)
            fitted["offset_in_"] = is_offset(offset)
            run = partial(solve, blocks.partitions(read, n_outputs))
            del blocks  # the workers may now drop those that they converted
        else:
            given = (X, y, sample_weight, offset)
            batch, loss, n_outputs, fitted = self._prepared(*given, in_blocks=True)
            options = self._checked_options(n_columns := batch.rows.n_columns)
            run = partial(solve_in_memory, batch, column_names(X), n_jobs=self.n_jobs)
        key = checks.random_key(self.random_state)
        start = self._warm_start_point(n_columns, n_outputs)
        solution, fitted["_past"], fitted["_evidence"] = run(
            Request(loss, n_outputs, options, key, start)
        )
        self._keep(X, loss, solution, fitted)

    def _keep(
        self,
        X: Data,
        loss: Loss,
        solution: Solution,
        fitted: dict[str, Any],
        *,
        stacklevel: int = 4,
    ) -> None:
        """`stacklevel` counts the frames from here to the caller of `fit`."""
        self._note_columns(X, solution.coef.shape[1], column_names(X), reset=True)
        self.__dict__.update(fitted)
        self._loss = loss
        self.__dict__.pop("_stream", None)
        self.coef_, self.intercept_ = self._public_model(*solution[:2])
        self.history_ = solution.history
        self.n_iter_ = len(solution.history)
        self.converged_ = solution.failure is None
        if solution.interrupted:
            raise KeyboardInterrupt
        if solution.failure is not None:
            warnings.warn(solution.failure, ConvergenceWarning, stacklevel=stacklevel)

    def _public_model(self, coef: Floats, intercept: Floats) -> tuple[Floats, Any]:
        """`coef_` and `intercept_`, from shapes (outputs, columns) and (outputs,)."""
        raise NotImplementedError

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call 'fit' first."
            )

    def _require_offset(self, offset: Data) -> None:
        """A score without the offset of training would be that of another model."""
        if offset is None and vars(self).get("offset_in_"):
            raise ValueError(
                "The model was trained with an offset, so score needs "
                "the offset of these rows; offset=0 asks for none. In cross_val_score "
                "or a search, enable scikit-learn's metadata routing and call "
                "set_fit_request(offset=True).set_score_request(offset=True)."
            )

    def _note_offset(self, offset: Data) -> None:
        """After a chunk. One offset in a stream is enough."""
        self.offset_in_: bool = vars(self).get("offset_in_") or is_offset(offset)

    def _model(self) -> tuple[Floats, Floats]:
        """The reverse of `_public_model`."""
        self._require_fitted()
        coef = np.ascontiguousarray(np.atleast_2d(self.coef_), np.float64)
        return coef, np.full(len(coef), self.intercept_, np.float64)

    def _terms(self, *, intercepts: bool = True) -> tuple[list[str], Floats]:
        """The name and value of each intercept and coefficient, class by class."""
        coef, intercept = self._model()
        numbered = (f"x{j}" for j in range(coef.shape[1]))
        names = [*vars(self).get("feature_names_in_", numbered)]
        if intercepts:
            names, coef = ["intercept", *names], np.column_stack([intercept, coef])
        if len(coef) > 1:
            names = [f"{label}: {name}" for label in self.classes_ for name in names]
        return names, coef.flatten()

    def _warm_start_point(
        self, n_columns: int, n_outputs: int
    ) -> tuple[Floats, Floats] | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        coef, intercept = self._model()
        usable = coef.shape == (n_outputs, n_columns) and math.isfinite(coef.sum())
        return (coef, intercept) if usable else None

    def _margins(self, X: Data, offset: Data) -> Floats:
        coef, intercept = self._model()
        rows, names = (
            validation.as_rows(X, in_blocks=True, to_predict=True),
            column_names(X),
        )
        self._note_columns(X, rows.n_columns, names, reset=False)
        offsets = validation.as_offsets(offset, rows.n_rows, len(coef), self._loss)
        return threads.margins(rows, coef, intercept, offsets, names, self.n_jobs)

    def _of_margins(
        self, link: Callable[[Floats], Data], X: Data, offset: Data
    ) -> Data:
        """`link` of the margins; for a Dask collection, as a lazy Dask array."""
        if not is_lazy(X):
            return link(self._margins(X, offset))
        from isgd.parallel import blocks

        # A copy, since the model may change before the result is computed.
        coef, intercept = (part.copy() for part in self._model())
        blank = blocks.template(X)
        self._note_columns(blank, blank.shape[1], column_names(blank), reset=False)
        of_block = partial(_of_block, link, self._loss, coef, intercept)
        like = of_block(np.empty((0, coef.shape[1])), None)
        return blocks.mapped(of_block, X, offset, like)


def _of_block(
    link: Callable[[Floats], Data],
    loss: Loss,
    coef: Floats,
    intercept: Floats,
    X: Data,
    offset: Data,
) -> Data:
    rows = validation.as_rows(X, allow_empty=True, to_predict=True)
    names = column_names(X)
    coef, intercept = c_ordered_floats(coef), c_ordered_floats(intercept)  # realigned
    validation.require_same_columns(rows.n_columns, None, coef.shape[1], None)
    offsets = validation.as_offsets(offset, rows.n_rows, len(coef), loss)
    return link(checked_margins(rows, coef, intercept, offsets, names))


def is_offset(offset: Data) -> bool:
    """Whether one is given. The number 0 stands for none."""
    return not (offset is None or (np.isscalar(offset) and offset == 0))


def _is_word(value: object, word: str) -> bool:
    return isinstance(value, str) and value == word
