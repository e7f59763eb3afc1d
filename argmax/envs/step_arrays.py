"""The arrays in which environments take their steps, in place."""

from typing import Any

import numpy as np

from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import ObservationEncoding


class StepArrays:
    """What goes into a joint step and what comes out of it, with a row for each environment.

    Each array is C-contiguous and keeps its address, so native code can hold a pointer to it. A step writes over the
    last one's values. Only `actions` is the caller's to write.

    Attributes:
        actions: The actions for the next step.
        next_observations: Where the last step led. Where it ended an episode, that episode's last observation.
        next_masks: The action masks of `next_observations`.
        rewards: The rewards to learn from, as float64.
        scores: The rewards before any wrapper scaled or clipped them, as float64.
        terminated: Whether the last step ended an episode in a terminal state.
        truncated: Whether the last step cut an episode short.
        life_lost: Whether the last step ends the Bellman backup, though the episode goes on.
        is_step: Whether the row was a step. If not, its environment only reset or rested, and the row means nothing.
        observations: The observations to choose the next actions from, after any autoreset.
        masks: The action masks of `observations`.
        will_step: Whether the next action will be a step, and so what `is_step` will be after it.
        has_masks: Whether the environments have given a mask yet. Until then, the masks allow every action.
        reward_views: `rewards` and `scores` as memoryviews, which take single numbers several times as fast.
    """

    def __init__(self, count: int, observations: ObservationEncoding, actions: ActionEncoding) -> None:
        self.actions = np.zeros((count, *actions.shape), actions.dtype)
        self.next_observations = np.zeros((count, *observations.shape), observations.dtype)
        self.next_masks = np.ones((count, actions.count), bool)
        self.rewards = np.zeros(count)
        self.scores = np.zeros(count)
        self._flags = np.zeros((3, count), bool)
        self.terminated, self.truncated, self.life_lost = self._flags
        self.is_step = np.ones(count, bool)
        self.observations = np.zeros_like(self.next_observations)
        self.masks = np.ones_like(self.next_masks)
        self.will_step = np.ones(count, bool)
        self.has_masks = False
        self.reward_views: tuple[Any, Any] = (self.rewards.data, self.scores.data)

    def layout(self) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        """The shapes and types that depend on the encodings."""
        return [(array.shape, array.dtype) for array in (self.actions, self.observations, self.masks)]

    def forget_masks(self) -> None:
        """Go back to allowing every action, as if the environments had given no mask."""
        self.has_masks = False
        self.masks.fill(True)
        self.next_masks.fill(True)

    def clear_flags(self) -> None:
        """Set `terminated`, `truncated` and `life_lost` to False."""
        self._flags.fill(False)

    def copy_next_to_current(self) -> None:
        """Make the observations and masks that the last step led to the ones to choose the next actions from."""
        self.observations[...] = self.next_observations
        if self.has_masks:
            self.masks[...] = self.next_masks

    def ended(self) -> list[int]:
        """The rows in which the last step ended an episode."""
        if 1 not in self._flags.tobytes():  # which takes a tenth of the time of the line below
            return []
        rows: list[int] = (self.terminated | self.truncated).nonzero()[0].tolist()
        return rows
