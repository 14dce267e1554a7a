"""A stream's vocabulary as plain data: an encoding, and where its columns lie."""

from typing import Any

import numpy as np

from isgd.common import checks
from isgd.data.vocabulary import Vocabulary
from isgd.saving import encodings
from isgd.saving.checks import saved_array


def to_plain(vocabulary: Vocabulary) -> dict[str, Any]:
    return {
        "encoding": encodings.to_plain(vocabulary.encoding()),
        "columns": vocabulary.order(),
        "is_open": vocabulary.is_open,
        "listed": sorted(vocabulary.listed, key=repr),
        "crossed": [term.key for term in vocabulary.crossed],
    }


def from_plain(saved: dict[str, Any]) -> Vocabulary:
    """Raises a ValueError, KeyError or TypeError for anything but a vocabulary."""
    found = Vocabulary.of(encodings.from_plain(saved["encoding"]))
    order = saved_array("the columns", saved["columns"], (found.size,), np.int64)
    if not np.array_equal(np.sort(order), np.arange(found.size)):
        raise ValueError("the stream's columns do not match its levels")
    found.arrange(order, found.totals())
    pairs, own = [(a, b) for a, b in saved["crossed"]], [*found.crossed]
    found.cross(pairs)
    if [term for term in found.crossed if term.size] != own:
        raise ValueError("the stream's interactions do not match its levels")
    found.listed = set(saved["listed"])
    found.is_open = checks.flag("is_open", saved["is_open"])
    return found
