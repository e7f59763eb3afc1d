"""The arrays on a device through which compiled code stores steps: the new steps, and the replay's contents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from argmax.engine.arrays import Array

# An extent is an array of two counts that says which steps a ring holds. These are its indices.
OLDEST = 0  # the number of the oldest step that is kept
ADDED = 1  # how many steps have been added


@dataclass(frozen=True)
class NewSteps:
    """The device's arrays from which compiled code stores steps, with a row for each environment.

    Attributes:
        is_stored: Whether to store the row.
        rewards: The rewards after clipping.
        extras: Further values of the steps, as in `Transitions.extras`.
    """

    is_stored: Array
    observations: Array
    masks: Array
    actions: Array
    rewards: Array
    next_observations: Array
    next_masks: Array
    terminated: Array
    truncated: Array
    life_lost: Array
    extras: Mapping[str, Array]


@dataclass(frozen=True)
class DeviceStorage:
    """A replay's contents, on the device that samples from them.

    Attributes:
        table: The table of steps, with an array for each field.
        frames: (frames, bytes).
        side: The side tables, by name.
        extent: The number of the oldest kept step, and how many have been added.
        fetch_steps: Brings the host's table up to date, once the ring's counters are.
        fetch_side: Brings some rows of the host's side table of this name up to date.
    """

    table: SimpleNamespace
    frames: Array
    side: Mapping[str, Array]
    extent: Array
    fetch_steps: Callable[[], None] = lambda: None
    fetch_side: Callable[[str, np.ndarray], None] = lambda name, rows: None


def copy_mask(source: Array, row: int, target: Array, target_row: int) -> None:
    """`allow_all_if_empty` for one row of masks, within a routine."""
    allows_any = 0
    for action in range(source.shape[1]):
        allows_any = allows_any or source[row, action]
    for action in range(source.shape[1]):
        target[target_row, action] = source[row, action] or not allows_any
