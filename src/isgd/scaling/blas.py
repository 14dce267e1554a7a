"""Keep BLAS on one thread while ours run."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# The limit belongs to the process, so overlapping fits must share one.
_lock, _limit, _users = threading.Lock(), ExitStack(), set[object]()


@cache
def _libraries() -> ThreadpoolController:
    """Finding them takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    user = object()
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1))
        _users.add(user)
    try:
        yield
    finally:
        with _lock:
            _users.remove(user)
            if not _users:
                _limit.close()
