"""Writing a file so that a reader, or a crash, never meets half of it."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from argmax.errors import ArgmaxError


@contextlib.contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Gives a file that takes the place of `path` once it is whole and, if `durable`, on the disk."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Put the folder's list of files on the disk, where the system allows that."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_destination(path: str | os.PathLike[str] | None) -> None:
    """Call before long work whose result is to go there."""
    if path is not None and (
        Path(path).is_dir() or not Path(path).parent.is_dir() or not os.access(Path(path).parent, os.W_OK)
    ):
        raise ArgmaxError(f"cannot write {path}: it is a folder, or its own folder is missing or read-only.")
