"""A Gymnasium vector environment, in any of its three autoreset modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from argmax.envs.base import Environments, Info, Transitions
from argmax.envs.observations import unbatch


class VectorEnvironments(Environments):
    reseed_every: int | None = None  # many ignore `reset_mask`, and reset all of their environments

    def __init__(self, vector: Any, history: int | None = None, masked: bool = True) -> None:
        super().__init__(vector.num_envs, vector.single_observation_space, vector.single_action_space, history, masked)
        self.vector = vector
        mode = getattr(vector.unwrapped, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._in_flight = False

    def reset(self, seeds: Mapping[int, int | None]) -> None:
        if self._in_flight:
            self.receive()
        if len(seeds) == self.count and self.reseed_every is None:  # one number is the only seed that all accept
            observations, infos = self.vector.reset(seed=seeds[0])
        else:
            mask = np.isin(range(self.count), list(seeds))
            listed = [seeds.get(index) for index in range(self.count)]
            seed = listed if any(value is not None for value in listed) else None
            observations, infos = self.vector.reset(seed=seed, options=None if mask.all() else {"reset_mask": mask})
        self._restart_from_batch(list(seeds), observations, infos)
        self.streams = range(self.count)

    def send(self, actions: np.ndarray) -> None:
        self._actions, self._decoded = actions, np.array([self.action_encoding.decode(index) for index in actions])
        if isinstance(self.vector, AsyncVectorEnv):
            self.vector.step_async(self._decoded)
            self._in_flight = True

    def receive(self) -> Transitions:
        was_sent, self._in_flight = self._in_flight, False
        batch, rewards, terminated, truncated, info = (
            self.vector.step_wait() if was_sent else self.vector.step(self._decoded)
        )
        ended = np.flatnonzero(np.logical_or(terminated, truncated)).tolist()
        observations, infos = self._separate(batch, info)
        if self._mode is AutoresetMode.SAME_STEP:
            for index in ended:
                observations[index] = info["final_obs"][index]
                infos[index] = _info_of(info.get("final_info", {}), index)
        transitions = self._advance(
            self._actions, list(zip(observations, rewards, terminated, truncated, infos, strict=True))
        )
        if self._mode is AutoresetMode.NEXT_STEP:  # their next action only resets them
            self.streams = [index for index in range(self.count) if index not in ended]
        elif ended and self._mode is AutoresetMode.SAME_STEP:
            self._restart_from_batch(ended, batch, info)
        elif ended:
            self.reset(dict.fromkeys(ended))
        return transitions

    def close(self) -> None:
        self.vector.close()

    def _separate(self, batch: Any, info: Info) -> tuple[list[Any], list[Info]]:
        observations = unbatch(self.observation_encoding.space, batch, self.count)
        return observations, [_info_of(info, index) for index in range(self.count)]

    def _restart_from_batch(self, indices: list[int], batch: Any, info: Info) -> None:
        observations, infos = self._separate(batch, info)
        self._restart(indices, [observations[index] for index in indices], [infos[index] for index in indices])


def _info_of(info: Info, index: int) -> Info:
    """A vector environment's info has an array for each key, and under `_key` the environments that gave one."""
    return {
        key: values[index]
        for key, values in info.items()
        if np.ndim(values) and not key.startswith("_") and (f"_{key}" not in info or info[f"_{key}"][index])
    }
