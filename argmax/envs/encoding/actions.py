"""Numbers an environment's actions from 0, as the columns of a network's output."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.action_spaces.dimension_masks import DimensionMasks
from argmax.envs.encoding.action_spaces.dimensions import Dimensions
from argmax.envs.encoding.bins import bins_of, with_bins
from argmax.envs.encoding.labels import index_of_label
from argmax.envs.encoding.masks import MaskReader
from argmax.envs.encoding.names import in_order_of
from argmax.envs.encoding.schema import Columns, named_columns
from argmax.envs.encoding.spaces import LabelledDiscrete, Space, labels_of
from argmax.errors import ArgmaxError, short_repr

MAX_COMBINATIONS = (
    4096  # the most actions of several dimensions that may be joint, since each is one output of the network
)


class ActionEncoding:
    """Translates between an environment's actions and the agent's, which are the numbers from 0 to `count` - 1.

    Where an action has several dimensions, each combination of their choices is one number: the actions are *joint*.
    A head that has another kind of action gives a subclass, from `Head.action_encoding`.

    Attributes:
        count: How many values the network gives for an observation, and how many entries an action mask has.
        shape: The shape of one of the agent's actions: () for a number, or (n,) for a vector.
        dtype: The type of the agent's actions: int32 or float32.
        is_factored: Whether an action is a choice in each dimension, each with its own columns of Q-values.
        prefers_tables: Whether a mask that could have a row for each dimension, or be a table of the combinations, is
            taken for the table. Otherwise it is refused.
    """

    shape: tuple[int, ...] = ()
    dtype: np.dtype[Any] = np.dtype(np.int32)
    is_factored = False
    prefers_tables = False

    def __init__(self, space: Space) -> None:
        self.space: Space = with_bins(space)
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None
        self._sizes = self.dimensions.sizes if self._start is None else [int(space.n)]
        self.count: int = math.prod(self._sizes)
        if self._start is None and self.count > MAX_COMBINATIONS:
            shown = f"{self.count:,}" if self.count < 10**15 else "too many"
            raise ArgmaxError(
                f"{short_repr(space)} has {shown} combinations, and the limit for joint actions is "
                f"{MAX_COMBINATIONS:,}. Set network.actions=factored."
            )

    @functools.cached_property
    def dimensions(self) -> Dimensions:
        """The dimensions of the environment's actions."""
        return Dimensions(self.space)

    @functools.cached_property
    def dimension_masks(self) -> DimensionMasks:
        """The reader of the masks that have a part for each dimension."""
        return DimensionMasks(self.dimensions)

    @property
    def sizes(self) -> list[int]:
        """How many columns of Q-values there are for each choice that the agent makes. Joint actions are one choice."""
        return [self.count]

    @property
    def description(self) -> str:
        """How many actions there are, in words."""
        return f"{self.count} actions"

    @property
    def limit(self) -> int | None:
        """Every entry of an agent's action may be any whole number below this. None if entries are real numbers."""
        return self.count

    def column_names(self) -> list[str]:
        """A short name for each column of Q-values."""
        return [str(self.to_user_action(index)) for index in range(self.count)]

    def columns(self, actions: np.ndarray) -> np.ndarray:
        """The columns of Q-values that each of the agent's actions picks, as (batch, choices that it makes)."""
        return actions[:, None]

    def value_of(self, q: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The value of each of the agent's actions in a batch: the mean of its columns in the same row of `q`."""
        return np.asarray(np.take_along_axis(q, self.columns(actions), axis=1).mean(axis=1))

    def for_user(self, q: np.ndarray) -> Any:
        """Q-values, with their columns in the last axis, as a user gets them: factored ones in a list by dimension."""
        return q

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
        return self.dimensions.as_members(self._numbers_of(index))[0]

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        """The environment's action for each of the agent's in a batch."""
        if self._is_identity:
            numbers: list[int] = actions.tolist()
            return numbers
        if type(self).decode is ActionEncoding.decode and self.space.shape:
            return list(self._decoded[actions])
        return list(map(self.decode, actions.tolist()))

    def decode_batch(self, actions: np.ndarray) -> Any:
        """The environment's actions for a batch of the agent's, in new arrays for a vector environment."""
        if self._is_identity:
            return actions.astype(np.int64)
        if type(self).decode is not ActionEncoding.decode:
            return np.array([self.decode(action) for action in actions])
        return self.dimensions.as_batch(self._decoded[actions]) if self.space.shape is None else self._decoded[actions]

    def decode_for_storing(self, actions: np.ndarray) -> np.ndarray:
        """The environment's actions for a batch of the agent's, as one array. A Dict's parts lie side by side."""
        return np.asarray(self._decoded[actions] if self.space.shape is None else self.decode_batch(actions))

    def to_user_action(self, index: int) -> Any:
        """The action that a user sees for the agent's action `index`: its label if any, or else the environment's."""
        if self.space.shape is None and type(self).decode is ActionEncoding.decode:
            return self.dimensions.as_members(self._numbers_of(index), with_labels=True)[0]
        return self.space.labels[index] if isinstance(self.space, LabelledDiscrete) else self.decode(index)

    def from_user_action(self, action: Any) -> np.ndarray:
        """The agent's action, as a batch of one, for an action in the form that `to_user_action` gives."""
        if self.space.shape is None and type(self).encode is ActionEncoding.encode:
            return self.encode(self.dimensions.read([action], with_labels=True))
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
        if not isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            choices = self.dimensions.choices(self.dimensions.read(actions))
            return np.asarray(np.ravel_multi_index(tuple(choices.T), self._sizes))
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

        A mask may also have a part for each dimension, in the forms of `DimensionMasks`. For a Discrete, it may be a
        dictionary or a Series, by the actions' names.
        """
        if self._start is not None and (columns := named_columns(masks)):
            masks = self._in_order(columns)
        if self._start is not None:
            return self._mask_reader.read(masks)
        by_dimension = self.dimension_masks
        is_one_array = isinstance(masks, np.ndarray) and masks.dtype != object
        if is_one_array and by_dimension.has_rows(masks.shape[1:]):
            return by_dimension.rows_or_table(masks, self.prefers_tables)
        if isinstance(masks, Mapping | tuple) or (is_one_array and math.prod(masks.shape[1:]) != self.count):
            return by_dimension.combined(by_dimension.read(masks))
        if not is_one_array:
            masks = list(map(self._over_combinations, masks))
        return self._mask_reader.read(masks)

    def masks_for_storing(self, masks: np.ndarray) -> np.ndarray:
        """Encoded masks as a recording holds them: without a Box's bins, since its reader may have others."""
        if not bins_of(self.space):
            return masks
        by_dimension = self.dimension_masks
        return np.asarray((masks if self.is_factored else by_dimension.separated(masks))[:, by_dimension.is_discrete])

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
        return self.dimensions.for_storing(self._numbers_of(np.arange(self.count)))

    @functools.cached_property
    def _mask_reader(self) -> MaskReader:
        return MaskReader(self.count, self._start)

    def _numbers_of(self, actions: Any) -> np.ndarray:
        """The environment's numbers for one or more of the agent's actions, as (batch, dimensions)."""
        return self.dimensions.numbers(np.transpose(np.unravel_index(np.ravel(actions), self._sizes)))

    def _in_order(self, columns: Columns) -> np.ndarray:
        """Masks as (batch, actions), from a column for each action, whose name has the action's in it."""
        labels = labels_of(self.space)
        names = in_order_of(labels, list(columns))
        if len(names) != self.count:
            raise ArgmaxError(f"an action mask should name each of {short_repr(labels)}, not {short_repr(names)}.")
        return np.column_stack([columns[name] for name in names])

    def _over_combinations(self, mask: Any) -> Any:
        """One mask of several dimensions, in a form that has an entry for each combination."""
        by_dimension = self.dimension_masks
        if self._is_by_dimension(mask):
            return by_dimension.combined(by_dimension.read([mask]))[0]
        if by_dimension.has_rows(np.shape(mask)):
            return by_dimension.rows_or_table(np.array([mask]), self.prefers_tables)[0]
        return mask

    def _is_by_dimension(self, mask: Any) -> bool:
        """Whether one mask is for each dimension. One that has an entry for each combination is for those."""
        try:
            return isinstance(mask, Mapping | tuple) or np.size(mask) != self.count or np.asarray(mask).dtype == object
        except ValueError:  # its parts differ in size
            return True
