"""Errors of this library's own."""


class DivergenceError(ArithmeticError):
    """Explicit steps blew up. The model is as it was before the call."""
