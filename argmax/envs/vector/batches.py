"""Reads the batches of rewards, flags and observations that a vector environment gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.observations import unbatch
from argmax.envs.encoding.values import as_flag, as_reward
from argmax.errors import ArgmaxError


def write_numbers(out: np.ndarray, values: Any, kinds: str, name: str) -> None:
    """Write the reward or the flag `name` of each environment. An array of one of NumPy's `kinds` needs no checks."""
    if not (type(values) is np.ndarray and values.shape == out.shape and values.dtype.kind in kinds):
        values = [as_reward(value) if name == "reward" else as_flag(value, name) for value in values]
        if len(values) != len(out):
            raise ArgmaxError(f"{len(out)} environments should give {len(out)} values of {name}, not {len(values)}.")
    out[...] = values


def write_column(out: np.ndarray, values: Any) -> bool:
    """Write a result of `column` into the rows that it has a value for, and return whether there are any."""
    if isinstance(values, list):
        values = [old if value is None else value for old, value in zip(out.tolist(), values, strict=True)]
    if values is not None:
        out[...] = np.reshape(values, out.shape)
    return values is not None


def rows_of(space: Any, batch: Any, rows: list[int], count: int) -> Any:
    """Some rows of a vector environment's batch of observations, as a smaller batch."""
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping):
        return {key: rows_of(space[key], part, rows, count) for key, part in batch.items() if key in space.spaces}
    if isinstance(batch, np.ndarray):
        return batch[rows]
    observations = unbatch(space, batch, count)
    return [observations[row] for row in rows]
