"""Checks the paths that users give, and writes files atomically, so that no reader or crash meets half a file."""

import contextlib
import errno
import io
import math
import os
import secrets
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from argmax.errors import ArgmaxError, short_repr

PathOrFile = Path | BinaryIO
"""A file to read or write: its path, or an open binary file."""

SECONDS_FOR_A_READER = 3.0  # how long to wait for another program to close a file that is to be replaced
TEXT_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]  # what editors and Excel write
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EIO)


class FileHeldError(PermissionError):
    """Another program has the file open, and Windows lets no one replace such a file."""


def as_path(path: Any, what: str = "path") -> Path:
    """Check a user's argument and turn it into a `Path`, with `~` standing for the home folder.

    `what` is the argument's name, for the error message.
    """
    text = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise ArgmaxError(f"{what} should be the name of a file or a folder, not {short_repr(path)}.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib refuses a name such as ~draft.npz)


def as_path_or_file(file: Any, what: str = "path") -> PathOrFile:
    """Check a user's argument that may be a path or an open binary file, and return a `Path` or the file.

    `what` is the argument's name, for the error message.
    """
    if isinstance(file, io.TextIOBase) or str(getattr(file, "mode", "")).startswith("a"):
        raise ArgmaxError(f"{what} is a file that was opened for text or for appending. Open it with 'rb' or 'wb'.")
    place: PathOrFile = file if hasattr(file, "read") else as_path(file, what)
    return place


def decode_text(raw: bytes) -> str:
    """Decode a text file that a user has saved in any of `TEXT_ENCODINGS`. The result is empty if none of them fits."""
    import charset_normalizer  # here, because it is slow to import and `--help` does not need it

    matches = charset_normalizer.from_bytes(raw, cp_isolation=TEXT_ENCODINGS, threshold=math.inf)
    # The library ranks by how much the text looks like prose, and so can put Windows-1252 above valid UTF-8.
    return str(min(matches, key=lambda match: match.encoding != "utf_8" or b"\0" in raw, default=""))


@contextlib.contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block ends without an error.

    If `durable`, the contents are flushed to the disk first.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            if durable:
                sync_file(file)
        replace_file(partial, path)
    finally:
        remove_unless_held(partial)


def replace_file(new: Path, path: Path) -> None:
    """Move `new` to `path`. On Windows, a program that is reading the old file gets a moment to finish."""
    deadline = time.monotonic() + SECONDS_FOR_A_READER
    while True:
        try:
            new.replace(path)
            return
        except PermissionError as error:
            if time.monotonic() > deadline:
                cause = f"{path.name} is open in another program, or is read-only"
                raise FileHeldError(error.errno, cause, str(path)) from error
            time.sleep(0.02)


def remove_unless_held(path: Path) -> None:
    """Delete a file if it exists, unless permission is denied, as on Windows while another program has it open.

    Use this only for a file that does no harm by staying.
    """
    with contextlib.suppress(PermissionError):
        path.unlink(missing_ok=True)


def sync_file(file: BinaryIO) -> None:
    """Flush an open file all the way to the disk, so that its contents outlast a power cut."""
    file.flush()
    os.fsync(file.fileno())
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's own cache
        import fcntl

        with contextlib.suppress(OSError):  # network drives do not offer it
            fcntl.fcntl(file.fileno(), fcntl.F_FULLFSYNC)


def sync_folder(folder: Path) -> None:
    """Put the folder's list of files on the disk, where the system allows that."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def saving(place: PathOrFile, what: str) -> Iterator[None]:
    """A context manager for writing a user's file: it makes the folder, and explains any `OSError` in the block.

    `what` names the contents for the message, such as "the demonstrations".
    """
    try:
        if isinstance(place, Path):
            place.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ArgmaxError(f"cannot save {what} to {place}: {error.strerror or error}.") from error


def is_failed_write(error: BaseException) -> bool:
    """Whether an error is, or was raised from, that of a full disk or of a place that cannot be written.

    A place that a check refuses before any work is the user's mistake, and such a check raises from no other error.
    """
    causes = [cause for cause in (error, error.__cause__) if isinstance(cause, OSError)]
    is_full = isinstance(error.__context__, OSError) and error.__context__.errno in _NO_ROOM
    return is_full or any(cause.errno in _NO_ROOM + _NOT_WRITABLE for cause in causes)


def check_destination(path: PathOrFile | None) -> None:
    """Refuse an output path that cannot be written. Call this before long work whose result is to be saved.

    The path's folder must exist already. None and an open file always pass.
    """
    if isinstance(path, Path) and (path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK)):
        raise ArgmaxError(f"cannot write {path}: it is a folder, or its own folder is missing or read-only.")
