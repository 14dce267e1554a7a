"""`save` and `load`, pickling and copying, all through one tree of plain data."""

import os
from typing import Any, Self

from isgd.saving.archive import (
    VERSION,
    ForeignFileError,
    read_arrays,
    require_known,
    write_arrays,
)
from isgd.saving.codec import decode, encode
from isgd.saving.migration import migrated, upgraded
from isgd.saving.public import public_base, public_object, public_parameters

# A pickle's state holds the tree under this key, beside the attributes that users add.
_TREE = "_isgd_state"


class Saveable:
    """A model that can write out, and be rebuilt from, a tree of plain data."""

    def _snapshot(self) -> dict[str, Any]:
        raise NotImplementedError

    def _pickled(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The snapshot for a pickle, and the attributes that it does not cover."""
        raise NotImplementedError

    @classmethod
    def _restore(cls, snapshot: dict[str, Any]) -> Self:
        """Raises if the snapshot's parts do not fit together."""
        raise NotImplementedError

    def _check_loaded(self) -> None:
        """Further checks for a file. A pickle has to be trusted in any case."""

    @classmethod
    def _unpickled(cls, snapshot: dict[str, Any]) -> dict[str, Any]:
        """The attributes that a pickle's snapshot stands for."""
        return vars(cls._restore(snapshot))

    @classmethod
    def _with_options(cls, options: dict[str, Any]) -> Self:
        """Untrained, with defaults for the options that are newer than a stored model.

        A subclass's own `__init__` may take anything, so it is not run.
        """
        model = cls.__new__(cls)
        for name, value in vars(public_base(cls)(**options)).items():
            if name in options or not hasattr(cls, name):
                vars(model)[name] = value
        return model

    def __getstate__(self) -> dict[str, Any]:
        snapshot, added = self._pickled()
        return {**added, _TREE: {"version": VERSION, **snapshot}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _TREE in state:
            added = dict(state)
            snapshot = added.pop(_TREE)
        else:
            snapshot, added = migrated(state, public_parameters(type(self)))
        try:
            require_known(snapshot["version"])
        except ForeignFileError as error:
            raise ValueError(f"This pickled {type(self).__name__} {error}.") from None
        vars(self).update(
            self._unpickled(upgraded(snapshot, snapshot["version"])), **added
        )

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
            arrays, version = read_arrays(file)
            snapshot = upgraded(decode(arrays), version)
            name = snapshot.pop("class")
            if (kind := _public_class(name)) is None:
                raise ForeignFileError(f"holds a {name}, which this isgd does not have")
            model = kind._restore(snapshot)
            model._check_loaded()
            return model
        except ForeignFileError as error:
            raise ValueError(f"{path} {error}.") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            # zipfile, NumPy and json each have their own errors for bad bytes.
            raise ValueError(f"{path} is truncated or damaged: {error!r}") from error


def _public_class(name: str) -> type[Saveable] | None:
    found = public_object(name)
    return found if isinstance(found, type) and issubclass(found, Saveable) else None
