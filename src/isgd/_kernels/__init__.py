"""The compiled loops. Importing one from its folder gives this CPU's build."""

import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from .cpu import supported_variants

SUPPORTED = supported_variants()
VARIANT = os.environ.get("ISGD_CPU") or SUPPORTED[-1]

# Importing a build that the CPU lacks would kill the process.
if VARIANT not in SUPPORTED:
    raise ImportError(f"ISGD_CPU is {VARIANT!r}, but this CPU runs only {SUPPORTED}.")


def loader(package: str) -> Callable[[str], ModuleType]:
    """A folder's `__getattr__`, by which it imports this CPU's build of a kernel."""

    def load(name: str) -> ModuleType:
        if find_spec(build := f"{package}.{name}_{VARIANT}") is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(build)

    return load
