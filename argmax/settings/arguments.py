"""The `kwargs` of environments, wrappers and a user's code. In Python they may be any values, but a config is data.

In a config's data a tuple, a small array, a dtype or a path is a dictionary with one marked key, and comes back as it
was. Of any other object there is only a description, and whoever needs it must pass it again.
"""

import contextlib
import inspect
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, PlainSerializer, SerializationInfo

from argmax.errors import ArgmaxError

LARGEST_ARRAY = 1000  # the most items that an array may have and still be written into a config
WITHHELD = "withheld"  # the description of an argument that was left out when its config was published
DESCRIBING_TEXT_ARRAYS = {"text_arrays": "described"}  # a context for `model_dump` in which those count as objects
_NUMBER_TYPES = {name: kind for kind in (int, float) for name in (kind.__name__, str(kind))}  # by annotation text


@dataclass(frozen=True)
class Absent:
    """A placeholder for a Python object in `kwargs` that a saved config could only describe, and not store."""

    description: str


class _Opaque:
    """Carries an object through pydantic's `model_dump`, which would take a dataclass apart."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _to_data(value: Any, info: SerializationInfo) -> Any:
    """Turn an argument into plain data, with a marked dictionary for each type that JSON lacks."""
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if type(value) in (list, tuple):
        items = [_to_data(item, info) for item in value]
        return items if type(value) is list else {"__tuple__": items}
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _to_data(item, info) for key, item in value.items()}
    if type(value) is dict:
        return {"__items__": [_to_data(list(pair), info) for pair in value.items()]}
    kinds = "biuf" if info.context == DESCRIBING_TEXT_ARRAYS else "biufU"
    if type(value) is np.ndarray and value.dtype.kind in kinds and 0 < value.size <= LARGEST_ARRAY:
        return {"__array__": ["str" if value.dtype.kind == "U" else value.dtype.name, value.tolist()]}
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.number | np.bool_)):
        return {"__dtype__": np.dtype(value).name}
    if isinstance(value, Path):
        return {"__path__": os.fspath(value)}
    return {"__object__": _description(value)} if info.mode_is_json() else _Opaque(value)


def _description(value: Any) -> str:
    """Describe an object that a config cannot store, by its name or its type.

    The description of an array or a table has a checksum, so that a run cannot go on with other data by mistake.
    """
    if isinstance(value, Absent):
        return value.description
    if isinstance(value, type) or not hasattr(value, "__array__"):
        return str(getattr(value, "__qualname__", type(value).__qualname__))
    array = np.asarray(value)
    contents = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return f"{type(value).__qualname__} of shape {array.shape}, checksum {zlib.crc32(contents):08x}"


def _from_data(data: Any) -> Any:
    """Turn a config's plain data into an argument, restoring each marked dictionary to the value that it stands for."""
    match data:
        case _Opaque():
            return data.value
        case np.generic():
            return data.item()
        case _ if type(data) in (list, tuple):
            return type(data)(map(_from_data, data))
        case _ if type(data) is not dict:
            return data
        case {"__tuple__": list(items)}:
            return tuple(map(_from_data, items))
        case {"__items__": list(pairs)}:
            return dict(map(_from_data, pairs))
        case {"__array__": [str(dtype), numbers]}:
            return np.array(numbers, _number_type(dtype))
        case {"__dtype__": str(dtype)}:
            return _number_type(dtype)
        case {"__path__": str(path)}:
            return Path(path)
        case {"__object__": str(description)}:
            return Absent(description)
    return {_from_data(key): _from_data(item) for key, item in data.items()}


def _number_type(name: str) -> type[np.generic]:
    return np.dtype(name).type


def _parse_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {name: _from_data(value) for name, value in arguments.items()}
    except (TypeError, OverflowError) as error:
        raise ValueError(f"a marked value is damaged: {error}") from None


Arguments = Annotated[dict[str, Any], AfterValidator(_parse_arguments), PlainSerializer(_to_data)]
"""The type of every `kwargs` in a config."""


def arguments_for(function: Callable[..., Any], arguments: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Prepare a config's `kwargs` for a call of `function`. `key` is their dotted config key, for messages.

    Lists and dictionaries are copied, so that no call can change another's. YAML has only lists, so where the
    function's signature asks for a tuple or an array, a list becomes one. Likewise a quoted number becomes a number.
    """
    try:
        parameters = dict(inspect.signature(function).parameters) if arguments else {}
    except (TypeError, ValueError):  # some compiled functions have no signature
        parameters = {}
    ready = {}
    for name, value in arguments.items():
        value = _copy_argument(value, f"{key}.{name}")
        wanted = str(parameters[name].annotation).lower() if name in parameters else ""
        if type(value) is list and not any(word in wanted for word in ("list", "sequence", "iterable")):
            if "tuple" in wanted:
                value = tuple(value)
            elif "ndarray" in wanted and all(isinstance(item, int | float) for item in value):
                value = np.array(value)
        elif type(value) is str and (kind := _NUMBER_TYPES.get(wanted)):
            with contextlib.suppress(ValueError):
                value = kind(value)
        ready[name] = value
    return ready


def _copy_argument(value: Any, key: str) -> Any:
    """Copy the containers and small arrays in an argument, and refuse any `Absent` placeholder among them."""
    if isinstance(value, Absent) and value.description == WITHHELD:
        raise ArgmaxError(
            f"{key} was withheld when this config was shared, as a local path or a secret. Give your own in the "
            f"overrides, as {key}=VALUE."
        )
    if isinstance(value, Absent):
        raise ArgmaxError(
            f"{key} was a Python object ({value.description}), which a file cannot hold. Pass it again in the "
            "overrides, or pass the environment or the network itself to load."
        )
    if type(value) in (list, tuple):
        return type(value)(_copy_argument(item, key) for item in value)
    if type(value) is np.ndarray and value.size <= LARGEST_ARRAY:
        return value.copy()
    return {name: _copy_argument(item, key) for name, item in value.items()} if type(value) is dict else value
