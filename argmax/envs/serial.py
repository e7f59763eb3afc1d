"""Ordinary Gymnasium environments, stepped one after another in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from argmax.envs.base import Environments, Transitions


class SerialEnvironments(Environments):
    def __init__(self, envs: Sequence[Any], history: int | None = None, masked: bool = True) -> None:
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space, history, masked)
        self.envs = envs

    def reset(self, seeds: Mapping[int, int | None]) -> None:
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
        for env in self.envs:
            env.close()
