"""Computes Q-values for the episodes that are still playing, once leaving out the others is worth a compilation."""

from collections.abc import Collection

import numpy as np

from argmax.agents.acting.actor import Actor

# The wasted work that justifies compiling a smaller pass, counted in elements of observations. It is about 2,000 Atari
# observations, which take a CPU about as long as compiling a pass does. Vectors never get there: their passes take much
# the same time at any size.
WORTH_COMPILING = 5e7


class ShrinkingPass:
    """A forward pass over many environments whose batch shrinks as their episodes end.

    Each batch size is compiled separately, so it changes to a smaller one only after enough wasted work. It goes by
    counts, and not by time or by what is compiled already, so that an evaluation repeats exactly.
    """

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._may_shrink = actor.policy.device.name == "cpu"  # a GPU computes the rows side by side
        self._size: int | None = None  # rows in the pass, once it has shrunk
        self._wasted = 0

    def q_values(self, observations: np.ndarray, playing: Collection[int]) -> np.ndarray:
        """The Q-values of each environment's observation. Only those at the indices `playing` are sure to be valid."""
        needed = 1 << (len(playing) - 1).bit_length()  # the actor's passes come in powers of two
        size = max(self._size or len(observations), needed)
        self._wasted += (size - needed) * observations[0].size
        if self._may_shrink and self._wasted > WORTH_COMPILING:
            size = needed
            self._size = needed
            self._wasted = 0
        if size >= len(observations):
            return self._actor.q_values(observations, range(len(observations)))
        rows = np.resize(list(playing), size)  # repeats some, to fill the pass
        found = self._actor.q_values(observations[rows], rows.tolist())
        q = np.zeros((len(observations), found.shape[1]), found.dtype)
        q[rows] = found
        return q
