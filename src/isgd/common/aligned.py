"""Memory that starts on a cache line, since an access across two costs double."""

import ctypes
import math

import numpy as np

from isgd.common.types import Floats

_CACHE_LINE = 64


def aligned_zeros(*shape: int) -> Floats:
    """The system hands over its pages one at a time, as they are first touched."""
    size = math.prod(shape)
    room = np.zeros(size + _CACHE_LINE // 8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) % _CACHE_LINE // 8
    return room[start : start + size].reshape(shape)
