"""Reads a step's numbers in the forms that people give them, and refuses any that could only be misread."""

from typing import Any

import numpy as np

from argmax.errors import ArgmaxError, short_repr

# The types of Python's and NumPy's own numbers, as sets, in which a lookup is quicker than `isinstance`.
WHOLE_TYPES = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
REAL_TYPES = WHOLE_TYPES | {bool, float, np.bool_, np.float16, np.float32, np.float64}
_FLAG_TYPES = WHOLE_TYPES | {bool, np.bool_}


def as_reward(value: Any) -> float:
    """Convert a reward to a float. It may be any one number, also within an array or a list."""
    if type(value) in REAL_TYPES:
        return float(value)
    array = np.asarray(value, object)
    if array.size > 1:
        raise ArgmaxError(
            f"a reward should be one number, not {short_repr(value)}. Combine its parts, as TransformReward can."
        )
    if not array.size or isinstance(array.item(), complex) or not hasattr(array.item(), "__float__"):
        raise ArgmaxError(f"a reward should be a number, not {short_repr(value)}.")
    return float(array.item())


def as_flag(value: Any, name: str) -> bool:
    """Convert a flag, such as `terminated`, to a bool. `name` is what an error calls the flag.

    It may be a boolean or a whole number, also within an array or a list. None and an empty `info` are false.
    """
    if type(value) in _FLAG_TYPES:
        return bool(value)
    if isinstance(value, dict) and not value:
        return False
    array = np.asarray(value, object)
    if array.size != 1 or not (array.item() in (True, False, None) or hasattr(array.item(), "__index__")):
        raise ArgmaxError(f"{name} should be True or False, not {short_repr(value)}.")
    return bool(array.item())


def as_numbers(batch: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Convert a batch of observations, or of one part of them, to a numeric array of (batch, *shape), or refuse it."""
    try:
        array = np.asarray(batch)
        if array.dtype.hasobject and all(isinstance(item, int | float | np.number) for item in array.flat):
            array = array.astype(np.float64)  # such as a row of a table whose columns differ in type
    except ValueError:
        found = ", ".join(map(str, dict.fromkeys(np.asarray(one, object).shape for one in batch)))
        raise ArgmaxError(f"observations should be numbers of shape {shape} each, and they have {found}.") from None
    if array.shape[1:] != shape or not array.ndim or array.dtype.kind not in "biuf":
        hint = " For a single observation, pass [observation]." if array.shape == shape else ""
        raise ArgmaxError(
            f"observations should be numbers of shape {shape} each, but a batch of them is {array.dtype} of shape "
            f"{array.shape}.{hint}"
        )
    return array


def require_whole(array: np.ndarray, highest: int) -> None:
    """Refuse observations that are not whole numbers from 0 to `highest`, which is 255 for bytes and 1 for bits."""
    if array.dtype == np.bool_ or (array.dtype == np.uint8 and highest == 255):
        return
    wrong = array[~((array >= 0) & (array <= highest) & (array == np.floor(array)))]
    if len(wrong):
        raise ArgmaxError(
            f"observations should be whole numbers from 0 to {highest}, as their space says, not scaled. One is "
            f"{wrong[0]}."
        )


def require_finite(observations: np.ndarray) -> None:
    """Refuse a batch of encoded observations that holds a NaN or an infinity.

    Call this before a network sees them, since a ReLU can turn NaN into an ordinary number.
    """
    if observations.dtype != np.uint8 and not np.isfinite(observations).all():
        place = tuple(np.argwhere(~np.isfinite(observations))[0])
        raise ArgmaxError(
            f"an observation has {observations[place]} in it, in row {place[0]} of its batch. Every number must be "
            "finite as a float32."
        )
