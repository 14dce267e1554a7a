"""Estimators that choose their own penalty."""

from typing import Any

from isgd.common.types import Data
from isgd.estimators.classifier import LinearClassifier
from isgd.estimators.cv_base import CrossValidatedModel
from isgd.estimators.regressor import LinearRegressor
from isgd.model.losses import Loss


class ISGDRegressorCV(CrossValidatedModel, LinearRegressor):
    """`ISGDRegressor` with `alpha` chosen by cross-validation along a path.

    For each alpha it minimises, from the previous alpha's optimum,

        Σ sᵢ ℓ(yᵢ, uᵢ) / Σ sᵢ + alpha (l1_ratio ‖w‖₁ + (1 − l1_ratio) ‖w‖² / 2)

    The other parameters are those of `ISGDRegressor`.

    Parameters
    ----------
    alphas : int or array
        How many to try, from the least that zeroes every coefficient down to where the
        held-out score stops improving; or the values themselves.
    l1_ratio : float or list
        The L1 share of the penalty, or several to try. The default is the lasso.
    cv : int, splitter or list
        A number of unshuffled folds, a scikit-learn splitter, or (train, test) pairs.
    scoring : str, callable or None
        A scikit-learn scorer or its name. None is minus the mean deviance.
    rule : "best" or "1se"
        Take the alpha of the best mean score, or the largest whose score is within one
        standard error of that.
    penalty_factor : array, dict, "scale" or None
        None means "scale", which ignores the columns' units, if `alphas` is a count.
        With listed alphas it means 1 for each column, as in the equation.
    n_jobs : int or None
        The number of threads. Any number gives the same bits.

    Attributes
    ----------
    l1_ratio_ : float
        The one whose path has the best score. The other attributes describe that path.
    alpha_ : float
        The chosen alpha.
    coef_, intercept_ : ndarray, float
        Its model on all rows, whose fit `n_iter_` and `history_` describe.
    alphas_, coef_path_, intercept_path_ : ndarray
        Every alpha, falling, and each one's model.
    fold_scores_ : ndarray
        Held-out scores by alpha and fold. Higher is better.
    mean_scores_, score_errors_ : ndarray
        Their mean, with each fold weighted by its held-out rows' weight, and its
        standard error.
    converged_ : bool
        Whether every fit of every path is within `tol`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> model = ISGDRegressorCV().fit(X, 3 * X[:, 0] + np.sin(np.arange(200)))
    >>> model.coef_.round() + 0, model.coef_path_.shape
    (array([3., 0., 0., 0.]), (50, 4))
    """

    def __init__(
        self,
        loss: str | Loss = "squared_error",
        *,
        alphas: Data = 50,
        l1_ratio: Data = 1.0,
        cv: Any = 5,
        scoring: Any = None,
        rule: str = "best",
        penalty_factor: Data = None,
        bounds: tuple[Data, Data] | None = None,
        categorical_features: Any = "from_dtype",
        interactions: Any = None,
        fit_intercept: bool = True,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self._set_parameters(locals())


class ISGDClassifierCV(CrossValidatedModel, LinearClassifier):
    """`ISGDClassifier` with `alpha` chosen by cross-validation along a path.

    The objective, parameters and attributes are those of `ISGDRegressorCV`, with
    `class_weight` and `classes_`. A number for `cv` means stratified folds, and
    `coef_path_` has the shape (alphas, 1 or classes, columns).

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ISGDClassifierCV(alphas=10).fit(X, y)
    >>> model.coef_path_.shape, model.score(X, y) > 0.95
    ((10, 3, 4), True)
    """

    def __init__(
        self,
        loss: str | Loss = "log_loss",
        *,
        alphas: Data = 50,
        l1_ratio: Data = 1.0,
        cv: Any = 5,
        scoring: Any = None,
        rule: str = "best",
        class_weight: Any = None,
        penalty_factor: Data = None,
        bounds: tuple[Data, Data] | None = None,
        categorical_features: Any = "from_dtype",
        interactions: Any = None,
        fit_intercept: bool = True,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool = False,
    ) -> None:
        self._set_parameters(locals())
