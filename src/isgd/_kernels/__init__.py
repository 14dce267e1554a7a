"""The compiled loops. `from isgd._kernels import name` gives this CPU's build."""

import os
from importlib import import_module
from types import ModuleType

from .cpu import supported_variants

SUPPORTED = supported_variants()
VARIANT = os.environ.get("ISGD_CPU") or SUPPORTED[-1]

# Importing a build that the CPU lacks would kill the process.
if VARIANT not in SUPPORTED:
    raise ImportError(f"ISGD_CPU is {VARIANT!r}, but this CPU runs only {SUPPORTED}.")


def __getattr__(name: str) -> ModuleType:
    if name.startswith("_"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}_{VARIANT}")
