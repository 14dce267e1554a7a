"""The progress bar, imported only on request."""

from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

from isgd.common import checks

SILENT = SimpleNamespace(update=lambda n=1: None, set_postfix=lambda **values: None)


def progress_bar(progress: object, **layout: Any) -> AbstractContextManager[Any]:
    if not checks.flag("progress", progress):
        return nullcontext(SILENT)
    from tqdm.auto import tqdm

    bar: AbstractContextManager[Any] = tqdm(**layout)
    return bar
