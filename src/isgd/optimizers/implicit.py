"""Stochastic gradient descent with the gradient taken at the new point."""

from isgd.common.checks import given_options
from isgd.model.losses import Loss
from isgd.model.schedules import LearningRate
from isgd.model.truncation import Truncation
from isgd.optimizers.descent import Descent
from isgd.optimizers.rule import make_rule


class ImplicitSGD(Descent):
    """Implicit stochastic gradient descent, which is stable at any learning rate η.

    A row with weight s moves the model to

        argmin  s ℓ(y, u) + (l2/2) ‖w‖² + (‖w − w_old‖² + (b − b_old)²) / (2η)

    with u = x·w + b + offset. L1 and then `truncation` follow the step.
    l1 = alpha · l1_ratio and l2 = alpha · (1 − l1_ratio).

    Parameters
    ----------
    loss : str or loss
        "squared_error", "log_loss", "poisson", "gamma", "hinge", or a `Tweedie`,
        `NegativeBinomial`, `Huber` or `Quantile`.
    learning_rate : float, InverseTime or InversePower
        η, as a constant or a schedule.
    root_finder : "auto" or "bisection"
        Both find the new margin to 1e-10 · max(1, abs(u)).
    alpha, l1_ratio : float
        The strength of the penalty, and its L1 share.
    l1_method : "cumulative" or "subgradient"
        Only the first gives exact zeros.
    truncation : SimpleTruncation, TruncatedGradient or None
        A rule that zeroes small weights.
    average : bool
        Report the mean of all iterates. Refused with L1 or truncation.
    fit_intercept : bool
        Whether to learn b, which is never penalised.

    Examples
    --------
    >>> X, y = [[0.0], [500.0], [1000.0]], [0.0, 1000.0, 2000.0]
    >>> ImplicitSGD("squared_error", 1e6).fit(X, y, epochs=3).coef_.round(3)
    array([2.])
    """

    def __init__(
        self,
        loss: str | Loss,
        learning_rate: LearningRate,
        *,
        root_finder: str = "auto",
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        l1_method: str = "cumulative",
        truncation: Truncation | None = None,
        average: bool = False,
        fit_intercept: bool = True,
    ) -> None:
        options = given_options(locals())
        super().__init__(loss, **options)
        self._rule = make_rule(implicit=True, **options)
