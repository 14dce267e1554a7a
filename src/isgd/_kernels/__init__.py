"""The compiled loops. `from isgd._kernels import name` gives this CPU's build."""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from .cpu import supported_variants

SUPPORTED = supported_variants()
VARIANT = os.environ.get("ISGD_CPU") or SUPPORTED[-1]

# Importing a build that the CPU lacks would kill the process.
if VARIANT not in SUPPORTED:
    raise ImportError(f"ISGD_CPU is {VARIANT!r}, but this CPU runs only {SUPPORTED}.")


def __getattr__(name: str) -> ModuleType:
    if find_spec(build := f"{__name__}.{name}_{VARIANT}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(build)
