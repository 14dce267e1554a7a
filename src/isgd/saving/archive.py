"""The file: named arrays, written atomically and read with suspicion."""

import math
import os
import secrets
import shutil
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from isgd.common.types import Array

VERSION = 3
_STAMP = "isgd_version"


class ForeignFileError(ValueError):
    """Not a model, or not one that this version knows."""


def require_known(version: int) -> None:
    if version > VERSION:
        raise ForeignFileError(
            f"has format version {version}, which is newer than the version "
            f"{VERSION} that this isgd reads. Upgrade implicit-sgd to load it"
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")


def write_arrays(path: str | os.PathLike[str], arrays: dict[str, Array]) -> None:
    """Whenever this is stopped, `path` holds the old file or all of the new one."""
    target = Path(path).resolve()
    # A name holds 255 bytes, and a character takes up to 4.
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, **{_STAMP: np.array(VERSION)}, **arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_arrays(file: IO[bytes]) -> tuple[dict[str, Array], int]:
    """With the format version. Never allocates more than the size of the file."""
    if file.read(2) not in (b"PK", b"P", b""):
        raise ForeignFileError("is not a model saved by isgd: it is no .npz file")
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
        }
        if _STAMP not in members:
            raise ForeignFileError("is an .npz file, but not a model saved by isgd")
        require_known(version := int(_read_member(archive, members.pop(_STAMP), size)))
        arrays = {}
        for name, member in members.items():
            arrays[name] = _read_member(archive, member, size)
            size -= member.file_size
    return arrays, version


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, room: int) -> Array:
    if member.file_size > room:
        raise ValueError(f"{member.filename} is compressed or larger than the file")
    with archive.open(member) as file:
        if npy.read_magic(file) != (1, 0):
            raise ValueError(f"{member.filename} has an unknown header")
        shape, _, dtype = npy.read_array_header_1_0(file)
        stated = math.prod(shape) * dtype.itemsize
        if not dtype.itemsize or stated != member.file_size - file.tell():
            raise ValueError(f"{member.filename} does not hold {shape} of {dtype}")
        file.seek(0)
        array: Array = npy.read_array(file, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), order="C", copy=False)
