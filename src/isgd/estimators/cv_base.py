"""Choosing alpha by cross-validation, for the regressor and the classifier alike."""

import copy
import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

from isgd.common import checks
from isgd.common.progress import progress_bar
from isgd.common.types import Data, Floats
from isgd.data import validation
from isgd.data.containers import real_array
from isgd.data.unseen import fill_unseen
from isgd.data.used_columns import UsedColumns
from isgd.estimators.base import LinearModel
from isgd.estimators.cv_saving import check_path, restored_splitter, saved_splitter
from isgd.estimators.cv_scoring import Scoring
from isgd.estimators.solving import Options
from isgd.estimators.state import Fitted
from isgd.parallel.threads import on_threads
from isgd.selection.choice import RULES, Scores
from isgd.selection.folds import Fold, mean_deviances, weight_of
from isgd.selection.grid import alpha_grid, extended
from isgd.selection.path import Paths, Points, n_in_step
from isgd.selection.task import Task
from isgd.solver.rows.partitions import Each, in_turn
from isgd.solver.solver import Solution
from isgd.stream.warm_start import FitSummary

MAX_PATH_VALUES = 2**30


class _Search(NamedTuple):
    """Under one `l1_ratio`."""

    l1_ratio: float
    alphas: Floats
    path: Points  # on all rows
    scores: Scores
    failures: list[str]


class CrossValidatedModel(LinearModel):
    # Parameters of the plain estimators that a path has no use for.
    alpha, warm_start, inference = 0.0, False, False
    alphas: Any
    cv: Any
    scoring: Any
    rule: str

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        offset: Data = None,
        groups: Data = None,
    ) -> Self:
        """Fit the path on each fold and on all rows, and keep the best alpha's model.

        Weights and offsets count in training and in scoring. `groups` go to `cv`.
        """
        columns, target, options, batch = self._read_all(
            X, y, sample_weight, offset, {}
        )
        rows, names = batch.rows, columns.design_names(X)
        alphas, rule = _checked_alphas(self.alphas), self.rule
        checks.choice("rule", rule, RULES)
        _check_path_size(alphas, rows.n_columns * target.n_outputs)
        used = UsedColumns(batch, names, wanted=options.penalty.allows_zeros)
        factor = options.penalty.factor
        if isinstance(alphas, int) and factor is None:
            factor = "scale"
        task = Task(
            used.batch,
            used.names,
            target.loss.for_classes(target.n_outputs),
            options.penalty._replace(factor=factor).on_columns(used.narrowed),
            options.fit_intercept,
            options.tol,
            options.max_iter,
            checks.random_key(self.random_state),
        )
        scoring = None
        if self.scoring is not None:
            weight = validation.as_weights(sample_weight, rows.n_rows)
            scoring = Scoring(self.scoring, X, y, weight, batch.offset, target.classes)
            scoring.require_suits(self)
        folds = self._folds(task, X, groups)
        if rule == "1se" and len(folds) < 2:
            raise ValueError('rule="1se" needs at least two folds that can be scored.')
        blank = type(self)(**self.get_params(deep=False))
        blank._record_inputs(columns, target, offset)
        blank._state = Fitted(target.loss)

        searches, failures = list[_Search](), []
        for l1_ratio in _checked_l1_ratios(self.l1_ratio):
            own = replace(task, penalty=task.penalty._replace(l1_ratio=l1_ratio))
            searches.append(blank._search(own, alphas, folds, scoring, used))
            failures += searches[-1].failures
            searches = [max(searches, key=lambda one: np.nanmax(one.scores.mean))]
        ((l1_ratio, alphas, path, scores, _),) = searches
        best = scores.chosen(rule)
        failure = None
        if failures:
            failure = f"{len(failures)} fits along the paths fell short. {failures[0]}"
        coefs, intercepts = path.models()
        coefs = used.widened(coefs)
        free = columns.with_bases(0, None, options.fit_intercept).encoding
        if free and alphas[-1] == 0 and options.penalty.bounds is None:
            last = free.rebased(coefs[-1], intercepts[-1])
            coefs[-1], intercepts[-1] = last
        solution = Solution(
            coefs[best].copy(),
            intercepts[best].copy(),
            path.histories[best],
            failure,
        )
        one = slice(None) if is_classifier(self) else 0
        self._record_inputs(columns, target, offset)
        self.alpha_, self.alphas_ = float(alphas[best]), alphas
        self.coef_path_, self.intercept_path_ = coefs[:, one], intercepts[:, one]
        self.fold_scores_, self.mean_scores_, self.score_errors_ = scores
        self.l1_ratio_ = l1_ratio
        past = FitSummary.of(path.summary, solution.history["objective"])
        state = Fitted(target.loss, past.on_columns(used.widened))
        self._record_fit(solution, state, stacklevel=3)
        return self

    def _checked_l1_ratio(self) -> float:
        return _checked_l1_ratios(self.l1_ratio)[0]

    def _largest_alpha(self, options: Options) -> float:
        return float(np.max(_checked_alphas(self.alphas)))

    def _folds(self, task: Task, X: Data, groups: Data) -> list[Fold]:
        """Those with a row to score."""
        classifies, y = is_classifier(self), task.batch.y
        y = y.astype(np.intp) if classifies else y
        splits = check_cv(self.cv, y, classifier=classifies).split(X, y, groups)
        folds = [Fold.checked(task, k, *split) for k, split in enumerate(splits)]
        if not (folds := [fold for fold in folds if len(fold.test)]):
            raise ValueError(
                "cv holds out no row that can be scored. Such a row has a weight above "
                "zero and, if y has classes, a fold that trains on its class and on "
                "another; for counts, one that trains on an event. Pass a cv that "
                "spreads the classes or events, such as StratifiedKFold."
            )
        return folds

    def _search(
        self,
        task: Task,
        alphas: int | Floats,
        folds: list[Fold],
        scoring: Scoring | None,
        used: UsedColumns,
    ) -> _Search:
        """On the listed alphas, or on a grid that reaches past the best one."""
        grid = alpha_grid(task, folds, alphas) if isinstance(alphas, int) else alphas
        weights = [weight_of(task, fold.test) for fold in folds]
        while True:
            path, by_fold, failures = self._run(task, grid, folds, scoring, used)
            scores, failures = Scores.of(by_fold, weights), path.failures + failures
            if np.isnan(scores.mean).all():
                raise ValueError(
                    "The score is NaN in some fold at every alpha. Use fewer folds, or "
                    "another scoring."
                )
            may_extend = isinstance(alphas, int) and not failures
            if not may_extend or (lower := extended(task, grid, scores.mean)) is None:
                return _Search(task.penalty.l1_ratio, grid, path, scores, failures)
            grid = lower

    def _run(
        self,
        task: Task,
        alphas: Floats,
        folds: list[Fold],
        scoring: Scoring | None,
        used: UsedColumns,
    ) -> tuple[Points, Floats, list[str]]:
        """The models on all rows; the folds' scores and failures."""
        abandoned, config = threading.Event(), get_config()

        def after_each() -> None:
            if abandoned.is_set():  # another thread failed, or saw Ctrl-C
                raise KeyboardInterrupt
            bar.update()

        def scored(
            fold: Fold, training: Task, path: Points
        ) -> tuple[Floats, list[str]]:
            coefs, intercepts = path.models(by_column=scoring is None)
            if self._encoding is not None:
                rows, _, weight, _ = training.batch
                fill_unseen(coefs, self._encoding.is_base, rows, weight)
            if scoring is None:
                deviances = mean_deviances(task, fold.test, coefs, intercepts)
                return -deviances, path.failures
            models = self._models_along(coefs, intercepts, used)
            with config_context(**config):  # each thread has its own
                return scoring.scores(fold.test, models), path.failures

        def on_group(group: list[Fold | None], each: Each = in_turn) -> list[Any]:
            """None stands for all rows."""
            tasks = [fold.training(task) if fold else task for fold in group]
            paths = Paths(tasks, each).through(alphas, after_each)
            jobs = [*zip(group, tasks, paths, strict=True)]
            return each(lambda job: scored(*job) if job[0] else job[2], jobs)

        # The groups do not depend on the threads, and so neither do the bits.
        every, size = [None, *folds], n_in_step(task)
        groups = [every[k : k + size] for k in range(0, len(every), size)]
        n_fits = len(every) * len(alphas)
        with (
            progress_bar(self.progress, total=n_fits, unit="fit") as bar,
            on_threads(effective_n_jobs(self.n_jobs)) as each,
        ):
            try:
                if len(groups) > 1:
                    found = each(on_group, groups)
                else:
                    found = [on_group(every, each)]
            finally:
                abandoned.set()
        path, *others = chain(*found)
        scores, failures = zip(*others, strict=True)
        return path, np.column_stack(scores), [*chain(*failures)]

    def _models_along(
        self, coefs: Floats, intercepts: Floats, used: UsedColumns
    ) -> Iterator[Self]:
        for coef, intercept in zip(coefs, intercepts, strict=True):
            model = copy.copy(self)
            model.coef_, model.intercept_ = self._public_model(
                used.widened(coef), intercept
            )
            yield model

    def _snapshot(self) -> dict[str, Any]:
        snapshot = super()._snapshot()
        snapshot["options"]["cv"] = saved_splitter(self.cv)
        return snapshot

    @classmethod
    def _restore(cls, snapshot: dict[str, Any]) -> Self:
        model = super()._restore(snapshot)
        model.cv = restored_splitter(model.cv)
        if snapshot["fitted"]:
            check_path(snapshot["fitted"])
        return model


