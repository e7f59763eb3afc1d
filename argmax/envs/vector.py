"""Steps a Gymnasium vector environment, in any of its three autoreset modes."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from argmax.envs import ownership
from argmax.envs.base import Environments, Info, T, Transitions
from argmax.envs.encoding.observations import MASK, unbatch
from argmax.envs.encoding.values import as_flag, as_reward
from argmax.envs.wrappers.action_masks import MASK_METHOD, split_mask
from argmax.envs.wrappers.adapter import RAW_REWARD, Adapter, copied
from argmax.envs.wrappers.autoreset import VectorAdapter
from argmax.envs.wrappers.layers import REWARD_SCALING_WRAPPERS, holder_of, layers_of, tap_rewards
from argmax.envs.wrappers.randomness import seed_global_generators, streams_for


class VectorEnvironments(Environments):
    """The environments inside one Gymnasium vector environment, in any autoreset mode."""

    reseed_every: int | None = None  # many vector environments ignore `reset_mask`, and reset every row

    def __init__(self, vector: Any, history: int | None = None, masked: bool = True) -> None:
        super().__init__(vector.num_envs, vector.single_observation_space, vector.single_action_space, history, masked)
        self.vector = vector
        mode = getattr(vector.unwrapped, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._in_flight = False
        self._random = streams_for(list(layers_of(vector)))
        self._tap = tap_rewards(vector)
        if isinstance(vector.unwrapped, SyncVectorEnv):
            inner: Any = vector.unwrapped
            bare = [env.env if isinstance(env, Adapter) else env for env in inner.envs]
            inner.envs = [VectorAdapter(env, masked) for env in ownership.distinct(bare)]
            self.envs = inner.envs
        self._read_masks = self._mask_method() if masked else None
        ownership.claim([vector], self)

    def hides_raw_rewards(self) -> bool:
        """Whether raw rewards are out of reach, as a wrapper in a user's own worker processes scales or clips them."""
        inner = self.vector.unwrapped
        return isinstance(inner, AsyncVectorEnv) and any(
            name in inner.call("__str__")[0] for name in REWARD_SCALING_WRAPPERS
        )

    def set_autoreset(self, is_on: bool) -> None:
        for env in self.envs:
            env.argmax_autoresets = is_on

    def reset(self, seeds: Mapping[int, int | None]) -> None:
        if self._in_flight:
            self.receive()
        ownership.claim([self.vector], self)
        if len(seeds) == self.count and self.reseed_every is None:  # one number is the only seed that all accept
            self._seed_other_generators(seeds[0])
            arguments: dict[str, Any] = {"seed": seeds[0]}
        else:
            mask = np.isin(range(self.count), list(seeds))
            listed = [seeds.get(index) for index in range(self.count)]
            seed = listed if any(value is not None for value in listed) else None
            arguments = {"seed": seed, "options": None if mask.all() else {"reset_mask": mask}}
        with self._random or contextlib.nullcontext():
            observations, infos = self.vector.reset(**arguments)
        self._restart_rows(list(seeds), *self._unbatch(observations, infos))
        self.streams = range(self.count)

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions
        self._decoded = np.array([self.action_encoding.decode(index) for index in actions])
        if isinstance(self.vector, AsyncVectorEnv):
            self.vector.step_async(self._decoded)
            self._in_flight = True

    def receive(self) -> Transitions:
        was_sent = self._in_flight
        self._in_flight = False
        with self._random or contextlib.nullcontext():
            result = self.vector.step_wait() if was_sent else self.vector.step(self._decoded)
        batch, rewards, terminated, truncated, info = result
        terminated = [as_flag(flag, "terminated") for flag in terminated]
        truncated = [as_flag(flag, "truncated") for flag in truncated]
        ended = [index for index in range(self.count) if terminated[index] or truncated[index]]
        latest = self._unbatch(batch, info)
        observations, infos = map(list, latest)
        if self._mode is AutoresetMode.SAME_STEP:
            for index in ended:
                observations[index] = infos[index]["final_obs"]
                infos[index] = dict(infos[index].get("final_info") or {})
        if self._tap:
            infos = [{RAW_REWARD: raw, **one} for raw, one in zip(self._tap.take(), infos, strict=True)]
        results = zip(observations, map(as_reward, rewards), terminated, truncated, infos, strict=True)
        transitions = self._advance(self._actions, list(results))
        if self._mode is AutoresetMode.NEXT_STEP:  # the next action only resets the environments that ended
            self.streams = [index for index in range(self.count) if index not in ended]
        elif ended and self._mode is AutoresetMode.SAME_STEP:
            self._restart_rows(ended, *latest)
        elif ended:
            self.reset(dict.fromkeys(ended))
        return transitions

    def close(self) -> None:
        ownership.release([self.vector], self)
        self.vector.close()

    def inspect(self, function: Callable[[Sequence[Any]], T]) -> T:
        return function([*layers_of(self.vector)][:-1] + super().inspect(list))

    def attributes(self, name: str) -> list[Any]:
        return list(self.vector.unwrapped.get_attr(name)) if self._is_in_workers(name) else super().attributes(name)

    def set_attributes(self, name: str, values: Sequence[Any]) -> None:
        if self._is_in_workers(name):
            self.vector.unwrapped.set_attr(name, list(values))
        else:
            super().set_attributes(name, values)

    def position(self) -> list[Any]:
        return ownership.position([self.vector, *self.envs])

    def _seed_other_generators(self, seed: int | None) -> None:
        """Seed the global generators for a user's vector environment: here, and in any worker processes that it has."""
        if seed is None:
            return
        if self._random:
            self._random.seed(seed)
        if isinstance(inner := self.vector.unwrapped, AsyncVectorEnv):
            seeders = [functools.partial(seed_global_generators, seed + row) for row in range(self.count)]
            inner.set_attr("argmax_seed", seeders)
            inner.call("argmax_seed")

    def _holders(self, name: str) -> list[Any]:
        holder = holder_of(name, self.vector)
        return super()._holders(name) if holder is None else [holder]

    def _is_in_workers(self, name: str) -> bool:
        """Whether the attribute `name` is found only in worker processes, and in each of them."""
        inner = self.vector.unwrapped
        if not isinstance(inner, AsyncVectorEnv) or self._holders(name):
            return False
        if self._in_flight:
            self.receive()
        return all(inner.call("has_wrapper_attr", name))

    def _mask_method(self) -> Callable[[], Any] | None:
        """A function that returns each environment's action mask. None if adapters read the masks, or none exist."""
        if (holder := holder_of(MASK_METHOD, self.vector)) is not None:
            method: Callable[[], Any] = getattr(holder, MASK_METHOD)
            return method
        return (lambda: self.vector.unwrapped.call(MASK_METHOD)) if self._is_in_workers(MASK_METHOD) else None

    def _unbatch(self, batch: Any, info: Any) -> tuple[list[Any], list[dict[str, Any]]]:
        """Split a vector environment's observations and info by environment, and add any action masks to the infos."""
        infos = [_info_of(info, index) for index in range(self.count)]
        if self._read_masks:
            for one, mask in zip(infos, self._read_masks(), strict=True):
                one.setdefault(MASK, split_mask(mask, self.action_space))
        return unbatch(self.observation_encoding.space, copied(batch), self.count), infos

    def _restart_rows(self, indices: list[int], observations: list[Any], infos: Sequence[Info]) -> None:
        self._restart(indices, [observations[index] for index in indices], [infos[index] for index in indices])


def _info_of(info: Any, index: int) -> dict[str, Any]:
    """Extract one environment's info from a vector environment's.

    A vector environment's info is a list, or a dictionary with an array or a nested info for each key. In a dictionary,
    the entry `_key` says which environments gave a value for `key`.
    """
    if not isinstance(info, Mapping):
        return dict(info[index] or {}) if isinstance(info, list | tuple) and info else {}
    share = {}
    for key, values in info.items():
        if str(key).startswith("_") or (f"_{key}" in info and not info[f"_{key}"][index]):
            continue
        if isinstance(values, Mapping):
            share[key] = _info_of(values, index)
        elif (isinstance(values, list | tuple) or getattr(values, "shape", None)) and index < len(values):
            share[key] = values[index]
    return share
