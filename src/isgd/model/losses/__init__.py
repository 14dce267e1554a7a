"""The losses ℓ(y, u) of a label y and a margin u; base.py says what each offers."""

from isgd.model.losses.base import Loss, LossCode
from isgd.model.losses.log_link import Gamma, Poisson
from isgd.model.losses.logistic import LogLoss
from isgd.model.losses.piecewise import Hinge, SquaredError

__all__ = ["NAMED", "Loss", "LossCode", "as_loss", "as_option"]

NAMED = {
    loss.name: loss for loss in (SquaredError(), LogLoss(), Poisson(), Gamma(), Hinge())
}


def as_loss(loss: object) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in NAMED:
        return NAMED[loss]
    raise ValueError(
        f"loss must be one of {list(NAMED)}, or a loss with a parameter such as "
        f"isgd.Huber(delta), isgd.Quantile(level) or isgd.Tweedie(power); got {loss!r}."
    )


def as_option(loss: Loss) -> Loss | str:
    """The reverse of `as_loss`: what a user passes for this loss."""
    return loss.name if loss in NAMED.values() else loss
