"""`OverrideContext`: what the methods of `Agent` are told when a trainer or a player calls a subclass's."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from argmax.agents.acting.actor import Actor


class OverrideContext(NamedTuple):
    """The step for which a trainer or a player is calling a subclass's `act` or `observe`.

    When the override calls the method of `Agent`, this context tells that method what its arguments do not.

    Attributes:
        actor: For `act`, the actor that is playing the step's episode.
        extras: The step's further columns, as in `Transitions.extras`, with one row.
        explore: Whether to explore, if the override cannot be told.
        truncated: Whether the episode was cut off, if the override cannot be told.
        mask: The step's action mask, for an override that does not pass it on. `next_mask` is the next one.
    """

    stream: int
    actor: Actor | None = None
    life_lost: bool = False
    extras: Mapping[str, np.ndarray] = {}
    explore: bool = False
    truncated: bool = False
    mask: np.ndarray | None = None
    next_mask: np.ndarray | None = None
