"""The encoding of factored actions, and the rule that says which action spaces get it."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.action_spaces.dimensions import Dimensions
from argmax.envs.encoding.actions import MAX_COMBINATIONS, ActionEncoding
from argmax.envs.encoding.bins import with_bins
from argmax.envs.encoding.spaces import Space

ActionForm = Literal["auto", "joint", "factored"]


def is_factored(space: Space, form: str = "auto") -> bool:
    """Whether a policy with this value of `network.actions` chooses in each dimension of a space by itself.

    Policy files hold `auto` as it stands, so this rule is a part of their format.
    """
    if form != "auto":
        return form == "factored"
    if isinstance(space, spaces.MultiDiscrete):
        return math.prod(space.nvec.ravel().tolist()) > MAX_COMBINATIONS
    return not isinstance(space, spaces.Discrete)


def encoding_for(space: Space, form: str = "auto") -> ActionEncoding:
    """The encoding of a space's actions for this value of `network.actions`. A Box with no bins gets the default."""
    space = with_bins(space)
    return FactoredEncoding(space) if is_factored(space, form) else ActionEncoding(space)


class FactoredEncoding(ActionEncoding):
    """An encoding in which the agent's action has a choice for each dimension, counted from 0.

    The network's columns, and those of a mask, are the choices of all the dimensions end to end.
    """

    is_factored = True

    def __init__(self, space: Space) -> None:
        self.space = space
        self.dimensions = Dimensions(space)
        self.shape = (len(self.sizes),)
        self.count = sum(self.sizes)

    @property
    def sizes(self) -> list[int]:
        return self.dimensions.sizes

    @property
    def limit(self) -> int | None:
        return min(self.sizes)

    @property
    def description(self) -> str:
        return f"{self.count} choices in {len(self.sizes)} dimension{'s' if len(self.sizes) > 1 else ''}"

    def column_names(self) -> list[str]:
        labels = self.dimensions.labels()
        return [f"{label:.3g}" if isinstance(label, float) else str(label) for choices in labels for label in choices]

    def columns(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(actions + self.dimensions.starts)

    def for_user(self, q: np.ndarray) -> list[np.ndarray]:
        return np.split(q, self.dimensions.starts[1:], axis=-1)

    def any_legal(self, rows: int, masks: np.ndarray | None) -> np.ndarray:
        if masks is None:
            return super().any_legal(rows, None)
        return np.column_stack([part.argmax(axis=1) for part in self.for_user(masks)])

    def are_legal(self, actions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return np.asarray(np.take_along_axis(masks, self.columns(actions), axis=1).all(axis=1))

    def decode(self, index: Any) -> Any:
        return self.decode_each(np.asarray(index)[None])[0]

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        return self.dimensions.as_members(self._numbers(actions))

    def decode_batch(self, actions: np.ndarray) -> Any:
        return self.dimensions.as_batch(self._numbers(actions))

    def decode_for_storing(self, actions: np.ndarray) -> np.ndarray:
        return self.dimensions.for_storing(self._numbers(actions))

    def to_user_action(self, index: Any) -> Any:
        return self.dimensions.as_members(self._numbers(np.asarray(index)[None]), with_labels=True)[0]

    def from_user_action(self, action: Any) -> np.ndarray:
        return self.dimensions.choices(self.dimensions.read([action], with_labels=True))

    def encode(self, actions: Any) -> np.ndarray:
        return self.dimensions.choices(self.dimensions.read(actions))

    def encode_masks(self, masks: Any) -> np.ndarray:
        return self.dimension_masks.read(masks)

    def mask_writer(self, out: np.ndarray) -> Callable[[Any], bool]:
        return lambda mask: False

    def _numbers(self, actions: np.ndarray) -> np.ndarray:
        return self.dimensions.numbers(actions)


class UnbinnedEncoding(FactoredEncoding):
    """An encoding whose actions are the environment's own numbers, so that a recorded player is not held to bins."""

    dtype = np.dtype(np.float64)

    def encode(self, actions: Any) -> np.ndarray:
        numbers = self.dimensions.read(actions)
        self.dimensions.choices(numbers)  # which refuses those that are outside the space
        return numbers

    def _numbers(self, actions: np.ndarray) -> np.ndarray:
        return actions.copy()
