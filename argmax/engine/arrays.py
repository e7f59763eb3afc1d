"""Names and helpers for arrays that may live on either device."""

from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy or a CuPy array. CuPy mirrors NumPy's interface, so NumPy's type checks code for both."""

State: TypeAlias = dict[str, Any]
"""All that a part needs to go on: nested dictionaries of NumPy arrays and JSON values."""


def array_module(array: Array) -> ModuleType:
    """`numpy` or `cupy`, whichever holds `array`."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    import cupy

    return cupy  # type: ignore[no-any-return]


def to_numpy(array: Array) -> np.ndarray:
    """A copy of `array` on the host."""
    return np.array(array if isinstance(array, np.ndarray | np.generic) else array.get(), order="C")


def address(array: Array) -> int:
    """Where the array's first element is, in its device's memory."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def allocation(array: Array) -> int:
    """A number that is the same for all arrays that are views of one block of memory."""
    if not isinstance(array, np.ndarray):
        return int(array.data.mem.ptr)
    owner: Any = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    return id(owner)


def is_array(value: object) -> bool:
    """Whether this is a NumPy or a CuPy array."""
    return isinstance(value, np.ndarray) or hasattr(type(value), "__cuda_array_interface__")
