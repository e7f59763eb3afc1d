"""The interface through which several environments of any kind are stepped at once, in arrays."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from argmax.envs import ownership
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.factored import encoding_for
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import Space
from argmax.envs.observation_writer import ObservationWriter
from argmax.envs.step_arrays import StepArrays
from argmax.envs.wrappers.layers import holder_of, layers_of
from argmax.errors import TrainingError

Info = Mapping[str, Any]
T = TypeVar("T")
LIFE_LOST = "life_lost"  # the key in `info` of a flag that ends the Bellman backup, though the episode goes on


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
    streams: Sequence[int]  # the rows that are steps, in any order, leaving out environments that only reset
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

    Call `reset` once, and then `start_step` and `finish_step` in turn, which work in place on `arrays`. `send` and
    `receive` do the same with arrays that the caller may keep. An environment whose episode ends starts the next one
    by itself.
    """

    reseed_every: int | None = 1000
    """The fewest steps between seeded resets, which are costly. None if the environments cannot be reset singly."""
    seeds_in_rounds = False
    """Whether seeded resets are cheap only if the environments get theirs at about one time, counting up by row."""

    has_few_starts = False
    """Whether episodes repeat for want of different starts, though all starts look alike, as with Atari's no-ops."""
    may_go_through_cases = False
    """Whether these are separate copies of an environment that may keep its own place in a list of test cases."""
    goes_through_cases = False
    """Whether each environment is known to start its episodes in an order of its own, whatever the seeds."""
    may_differ = False
    """Whether these came as a user's list, and so need not be copies of one another."""
    is_recorded = False
    """Whether the episodes that are played in these are kept to learn from."""

    arrays: StepArrays
    """The arrays that steps work on, from the first reset on. They stay the same unless an encoding's shape changes."""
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
        self._stepped: Sequence[int] = self.streams  # the streams of the last step
        self._has_raw_rewards = False  # whether the scores have come from another source than the rewards
        self._written_for: tuple[Any, ...] = ()  # what the writers were made for
        self._copies: tuple[np.ndarray, np.ndarray | None] | None = None  # of the current observations and masks

    @functools.cached_property
    def action_encoding(self) -> ActionEncoding:
        """The encoding of the actions that a step takes.

        By default it is that of `network.actions: auto`. An agent that plays in these environments sets its own.
        """
        return encoding_for(self.action_space)

    @property
    def observations(self) -> np.ndarray:
        """The current encoded observations, with a row for each environment. The array is never written again."""
        return self._current_copies()[0]

    @property
    def masks(self) -> np.ndarray | None:
        """The current action masks, as (environments, actions) booleans. None if there are none to obey."""
        return self._current_copies()[1]

    def reset(self, seeds: Mapping[int, int | None]) -> None:
        """Start new episodes, given a seed for the index of each environment to reset.

        The first call must reset all the environments.
        """
        self._prepare()
        self._reset(seeds)
        self._copies = None

    @abstractmethod
    def start_step(self) -> None:
        """Start a step with `arrays.actions`. Other threads or processes work on it until `finish_step`.

        The actions must stay as they are until that has returned.
        """

    def finish_step(self) -> Sequence[int]:
        """Finish the step that was started, write it into `arrays`, and return the rows whose episodes it ended."""
        self._copies = None
        if self.observation_encoding.space is not self._written_for[0]:  # it has settled its offsets since
            self._prepare()
        if self._stepped is not self.streams:
            self._stepped = self.streams
            self.arrays.is_step[...] = self.arrays.will_step
        return self._finish_step()

    @abstractmethod
    def infos(self) -> Sequence[Info]:
        """Each environment's `info` from the last step that was finished."""

    def send(self, actions: np.ndarray) -> None:
        """Start a step, with an action for each environment."""
        self.arrays.actions[...] = actions.reshape(self.arrays.actions.shape)
        self.start_step()

    def receive(self) -> Transitions:
        """Finish the step that was started, and return a copy of it."""
        return self.copy_of_step(self.finish_step)

    def copy_of_step(self, finish: Callable[[], Sequence[int]]) -> Transitions:
        """Call `finish`, which does what `finish_step` does, and return a copy of the step."""
        observations, masks = self._current_copies()
        ended = finish()
        arrays = self.arrays
        after = (arrays.next_observations.copy(), arrays.next_masks.copy() if arrays.has_masks else None)
        if not ended and len(self._stepped) == self.count:
            self._copies = after
        return Transitions(
            observations=observations,
            actions=arrays.actions.copy(),
            rewards=arrays.rewards.copy(),
            next_observations=after[0],
            terminated=arrays.terminated.copy(),
            truncated=arrays.truncated.copy(),
            life_lost=arrays.life_lost.copy(),
            streams=self._stepped,
            masks=masks,
            next_masks=after[1],
            infos=self.infos(),
            raw_rewards=arrays.scores.copy() if self._has_raw_rewards else None,
        )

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

    @abstractmethod
    def _reset(self, seeds: Mapping[int, int | None]) -> None:
        """Reset the environments that `seeds` has a seed for, and write their rows of the current observations."""

    @abstractmethod
    def _finish_step(self) -> Sequence[int]:
        """Do the work of `finish_step`, but for `is_step`."""

    def _set_streams(self, rows: Sequence[int]) -> None:
        """Say which environments the next action will step."""
        if len(rows) < self.count:
            self.streams = rows
            self.arrays.will_step.fill(False)
            self.arrays.will_step[rows] = True
        elif len(self.streams) < self.count:
            self.streams = range(self.count)
            self.arrays.will_step.fill(True)

    def _skip_next_step(self, ended: Sequence[int]) -> None:
        """Say that the next action only resets the environments at `ended`, whose episodes the last step ended."""
        arrays = self.arrays
        if ended:
            np.logical_not(arrays.terminated | arrays.truncated, out=arrays.will_step)
            self.streams = arrays.will_step.nonzero()[0].tolist()
        elif len(self.streams) < self.count:
            self._set_streams(range(self.count))

    def _current_copies(self) -> tuple[np.ndarray, np.ndarray | None]:
        if self._copies is None:
            arrays = self.arrays
            self._copies = (arrays.observations.copy(), arrays.masks.copy() if arrays.has_masks else None)
        return self._copies

    def _prepare(self) -> None:
        """Make the arrays and their writers, unless those that there are fit the present encodings."""
        encodings = (self.observation_encoding, self.action_encoding)
        wanted = (self.observation_encoding.space, *encodings, self.obeys_masks)
        if self._written_for and all(map(operator.is_, wanted, self._written_for)):
            return
        arrays = StepArrays(self.count, *encodings)
        if self._written_for and arrays.layout() == self.arrays.layout():
            arrays = self.arrays
        else:
            self.streams = range(self.count)
        if not self.obeys_masks:
            arrays.forget_masks()
        self.arrays = arrays
        self._next = ObservationWriter(arrays, arrays.next_observations, arrays.next_masks, encodings, self.obeys_masks)
        self._current = ObservationWriter(arrays, arrays.observations, arrays.masks, encodings, self.obeys_masks)
        self._written_for = wanted
