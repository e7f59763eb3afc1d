"""The interface through which several environments of any kind are stepped at once, in arrays."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from argmax.envs import ownership
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import MASK, ObservationEncoding
from argmax.envs.encoding.spaces import Space
from argmax.envs.step_arrays import StepArrays
from argmax.envs.wrappers.adapter import RAW_REWARD
from argmax.envs.wrappers.layers import holder_of, layers_of
from argmax.errors import TrainingError

Info = Mapping[str, Any]
T = TypeVar("T")


@dataclass
class Transitions:
    """One step of each environment, encoded, with a row for each. The arrays are never written again."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray  # where an episode ended, its last observation and not the next one's first
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray  # ends the Bellman backup, though the episode goes on
    streams: Sequence[int]  # the rows that are steps, leaving out environments that only reset
    masks: np.ndarray | None = None
    next_masks: np.ndarray | None = None
    infos: Sequence[Info] = ()
    raw_rewards: np.ndarray | None = None  # the raw rewards, if a wrapper has scaled or clipped `rewards`
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # further columns, for a replay that asks for them

    @property
    def scores(self) -> np.ndarray:
        """What each environment's step adds to its episode's reported return: the reward before scaling or clipping."""
        return self.rewards if self.raw_rewards is None else self.raw_rewards


def allow_all_if_empty(masks: np.ndarray) -> np.ndarray:
    """A batch of action masks in which any row that allows no action allows every action instead.

    An episode's last observation may allow no action, and nothing depends on the one chosen there.
    """
    return np.asarray(masks | ~masks.any(axis=1, keepdims=True))


def refuse_unless_finite(what: str, values: np.ndarray, step: int, error: type[Exception] = TrainingError) -> None:
    """Raise `error` if `values`, which has a row for each environment, holds a NaN or an infinity.

    The message calls the value `what`, and gives the step and the environment.
    """
    found = np.argwhere(~np.isfinite(values))
    if len(found):
        place = tuple(found[0])
        raise error(f"{what} is {values[place]}, at step {step:,} in environment {place[0]}.")


