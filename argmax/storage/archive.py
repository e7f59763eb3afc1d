"""The container of every file that Argmax stores: an `.npz` of plain arrays, one of which is JSON.

Reading never unpickles, checks each array's CRC-32, and allocates only what the file can really hold.
"""

import contextlib
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from argmax.errors import ArgmaxError, format_bytes
from argmax.files import PathOrFile, write_atomically

META = "meta"
MOST_ARRAYS = 100_000
LARGEST_EXPANSION = 1100  # deflate cannot shrink data by more than 1032 times
SMALL_CONTENTS = 2**25  # bytes that a file may unpack to, however low a reader sets `expansion`


def write_archive(
    path: PathOrFile, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray], compress: bool = False
) -> None:
    """Write arrays, and `meta` as JSON, to an `.npz` file. Writing to a path is atomic."""
    members = {META: np.frombuffer(json.dumps(meta).encode(), np.uint8), **arrays}
    compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    destination = write_atomically(path) if isinstance(path, Path) else contextlib.nullcontext(path)
    with destination as file, zipfile.ZipFile(file, "w", compression) as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(
    path: PathOrFile, what: str, expansion: int = LARGEST_EXPANSION
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read an `.npz` file safely, and return its JSON metadata, which is empty if there is none, and its arrays.

    Args:
        path: The file's path, or the open file.
        what: Names the kind of file, for messages.
        expansion: How many times its own size a large file may unpack to.
    """
    with reading(path, what), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        check_sizes(members, size_of(path), expansion)
        arrays = {member.filename.removesuffix(".npy"): _read_array(archive, member) for member in members}
        meta = json.loads(arrays.pop(META).tobytes()) if META in arrays else {}
        if not isinstance(meta, dict):
            raise ValueError(f"'{META}' is not a JSON object")
    return meta, arrays


def check_format(meta: Mapping[str, Any], kind: str, newest: int, path: PathOrFile) -> None:
    """Refuse a file unless its metadata says that it is of this `kind`, in a format from 1 to `newest`."""
    if meta.get("kind") != kind:
        found = f"it holds {meta['kind']}" if "kind" in meta else "Argmax did not write it"
        raise ArgmaxError(f"{path} is not a {kind} file: {found}.")
    if meta.get("format") not in range(1, newest + 1):
        raise ArgmaxError(
            f"{path} has format {meta.get('format')!r}, and this Argmax reads up to {newest}. Upgrade argmax-rl."
        )


@contextlib.contextmanager
def reading(path: PathOrFile, what: str) -> Iterator[None]:
    """A context manager that turns any failure to read or parse a file into an `ArgmaxError` that names the file.

    Every exception is caught, since damaged data makes parsers raise nearly anything. `what` names the kind of file.
    """
    try:
        yield
    except ArgmaxError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise ArgmaxError(f"cannot read {what} {path}: {error.strerror}.") from None
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise ArgmaxError(f"cannot read {what} {path}: it is damaged, or another kind of file ({cause}).") from error


def size_of(path: PathOrFile) -> int:
    """How many bytes a file has, whether it is open or not."""
    return path.stat().st_size if isinstance(path, Path) else path.seek(0, os.SEEK_END)


def check_sizes(members: list[zipfile.ZipInfo], on_disk: int, expansion: int) -> None:
    """Raise ValueError if a zip of `on_disk` bytes has too many members, or would unpack to too much."""
    if len(members) > MOST_ARRAYS:
        raise ValueError(f"it has more than {MOST_ARRAYS:,} arrays")
    claimed = sum(member.file_size for member in members)
    room = max(on_disk * expansion, min(on_disk * LARGEST_EXPANSION, SMALL_CONTENTS))
    if claimed > min(room, psutil.virtual_memory().total):
        raise ValueError(f"it claims {format_bytes(claimed)}, more than the file or this machine's memory can hold")


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"'{member.filename}' holds pickled objects, which are never loaded")
        if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise ValueError(f"'{member.filename}' claims the shape {shape}, which its size does not match")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
