"""Ordinary Gymnasium environments, stepped one after another in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from argmax.envs import ownership
from argmax.envs.base import Environments, Transitions
from argmax.envs.encoding.spaces import require_same_space
from argmax.envs.wrappers.adapter import Adapter


class SerialEnvironments(Environments):
    """Gymnasium environments with the same spaces, which `receive` steps one after another in this process."""

    def __init__(self, envs: Sequence[Any], history: int | None = None, masked: bool = True) -> None:
        self.envs = [Adapter(env, masked) for env in ownership.distinct(envs)]
        first = self.envs[0]
        super().__init__(len(envs), first.observation_space, first.action_space, history, masked)
        for number, env in enumerate(self.envs[1:], 1):
            require_same_space("observation", first.observation_space, env.observation_space, f"environment {number}")
            require_same_space("action", first.action_space, env.action_space, f"environment {number}")
        ownership.claim(self.envs, self)

    def reset(self, seeds: Mapping[int, int | None]) -> None:
        if len(seeds) == self.count:
            ownership.claim(self.envs, self)
        observations, infos = zip(*(self.envs[index].reset(seed=seed) for index, seed in seeds.items()), strict=True)
        self._restart(list(seeds), list(observations), infos)

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> Transitions:
        decode = self.action_encoding.decode
        results = [env.step(decode(action)) for env, action in zip(self.envs, self._actions.tolist(), strict=True)]
        transitions = self._advance(self._actions, results)
        if ended := [index for index, result in enumerate(results) if result[2] or result[3]]:
            self.reset(dict.fromkeys(ended))
        return transitions

    def close(self) -> None:
        ownership.release(self.envs, self)
        for env in self.envs:
            env.close()
