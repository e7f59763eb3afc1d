"""Reads a PyTorch `state_dict` as NumPy arrays: from an object, a file of `torch.save`, or a safetensors file."""

import io
import json
import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from argmax.converting.pickles import Record, read_pickle
from argmax.errors import ArgmaxError, short_repr
from argmax.files import PathOrFile
from argmax.importing import require_extra
from argmax.storage.archive import MOST_ARRAYS, check_sizes, reading
from argmax.storage.policy_file import LARGEST_EXPANSION

Tensors = dict[str, np.ndarray]
"""A module's weights and buffers, by the module's own names for them."""

CONFIG_ENTRY = "argmax"  # in the metadata of a safetensors file
_OLD_FORMAT = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."  # how files began before PyTorch 1.6
_BFLOAT16 = "<u2"  # NumPy has no such type, so its bits are read as those of a whole number
# Each type by PyTorch's name for its storage, its name in safetensors, and NumPy's code.
_TYPES = [
    ("FloatStorage", "F32", "<f4"),
    ("DoubleStorage", "F64", "<f8"),
    ("HalfStorage", "F16", "<f2"),
    ("BFloat16Storage", "BF16", _BFLOAT16),
    ("LongStorage", "I64", "<i8"),
    ("IntStorage", "I32", "<i4"),
    ("ShortStorage", "I16", "<i2"),
    ("CharStorage", "I8", "|i1"),
    ("ByteStorage", "U8", "|u1"),
    ("BoolStorage", "BOOL", "|b1"),
]
_CODES = {name: code for *names, code in _TYPES for name in names}
_TARGET = re.compile(r"target|(?<![a-z])(targ|tgt|old)(?![a-z])", re.IGNORECASE)
_SAVE_THE_WEIGHTS = "Save only the weights, with torch.save(module.state_dict(), FILE)"


class StateDict:
    """The `state_dict` in `init_from`, as copies in NumPy. It is no dictionary, which a config takes for a section.

    Attributes:
        config: If Argmax exported the tensors, the part of their policy's config that says what they compute.
    """

    def __init__(self, state_dict: Mapping[str, Any], config: Any = None) -> None:
        self.config = config
        self.tensors: Tensors = {}
        for name, value in state_dict.items():
            if hasattr(value, "detach"):
                value = value.detach().cpu()
                value = (value.float() if value.is_floating_point() else value).numpy()
            if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
                raise ArgmaxError(f"init_from: a state_dict has only tensors, and {name!r} is {short_repr(value)}.")
            self.tensors[str(name)] = _widened(value)

    def implied_settings(self) -> dict[str, Any]:
        """The keys, dotted, that keep the units of the tensors' inputs and outputs. Only an export has any scales."""
        return {
            "network.normalize": "normalizer.batches" in self.tensors,
            "agent.reward_scale": "auto" if "reward_scale.is_fitted" in self.tensors else 1.0,
        }


def is_of_target(name: str) -> bool:
    """Whether a name is one that a target network commonly has, such as `q_net_target` or Tianshou's `model_old`."""
    return _TARGET.search(name) is not None


def read_tensors(path: PathOrFile) -> Tensors | None:
    """The `state_dict` in a file of `torch.save` or of safetensors. None if the file is of neither kind."""
    if not isinstance(path, Path):
        return None
    with reading(path, "the weights"), path.open("rb") as file:
        start = file.read(len(_OLD_FORMAT))
        file.seek(0)
        if start.startswith(b"PK"):
            with zipfile.ZipFile(file) as archive:
                if not any(name.endswith("/data.pkl") for name in archive.namelist()):
                    return None
        elif start[8:9] == b"{":
            return _from_safetensors(file.read())
        elif start != _OLD_FORMAT:
            return None
        file.seek(0)
        return from_torch_save(file.read(), path.stat().st_size, str(path))


def exported_config(path: PathOrFile) -> Any:
    """What Argmax wrote of a config into a file that `read_tensors` has read. None if it is no export of Argmax's."""
    assert isinstance(path, Path)
    with reading(path, "the weights"), path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        if file.read(1) != b"{":
            return None
        metadata = json.loads(b"{" + file.read(header_size - 1)).get("__metadata__") or {}
        return json.loads(metadata.get(CONFIG_ENTRY, "null"))


def from_torch_save(data: bytes, on_disk: int, name: str) -> Tensors:
    """The `state_dict` that `torch.save` wrote as `data`, alone or as the only one in a dictionary of other things.

    `on_disk` is the size of the user's file, which limits what it may unpack to, and `name` is for messages.
    """
    file = io.BytesIO(data)
    contents, storages = _read_old_format(file) if data.startswith(_OLD_FORMAT) else _read_zip(file, on_disk)
    tensors = {key: _tensor(value, storages) for key, value in _state_dict_in(contents, name).items()}
    if sum(array.nbytes for array in tensors.values()) > LARGEST_EXPANSION * on_disk:
        raise ValueError("its tensors claim far more numbers than it holds")
    return {key: _widened(array) for key, array in tensors.items()}


