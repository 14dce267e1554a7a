"""What the regressor and the classifier share."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from isgd import _options, _validation
from isgd._conversion import column_names
from isgd._types import Batch, Data, Floats
from isgd.estimators.saving import SaveableEstimator
from isgd.losses import Hinge, Loss
from isgd.solver.fit import Solution, Solver
from isgd.solver.partition import Partition, Partitions
from isgd.solver.penalty import penalty_for
from isgd.solver.problem import Problem
from isgd.stream.sequel import Past


class Options(NamedTuple):
    """An estimator's parameters, checked."""

    alpha: float | str
    l1_ratio: float
    penalty_factor: Floats | str | None
    fit_intercept: bool
    tol: float | None
    max_iter: int
    progress: bool


class LinearModel(SaveableEstimator):
    """Fits margins u = X w + b + offset, for one output or several."""

    _takes_auto_alpha: ClassVar[bool] = False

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
        l1_ratio = _options.number("l1_ratio", self.l1_ratio, 0, 1, "[]")
        alpha = self.alpha
        if not (self._takes_auto_alpha and _is_word(alpha, "auto")):
            alpha = _options.number("alpha", alpha)
        elif l1_ratio:
            raise ValueError('l1_ratio above 0 needs a number for alpha, not "auto".')
        factor = self.penalty_factor
        if isinstance(factor, str):
            _options.choice("penalty_factor", factor, ["scale"])
        elif factor is not None:
            factor = _validation.as_vector(
                "penalty_factor",
                factor,
                n_columns,
                (0.0, 1e100),
                "finite and not negative",
                entry="column",
            )
        _options.flag("warm_start", self.warm_start)
        return Options(
            alpha,
            l1_ratio,
            factor,
            _options.flag("fit_intercept", self.fit_intercept),
            None
            if _is_word(self.tol, "auto")
            else _options.number("tol", self.tol, 0, 1),
            _options.whole("max_iter", self.max_iter),
            _options.flag("progress", self.progress),
        )

    def _fit_batch(
        self, X: Data, batch: Batch, loss: Loss, n_outputs: int, **fitted: Any
    ) -> None:
        """Solve, and only then change the estimator. `fitted` are more attributes."""
        options = self._checked_options(batch.rows.n_columns)
        names, key = column_names(X), _options.random_key(self.random_state)
        start = self._warm_start_point(batch.rows.n_columns, n_outputs)
        if isinstance(loss, Hinge) and n_outputs > 1:
            solved = _one_against_rest(batch, names, n_outputs, options, key, start)
        else:
            solved = _solve(batch, names, loss, n_outputs, options, key, start)
        self._note_columns(X, batch.rows.n_columns, names, reset=True)
        self.__dict__.update(fitted)
        self._loss = loss
        self.__dict__.pop("_stream", None)
        solution, self._past = solved
        self.coef_, self.intercept_ = self._public_model(*solution[:2])
        self.history_ = solution.history
        self.n_iter_ = len(solution.history)
        self.converged_ = solution.failure is None
        if solution.interrupted:
            raise KeyboardInterrupt
        if solution.failure is not None:
            warnings.warn(solution.failure, ConvergenceWarning, stacklevel=3)

    def _public_model(self, coef: Floats, intercept: Floats) -> tuple[Floats, Any]:
        """`coef_` and `intercept_`, from shapes (outputs, columns) and (outputs,)."""
        raise NotImplementedError

    def _model(self) -> tuple[Floats, Floats]:
        """The reverse of `_public_model`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call 'fit' first."
            )
        coef = np.ascontiguousarray(np.atleast_2d(self.coef_), np.float64)
        return coef, np.full(len(coef), self.intercept_, np.float64)

    def _warm_start_point(
        self, n_columns: int, n_outputs: int
    ) -> tuple[Floats, Floats] | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        coef, intercept = self._model()
        usable = coef.shape == (n_outputs, n_columns) and math.isfinite(coef.sum())
        return (coef, intercept) if usable else None

    def _note_columns(
        self, X: Data, n_columns: int, names: Sequence[object] | None, *, reset: bool
    ) -> None:
        """Record X's width and names, or check them against the record."""
        unnamed = names is None and "feature_names_in_" not in vars(self)
        if not unnamed or (not reset and n_columns != self.n_features_in_):
            validate_data(self, X, skip_check_array=True, reset=reset)
        if reset:
            self.n_features_in_: int = n_columns

    def _margins(self, X: Data, offset: Data) -> Floats:
        coef, intercept = self._model()
        rows, names = _validation.as_rows(X), column_names(X)
        self._note_columns(X, rows.n_columns, names, reset=False)
        offsets = _validation.as_offsets(offset, rows.n_rows, len(coef))
        return _validation.checked_margins(rows, coef, intercept, offsets, names)


def _is_word(value: object, word: str) -> bool:
    return isinstance(value, str) and value == word


def _solve(
    batch: Batch,
    names: Sequence[object] | None,
    loss: Loss,
    n_outputs: int,
    options: Options,
    key: int,
    start: tuple[Floats, Floats] | None,
) -> tuple[Solution, Past]:
    data = Partitions([Partition(batch, n_outputs, names)])
    problem = Problem(data, loss, n_outputs, options.fit_intercept)
    penalty = penalty_for(
        problem, options.alpha, options.l1_ratio, options.penalty_factor
    )
    solution = Solver(problem, key).solve(
        penalty,
        tol=options.tol,
        max_iter=options.max_iter,
        start=start,
        progress=options.progress,
    )
    return solution, Past.of(problem.summary, solution.history["objective"])


def _one_against_rest(
    batch: Batch,
    names: Sequence[object] | None,
    n_classes: int,
    options: Options,
    key: int,
    start: tuple[Floats, Floats] | None,
) -> tuple[Solution, Past]:
    solutions, pasts = [], []
    for k in range(n_classes):
        offset = None if batch.offset is None else batch.offset[:, k].copy()
        binary = Batch(batch.rows, (batch.y == k) * 1.0, batch.weight, offset)
        begin = None if start is None else (start[0][k : k + 1], start[1][k : k + 1])
        solution, past = _solve(binary, names, Hinge(), 1, options, key, begin)
        if solution.interrupted:
            raise KeyboardInterrupt
        solutions.append(solution)
        pasts.append(past)
    coefs, intercepts, histories, failures, _ = zip(*solutions, strict=True)
    return Solution(
        np.vstack(coefs),
        np.concatenate(intercepts),
        np.concatenate(histories),
        next(filter(None, failures), None),
    ), past._replace(label_mean=np.concatenate([past.label_mean for past in pasts]))
