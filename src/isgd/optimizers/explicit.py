"""Gradient descent by rows, mini-batches or all rows at once."""

import math

from isgd.common import checks
from isgd.common.checks import given_options
from isgd.model.losses import Loss
from isgd.model.schedules import LearningRate
from isgd.model.truncation import Truncation
from isgd.optimizers.descent import Descent
from isgd.optimizers.rule import make_rule


class SGD(Descent):
    """Explicit stochastic gradient descent.

    With g the batch's mean of s ∇ℓ, plus l2 w:

        v ← momentum · v + η g,    w ← w − v

    or, with `nesterov`, w ← w − (momentum · v + η g). Cumulative L1 and gravity then
    act at the rate η / (1 − momentum). `partial_fit` carries an unfinished batch into
    the next call; `fit` closes it at the end of each epoch.
    Steps that blow up raise `DivergenceError`. The other parameters are those of
    `ImplicitSGD`.

    Parameters
    ----------
    batch_size : int
        The rows in each update.
    momentum : float
        The share of the velocity v that is kept, below 1.
    nesterov : bool
        Whether to look one step of momentum ahead.

    Examples
    --------
    >>> X, y = [[0.0], [0.5], [1.0]], [1.0, 2.0, 3.0]
    >>> SGD("squared_error", 0.5).fit(X, y, epochs=100).coef_.round(3)
    array([2.])
    """

    def __init__(
        self,
        loss: str | Loss,
        learning_rate: LearningRate,
        *,
        batch_size: int = 1,
        momentum: float = 0.0,
        nesterov: bool = False,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        l1_method: str = "cumulative",
        truncation: Truncation | None = None,
        average: bool = False,
        fit_intercept: bool = True,
    ) -> None:
        options = given_options(locals())
        super().__init__(loss, **options)
        checks.whole("batch_size", batch_size)
        self._rule = make_rule(**options)


class GradientDescent(Descent):
    """The update of `SGD` with all rows of the call as the batch, so that g = ∇F.

    The order of rows plays no part: `fit` ignores `shuffle` and `replace`.

    Examples
    --------
    >>> X, y = [[0.0], [0.5], [1.0]], [1.0, 2.0, 3.0]
    >>> model = GradientDescent("squared_error", 1.0, momentum=0.5)
    >>> model.fit(X, y, epochs=50).coef_.round(3)
    array([2.])
    """

    _ignores_order = True

    def __init__(
        self,
        loss: str | Loss,
        learning_rate: LearningRate,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        l1_method: str = "cumulative",
        truncation: Truncation | None = None,
        average: bool = False,
        fit_intercept: bool = True,
    ) -> None:
        options = given_options(locals())
        super().__init__(loss, **options)
        self._rule = make_rule(batch_size=math.inf, **options)
