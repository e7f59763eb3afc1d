"""Reads an action mask in any of the forms that environments give, as a boolean for each action."""

from collections.abc import Set
from typing import Any

import numpy as np

from argmax.envs.encoding.values import REAL_TYPES, WHOLE_TYPES
from argmax.errors import ArgmaxError, short_repr

FORBIDDING = -1e4  # in a mask that is added to logits, a number up to this one forbids its action
_BOOLEAN_TYPES = {bool, np.bool_}
_BYTE_TYPES = {bool, int}
_KINDS: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {float}}  # what `tolist` makes of NumPy's


class MaskReader:
    """Reads the action masks from one source: flags, numbers to add to logits, or lists of the legal actions.

    A few masks fit two forms, such as all zeros, or [0, 1]. They are read like the source's earlier ones.

    Args:
        count: The number of actions.
        start: The first action of a Discrete space. None for any other space, whose actions cannot be listed.
    """

    def __init__(self, count: int, start: int | None) -> None:
        self._count = count
        self._start = start
        self._has_seen_flags = False
        self._has_seen_lists = False

    def read(self, masks: Any) -> np.ndarray:
        """A batch of masks as (batch, actions) booleans, which share no memory with it."""
        is_one_array = isinstance(masks, np.ndarray) and masks.dtype != object
        if all(np.size(mask) == self._count for mask in (masks[:1] if is_one_array else masks)):
            rows = np.array(masks if is_one_array else [np.ravel(mask) for mask in masks]).reshape(-1, self._count)
            if rows.dtype == np.bool_:
                return rows
            # Of two actions, [0, 1] could be a list, and floats that are all 0 could be meant for logits.
            kinds = "iuf" if self._count > 2 else "iu" if self._count == 2 and not self._has_seen_lists else ""
            if rows.dtype.kind in kinds and ((rows == 0) | (rows == 1)).all() and rows.any():
                self._has_seen_flags = True
                return rows.astype(bool)
        return np.array([self._read_one(mask) for mask in masks], bool).reshape(len(masks), self._count)

    def write(self, out: memoryview, mask: Any) -> bool:
        """Write one mask as a byte for each action, if it is plainly flags or legal actions, and return whether it was.

        Any other mask is for `read`, which gives these the same meaning.
        """
        if type(mask) is np.ndarray:
            if mask.ndim != 1 or mask.dtype.kind not in "biuf":
                return False
            if mask.dtype.kind == "b" and len(mask) == self._count:
                out[:] = mask.tobytes()
                return True
            kinds = _KINDS[mask.dtype.kind]
            mask = mask.tolist()
        elif type(mask) is list or type(mask) is set:
            kinds = set(map(type, mask))
        else:
            return False
        if len(mask) == self._count and type(mask) is list:
            return self._write_flags(out, mask, kinds)
        return kinds <= WHOLE_TYPES and self._write_legal_actions(out, mask)

    def _write_flags(self, out: memoryview, flags: list[Any], kinds: Set[type]) -> bool:
        if not kinds <= _BOOLEAN_TYPES:
            ones = flags.count(1) if kinds <= REAL_TYPES else 0
            if not ones or ones + flags.count(0) < self._count or (self._count <= 2 and self._has_seen_lists):
                return False
            self._has_seen_flags = True
        out[:] = bytes(flags if kinds <= _BYTE_TYPES else map(bool, flags))
        return True

    def _write_legal_actions(self, out: memoryview, actions: Any) -> bool:
        start = self._start
        if start is None or not actions or min(actions) < start or max(actions) >= start + self._count:
            return False
        if type(actions) is list:
            if len(set(actions)) < len(actions) or (self._has_seen_flags and max(actions) <= 1):
                return False
            self._has_seen_lists = True
        out[:] = bytes(self._count)
        for action in actions:
            out[int(action) - start] = 1
        return True

    def _read_one(self, mask: Any) -> np.ndarray:
        is_set = isinstance(mask, Set)
        values = np.ravel(list(mask) if is_set else mask)
        is_whole_row = len(values) == self._count and not is_set
        if is_whole_row and values.dtype == np.bool_:
            return values
        numbers = values.tolist()
        if self._lists_actions(values, numbers, is_set):
            self._has_seen_lists |= not is_set
            legal = np.zeros(self._count, bool)
            legal[[int(number) - (self._start or 0) for number in numbers]] = True
            return legal
        if not is_whole_row:
            raise ArgmaxError(
                f"an action mask should have one entry for each of {self._count} actions, or be a set of the legal "
                f"actions, not {short_repr(mask)}."
            )
        if values.dtype.kind in "iuf":
            if all(number >= 0 for number in numbers) and (any(numbers) or values.dtype.kind != "f"):
                self._has_seen_flags |= any(numbers)
                return values.astype(bool)
            if not any(numbers):
                return np.full(self._count, not self._has_seen_flags)
            if all(number == 0 or number <= FORBIDDING for number in numbers):
                return np.asarray(values == 0)
        raise ArgmaxError(
            "an action mask should have 1 for each legal action and 0 for each other, or else 0 and -inf, not "
            f"{short_repr(mask)}."
        )

    def _lists_actions(self, values: np.ndarray, numbers: list[Any], is_set: bool) -> bool:
        """Whether a mask is a list of the legal actions, in the environment's own numbers."""
        if self._start is None or (numbers and values.dtype.kind not in "iuf") or len(set(numbers)) < len(numbers):
            return False
        if not all(self._start <= number < self._start + self._count and number % 1 == 0 for number in numbers):
            return False
        if is_set or not numbers:
            return True
        if not set(numbers) <= {0, 1}:  # a whole row with a 0 in it, and out of order, may be counts of what is left
            return len(numbers) < self._count or numbers == sorted(numbers) or 0 not in numbers or self._has_seen_lists
        if values.dtype.kind == "f":
            return False
        return self._has_seen_lists if len(numbers) == self._count else not self._has_seen_flags
