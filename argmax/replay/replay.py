"""The replay, as the rest of Argmax sees it: steps go in, batches come out, and errors set the priorities."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, State
from argmax.engine.devices import Device
from argmax.envs.base import Transitions, never_empty, refuse_unless_finite
from argmax.errors import ArgmaxError
from argmax.replay.ring import NO_MASK, Step
from argmax.replay.sampler import Sampler
from argmax.replay.segments import Segments

LARGEST_FLOAT = float(np.finfo(np.float32).max)
REWARD_CLIPS: dict[str, Callable[[float], float]] = {
    "none": lambda reward: reward,
    "sign": lambda reward: float(np.sign(reward)),
    "clip": lambda reward: min(max(reward, -1.0), 1.0),
}


class Replay:
    """It is the same whether its contents are on the host or on a GPU.

    Attributes:
        batch: The arrays that each `sample` fills anew.
        segments: Its contents, for checkpoints.
    """

    def __init__(self, sampler: Sampler, device: Device, clip_reward: Callable[[float], float]) -> None:
        self.batch = sampler.batch
        self.storage = sampler.storage
        self.segments = Segments(sampler.storage, device)
        self._sampler = sampler
        self._device = device
        self._clip_reward = clip_reward
        self._draws = 0

    def __len__(self) -> int:
        return len(self.storage)

    def add(self, transitions: Transitions, first_stream: int, step: int) -> None:
        """Store one step of each environment. Their numbers start at `first_stream`; `step` is for messages."""
        rewards, actions = transitions.rewards.tolist(), transitions.actions.tolist()
        if not sum(map(abs, rewards)) < LARGEST_FLOAT:
            with np.errstate(over="ignore"):
                refuse_unless_finite("a reward", transitions.rewards.astype(np.float32), step)
        for observations in (transitions.observations, transitions.next_observations):
            if observations.dtype != np.uint8 and not math.isfinite(observations.sum()):
                refuse_unless_finite("an observation", observations, step)
        masks = self._masks_to_store(transitions.masks, step)
        next_masks = self._masks_to_store(transitions.next_masks, step)
        terminated, truncated = transitions.terminated.tolist(), transitions.truncated.tolist()
        for row in transitions.streams:
            stored = Step(
                observation=transitions.observations[row],
                action=actions[row],
                reward=self._clip_reward(rewards[row]),
                next_observation=transitions.next_observations[row],
                terminal=terminated[row] or transitions.life_lost[row],
                last=terminated[row] or truncated[row],
                mask=masks[row % len(masks)],
                next_mask=next_masks[row % len(next_masks)],
            )
            self.storage.own.add(first_stream + row, stored)

    def end_episodes(self) -> None:
        """The next steps do not follow on from those so far."""
        self.storage.own.end_episodes()

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """The host's share of one draw, around `sample` and `prioritize`, which may be part of a CUDA graph."""
        with self._device:
            self._sampler.prepare()
            yield
            self._sampler.finish()
        self._draws += 1

    def sample(self) -> None:
        """Fill `batch`."""
        self._sampler.draw()

    def prioritize(self, errors: Array) -> None:
        """Set the priorities of the batch's steps."""
        self._sampler.prioritize(errors)

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """A block, within `drawing`, whose calls of `sample` and `prioritize` are undone."""
        with self._sampler.trial(self._draws):
            yield

    def get_state(self) -> State:
        """All but the rows and frames, which `segments` has."""
        with self._device:
            return {"ring": self.storage.own.get_state(), "sampler": self._sampler.get_state()}

    def set_state(self, state: State, draws: int) -> None:
        """Go on as after that many draws. Call it once the rows and frames are back."""
        self._draws = draws
        with self._device:
            self.storage.own.set_state(state["ring"])
            self._sampler.set_state(state["sampler"])
            self._sampler.seek(draws)

    def _masks_to_store(self, masks: np.ndarray | None, step: int) -> Any:
        """A row for each stream, or one for all."""
        size = self.storage.layout.mask_size
        if masks is None:
            return [np.ones(size, bool) if size else NO_MASK]
        if not size:
            raise ArgmaxError(f"an action mask came at step {step:,}, but none with the first observation.")
        return never_empty(masks)
