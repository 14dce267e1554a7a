"""Public names, which are the only ones that a stored model may hold."""

import inspect
import sys
from functools import cache
from importlib import import_module
from typing import Any


def publish(public: Any) -> None:
    """Make pickles and tracebacks say `isgd.Name`, wherever it is defined."""
    # doctest passes over what seems to come from another module, unless listed here.
    examples = vars(sys.modules[public.__module__]).setdefault("__test__", {})
    examples[public.__name__] = public
    public.__module__ = "isgd"


def public_object(name: str) -> Any:
    """`isgd.<name>`, or None."""
    package = import_module("isgd")
    return getattr(package, name) if name in package.__all__ else None


def public_base(kind: type) -> Any:
    """The class itself, or the public one from which a user's class derives."""
    return next(base for base in kind.__mro__ if base.__module__ == "isgd")


def public_parameters(kind: type) -> tuple[str, ...]:
    """The options of `public_base`, without those that a subclass adds."""
    return _parameters(public_base(kind))


@cache
def _parameters(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)
