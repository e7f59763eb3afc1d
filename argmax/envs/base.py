"""What a trainer steps: several environments at once, in arrays, whatever kind they are."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from argmax.envs import ownership as sharing
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import MASK, ObservationEncoding
from argmax.envs.encoding.spaces import Space
from argmax.envs.wrappers.adapter import OWN_REWARD
from argmax.envs.wrappers.layers import holder_of, layers_of
from argmax.errors import TrainingError

Info = Mapping[str, Any]
T = TypeVar("T")


@dataclass
class Transitions:
    """One step of each environment, encoded. The arrays are never written again."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray  # at an episode's end, its true last observation
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray  # ends the Bellman backup, though the episode goes on
    streams: Sequence[int]  # the rows that are steps, leaving out environments that only reset
    masks: np.ndarray | None = None
    next_masks: np.ndarray | None = None
    infos: Sequence[Info] = ()
    own_rewards: np.ndarray | None = None  # where a wrapper has scaled or clipped `rewards`, what they were
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # further columns, for a replay that asks for them

    @property
    def scores(self) -> np.ndarray:
        """What each step adds to its episode's reported return."""
        return self.rewards if self.own_rewards is None else self.own_rewards


def never_empty(masks: np.ndarray) -> np.ndarray:
    """An episode's last observation may allow no action. Nothing depends on the one chosen there, so allow any."""
    return np.asarray(masks | ~masks.any(axis=1, keepdims=True))


def refuse_unless_finite(what: str, values: np.ndarray, step: int, error: type[Exception] = TrainingError) -> None:
    """`values` has a row for each environment."""
    if len(found := np.argwhere(~np.isfinite(values))):
        place = tuple(found[0])
        raise error(f"{what} is {values[place]}, at step {step:,} in environment {place[0]}.")


class Environments(ABC):
    """An environment whose episode ends starts the next one by itself."""

    reseed_every: int | None = 1000
    """How many steps make a seeded reset worth its cost; None if the environments cannot be reset one at a time."""

    observations: np.ndarray
    masks: np.ndarray | None = None
    envs: Sequence[Any] = ()
    """The separate Gymnasium environments, where they are in this process."""

    def __init__(self, count: int, observation_space: Space, action_space: Space, history: int | None, masked: bool):
        self.count = count
        self.obeys_masks = masked
        self.observation_encoding = ObservationEncoding(observation_space, history)
        self.action_space = action_space
        self.streams: Sequence[int] = range(count)
        """The environments for which the next action will be a step."""

    @functools.cached_property
    def action_encoding(self) -> ActionEncoding:
        """How `send` reads its actions. An agent that plays here sets its own, and otherwise they are numbered from 0."""
        return ActionEncoding(self.action_space)

    @abstractmethod
    def reset(self, seeds: Mapping[int, int]) -> None:
        """Start new episodes in the environments that `seeds` numbers: all of them, the first time."""

    @abstractmethod
    def send(self, actions: np.ndarray) -> None:
        """Start a step. Environments that run in other threads or processes work until `receive`."""

    @abstractmethod
    def receive(self) -> Transitions: ...

    @abstractmethod
    def close(self) -> None: ...

    def rest(self, rows: Collection[int]) -> None:  # noqa: B027
        """These environments' steps are not wanted until they are reset, and may be left out."""

    def inspect(self, function: Callable[[Sequence[Any]], T]) -> T:
        """Call it on the layers of one of the environments, wherever that runs."""
        return function([layer for env in self.envs[:1] for layer in layers_of(env)])

    def attributes(self, name: str) -> list[Any]:
        """For each environment that has a wrapper with this attribute, its value."""
        return [getattr(holder, name) for holder in self._holders(name)]

    def set_attributes(self, name: str, values: Sequence[Any]) -> None:
        for holder, value in zip(self._holders(name), values, strict=True):
            setattr(holder, name, value)

    def position(self) -> list[Any]:
        """To compare with a later one, to see whether someone else has played in the environments."""
        return sharing.position(self.envs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _holders(self, name: str) -> list[Any]:
        return [holder for env in self.envs if (holder := holder_of(name, env)) is not None]

    def _encode(self, observations: list[Any], infos: Sequence[Info]) -> tuple[np.ndarray, np.ndarray | None]:
        encoded, masks = self.observation_encoding.encode(observations), None
        if self.obeys_masks:
            masks = self.observation_encoding.masks(observations)
            if masks is None and (self.masks is not None or any(info.get(MASK) is not None for info in infos)):
                anything = np.ones(self.action_encoding.count, bool)
                masks = [anything if info.get(MASK) is None else info[MASK] for info in infos]
        return encoded, None if masks is None else self.action_encoding.encode_masks(masks)

    def _restart(self, indices: Sequence[int], observations: list[Any], infos: Sequence[Info]) -> None:
        """Take the first observations of some environments' new episodes."""
        encoded, masks = self._encode(observations, infos)
        if list(indices) == list(range(self.count)):
            self.observations, self.masks = encoded, masks
            return
        self.observations = self.observations.copy()
        self.observations[list(indices)] = encoded
        if masks is not None:
            self.masks = np.ones((self.count, masks.shape[1]), bool) if self.masks is None else self.masks.copy()
            self.masks[list(indices)] = masks

    def _advance(self, actions: np.ndarray, results: Sequence[tuple[Any, ...]]) -> Transitions:
        """Take what `step` gave for each environment, and move on to its observation."""
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        before, masks = self.observations, self.masks
        self.observations, self.masks = self._encode(list(observations), infos)
        own_rewards = None
        if any(OWN_REWARD in info for info in infos):
            own_rewards = np.array([info.get(OWN_REWARD, given) for info, given in zip(infos, rewards, strict=True)])
        return Transitions(
            observations=before,
            actions=actions,
            rewards=np.array(rewards, np.float64),
            next_observations=self.observations,
            terminated=np.array(terminated, bool),
            truncated=np.array(truncated, bool),
            life_lost=np.array([info.get("life_lost", False) for info in infos], bool),
            streams=self.streams,
            masks=masks,
            next_masks=self.masks,
            infos=infos,
            own_rewards=own_rewards,
        )
