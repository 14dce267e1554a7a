"""Classification: logistic, softmax and linear support vector machines."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from isgd._kernels.common import evaluate
from isgd.common.types import Array, Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.containers import is_lazy
from isgd.data.design import Design
from isgd.estimators import labels
from isgd.estimators.base import LinearModel
from isgd.estimators.events import EventModel
from isgd.estimators.target import Target
from isgd.model.losses import Loss
from isgd.stream.stream import warn_of_drift

if TYPE_CHECKING:
    from isgd.parallel.blocks import Blocks


def _gives_probabilities(model: LinearModel) -> bool:
    return not model._unchecked_loss().needs_classes


class LinearClassifier(ClassifierMixin, LinearModel):
    """What `ISGDClassifier` shares with `ISGDClassifierCV`."""

    def _checked_loss(self) -> Loss:
        if (loss := self._unchecked_loss()).takes_classes:
            return loss
        raise ValueError(f'loss must be "log_loss" or "hinge", got {self.loss!r}.')

    def _target(
        self, classes: Array, indices: Floats, weight: Floats | None, n_columns: int
    ) -> Target:
        loss, n_outputs = self._checked_loss(), labels.outputs_for(classes, n_columns)
        factors = labels.fit_factors(self.class_weight, classes, indices, weight)
        return Target(loss, n_outputs, classes, factors)

    def _target_and_batch(
        self, rows: Design, y: Data, sample_weight: Data, offset: Data
    ) -> tuple[Target, Batch]:
        classes, indices = labels.encode_labels(y, rows.n_rows)
        weight = validation.as_weights(sample_weight, rows.n_rows)
        target = self._target(classes, indices, weight, rows.n_columns)
        return target, target.batch(rows, indices, weight, offset)

    def _public_model(self, coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        return coef, intercept

    def decision_function(self, X: Data, offset: Data = None) -> Floats:
        """The margins: of the second class if there are two, or else of each class."""
        return self._of_margins(np.asarray, X, offset)

    def predict(self, X: Data, offset: Data = None) -> Data:
        """The class with the highest margin."""
        self._trained()
        return self._of_margins(partial(_best_class, self.classes_), X, offset)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Data, offset: Data = None) -> Floats:
        """Each class's probability, in the order of `classes_`."""
        return self._of_margins(_probabilities, X, offset)

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Data, offset: Data = None) -> Floats:
        """The log of `predict_proba`, finite even where that underflows."""
        return self._of_margins(_log_probabilities, X, offset)

    def score(
        self, X: Data, y: Data, sample_weight: Data = None, offset: Data = None
    ) -> float:
        """The weighted share of rows that are classified correctly."""
        self._require_offset(offset)
        predicted = self.predict(X, offset=offset)
        if is_lazy(X):
            from isgd.parallel.blocks import Blocks
            from isgd.parallel.row_order import require_same_order

            require_same_order(X, y=y, sample_weight=sample_weight)
            counts = Blocks(predicted, y=y, sample_weight=sample_weight).map(_n_right)
            right, total = np.sum(counts, axis=0)
        else:
            right, total = _n_right(predicted, y, sample_weight)
        if total == 0:
            raise ValueError("sample_weight is zero for every row.")
        return float(right / total)


