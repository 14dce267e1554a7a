"""Checks of single options."""

import itertools
import math
from collections.abc import Collection, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np


def number(
    name: str,
    value: object,
    low: float = 0.0,
    high: float = math.inf,
    ends: str = "[)",
) -> float:
    """`value` as a float, if it lies in the interval. `ends` are its brackets."""
    if isinstance(value, Real) and not isinstance(value, bool):
        real = float(value)
        above = real >= low if ends[0] == "[" else real > low
        below = real <= high if ends[1] == "]" else real < high
        if above and below:
            return real
    interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
    raise ValueError(f"{name} must be a number in {interval}, got {value!r}.")


def positive(name: str, value: object) -> float:
    return number(name, value, ends="()")


def whole(name: str, value: object, low: int = 1) -> int:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if is_integer and low <= (count := int(value)) < 2**63:  # type: ignore[call-overload]
        return int(count)
    raise ValueError(f"{name} must be an integer of at least {low}, got {value!r}.")


def flag(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise ValueError(f"{name} must be True or False, got {value!r}.")


def choice(name: str, value: object, allowed: Collection[str]) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    raise ValueError(f"{name} must be one of {list(allowed)}, got {value!r}.")


def random_key(random_state: object) -> int:
    """63 bits from a seed, a NumPy generator, or (for None) the system."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**63, dtype=np.int64))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return whole("random_state", random_state, low=0)


def given_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """A constructor's options besides the loss, from `locals()` on its first line."""
    skipped = ("self", "loss", "__class__")
    return {name: value for name, value in arguments.items() if name not in skipped}


def keys_from(key: int) -> Iterator[int]:
    """One for each epoch or round.

    The stride is unrelated to that of hashing.pxd, or their draws would repeat.
    """
    return (k % 2**64 for k in itertools.count(key, 0xD1B54A32D192ED03))
