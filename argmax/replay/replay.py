"""The replay, as the rest of Argmax sees it: steps go in, batches come out, and TD errors set the priorities."""

import math

import numpy as np

from argmax.engine.arrays import State
from argmax.engine.chainer_loader import chainer
from argmax.engine.devices import Device
from argmax.envs.base import Transitions, allow_all_if_empty, refuse_unless_finite
from argmax.errors import ArgmaxError
from argmax.replay.codec import ObservationCodec
from argmax.replay.compiled_storing import CompiledStoring
from argmax.replay.hindsight.sampler import HindsightSampler
from argmax.replay.rewards import CompiledRewardCount, RewardClipper
from argmax.replay.sampling.sampler import Prioritization, Sampler
from argmax.replay.storage.compiled_ring import CompiledRing
from argmax.replay.storage.device_arrays import NewSteps
from argmax.replay.storage.ring import NO_MASK, Step
from argmax.replay.storage.segments import Segments

LARGEST_FLOAT = float(np.finfo(np.float32).max)
SURVEY_ROWS = 1024  # the most observations that `Replay.observations` gives
FEWEST_SURVEY_ROWS = 64
SURVEY_NUMBERS = 2**21  # the most numbers in them, unless that leaves too few rows


class Replay:
    """A replay buffer, with the same interface whether its contents are on the host or on a GPU.

    Attributes:
        batch: The arrays of the current batch, by name. Each sampling fills the same arrays anew.
        feed: The compiled operations that sample a batch before an update, and set the priorities from its errors
            afterwards.
        storage: The stored steps and frames.
        segments: The stored steps and frames in pieces, for checkpoints.
        clip: Clips an array of rewards as they are stored. None if they stay as they are.
        goal_task: With hindsight, what gives the steps' rewards under other goals. Otherwise None.
        borrower: The compiled code that stores the steps at present, if any does.
    """

    def __init__(
        self,
        sampler: Sampler,
        device: Device,
        rewards: RewardClipper,
        codec: ObservationCodec,
        priorities: Prioritization | None,
    ) -> None:
        self.batch = sampler.batch
        self.feed = sampler.feed
        self.storage = sampler.storage
        self.segments = Segments(sampler.storage, device)
        self.clip = rewards.function
        self.goal_task = sampler.goal_task if isinstance(sampler, HindsightSampler) else None
        self.borrower: CompiledStoring | None = None
        self._sampler = sampler
        self._device = device
        self._rewards = rewards
        self._codec = codec
        self._priorities = priorities

    def __len__(self) -> int:
        self.catch_up()
        return len(self.storage)

    @property
    def has_masks(self) -> bool:
        """Whether the replay stores an action mask with each step."""
        return bool(self.storage.layout.mask_size)

    @property
    def reward_size(self) -> float:
        """The root mean square of the nonzero rewards added so far, after clipping. It is 0 before the first."""
        self.catch_up()
        return self._rewards.root_mean_square

    def add(self, transitions: Transitions, first_stream: int, step: int) -> None:
        """Store one step of each environment. A reward or an observation that is not finite raises an error.

        Args:
            transitions: The steps, with a row for each environment.
            first_stream: The number of the environment in row 0, among all that add to this replay. The other rows'
                numbers follow on. Steps with the same number, a *stream*, are linked into episodes.
            step: The run's count of steps, for error messages.
        """
        self._device.recall()
        if not sum(map(abs, transitions.rewards.tolist())) < LARGEST_FLOAT:
            with np.errstate(over="ignore"):
                refuse_unless_finite("a reward", transitions.rewards.astype(np.float32), step)
        for observations in (transitions.observations, transitions.next_observations):
            if observations.dtype.kind == "f" and not math.isfinite(np.add.reduce(observations, axis=None)):
                refuse_unless_finite("an observation", observations, step)
        masks = self._masks_to_store(transitions.masks, step)
        next_masks = self._masks_to_store(transitions.next_masks, step)
        terminated = transitions.terminated.tolist()
        truncated = transitions.truncated.tolist()
        before = self._codec.pack(transitions.observations)
        after = self._codec.pack(transitions.next_observations)
        self._sampler.note(transitions, before, after, step)
        streams = transitions.streams
        actions = transitions.actions.tolist()
        extras = transitions.extras
        clipped = self._rewards.clip(transitions.rewards[list(streams)])
        for row, reward in zip(streams, clipped, strict=True):
            stored = Step(
                observation=before[row],
                action=actions[row],
                reward=reward,
                next_observation=after[row],
                terminal=terminated[row] or transitions.life_lost[row],
                last=terminated[row] or truncated[row],
                mask=masks[row % len(masks)],
                next_mask=next_masks[row % len(next_masks)],
            )
            self.storage.add(first_stream + row, stored, extras and {name: x[row] for name, x in extras.items()})

    def compiled_storing(self, steps: NewSteps) -> CompiledStoring | None:
        """What `add` does, as compiled code for steps that have been checked. None if some part of it needs Python."""
        contents = self._sampler.device_storage()
        storage = self.storage
        if not contents or self._codec.packs or not CompiledRing.has_room(storage.ring, len(steps.is_stored)):
            return None
        ring = CompiledRing(storage.ring, contents, steps, self._device)
        recorders = [compiled for one in storage.recorders if (compiled := one.compiled(ring, self._device))]
        if len(recorders) < len(storage.recorders):
            return None
        rewards = CompiledRewardCount(self._rewards, steps.rewards, steps.is_stored, self._device)
        return CompiledStoring(ring, rewards, recorders)

    def catch_up(self) -> None:
        """Bring the counts and the host's table of steps up to date with what compiled code has stored."""
        if (borrower := self.borrower) and borrower.is_ahead:
            with self._device:
                borrower.catch_up()

    def end_episodes(self) -> None:
        """End every environment's episode, so that the next steps are not linked to those stored so far."""
        self._device.recall()
        self.storage.ring.end_episodes()

    def prepare(self) -> None:
        """Make the steps added so far available to `feed`, the operations that sample a batch for an update.

        Call this inside `with device`, before `feed` runs. A replay on the GPU uploads its new steps, and one call
        serves any number of runs of `feed`. A replay on the host that feeds a GPU, or that relabels goals, samples one
        batch here, so it needs a call before every run. `feed.needs_host` is then true.
        """
        self.catch_up()
        self._sampler.prepare()

    def finish(self) -> None:
        """Set the last batch's priorities from its errors. Call this after the update, before the next `prepare`.

        It does nothing unless the replay is prioritized and `feed.needs_host`. Any other prioritized replay
        sets its priorities in the same compiled call as the update.
        """
        self._sampler.finish()

    def seek(self, batches: int) -> None:
        """Go on sampling as after this many batches. Call this inside `with device`."""
        self._sampler.seek(batches)

    def rescale_priorities(self, ratio: float) -> None:
        """Give each step the priority that it would have if its last error had been `ratio` times as large."""
        settings = self._priorities
        if settings is None or not settings.alpha:
            return
        self.catch_up()
        state = self._sampler.get_state()
        priorities = state["priorities"]
        is_pinned = np.arange(len(priorities)) < self.storage.layout.pinned_rows
        bonus = np.where(is_pinned, settings.pinned_bonus, settings.bonus)
        errors = np.maximum(priorities ** (1 / settings.alpha) - bonus, 0)
        rescaled = np.where(priorities > 0, (errors * ratio + bonus) ** settings.alpha, 0)
        highest = max(state["highest"] * ratio**settings.alpha, rescaled.max(), 1.0)
        self._sampler.set_state(state | {"priorities": rescaled, "highest": highest})

    def observations(self, pinned: bool) -> np.ndarray:
        """Observations as a network takes them, from stored steps that are spread over the whole replay.

        With `pinned` they come from the demonstrations, which are never evicted, and otherwise from the agent's own
        steps. There must be such a step. It gives at most `SURVEY_ROWS`, and fewer if they are large.
        """
        most = min(max(SURVEY_NUMBERS // math.prod(self._codec.shape), FEWEST_SURVEY_ROWS), SURVEY_ROWS)
        return self.observations_of(self.spaced_steps(most, pinned))

    def spaced_steps(self, most: int, pinned: bool) -> np.ndarray:
        """A copy of up to `most` rows of the table: the demonstrations' if `pinned`, or the agent's.

        One comes from each of `most` equal stretches, at a fixed pseudorandom place. With an even stride, all could be
        of one environment, or of the same step of their episodes.
        """
        self.catch_up()
        storage = self.storage
        ring = storage.ring
        count = storage.layout.pinned_rows if pinned else len(ring)
        edges = np.linspace(0, count, min(count, most) + 1).astype(np.int64)
        places = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        return np.asarray(storage.table[places if pinned else ring.row_of(ring.oldest + places)])

    def observations_of(self, steps: np.ndarray) -> np.ndarray:
        """The observations of these rows of the table, as a network takes them."""
        slots = steps["observation"].ravel().tolist()
        frames = np.concatenate([self.storage.frames.read(slot, slot + 1) for slot in slots])
        stored = frames.reshape(len(steps), -1).view(self._codec.dtype).reshape(-1, *self._codec.shape)
        return np.asarray(self._codec.unpack([chainer.Variable(view) for view in self._codec.views(stored)]).array)

    def get_state(self) -> State:
        """The replay's state for a checkpoint, without the stored steps and frames, which `segments` saves."""
        self._device.recall()
        with self._device:
            ring = self.storage.ring.get_state()
            sampler = self._sampler.get_state()
        state = {"ring": ring, "sampler": sampler, "rewards": self._rewards.get_state()}
        if self.storage.side.arrays:
            state["side"] = self.storage.side.get_state()
        for recorder in self.storage.recorders:
            state |= recorder.get_state()
        return state

    def set_state(self, state: State, batches: int) -> None:
        """Restore a saved state, in which `batches` batches had been sampled. Restore the steps and frames first."""
        self._device.recall()
        self._rewards.set_state(state["rewards"])
        if self.storage.side.arrays:
            self.storage.side.set_state(state["side"])
        for recorder in self.storage.recorders:
            recorder.set_state(state)
        with self._device:
            self.storage.ring.set_state(state["ring"])
            self._sampler.set_state(state["sampler"])
            self._sampler.seek(batches)

    def _masks_to_store(self, masks: np.ndarray | None, step: int) -> np.ndarray | list[np.ndarray]:
        """The action masks to store: one for each environment or, if none were given, a single one for them all.

        That single one allows every action. Masks for a replay that stores none raise an error, which names `step`.
        """
        size = self.storage.layout.mask_size
        if masks is None:
            return [np.ones(size, bool) if size else NO_MASK]
        if not size:
            raise ArgmaxError(f"an action mask came at step {step:,}, but none with the first observation.")
        return allow_all_if_empty(masks)
