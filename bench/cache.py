"""Keep slow results between runs."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import joblib

T = TypeVar("T")


def remembered(folder: Path | None, key: str, compute: Callable[[], T]) -> T:
    """Return the value stored under the key, computing it if it is missing."""
    if folder is None:
        return compute()
    stored = joblib.Memory(folder, verbose=0).cache(_compute, ignore=["compute"])
    return cast(T, stored(key, compute))


def _compute(key: str, compute: Callable[[], T]) -> T:
    return compute()