class ISGDClassifier(LinearClassifier, EventModel):
    """A linear classifier, fitted to its exact optimum from raw columns.

    With u = x·w + b + offset and row weights s, it minimises

        Σ sᵢ ℓ(yᵢ, uᵢ) / Σ sᵢ + alpha (l1_ratio ‖w‖₁ + (1 − l1_ratio) ‖w‖² / 2)

    More than two classes make one softmax model, or for hinge one model a class. The
    other parameters and attributes are those of `ISGDRegressor`.

    Parameters
    ----------
    loss : "log_loss" or "hinge"
        ℓ. Only the first gives probabilities.
    alpha : float or "auto"
        The strength of the penalty. "auto" is a weak ridge that does not depend on
        units, keeps separable classes finite and fades as rows grow: column j gets
        varⱼ / (dⱼ N), with dⱼ its share of non-zeros and N the number of rows or
        their total weight, whichever is larger. With `inference=True` it is 0.
    class_weight : dict, "balanced" or None
        Factors on the rows' weights, by label.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    coef_ : ndarray
        w, of shape (1, coefficients) for two classes and else (classes, coefficients).

    Examples
    --------
    >>> model = ISGDClassifier().fit([[1e6], [2e6], [8e6], [9e6]], list("aabb"))
    >>> model.predict([[0.0], [1e7]]).tolist()
    ['a', 'b']
    """

    _takes_auto_alpha = True

    def __init__(
        self,
        loss: str | Loss = "log_loss",
        *,
        alpha: float | str = "auto",
        class_weight: Any = None,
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
        """Each block's classes stand for its rows, with their total weights."""
        found = blocks.map(_classes_in, with_x=False)
        y, weight = map(np.concatenate, zip(*found, strict=True))
        return self._target(*labels.encode_labels(y, len(y)), weight, n_columns)

    def _target_of_chunk(self, n_columns: int, classes: Data) -> Target:
        loss = self._checked_loss()
        classes = labels.declared_classes(classes, getattr(self, "classes_", None))
        factors = labels.class_factors(self.class_weight, classes, None)
        return Target(loss, labels.outputs_for(classes, n_columns), classes, factors)

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        offset: Data = None,
        clusters: Data = None,
    ) -> Self:
        """Find the optimum. With more than two classes, `offset` is (rows, classes)."""
        self._fit(X, y, sample_weight, offset, clusters)
        return self

    def partial_fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        offset: Data = None,
        *,
        classes: Data = None,
    ) -> Self:
        """Learn these rows once, in order, as `ISGDRegressor.partial_fit` does.

        The first call needs `classes`, every label that the stream may hold.

        >>> model = ISGDClassifier().partial_fit([[1e6]], ["a"], classes=["a", "b"])
        >>> model.partial_fit([[9e6], [2e6]], ["b", "a"]).predict([[1e7]]).tolist()
        ['b']
        """
        self._partial_fit(X, y, sample_weight, offset, classes)
        return self

    def _untrained(self) -> tuple[Loss, list[Any]]:
        return self._checked_loss(), [False, True]

    def learn_one(
        self,
        x: Data,
        y: Any,
        sample_weight: Data = None,
        offset: Data = None,
        *,
        classes: Data = None,
    ) -> Self:
        """Learn one event, as `ISGDRegressor.learn_one` does.

        The first call needs `classes`, unless the labels are booleans.

        >>> model = ISGDClassifier()
        >>> for page in ["home", "offer"] * 100:
        ...     _ = model.learn_one({"page": page}, page == "offer")
        >>> model.predict_one({"page": "offer"})
        True
        """
        drifts = self._events.learn(x, y, sample_weight, offset, classes)
        if drifts is None:
            if classes is None and isinstance(y, bool | np.bool_) and not self._state:
                classes = [False, True]
            drifts = self._learn_one(x, y, sample_weight, offset, classes)
        if drifts:
            warn_of_drift(stacklevel=2)
        return self

    def predict_one(self, x: Data, offset: Data = None) -> Any:
        """The class with the highest margin. Before any row it is False."""
        label = self._events.predict(x, offset, False)
        return self._predict_one(x, offset, False) if label is None else label

    def predict_proba_one(self, x: Data, offset: Data = None) -> dict[Any, float]:
        """Each class's probability. Before any row, the classes are False and True."""
        shares = self._events.predict(x, offset, True)
        return self._predict_one(x, offset, True) if shares is None else shares


def _classes_in(
    n_rows: int, y: Data, sample_weight: Data, _: Data
) -> tuple[Array, Floats]:
    """A block's classes, and their weights."""
    classes, indices = labels.encode_labels(y, n_rows)
    weight = validation.as_weights(sample_weight, n_rows)
    return classes, labels.class_totals(indices, weight, len(classes))


def _n_right(predicted: Array, y: Data, sample_weight: Data) -> tuple[float, float]:
    """The weight of a block's rows that are classified correctly, and of all."""
    classes, indices = labels.encode_labels(y, len(predicted))
    if isinstance(classes[0], str) != isinstance(predicted[0], str):
        raise ValueError(
            f"y has labels like {classes[0]!r}, but the model's are like "
            f"{predicted[0]!r}."
        )
    is_right = classes[indices.astype(np.intp)] == predicted
    if (weight := validation.as_weights(sample_weight, len(predicted))) is None:
        return float(np.count_nonzero(is_right)), len(predicted)
    if not (largest := weight.max()) < 1e290:
        raise ValueError(f"sample_weight reaches {largest:g}. Rescale it.")
    return weight @ is_right, weight.sum()


def _best_class(classes: Array, margins: Floats) -> Array:
    best = (margins > 0).view(np.int8) if margins.ndim == 1 else margins.argmax(axis=1)
    return classes.take(best, mode="wrap")  # the quickest mode; no index is outside


def _probabilities(margins: Floats) -> Floats:
    shares = np.empty((len(margins), 2) if margins.ndim == 1 else margins.shape)
    evaluate.probabilities(margins, shares)
    return shares


def _log_probabilities(margins: Floats) -> Floats:
    if margins.ndim == 1:
        return log_expit(np.stack([-margins, margins], axis=1))
    return log_softmax(margins, axis=1)
