"""Keep BLAS on one thread while ours run."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_limited = threading.Lock()


@cache
def _libraries() -> ThreadpoolController:
    """Finding them takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The first of overlapping callers sets the limit, and lifts it when it is done.

    The limit belongs to the process, but only the thread that set it can lift it.
    """
    with ExitStack() as stack:
        if _limited.acquire(blocking=False):
            stack.callback(_limited.release)
            stack.enter_context(_libraries().limit(limits=1))
        yield
