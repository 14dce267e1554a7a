"""Regression: least squares, counts, amounts and quantiles."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self

from sklearn.base import RegressorMixin
from sklearn.utils import Tags, column_or_1d

from isgd.common.types import Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.containers import is_lazy, real_array
from isgd.data.design import Design
from isgd.estimators.base import LinearModel
from isgd.estimators.events import EventModel
from isgd.estimators.target import Target
from isgd.model.losses import Loss, as_loss
from isgd.solver.explained import explained_deviance, in_memory
from isgd.solver.rows.partitions import Partitions
from isgd.stream.stream import warn_of_drift

if TYPE_CHECKING:
    from isgd.parallel.blocks import Blocks


class LinearRegressor(RegressorMixin, LinearModel):
    """What `ISGDRegressor` shares with `ISGDRegressorCV`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self._unchecked_loss().has_log_link
        return tags

    def _target(self) -> Target:
        if (loss := as_loss(self.loss)).needs_classes:
            raise ValueError(f'loss="{loss.name}" is for ISGDClassifier.')
        return Target(loss)

    def _target_and_batch(
        self, rows: Design, y: Data, sample_weight: Data, offset: Data
    ) -> tuple[Target, Batch]:
        target = self._target()
        return target, target.read(rows, _one_target(y), sample_weight, offset)

    def _public_model(self, coef: Floats, intercept: Floats) -> tuple[Floats, float]:
        return coef[0], float(intercept[0])

    def predict(self, X: Data, offset: Data = None) -> Floats:
        """The mean of y that the loss implies; for `Quantile`, that quantile."""
        return self._of_margins(self._trained().loss.predict, X, offset)

    def score(
        self, X: Data, y: Data, sample_weight: Data = None, offset: Data = None
    ) -> float:
        """D² = 1 − deviance / the best constant's deviance; R² for least squares.

        The constant model gets the same `offset`.
        """
        self._require_offset(offset)
        margins = self._of_margins(_as_column, X, offset)
        read = partial(validation.as_batch, loss=self._trained().loss)
        data: Partitions
        if is_lazy(X):
            from isgd.parallel.blocks import Blocks
            from isgd.parallel.row_order import require_same_order

            require_same_order(X, y=y, sample_weight=sample_weight)
            blocks = Blocks(margins, y=y, sample_weight=sample_weight, offset=offset)
            data = blocks.partitions(read, 1)
        else:
            data = in_memory(read(margins, y, sample_weight, offset))
        return explained_deviance(data, self._trained().loss)


