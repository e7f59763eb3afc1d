"""A model's inputs for raw observations, and the operators that encode them as `ObservationEncoding` does."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.agents.acting.policy import Policy
from argmax.envs.encoding.fields import Field, FieldBox
from argmax.envs.encoding.observations import is_pixels
from argmax.envs.encoding.offsets import offsets_of
from argmax.envs.encoding.spaces import Space, leaves
from argmax.envs.wrappers.layers import OBSERVATION_STATISTICS
from argmax.exporting.graph.functions import concatenate, moveaxis, take, where
from argmax.exporting.graph.operators import LOOK_UP
from argmax.exporting.graph.tensors import Operand, Tensor

EXAMPLES = 2  # observations in the batch that a finished model is checked on

Path = tuple[Any, ...]
"""The keys and indices that lead to a part of a Dict or a Tuple."""

Feed = Callable[[Path, np.ndarray], Operand]
"""Gives the value of the input at a path, as a batch of one. Its second argument has examples of that input."""


def samples_of(space: Space) -> np.ndarray:
    """A batch of random members of a space, which is the same each time."""
    space = copy.deepcopy(space)
    space.seed(0)
    return np.array([space.sample() for _ in range(EXAMPLES)], space.dtype)


@dataclass(frozen=True)
class ObservationInputs:
    """Asks `feed` for each of an observation's parts, and encodes them.

    Attributes:
        has_text: Whether the model's format has text. If not, a category comes as its position among the known ones.
    """

    policy: Policy
    feed: Feed
    has_text: bool

    def encoded(self) -> Operand:
        """What the network takes, as float32 with any bytes scaled."""
        encoding = self.policy.observations
        space = encoding.inner
        if isinstance(space, FieldBox) and not space.is_plain:
            return self._fields(space.fields)
        if not isinstance(space, spaces.Box | spaces.MultiBinary):
            return concatenate([self._flattened(path, part) for path, part in leaves(space)], 1)
        x = _scaled(self._normalized(self._shifted((), space)), encoding.scale)
        return (moveaxis(x, -1, -3) if encoding.channels_last else x).reshape((1, *encoding.shape))

    def _shifted(self, path: Path, space: Space) -> Operand:
        """An input less any offsets, which let float32 keep the last digits of a number such as a Unix time."""
        examples = samples_of(space)
        if (offsets := offsets_of(space)) is None:
            return self.feed(path, examples)
        return self.feed(path, np.where(offsets, offsets, examples).astype(space.dtype)).astype(np.float64) - offsets

    def _normalized(self, x: Operand) -> Operand:
        """Observations as NormalizeObservation leaves them, unless a later wrapper may change them again."""
        statistics = self.policy.statistics.get(OBSERVATION_STATISTICS)
        if statistics is None or statistics.epsilon is None:
            return x
        return (x.astype(np.float64) - statistics.mean) / np.sqrt(statistics.for_playing().var + statistics.epsilon)

    def _flattened(self, path: Path, space: Space) -> Operand:
        """One part of an observation as a row, with discrete values one-hot."""
        x = self._shifted(path, space).astype(np.float32).reshape((1, -1))
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            return _scaled(x, 1 / 255 if is_pixels(space) else 1)
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        choices = [np.arange(size) + start for size, start in zip(sizes, np.ravel(space.start), strict=True)]
        repeated = take(x, np.repeat(np.arange(len(sizes)), sizes), 1) if len(sizes) > 1 else x
        return np.equal(repeated, np.concatenate(choices).astype(np.float32)).astype(np.float32)

    def _fields(self, fields: Sequence[Field]) -> Operand:
        """A table's row. Numbers alone are one input of float64. With categories, each field is an input."""
        if not any(field.categories for field in fields):
            offsets = tuple(offset for field in fields for offset in field.offsets or [0.0] * field.size)
            scales = tuple(scale for field in fields for scale in field.scales or [1.0] * field.size)
            return self._numbers((), Field("", len(offsets), offsets, scales=scales), (len(offsets),))
        parts = [
            self._category(field)
            if field.categories
            else self._numbers((field.name,), field, () if field.size == 1 else (field.size,))
            for field in fields
        ]
        return concatenate(parts, 1)

    def _numbers(self, path: Path, field: Field, shape: tuple[int, ...]) -> Operand:
        """An input of numbers: float64 if they must be shifted or scaled to fit float32, and otherwise float32."""
        if field.is_plain:
            return self.feed(path, samples_of(spaces.Box(-1, 1, shape))).reshape((1, -1))
        offsets = np.reshape(field.offsets or [0.0] * field.size, shape)
        scales = np.reshape(field.scales or [1.0] * field.size, shape)
        x = self.feed(path, samples_of(spaces.Box(-1, 1, shape, np.float64)) / scales + offsets)
        return ((x - offsets) * scales).astype(np.float32).reshape((1, -1))

    def _category(self, field: Field) -> Operand:
        """An input of a category, as a one-hot row, or as an even blend if the category is unknown."""
        labels = [str(label) for label in field.categories]
        examples = np.arange(EXAMPLES, dtype=np.int64) % field.width
        x = self.feed((field.name,), np.array(labels, object)[examples] if self.has_text else examples)
        if self.has_text:
            is_tensor = isinstance(x, Tensor)
            x = Tensor(LOOK_UP, [x], x.shape, np.int64, labels=labels) if is_tensor else np.array([labels.index(x[0])])
        one_hot = np.equal(x[:, None], np.arange(field.width, dtype=np.int64)).astype(np.float32)
        return where(one_hot.max(1, keepdims=True), one_hot, 1 / field.width)


def _scaled(x: Operand, scale: float) -> Operand:
    return x.astype(np.float32) if scale == 1 else x.astype(np.float32) * scale