def _from_safetensors(data: bytes) -> Tensors:
    entries = require_extra("safetensors", "safetensors", "Reading a safetensors file").deserialize(data)
    if len(entries) > MOST_ARRAYS:
        raise ValueError(f"it has more than {MOST_ARRAYS:,} arrays")
    return {
        name: _widened(np.frombuffer(entry["data"], _code_of(entry["dtype"])).reshape(entry["shape"]))
        for name, entry in sorted(entries)
    }


def _read_zip(file: BinaryIO, on_disk: int) -> tuple[Any, dict[str, bytes]]:
    """The pickled contents of a file that PyTorch 1.6 or later saved, and the bytes of each storage by its key."""
    with zipfile.ZipFile(file) as archive:
        check_sizes(archive.infolist(), on_disk, LARGEST_EXPANSION)
        members = {member.filename.partition("/")[2]: archive.read(member) for member in archive.infolist()}
    if members.get("byteorder", b"little") != b"little":
        raise ValueError("it was saved on a big-endian machine")
    storages = {name.removeprefix("data/"): data for name, data in members.items()}
    return read_pickle(io.BytesIO(members["data.pkl"])), storages


def _read_old_format(file: BinaryIO) -> tuple[Any, dict[str, bytes]]:
    """The same for an earlier PyTorch, which wrote five pickles and then each storage after its count of numbers."""
    references: list[Record] = []
    *_, contents, keys = (read_pickle(file, references) for _ in range(5))
    codes = dict(map(_storage_of, references))
    storages = {}
    for key in map(str.__str__, keys):
        count = int.from_bytes(file.read(8), "little")
        storages[key] = file.read(count * np.dtype(codes[key]).itemsize)
    return contents, storages


def _state_dict_in(contents: Any, name: str) -> dict[str, Record]:
    if _is_state_dict(contents):
        return dict(contents)
    if not isinstance(contents, dict):
        raise ArgmaxError(f"{name} holds a whole object, whose code is never run. {_SAVE_THE_WEIGHTS}.")
    distinct = {id(value): key for key, value in contents.items()}
    keys = [key for key in distinct.values() if _is_state_dict(contents[key])]
    keys = [key for key in keys if not is_of_target(str(key))] or keys
    if len(keys) != 1:
        found = f"several state_dicts, under {short_repr(keys)}" if keys else "no state_dict"
        raise ArgmaxError(f"{name} holds {found}. {_SAVE_THE_WEIGHTS}.")
    return dict(contents[keys[0]])


def _is_state_dict(value: Any) -> bool:
    if not (isinstance(value, dict) and 0 < len(value) <= MOST_ARRAYS):
        return False
    return all(isinstance(one, Record) and one.name.startswith("torch._utils._rebuild") for one in value.values())


def _tensor(record: Record, storages: Mapping[str, bytes]) -> np.ndarray:
    """A tensor as a view of its storage. NumPy refuses a view that reaches outside the storage."""
    if record.short_name == "_rebuild_parameter" and record.arguments:
        record = record.arguments[0]
    match record:
        case Record(short_name="_rebuild_tensor_v2", arguments=(storage, int(offset), (*shape,), (*strides,), *_)):
            key, code = _storage_of(storage)
            size = np.dtype(code).itemsize
            is_plain = len(shape) == len(strides) <= 32 and all(isinstance(one, int) for one in (*shape, *strides))
            if is_plain and all(0 <= one < 2**40 for one in (offset, *shape, *strides)):
                if not math.prod(shape):
                    return np.zeros(shape, code)
                if storages[key]:
                    return np.ndarray(shape, code, storages[key], offset * size, [one * size for one in strides])
    raise ValueError("it holds a tensor that is not an array of plain numbers, such as a sparse or a quantized one")


def _storage_of(reference: Any) -> tuple[str, str]:
    """The key of the storage that a tensor refers to, and NumPy's code for its type."""
    match reference:
        case Record(name="", arguments=("storage", Record(short_name=kind), str(key), *_)):
            return key, _code_of(kind)
    raise ValueError("a tensor has no storage")


def _code_of(kind: str) -> str:
    if kind not in _CODES:
        raise ValueError(f"it holds numbers of the type {short_repr(kind)}, which should be converted to float32")
    return _CODES[kind]


def _widened(array: np.ndarray) -> np.ndarray:
    """A copy of an array, in float32 if its numbers are floats of any width."""
    if array.dtype == _BFLOAT16:
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32 if array.dtype.kind == "f" else array.dtype, order="C")
