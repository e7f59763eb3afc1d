"""Ordinary Gymnasium environments, stepped one after another in this process."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from argmax.envs import ownership
from argmax.envs.base import Environments, Transitions
from argmax.envs.encoding.spaces import require_same_space
from argmax.envs.wrappers.adapter import Adapter


class SerialEnvironments(Environments):
    """Gymnasium environments with the same spaces, which `receive` steps one after another in this process."""

    may_go_through_cases = True

    def __init__(self, envs: Sequence[Any], history: int | None = None, masked: bool = True) -> None:
        self.envs = [Adapter(env, masked) for env in ownership.distinct(envs)]
        first = self.envs[0]
        super().__init__(len(envs), first.observation_space, first.action_space, history, masked)
        for number, env in enumerate(self.envs[1:], 1):
            require_same_space("observation", first.observation_space, env.observation_space, f"environment {number}")
            require_same_space("action", first.action_space, env.action_space, f"environment {number}")
        ownership.claim(self.envs, self)
        self._autoresets = True
        self._latest: dict[int, tuple[Any, ...]] = {}  # without autoreset, each environment's latest result of `step`
        self._resting: set[int] = set()
        self._waiting_for_seeds: set[int] = set()

    def set_autoreset(self, is_on: bool) -> None:
        self._autoresets = is_on

    def wait_for_seeds(self, rows: Collection[int]) -> None:
        self._waiting_for_seeds = set(rows)

    def rest(self, rows: Collection[int]) -> None:
        self._resting = set(rows)

    def reset(self, seeds: Mapping[int, int | None]) -> None:
        if len(seeds) == self.count:
            ownership.claim(self.envs, self)
        observations, infos = zip(*(self.envs[index].reset(seed=seed) for index, seed in seeds.items()), strict=True)
        self._restart(list(seeds), list(observations), infos)

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> Transitions:
        if not self._autoresets:
            return self._receive_without_resets()
        decode = self.action_encoding.decode
        results = [env.step(decode(action)) for env, action in zip(self.envs, self._actions.tolist(), strict=True)]
        transitions = self._advance(self._actions, results)
        waiting = self._waiting_for_seeds
        if ended := [row for row, result in enumerate(results) if (result[2] or result[3]) and row not in waiting]:
            self.reset(dict.fromkeys(ended))
        return transitions

    def close(self) -> None:
        ownership.release(self.envs, self)
        for env in self.envs:
            env.close()

    def _receive_without_resets(self) -> Transitions:
        """Step the environments that are not resting. The row of one that rests repeats an earlier step."""
        for row, action in enumerate(self._actions.tolist()):
            if row not in self._resting:
                self._latest[row] = self.envs[row].step(self.action_encoding.decode(action))
        filler = next(iter(self._latest.values()))  # for an environment that has taken no step
        return self._advance(self._actions, [self._latest.get(row, filler) for row in range(self.count)])
