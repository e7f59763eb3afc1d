"""`OverrideContext`: the facts of a step for which Argmax is calling a user's own `act` or `observe`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.agents.acting.actor import Actor


class OverrideContext(NamedTuple):
    """The facts of the step for which training or evaluation is calling a user's own version of `act` or `observe`.

    That version is the override. When it calls `super()`, this tells `Agent`'s method what the arguments do not.

    Attributes:
        stream: The number of the step's environment.
        actor: For `act`, the actor that is playing the step's episode.
        extras: The step's further columns, as in `Transitions.extras`, with one row.
        explore: Whether to explore, if the override cannot be told.
        truncated: Whether the episode was cut off, if the override cannot be told.
        mask: The step's action mask, for an override that does not pass it on. `next_mask` is the next one.
        info: The step's `info`, likewise.
    """

    stream: int
    actor: Actor | None = None
    life_lost: bool = False
    extras: Mapping[str, np.ndarray] = {}
    explore: bool = False
    truncated: bool = False
    mask: np.ndarray | None = None
    next_mask: np.ndarray | None = None
    info: Mapping[str, Any] = {}
