"""Errors of this library's own."""

from typing import Any


class DivergenceError(ArithmeticError):
    """Explicit steps blew up. The model is as it was before the call.

    From an optimizer, `history_` has the records up to the blow-up.
    """

    history_: Any = None


class DriftWarning(UserWarning):
    """A stream has begun to follow its recent rows: the data drift, or are sorted."""


class NotTrainedError(ValueError, AttributeError):
    """An optimizer has seen no data, so `hasattr` finds no `coef_` either."""


class InferenceError(ValueError, AttributeError):
    """This model has no valid standard errors, so `hasattr` finds none either."""

    def __str__(self) -> str:
        return f"There are no standard errors: {self.args[0]}."