def _checked_l1_ratios(given: object) -> list[float]:
    """Distinct and falling, so that a tie goes to the sparser model."""
    values = np.asarray(given, object)
    if values.ndim > 1 or not values.size:
        raise ValueError(f"l1_ratio must be a number or a list of them, got {given!r}.")
    ratios = {checks.number("l1_ratio", one, 0, 1, "[]") for one in values.flat}
    return sorted(ratios, reverse=True)


def _check_path_size(alphas: int | Floats, n_coefficients: int) -> None:
    n_alphas = alphas if isinstance(alphas, int) else len(alphas)
    if n_alphas * n_coefficients > MAX_PATH_VALUES:
        raise ValueError(
            f"{n_alphas} alphas times {n_coefficients} coefficients is more than the "
            f"limit of {MAX_PATH_VALUES} for a path. Use fewer alphas."
        )


def _checked_alphas(alphas: object) -> int | Floats:
    """A count, or distinct values in falling order."""
    if isinstance(alphas, Integral):
        return checks.whole("alphas", alphas, low=2)
    values = real_array("alphas", alphas).astype(np.float64)
    if (
        values.ndim != 1
        or not len(values)
        or not (np.isfinite(values) & (values >= 0)).all()
    ):
        raise ValueError(
            "alphas must be a count, or a list of finite numbers that are not "
            f"negative; got {alphas!r}."
        )
    return np.unique(values)[::-1].copy()
