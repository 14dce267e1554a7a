"""Nested Python values as JSON beside named arrays.

None, numbers, strings and lists stand for themselves. Any other value is an object
with one entry, whose key says what it is.
"""

import copy
import dataclasses
import json
import math
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

from isgd.common import checks
from isgd.common.types import Array
from isgd.model.losses import NAMED
from isgd.saving.checks import saved_array
from isgd.saving.public import public_object

_TREE = "model"
# In a larger array it pays to leave out the zeros.
_PLAIN_SIZE = 2**16
# Classes that users reach by a string. Their names are part of the format.
_NAMED_LOSSES = {type(loss).__name__: type(loss) for loss in NAMED.values()}
# A datetime is also a date, so it comes first.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], object]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "decimal": (Decimal, str, Decimal),
}


def encode(tree: dict[str, Any]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    text = json.dumps(_encode(tree, _TREE, arrays))
    return {_TREE: np.frombuffer(text.encode(), np.uint8), **arrays}


def decode(arrays: dict[str, Array]) -> Any:
    return _decode(json.loads(arrays.pop(_TREE).tobytes()), arrays)


def _description(name: str) -> Any:
    """The loss, schedule or truncation of this name: any public dataclass. Or None."""
    kind = _NAMED_LOSSES.get(name) or public_object(name)
    return kind if dataclasses.is_dataclass(kind) else None


def _encode(value: Any, where: str, arrays: dict[str, Array]) -> Any:
    def each(items: Any) -> list[Any]:
        return [_encode(item, f"{where}.{k}", arrays) for k, item in enumerate(items)]

    if isinstance(value, np.generic) and not isinstance(value, str | bytes):
        little = np.asarray(value).astype(value.dtype.newbyteorder("<"))
        return {"scalar": [little.dtype.str, little.tobytes().hex()]}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        items = [_encode(value[key], f"{where}.{key}", arrays) for key in value]
        return {"dict": list(zip(each(value), items, strict=True))}
    if type(value) is _description(type(value).__name__):
        return {type(value).__name__: each(dataclasses.astuple(value))}
    if isinstance(value, np.random.Generator | np.random.RandomState):
        # A seed with which the next fit shuffles just as it would have.
        return checks.random_key(copy.deepcopy(value))
    for tag, (kind, spell, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return {tag: spell(value)}
    if not hasattr(value, "__array__"):
        raise ValueError(
            f"Cannot save {where}, a {type(value).__name__}: a saved model holds only "
            "plain data. Set that option to plain data, or use pickle."
        )
    array = np.asarray(value)
    if array.dtype.hasobject:
        return {"objects": [array.shape, each(array.ravel())]}
    if array.dtype == np.float64 and array.size > _PLAIN_SIZE:
        filled = array != 0
        if np.count_nonzero(filled) < array.size // 4:
            return {
                "sparse": [array.shape, *each([np.packbits(filled), array[filled]])]
            }
    name = f"{where}.{len(arrays)}" if where in arrays else where
    arrays[name] = array
    return {"array": name}


def _decode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    content = _decode(content, arrays)
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][2](content)
    match tag:
        case "array":
            return arrays.pop(content)
        case "sparse":
            shape, bits, values = content
            filled = np.unpackbits(bits)[: math.prod(shape)].view(bool).reshape(shape)
            array = np.zeros(shape)
            array[filled] = saved_array(
                "values", values, (int(np.count_nonzero(filled)),)
            )
            return array
        case "scalar":
            return np.frombuffer(bytes.fromhex(content[1]), content[0])[0]
        case "objects":
            return np.fromiter(content[1], object).reshape(content[0])
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
    if description := _description(tag):
        return description(*content)
    raise ValueError(f"it holds a value of the unknown kind {tag!r}")
