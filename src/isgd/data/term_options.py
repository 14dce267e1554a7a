"""The options `categorical_features` and `interactions`, checked.

`find` takes an option's name and a key that it lists, and gives that key's column.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Pair: TypeAlias = tuple[int, int]


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def listed_columns(categorical: Any, find: Callable[[str, Any], Any]) -> set[Any]:
    if isinstance(categorical, str) and categorical == "from_dtype":
        return set()
    if not _is_list(categorical):
        raise ValueError(
            'categorical_features must be "from_dtype" or a list of names or '
            f"positions, got {categorical!r}."
        )
    return {find("categorical_features", key) for key in categorical}


def crossed_pairs(interactions: Any, find: Callable[[str, Any], Any]) -> list[Pair]:
    given = [] if interactions is None else interactions
    found: list[Pair] = []
    for pair in given if _is_list(given) else [given]:
        if not (_is_list(pair) and len(keys := [*pair]) == 2):
            raise ValueError(
                'interactions must list pairs of columns, as in [("area", "age")], '
                f"but it has {pair!r}."
            )
        a, b = (find("interactions", key) for key in keys)
        if (a, b) in found or (b, a) in found:
            raise ValueError(f"interactions lists {pair!r} twice.")
        found.append((a, b))
    return found
