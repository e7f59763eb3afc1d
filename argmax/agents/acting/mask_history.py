"""`MaskHistory`: what a policy knows of the action masks that it learned under, for calls of `act` that give none."""

import logging

import numpy as np

from argmax.engine.arrays import State
from argmax.warn_once import WarnOnce

logger = logging.getLogger(__name__)


class MaskHistory:
    """The actions that were legal at some step of a policy's training, and whether that changed from step to step.

    Nothing trains the Q-value of an illegal action, so it is often the highest.
    """

    def __init__(self) -> None:
        self._ever_legal: np.ndarray | None = None
        self._varies = False
        self._is_optional = False  # whether some steps came with no mask, which then means that all actions are legal
        self._is_complete = False  # whether no further mask can add anything
        self._latest = b""
        self._warn_once = WarnOnce(logger)

    @property
    def has_masks(self) -> bool:
        """Whether the policy's task is known to have action masks."""
        return self._varies or self._ever_legal is not None

    def add(self, masks: np.ndarray | None) -> None:
        """Note the masks of some steps that are learned from, as (steps, actions), or None if they have none."""
        if masks is None:
            self._is_optional = True
        elif not self._is_complete and (latest := masks.tobytes()) != self._latest:
            self._latest = latest
            masks = masks[masks.any(axis=1)]
            if len(masks):
                known = masks[0] if self._ever_legal is None else self._ever_legal
                self._varies |= bool((masks != known).any())
                self._ever_legal = known | masks.any(axis=0)
                self._is_complete = self._varies and bool(self._ever_legal.all())

    def expect_masks(self) -> None:
        """Note that the policy's task has masks, for a policy that may have been saved without their history."""
        self._varies |= self._ever_legal is None

    def stand_in(self) -> np.ndarray | None:
        """The mask for an observation that came with none, as a batch of one: the actions that have ever been legal.

        If the masks varied, the right one cannot be known, and the first call warns.
        """
        if self._is_optional:
            return None
        if self._varies:
            self._warn_once(
                "no mask",
                "This policy's task has action masks, and act got none, so it may choose an illegal action. Pass "
                "mask=, such as info['action_mask'] or env.action_masks().",
            )
        return None if self._ever_legal is None else self._ever_legal[None]

    def get_state(self) -> State | None:
        """The history as plain data, for a policy file or a checkpoint. None if there have been no masks."""
        if self._ever_legal is None:
            return None
        return {"ever_legal": self._ever_legal.tolist(), "varies": self._varies, "is_optional": self._is_optional}

    def set_state(self, state: State | None) -> None:
        """Restore the history from the result of `get_state`."""
        if state:
            self._ever_legal = np.array(state["ever_legal"], bool)
            self._varies = state["varies"]
            self._is_optional = state["is_optional"]