class ISGDRegressor(LinearRegressor, EventModel):
    """A generalized linear model, fitted to its exact optimum from raw columns.

    With u = x·w + b + offset and row weights s, it minimises

        Σ sᵢ ℓ(yᵢ, uᵢ) / Σ sᵢ + alpha (l1_ratio ‖w‖₁ + (1 − l1_ratio) ‖w‖² / 2)

    Parameters
    ----------
    loss : str or loss
        "squared_error", "poisson", "gamma", "log_loss" (for proportions), or a
        `Tweedie`, `NegativeBinomial`, `Huber` or `Quantile`.
    alpha : float
        The strength of the penalty, on coefficients in their own units.
    l1_ratio : float
        The L1 share of the penalty; it gives exact zeros.
    penalty_factor : array, dict, "scale" or None
        A factor on each column's penalty. "scale" makes the penalty ignore units.
    bounds : (lower, upper) or None
        For the coefficients, in their own units. Each is None, a number, a dictionary
        by column name, or an array with an entry for each column or coefficient.
    categorical_features : "from_dtype" or list
        Category and string columns are factors, with a coefficient for each level. A
        list of names or positions adds others. Without a penalty, a factor's first
        level is its base, at 0.
    interactions : list of pairs or None
        Pairs of columns, each of them categorical or a number.
    fit_intercept : bool
        Whether to fit b, which is never penalised.
    tol : float or "auto"
        The gap (F − F*) / min(F₀ − F*, F* − F_perfect) to reach, where F₀ is the best
        constant model's loss and F_perfect that of predicting every y exactly.
        "auto" is 1e-6; 1e-5 with L1 or softmax; 1e-3 for hinge and quantile.
    max_iter : int
        The most rounds to run.
    warm_start : bool
        Whether `fit` starts from the present coefficients.
    half_life : float or "auto"
        On a stream, the rows over which a row's weight halves. `math.inf` counts all
        alike. "auto" does too, until recent rows predict clearly better.
    inference : bool
        Whether to prepare `coef_table`, `summary` and the other inference.
    cov_type : "auto", "classical", "HC0", "HC1" or "HC3"
        The standard errors. "auto" is robust, also for rare levels.
    n_jobs : int or None
        The most threads for `fit` and prediction; -1 for all cores.
    random_state : int, Generator or None
        Seeds the sampling of rows, which changes the result only within `tol`.
    progress : bool
        Whether to show a progress bar.

    Attributes
    ----------
    coef_ : ndarray
        w, with an entry for each number and each level.
    intercept_ : float
        The constant b.
    converged_ : bool
        Whether the gap is within `tol`. If not, `fit` has warned.
    n_iter_ : int
        The rounds run.
    history_ : structured array
        Each round's objective, gap, nonzeros and metric.
    offset_in_ : bool
        Whether training had an offset, which `score` then needs too.

    Examples
    --------
    >>> model = ISGDRegressor().fit([[0.0], [500.0], [1000.0]], [1.0, 1001.0, 2001.0])
    >>> model.coef_.round(6), round(model.intercept_, 6)
    (array([2.]), 1.0)
    """

    def __init__(
        self,
        loss: str | Loss = "squared_error",
        *,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        penalty_factor: Data = None,
        bounds: tuple[Data, Data] | None = None,
        categorical_features: Any = "from_dtype",
        interactions: Any = None,
        fit_intercept: bool = True,
        tol: float | str = "auto",
        max_iter: int = 1000,
        warm_start: bool = False,
        half_life: float | str = "auto",
        inference: bool = False,
        cov_type: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self._set_parameters(locals())

    def _target_of_blocks(self, blocks: "Blocks", n_columns: int) -> Target:
        return self._target()

    def _target_of_chunk(self, n_columns: int, classes: Data) -> Target:
        return self._target()

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        offset: Data = None,
        clusters: Data = None,
    ) -> Self:
        """Find the optimum. For counts over an exposure, pass its log as `offset`.

        `clusters` labels rows whose noise may be correlated, for the standard errors.
        It has two columns for two-way clustering.
        """
        self._fit(X, y, sample_weight, offset, clusters)
        return self

    def partial_fit(
        self, X: Data, y: Data, sample_weight: Data = None, offset: Data = None
    ) -> Self:
        """Learn these rows once, in order, and go on from earlier calls or from `fit`.

        Each row takes an implicit step, with column scales and step sizes learned on
        the way. Any chunking gives the same model. Shuffle sorted rows first.

        >>> import numpy as np
        >>> x = np.random.default_rng(0).uniform(0, 1000, (5000, 1))
        >>> model = ISGDRegressor()
        >>> for chunk in np.split(x, 5):
        ...     _ = model.partial_fit(chunk, 2 * chunk[:, 0] + 1)
        >>> model.coef_.round(3), round(model.intercept_, 1)
        (array([2.]), 1.0)
        """
        self._partial_fit(X, _one_target(y), sample_weight, offset)
        return self

    def _untrained(self) -> tuple[Loss, None]:
        return self._target().loss, None

    def learn_one(
        self, x: Data, y: float, sample_weight: Data = None, offset: Data = None
    ) -> Self:
        """Learn one event, in the same stream as `partial_fit`.

        `x` is a dictionary, a vector or a sparse row. In a dictionary a string is a
        level, a number is a number and an absent key is 0. New keys and levels join.

        >>> model = ISGDRegressor()
        >>> for size, area in [(1, "A"), (3, "B"), (2, "A"), (5, "B")] * 500:
        ...     _ = model.learn_one({"size": size, "area": area}, size + (area == "B"))
        >>> round(model.predict_one({"size": 4, "area": "B"}), 1)
        5.0
        """
        drifts = self._events.learn(x, y, sample_weight, offset, None)
        if drifts is None:
            drifts = self._learn_one(x, y, sample_weight, offset, None)
        if drifts:
            warn_of_drift(stacklevel=2)
        return self

    def predict_one(self, x: Data, offset: Data = None) -> float:
        """`predict` for one event. Before any row, its margin is just the offset."""
        mean = self._events.predict(x, offset, False)
        return self._predict_one(x, offset, False) if mean is None else mean


def _one_target(y: Data) -> Data:
    """Warn of a column vector, as scikit-learn's estimators do."""
    if y is not None and getattr(y, "shape", ())[1:] == (1,):
        return column_or_1d(real_array("y", y), warn=True)
    return y


def _as_column(margins: Floats) -> Floats:
    return margins[:, None]