class Environments(ABC):
    """Several environments that step together, taking and giving encoded arrays with a row for each.

    Call `reset` once, and then `send` and `receive` in turn. An environment whose episode ends starts the next one by
    itself.
    """

    reseed_every: int | None = 1000
    """The fewest steps between seeded resets, which are costly. None if the environments cannot be reset singly."""

    has_few_starts = False
    """Whether episodes repeat for want of different starts, though all starts look alike, as with Atari's no-ops."""
    may_go_through_cases = False
    """Whether these are separate copies of an environment that may keep its own place in a list of test cases."""
    goes_through_cases = False
    """Whether each environment is known to start its episodes in an order of its own, whatever the seeds."""

    observations: np.ndarray
    """The current encoded observations, with a row for each environment."""
    masks: np.ndarray | None = None
    """The current action masks, as (environments, actions) booleans. None if there are none to obey."""
    envs: Sequence[Any] = ()
    """The separate Gymnasium environments. Empty if they are not objects in this process."""

    def __init__(self, count: int, observation_space: Space, action_space: Space, history: int | None, masked: bool):
        self.count = count
        self.obeys_masks = masked
        self.observation_encoding = ObservationEncoding(observation_space, history)
        self.observation_encoding.fits_next_batch = True  # for a recording, since an agent brings its own encoding
        self.action_space = action_space
        self.streams: Sequence[int] = range(count)
        """The indices of the environments that the next action will step. The others only reset, or rest."""

    @functools.cached_property
    def action_encoding(self) -> ActionEncoding:
        """The encoding of the actions that `send` takes.

        By default, actions are numbered from 0. An agent that plays in these environments sets its own encoding.
        """
        return ActionEncoding(self.action_space)

    @functools.cached_property
    def arrays(self) -> StepArrays:
        """The arrays in which `start_step` and `finish_step` work. Ask for them only after the first reset."""
        arrays = StepArrays(self.count, self.observation_encoding, self.action_encoding)
        self.show_current(arrays)
        return arrays

    def start_step(self) -> None:
        """Start a step with `arrays.actions`, which must stay as they are until `finish_step` has returned."""
        self.send(self.arrays.actions.copy())

    def finish_step(self) -> Sequence[int]:
        """Finish the step that was started, write it into `arrays`, and return the rows whose episodes ended."""
        step = self.receive()
        self.show_step(step)
        return list((step.terminated | step.truncated).nonzero()[0].tolist())

    def infos(self) -> Sequence[Info]:
        """Each environment's `info` from the last step that was finished."""
        return self._infos

    def show_step(self, step: Transitions) -> None:
        """Copy a step, and what is current after it, into `arrays`."""
        arrays = self.arrays
        for name in ("next_observations", "rewards", "scores", "terminated", "truncated", "life_lost"):
            getattr(arrays, name)[...] = getattr(step, name)
        if step.next_masks is not None:
            arrays.next_masks[...] = step.next_masks
        arrays.is_step[...] = False
        arrays.is_step[list(step.streams)] = True
        self._infos = step.infos
        self.show_current(arrays)

    def show_current(self, arrays: StepArrays) -> None:
        """Copy the current observations, masks and streams into `arrays`."""
        arrays.observations[...] = self.observations
        if self.masks is not None:
            arrays.masks[...] = self.masks
            arrays.has_masks = True
        arrays.will_step[...] = False
        arrays.will_step[list(self.streams)] = True

    @abstractmethod
    def reset(self, seeds: Mapping[int, int]) -> None:
        """Start new episodes, given a seed for the index of each environment to reset.

        The first call must reset all the environments.
        """

    @abstractmethod
    def send(self, actions: np.ndarray) -> None:
        """Start a step, with an action for each environment. Other threads or processes work on it until `receive`."""

    @abstractmethod
    def receive(self) -> Transitions:
        """Finish the step that `send` started, and return its transitions."""

    @abstractmethod
    def close(self) -> None:
        """Close the environments, and free their threads or processes."""

    def set_autoreset(self, is_on: bool) -> None:  # noqa: B027
        """Say whether an environment whose episode ends starts the next by itself, as it does at first.

        If not, it waits for `reset`, and its row means nothing meanwhile. Atari games, and vector environments whose
        parts are out of reach, always start the next.
        """

    def wait_for_seeds(self, rows: Collection[int]) -> None:  # noqa: B027
        """Let just the environments at the indices `rows` skip the reset at an episode's end. A seeded one follows."""

    def rest(self, rows: Collection[int]) -> None:  # noqa: B027
        """Allow the environments with the indices `rows` to skip their steps, which are not wanted until a reset."""

    def inspect(self, function: Callable[[Sequence[Any]], T]) -> T:
        """Return `function(layers)` for the first environment, calling it in the process where that one runs.

        The layers are its wrappers, outermost first, and then the environment itself. A vector environment's own
        wrappers come before them. The list may be empty, as for the games in `AtariEnvironments`.
        """
        return function([layer for env in self.envs[:1] for layer in layers_of(env)])

    def attributes(self, name: str) -> list[Any]:
        """The values of the attribute `name`, one from each environment that has a layer with that attribute."""
        return [getattr(holder, name) for holder in self._holders(name)]

    def set_attributes(self, name: str, values: Sequence[Any]) -> None:
        """Set the attribute `name` in each environment that has it, with `values` in the order of `attributes`."""
        for holder, value in zip(self._holders(name), values, strict=True):
            setattr(holder, name, value)

    def position(self) -> list[Any]:
        """A value to compare with a later one, to see whether someone else has played in the environments."""
        return ownership.position(self.envs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _holders(self, name: str) -> list[Any]:
        return [holder for env in self.envs if (holder := holder_of(name, env)) is not None]

    def _encode(self, observations: list[Any], infos: Sequence[Info]) -> tuple[np.ndarray, np.ndarray | None]:
        """Encode a list of observations, and their action masks. The masks are None if there are none to obey."""
        encoded = self.observation_encoding.encode(observations)
        masks = None
        if self.obeys_masks:
            masks = self.observation_encoding.masks(observations)
            if masks is None and (self.masks is not None or any(info.get(MASK) is not None for info in infos)):
                all_legal = np.ones(self.action_encoding.count, bool)
                masks = [all_legal if info.get(MASK) is None else info[MASK] for info in infos]
        return encoded, None if masks is None else self.action_encoding.encode_masks(masks)

    def _restart(self, indices: Sequence[int], observations: list[Any], infos: Sequence[Info]) -> None:
        """Make the first observations of new episodes the current ones, in the environments at `indices`."""
        encoded, masks = self._encode(observations, infos)
        if list(indices) == list(range(self.count)):
            self.observations = encoded
            self.masks = masks
            return
        self.observations = self.observations.copy()
        self.observations[list(indices)] = encoded
        if masks is not None:
            self.masks = np.ones((self.count, masks.shape[1]), bool) if self.masks is None else self.masks.copy()
            self.masks[list(indices)] = masks

    def _advance(self, actions: np.ndarray, results: Sequence[tuple[Any, ...]]) -> Transitions:
        """Turn each environment's result of `step` into transitions, and make the new observations the current ones.

        Each of `results` is (observation, reward, terminated, truncated, info).
        """
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        before = self.observations
        masks = self.masks
        self.observations, self.masks = self._encode(list(observations), infos)
        raw_rewards = None
        if any(RAW_REWARD in info for info in infos):
            raw_rewards = np.array([info.get(RAW_REWARD, reward) for info, reward in zip(infos, rewards, strict=True)])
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
            raw_rewards=raw_rewards,
        )
