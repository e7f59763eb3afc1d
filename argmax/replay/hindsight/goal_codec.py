"""Reads goals out of stored observations, in the environment's own form, and writes others into them."""

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.offsets import offsets_of
from argmax.envs.encoding.parts import parts_of
from argmax.replay.codec import ObservationCodec


class GoalCodec:
    """The place and the form of one part of a Dict observation, the goal `key`, in what a replay stores.

    Of an observation that stacks several steps, it reads the latest goal, and writes all of them.
    """

    def __init__(self, codec: ObservationCodec, key: str) -> None:
        self._codec = codec
        self._key = key
        self._part = next(part for part in parts_of(codec.encoding) if part.name == key)
        self._history = codec.encoding.history
        space = codec.encoding.space[key]
        self._dtype = space.dtype
        # A single number comes as (batch, 1), as in Stable-Baselines3, so that `axis=-1` never runs over the batch.
        self._shape = (space.shape[1:] if self._history > 1 else space.shape) or (1,)
        self._choices = None  # for a goal that is stored one-hot: each number's lowest value, and its inputs
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = self._latest(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            self._choices = (self._latest(space.start), sizes.cumsum() - sizes)

    def read(self, stored: np.ndarray) -> np.ndarray:
        """The goals of a batch of stored observations, as a new array."""
        values = self._codec.part_of(stored, self._part).reshape(len(stored), self._history, -1)[:, -1]
        if self._choices:
            lowest, first_inputs = self._choices
            values = values.nonzero()[1].reshape(len(stored), -1) - first_inputs + lowest
        elif (offsets := self._offsets()) is not None:
            values = values + offsets if self._dtype.kind == "f" else np.rint(values + offsets)
        return values.astype(self._dtype).reshape(len(stored), *self._shape)

    def encode(self, goals: np.ndarray) -> np.ndarray:
        """Goals in the form that `write` takes."""
        values = goals.reshape(len(goals), -1)
        if self._choices:
            lowest, first_inputs = self._choices
            values = np.zeros((len(goals), self._part.size // self._history), np.float32)
            np.put_along_axis(values, goals.reshape(len(goals), -1) - lowest + first_inputs, 1, axis=1)
        elif (offsets := self._offsets()) is not None:
            values = values - offsets
        return np.concatenate([values] * self._history, axis=1).reshape(len(goals), self._codec.frames, -1)

    def write(self, stored: np.ndarray, samples: np.ndarray, encoded: np.ndarray) -> None:
        """Put encoded goals into some stored observations, which `samples` picks along the last of the batch's axes."""
        self._codec.part_of(stored, self._part)[..., samples, :, :] = encoded

    def rounding(self, goals: np.ndarray) -> np.ndarray:
        """How far float32 may have moved each number of these goals from the one that the environment had."""
        if self._dtype.kind != "f":
            return np.zeros(goals.shape)
        offsets = self._offsets()
        stored = goals if offsets is None else goals - offsets.reshape(self._shape)
        return np.asarray(np.spacing(np.abs(stored).astype(np.float32)), np.float64)

    def _offsets(self) -> np.ndarray | None:
        """What is subtracted from the goal's numbers. It may be settled only after the replay is made."""
        offsets = offsets_of(self._codec.encoding.space[self._key])
        return None if offsets is None else self._latest(offsets)

    def _latest(self, values: object) -> np.ndarray:
        return np.asarray(np.asarray(values).reshape(self._history, -1)[-1])
