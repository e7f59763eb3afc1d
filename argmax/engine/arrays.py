"""Types and helpers for arrays that may live on the CPU (NumPy) or on a GPU (CuPy)."""

import math
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy or a CuPy array. CuPy mirrors NumPy's interface, so NumPy's type checks code for both."""

State: TypeAlias = dict[str, Any]
"""What a checkpoint stores of one component, so that it can resume: nested dicts of NumPy arrays and JSON values."""


def array_module(array: Array) -> ModuleType:
    """The module that `array` belongs to: `numpy` or `cupy`."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    import cupy

    return cupy


def to_numpy(array: Array) -> np.ndarray:
    """A C-ordered NumPy copy of `array`, whichever device holds the original."""
    return np.array(array if isinstance(array, np.ndarray | np.generic) else array.get(), order="C")


def fill_from_host(array: Array, values: ArrayLike) -> None:
    """Set a dense array, on whichever device, to values from the host, which are broadcast to its shape."""
    if isinstance(array, np.ndarray):
        array[...] = values
    else:
        array.set(np.full(array.shape, values, array.dtype))


def as_words(array: Array, *shape: int) -> Array:
    """A dense array's bytes as the largest integers that fit, with the axes `shape` and then one for the words."""
    rows = array.reshape(-1).view(np.uint8).reshape(*shape, -1)
    return rows.view(f"i{math.gcd(rows.shape[-1], 8)}")


def address(array: Array) -> int:
    """The address of the array's first element, in its device's memory."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def allocation(array: Array) -> int:
    """An identifier of the block of memory behind `array`. All views of one block have the same identifier."""
    if not isinstance(array, np.ndarray):
        return int(array.data.mem.ptr)
    owner: Any = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    return id(owner)


def is_array(value: object) -> bool:
    """Whether `value` is a NumPy or a CuPy array."""
    return isinstance(value, np.ndarray) or hasattr(value.__class__, "__cuda_array_interface__")
