"""`save` and `load`."""

import os
from importlib import import_module
from typing import Any, Self

from isgd.saving.archive import ForeignFileError, read_arrays, write_arrays
from isgd.saving.codec import decode, encode


class Saveable:
    """A model that can write out, and be rebuilt from, a tree of plain data."""

    def _snapshot(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _restore(cls, snapshot: dict[str, Any]) -> Self:
        """Raises if the snapshot breaks anything that a kernel assumes."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the options and the whole training state to one .npz file.

        The file is replaced atomically, and no suffix is added to `path`.
        `isgd.load(path)` gives a model that goes on as this one would.
        """
        name = type(self).__name__
        if _public_class(name) is not type(self):
            raise ValueError(f"Cannot save a {name}, which isgd.load does not know.")
        write_arrays(path, encode({"class": name, **self._snapshot()}))


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code in the file is ever run.

    A truncated, damaged, foreign or newer file raises a ValueError.

    >>> import isgd
    >>> isgd.FTRL("log_loss", 0.1).fit([[1.0], [-1.0]], [1, 0]).save("model.npz")
    >>> isgd.load("model.npz").n_updates_
    2
    """
    with open(os.fspath(path), "rb") as file:
        try:
            snapshot = decode(read_arrays(file))
            name = snapshot.pop("class")
            if (kind := _public_class(name)) is None:
                raise ForeignFileError(f"holds a {name}, which this isgd does not have")
            return kind._restore(snapshot)
        except ForeignFileError as error:
            raise ValueError(f"{path} {error}.") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            # zipfile, NumPy and json each have their own errors for bad bytes.
            raise ValueError(f"{path} is truncated or damaged: {error!r}") from error


def _public_class(name: str) -> type[Saveable] | None:
    package = import_module("isgd")
    found = getattr(package, name) if name in package.__all__ else None
    return found if isinstance(found, type) and issubclass(found, Saveable) else None
