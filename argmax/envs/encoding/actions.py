"""Numbers an environment's actions from 0, as the columns of a network's output."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.labels import index_of_label
from argmax.envs.encoding.masks import MaskReader
from argmax.envs.encoding.names import in_order_of
from argmax.envs.encoding.schema import Columns, named_columns
from argmax.envs.encoding.spaces import LabelledDiscrete, Space, labels_of
from argmax.errors import ArgmaxError, short_repr

MAX_COMBINATIONS = 4096  # the most actions that a MultiDiscrete may have, since each is one output of the network


class ActionEncoding:
    """Translates between an environment's actions and the agent's, which are the numbers from 0 to `count` - 1.

    A head that has another kind of action gives a subclass, from `Head.action_encoding`.

    Attributes:
        count: How many values the network gives for an observation, and how many entries an action mask has.
        shape: The shape of one of the agent's actions: () for a number, or (n,) for a vector.
        dtype: The type of the agent's actions: int32 or float32.
    """

    shape: tuple[int, ...] = ()
    dtype: np.dtype[Any] = np.dtype(np.int32)

    def __init__(self, space: Space) -> None:
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            kind = "continuous" if isinstance(space, spaces.Box) else "not discrete"
            raise ArgmaxError(
                f"the action space {space} is {kind}, and Q-learning takes a maximum over a list of actions. Use a "
                "Discrete or MultiDiscrete space, for example through the wrapper DiscretizeAction."
            )
        self.space: Space = space
        self._sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None
        self.count: int = math.prod(self._sizes)
        if self._start is None and self.count > MAX_COMBINATIONS:
            raise ArgmaxError(f"{space} has {self.count:,} combinations, and the limit is {MAX_COMBINATIONS:,}.")

    @property
    def limit(self) -> int | None:
        """The exclusive upper bound on each entry of an agent's action, or None if entries are not whole numbers."""
        return self.count

    def any_legal(self, rows: int, masks: np.ndarray | None) -> np.ndarray:
        """A batch of `rows` legal actions, always the same ones, for environments whose steps do not matter."""
        return np.zeros((rows, *self.shape), self.dtype) if masks is None else masks.argmax(axis=1)

    def are_legal(self, actions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """For each of the agent's actions in a batch, whether the mask in the same row allows it."""
        return np.asarray(masks[np.arange(len(actions)), actions])

    def decode(self, index: int) -> Any:
        """The environment's action for the agent's action `index`."""
        if self._start is not None:
            return int(index) + self._start
        choices = np.reshape(np.unravel_index(index, self._sizes), self.space.shape)
        return (choices + self.space.start).astype(self.space.dtype)

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        """The environment's action for each of the agent's in a batch."""
        if self._is_identity:
            numbers: list[int] = actions.tolist()
            return numbers
        if type(self).decode is ActionEncoding.decode and self._start is None:
            return list(self._decoded[actions])
        return list(map(self.decode, actions.tolist()))

    def decode_batch(self, actions: np.ndarray) -> np.ndarray:
        """The environment's actions for a batch of the agent's, as a new array for a vector environment."""
        if self._is_identity:
            return actions.astype(np.int64)
        if type(self).decode is ActionEncoding.decode:
            return np.asarray(self._decoded[actions])
        return np.array([self.decode(action) for action in actions])

    def to_user_action(self, index: int) -> Any:
        """The action that a user sees for the agent's action `index`: its label if any, or else the environment's."""
        return self.space.labels[index] if isinstance(self.space, LabelledDiscrete) else self.decode(index)

    def from_user_action(self, action: Any) -> np.ndarray:
        """The agent's action, as a batch of one, for an action in the form that `to_user_action` gives."""
        if not isinstance(self.space, LabelledDiscrete):
            return self.encode([action])
        labels = self.space.labels
        # It may be in another Unicode form, or a number as text.
        index = labels.index(action) if action in labels else index_of_label(action, labels)
        if index is None:
            raise ArgmaxError(f"the action {short_repr(action)} is none of {short_repr(self.space.labels)}.")
        return np.array([index])

    def encode(self, actions: Any) -> np.ndarray:
        """Turn a batch of the environment's actions into the agent's. Refuses any that is not in the action space."""
        try:
            choices = np.asarray(actions).reshape(len(actions), len(self._sizes)) - np.ravel(self.space.start)
            if (choices % 1).any():
                raise ValueError
            return np.asarray(np.ravel_multi_index(tuple(choices.astype(np.intp).T), self._sizes))
        except (ValueError, TypeError):
            shown = np.array2string(np.asarray(actions, object), threshold=10)
            raise ArgmaxError(f"the actions {shown} are not all in the action space {self.space}.") from None

    def encode_masks(self, masks: Any) -> np.ndarray:
        """Check a batch of the environment's action masks, and turn it into (batch, actions) booleans.

        For a MultiDiscrete, a mask may also be a tuple with one mask for each choice. For a Discrete, it may be a
        dictionary or a Series, by the actions' names.
        """
        if self._start is not None and (columns := named_columns(masks)):
            masks = self._in_order(columns)
        if self._start is None and not (isinstance(masks, np.ndarray) and masks.dtype != object):
            masks = [self._joint_mask(mask) if isinstance(mask, tuple) else mask for mask in masks]
        return self._mask_reader.read(masks)

    def mask_writer(self, out: np.ndarray) -> Callable[[Any], bool]:
        """A function that writes one action mask into the booleans `out`, if it has a plain form, and says if so.

        Any other mask is for `encode_masks`.
        """
        if type(self).encode_masks is not ActionEncoding.encode_masks:
            return lambda mask: False
        return functools.partial(self._mask_reader.write, out.data.cast("B"))

    @functools.cached_property
    def _is_identity(self) -> bool:
        """Whether the agent's actions are the environment's as they stand."""
        return type(self).decode is ActionEncoding.decode and self._start == 0

    @functools.cached_property
    def _decoded(self) -> np.ndarray:
        """The environment's action for each of the agent's."""
        if self._start is not None:
            return np.arange(self.count) + self._start
        choices = np.transpose(np.unravel_index(np.arange(self.count), self._sizes))
        return np.asarray(choices.reshape(-1, *self.space.shape) + self.space.start, self.space.dtype)

    @functools.cached_property
    def _mask_reader(self) -> MaskReader:
        return MaskReader(self.count, self._start)

    @functools.cached_property
    def _choice_readers(self) -> list[MaskReader]:
        return [MaskReader(size, None) for size in self._sizes]

    def _in_order(self, columns: Columns) -> np.ndarray:
        """Masks as (batch, actions), from a column for each action, whose name has the action's in it."""
        labels = labels_of(self.space)
        names = in_order_of(labels, list(columns))
        if len(names) != self.count:
            raise ArgmaxError(f"an action mask should name each of {short_repr(labels)}, not {short_repr(names)}.")
        return np.column_stack([columns[name] for name in names])

    def _joint_mask(self, masks: tuple[Any, ...]) -> np.ndarray:
        """Combine a mask for each choice of a MultiDiscrete into one mask over all the combinations."""
        if len(masks) != len(self._sizes):
            raise ArgmaxError(f"an action mask should have a part for each choice of {self.space}, not {len(masks)}.")
        parts = [reader.read([mask])[0] for reader, mask in zip(self._choice_readers, masks, strict=True)]
        return np.asarray(np.all(np.meshgrid(*parts, indexing="ij"), axis=0)).ravel()
