"""Columns of text that are unlikely to be factors: numbers, and identifiers."""

import re
from typing import Any

# Text is "nearly all different" beyond this share of levels, in at least so many rows.
_MOST_DISTINCT, _LEAST_ROWS = 0.9, 20
# Text is numbers if this share of its levels are, not counting marks for "missing".
_LEAST_NUMBERS, _LEVELS_READ = 0.9, 200
_MISSING = re.compile(r"[-.?]*|#?n/?a|nan|null|none|missing|unknown", re.IGNORECASE)
# As people write one: with thousands, a decimal comma, a currency or a per cent sign.
_NUMBER = re.compile(
    r"[-+−(]?[$€£¥]?\s?-?(\d{1,3}([\s,.']\d{3})+|\d+|(?=[.,]\d))([.,]\d*)?"
    r"(e[-+]?\d+)?\s?[%$€£)]?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
# Codes such as "250.01" have begun to repeat before there are so many.
_DECIMAL, _LEAST_AMOUNTS = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?"), 100


def refuse_ambiguous(name: str, levels: list[Any], n_rows: int) -> None:
    """For a column of text that the user did not list."""
    remedy = "If these are levels, list it in categorical_features."
    text = [level for level in levels if level is not None]
    if examples := _as_numbers(text):
        raise ValueError(
            f"{name} holds numbers as text, such as {examples}. Convert it to "
            f"numbers. {remedy}"
        )
    if n_rows >= _LEAST_ROWS and len(text) > _MOST_DISTINCT * n_rows:
        raise ValueError(
            f"{name} has {len(text):,} different values in {n_rows:,} rows, such "
            f"as {text[0]!r}, like an identifier or free text. Drop it. {remedy}"
        )


def refuse_amounts(key: object, levels: list[Any], n_rows: int) -> None:
    """An event's string is a level, even "7", but not decimals that seldom repeat."""
    if len(levels) < max(_LEAST_AMOUNTS, _MOST_DISTINCT * n_rows):
        return
    last = [level for level in levels[-_LEAST_AMOUNTS:] if isinstance(level, str)]
    decimals = [level for level in last if _DECIMAL.fullmatch(level.strip())]
    if len(decimals) >= _LEAST_NUMBERS * _LEAST_AMOUNTS:
        raise ValueError(
            f"x's key {key!r} has had {len(levels):,} different strings such as "
            f"{decimals[-1]!r}, and each became a level. Convert them to numbers and "
            "start again. If these are levels, list the key in categorical_features."
        )


def _as_numbers(text: list[str]) -> str | None:
    """A message's words for text that stands for numbers, judged by an even sample."""
    sample = text[:: len(text) // _LEVELS_READ + 1]
    numbers = [level for level in sample if _NUMBER.fullmatch(level.strip())]
    others = [level for level in sample if level not in numbers]
    n_words = sum(not _MISSING.fullmatch(level.strip()) for level in others)
    if not numbers or len(numbers) < _LEAST_NUMBERS * (len(numbers) + n_words):
        return None
    return repr(numbers[-1]) + (f" beside {others[0]!r}" if others else "")
