"""Steps a Gymnasium vector environment, in any of its three autoreset modes."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from argmax.envs import ownership
from argmax.envs.base import LIFE_LOST, Environments, Info, T
from argmax.envs.encoding.observations import MASK
from argmax.envs.observation_writer import ObservationWriter
from argmax.envs.vector.batches import rows_of, write_column, write_numbers
from argmax.envs.vector.episode_ends import (
    DECLARE,
    EpisodeEnds,
    EpisodeTotals,
    final_info,
    final_observation,
    may_have_final,
)
from argmax.envs.vector.infos import VectorInfos, column, info_of, merge_without_loss, snapshot
from argmax.envs.vector.last_steps import MaskWatch, WrapperWatch
from argmax.envs.vector.seeded_pool import refuse_asynchronous_pool, seeding_any_pool
from argmax.envs.vector.workers import close_workers, prepare_workers
from argmax.envs.wrappers.action_masks import MASK_METHOD, split_mask
from argmax.envs.wrappers.adapter import RAW_REWARD, Adapter
from argmax.envs.wrappers.autoreset import VectorAdapter
from argmax.envs.wrappers.layers import REWARD_SCALING_WRAPPERS, holder_of, is_from_gymnasium, layers_of, tap_rewards
from argmax.envs.wrappers.randomness import seed_global_generators, streams_for
from argmax.errors import ArgmaxError

_NO_CONTEXT = contextlib.nullcontext()


class VectorEnvironments(Environments):
    """The environments inside one Gymnasium vector environment, in any autoreset mode."""

    reseed_every: int | None = None  # many vector environments ignore `reset_mask`, and reset every row

    def __init__(self, vector: Any, history: int | None = None, masked: bool = True) -> None:
        super().__init__(vector.num_envs, vector.single_observation_space, vector.single_action_space, history, masked)
        refuse_asynchronous_pool(vector)
        self.vector = vector
        self._ends = EpisodeEnds(vector)
        self._totals = EpisodeTotals(vector)
        self._merger = merge_without_loss(vector)
        self._own_calls = self._merger.calls if self._merger else 0  # its count after the last step or reset from here
        self._wrapper_watch = WrapperWatch(vector)
        may_be_same_step = self._ends.is_watched or self._ends.mode is AutoresetMode.SAME_STEP
        if not may_be_same_step:
            self._wrapper_watch.pairs = []
        self._mask_watch = MaskWatch(may_be_same_step and bool(self._wrapper_watch.pairs or not self._merger))
        self._is_only_playing = False  # as opposed to training
        self._in_flight = False
        self._info: Any = {}  # of the last step
        self._final_infos: dict[int, Info] = {}  # by row, where `_info` is of a reset within that step
        self._random = streams_for(list(layers_of(vector)))
        self._tap = tap_rewards(vector)
        if isinstance(vector.unwrapped, SyncVectorEnv):
            inner: Any = vector.unwrapped
            bare = [env.env if isinstance(env, Adapter) else env for env in inner.envs]
            inner.envs = [VectorAdapter(env, masked) for env in ownership.distinct(bare)]
            self.envs = inner.envs
        elif isinstance(vector.unwrapped, AsyncVectorEnv):
            self._prepare_workers()
        self._read_masks = self._mask_method() if masked else None
        ownership.claim([vector], self)

    def hides_raw_rewards(self) -> bool:
        """Whether raw rewards are out of reach, as a wrapper in a user's own worker processes scales or clips them."""
        inner = self.vector.unwrapped
        return isinstance(inner, AsyncVectorEnv) and any(
            name in inner.call("__str__")[0] for name in REWARD_SCALING_WRAPPERS
        )

    def set_autoreset(self, is_on: bool) -> None:
        self._is_only_playing = not is_on
        for env in self.envs:
            env.argmax_autoresets = is_on

    def start_step(self) -> None:
        if isinstance(self.vector, AsyncVectorEnv):
            self.vector.step_async(self.action_encoding.decode_batch(self.arrays.actions))
            self._in_flight = True

    def infos(self) -> Sequence[Info]:
        return VectorInfos(self._info, self.count, self._final_infos)

    def close(self) -> None:
        ownership.release([self.vector], self)
        if isinstance(self.vector.unwrapped, AsyncVectorEnv):
            close_workers(self.vector)
        else:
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
        position = ownership.position([self.vector, *self.envs])
        if self._merger:
            return [*position, self._merger.calls - self._own_calls]
        inner = self.vector.unwrapped
        state = vars(inner).get("state") if is_from_gymnasium(inner) else None  # of its vector form of CartPole
        return [*position, state.tobytes()] if isinstance(state, np.ndarray) else position

    def _reset(self, seeds: Mapping[int, int | None]) -> None:
        self._reset_rows(seeds)

    def _reset_rows(self, seeds: Mapping[int, int | None]) -> Any:
        """Do the work of `_reset`, and return the batch of observations that the vector environment gave."""
        if self._in_flight:
            self.finish_step()
        ownership.claim([self.vector], self)
        seed_of_all = None
        keeping: contextlib.AbstractContextManager[None] = _NO_CONTEXT
        if len(seeds) == self.count and self.reseed_every is None:  # one number is the only seed that all accept
            seed_of_all = seeds[0]
            self._seed_other_generators(seed_of_all)
            arguments: dict[str, Any] = {"seed": seed_of_all}
        else:
            mask = np.zeros(self.count, bool)
            mask[list(seeds)] = True
            keeping = self._totals.kept(~mask)
            is_seeded = any(seed is not None for seed in seeds.values())
            seed = [seeds.get(row) for row in range(self.count)] if is_seeded else None
            arguments = {"seed": seed, "options": None if len(seeds) == self.count else {"reset_mask": mask}}
        with seeding_any_pool(self.vector, seed_of_all, self) as self.vector, self._random or _NO_CONTEXT, keeping:
            batch, info = self.vector.reset(**arguments)
        self._write(self._current, batch, info, None if len(seeds) == self.count else list(seeds))
        self._set_streams(range(self.count))
        return batch

    def _finish_step(self) -> Sequence[int]:
        arrays = self.arrays
        was_sent = self._in_flight
        self._in_flight = False
        with self._random or _NO_CONTEXT:
            if was_sent:
                result = self.vector.step_wait()
            elif self._wrapper_watch.pairs:
                result = self._wrapper_watch.step(self.vector, self.action_encoding.decode_batch(arrays.actions))
            else:
                result = self.vector.step(self.action_encoding.decode_batch(arrays.actions))
        batch, rewards, terminated, truncated, info = result
        write_numbers(arrays.terminated, terminated, "biu", "terminated")
        write_numbers(arrays.truncated, truncated, "biu", "truncated")
        write_numbers(arrays.rewards, rewards, "biuf", "reward")
        self._write(self._next, batch, info)
        arrays.copy_next_to_current()
        self._read_info(info)
        ended = arrays.ended()
        if self._ends.is_watched and (ended or len(self.streams) < self.count):
            ended = self._check_mode(ended, info)
        mode = self._ends.mode
        if mode is AutoresetMode.NEXT_STEP:
            self._skip_next_step(ended)
        elif mode is AutoresetMode.SAME_STEP:
            self._final_infos = {row: self._write_last_step(row, info_of(info, row)) for row in ended}
        elif ended:
            self._reset(dict.fromkeys(ended))
        return ended

    def _check_mode(self, ended: list[int], info: Any) -> list[int]:
        """Hold the last step against the autoreset mode, and return the rows in which it really ended an episode."""
        arrays = self.arrays
        for row in ended if may_have_final(info) else ():
            if (final := final_observation(info_of(info, row))) is not None:
                encoded = self.observation_encoding.encode([final])[0]
                self._ends.note_final_observation(not np.array_equal(encoded, arrays.observations[row]))
        stuck = self._ends.rows_to_reset(arrays) if len(self.streams) < self.count else []
        ended = arrays.ended()
        if self._ends.mode is AutoresetMode.SAME_STEP:
            self._set_streams(range(self.count))
            return ended
        self._ends.check_truncations(arrays, ended)
        if ended and not may_have_final(info):
            self._wrapper_watch.pairs = []
            self._mask_watch.is_needed = False
        if stuck:
            others = [row for row in range(self.count) if row not in stuck]
            after = self.observation_encoding.encode(self._reset_rows(dict.fromkeys(stuck)))
            if len(after) != self.count or not np.array_equal(after[others], arrays.observations[others]):
                raise ArgmaxError(
                    "the vector environment paid a reward or ended an episode in the step after an episode's end, so "
                    f"that step was no reset, and it does not reset single environments by a mask either. {DECLARE}"
                )
        return ended

    def _write(self, writer: ObservationWriter, batch: Any, info: Any, rows: list[int] | None = None) -> None:
        """Write the vector environment's observations and their action masks: those at `rows`, or by default all."""
        masks = self._masks_in(info) if self.obeys_masks else None
        if rows is not None:
            batch = rows_of(self.vector.single_observation_space, batch, rows, self.count)
            if masks is not None:
                masks = masks[rows] if isinstance(masks, np.ndarray) else [masks[row] for row in rows]
        writer.write_batch(batch, masks, rows)
        if self._mask_watch.is_needed and writer is self._next:
            self._mask_watch.note(masks, self.arrays.next_masks)
        elif self._mask_watch.is_needed and masks is not None:
            self._mask_watch.note(masks, self.arrays.masks)
        if self._merger:
            self._own_calls = self._merger.calls

    def _masks_in(self, info: Any) -> Any:
        """The masks from `info`, or else from the method `action_masks`, in a form that `column` gives."""
        masks = None if type(info) is dict and not info else column(info, MASK, self.count)
        if not self._read_masks:
            return masks
        found = self._read_masks()
        if masks is None and isinstance(found, np.ndarray) and isinstance(self.action_space, spaces.Discrete):
            return found
        pairs = zip([None] * self.count if masks is None else masks, found, strict=True)
        masks = [split_mask(other, self.action_space) if mask is None else mask for mask, other in pairs]
        return masks if any(mask is not None for mask in masks) else None

    def _read_info(self, info: Any) -> None:
        """Write the scores and the lost lives of a step, and keep its `info`."""
        arrays = self.arrays
        arrays.scores[...] = self._tap.take() if self._tap else arrays.rewards
        arrays.life_lost.fill(False)
        self._has_raw_rewards |= self._tap is not None
        if type(info) is dict and not info:
            self._info = None
            return
        self._info = snapshot(info)
        self._has_raw_rewards |= write_column(arrays.scores, column(info, RAW_REWARD, self.count))
        write_column(arrays.life_lost, column(info, LIFE_LOST, self.count))

    def _write_last_step(self, row: int, info: Info) -> Info:
        """Write the end of an episode, after which the environment has reset within the step, and return its info."""
        final = final_info(info, self.obeys_masks)
        if (observation := final_observation(info)) is not None:
            self._next.write_row(row, observation, final.get(MASK))
            if not (self.arrays.terminated[row] or (self._is_only_playing and not self.is_recorded)):
                self._check_truncation(row, observation, final)
        elif not self.arrays.terminated[row]:  # nothing is learned from a terminal observation
            raise ArgmaxError(
                "the vector environment truncated an episode and reset in the same step, without the episode's last "
                f"observation, from which the target bootstraps. Give it as info['final_obs']. {DECLARE}"
            )
        self.arrays.life_lost[row] = final.get(LIFE_LOST, False)
        if RAW_REWARD in final:
            self.arrays.scores[row] = final[RAW_REWARD]
            self._has_raw_rewards = True
        return final

    def _check_truncation(self, row: int, observation: Any, final: Info) -> None:
        """Refuse a truncated episode's last `observation` and `final` info, if a target from them may be wrong."""
        if self._wrapper_watch.pairs:
            self._wrapper_watch.check_truncation(row)
        if not self._mask_watch.is_needed or final.get(MASK) is not None:
            return
        is_each_environments_own = self._merger and self._merger.has_seen_masks  # and read as for a single one
        if not is_each_environments_own and self.observation_encoding.masks([observation]) is None:
            self._mask_watch.check_missing_mask()

    def _prepare_workers(self) -> None:
        prepare_workers(self.vector.unwrapped, self.obeys_masks)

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
            self.finish_step()
        return all(inner.call("has_wrapper_attr", name))

    def _mask_method(self) -> Callable[[], Any] | None:
        """A function that returns each environment's action mask. None if adapters read the masks, or none exist."""
        if (holder := holder_of(MASK_METHOD, self.vector)) is not None:
            method: Callable[[], Any] = getattr(holder, MASK_METHOD)
            return method
        return (lambda: self.vector.unwrapped.call(MASK_METHOD)) if self._is_in_workers(MASK_METHOD) else None
