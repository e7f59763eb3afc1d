"""Ordinary Gymnasium environments, stepped one after another in this process."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from argmax.envs import ownership
from argmax.envs.base import LIFE_LOST, Environments, Info
from argmax.envs.encoding.observations import MASK
from argmax.envs.encoding.spaces import require_same_space
from argmax.envs.wrappers.adapter import RAW_REWARD, Adapter
from argmax.envs.wrappers.randomness import give_generators_back, take_generators


class SerialEnvironments(Environments):
    """Gymnasium environments with the same spaces, which `finish_step` steps one after another in this process.

    Args:
        time_limit: For environments that came from `gymnasium.make`, and that nobody else has: as for `Stepper`.
    """

    may_go_through_cases = True

    def __init__(
        self, envs: Sequence[Any], history: int | None = None, masked: bool = True, time_limit: float | None = None
    ) -> None:
        self.envs = [Adapter(env, masked, time_limit) for env in ownership.distinct(envs)]
        first = self.envs[0]
        super().__init__(len(envs), first.observation_space, first.action_space, history, masked)
        for number, env in enumerate(self.envs[1:], 1):
            require_same_space("observation", first.observation_space, env.observation_space, f"environment {number}")
            require_same_space("action", first.action_space, env.action_space, f"environment {number}")
        ownership.claim(self.envs, self)
        self._steppers = [env.stepper for env in self.envs]
        self._draws_globally = any(stepper.random for stepper in self._steppers)
        self._autoresets = True
        self._waiting_for_seeds: set[int] = set()
        self._infos: list[Info] = [{} for _ in self.envs]
        self._has_set_flags = False  # whether the arrays of flags have a True in them

    def set_autoreset(self, is_on: bool) -> None:
        self._autoresets = is_on
        self.rest(())

    def wait_for_seeds(self, rows: Collection[int]) -> None:
        self._waiting_for_seeds = set(rows)

    def rest(self, rows: Collection[int]) -> None:
        resting = set() if self._autoresets else set(rows)
        if resting or len(self.streams) < self.count:
            self._set_streams([row for row in range(self.count) if row not in resting])

    def start_step(self) -> None:
        pass

    def infos(self) -> Sequence[Info]:
        return self._infos.copy()

    def close(self) -> None:
        ownership.release(self.envs, self)
        for env in self.envs:
            env.close()

    def _reset(self, seeds: Mapping[int, int | None]) -> None:
        if len(seeds) < self.count:
            for row, seed in seeds.items():
                self._reset_row(row, seed)
            return
        ownership.claim(self.envs, self)
        # As one batch, since offsets, and the form of a doubtful mask, are settled from all the first ones together.
        observations, infos = zip(*(self.envs[row].reset(seed=seed) for row, seed in seeds.items()), strict=True)
        masks = [info.get(MASK) for info in infos]
        given = masks if any(mask is not None for mask in masks) else None
        self._current.write_batch(list(observations), given, list(seeds))

    def _reset_row(self, row: int, seed: int | None) -> None:
        observation, info = self._steppers[row].reset(seed)
        self._current.write_row(row, observation, info.get(MASK))

    def _restart(self, row: int) -> None:
        """Start the next episode of an environment whose last one has just ended."""
        self._reset_row(row, None)

    def _finish_step(self) -> Sequence[int]:
        ended = self._step_all()
        self.arrays.copy_next_to_current()
        if ended and self._autoresets:
            for row in ended:
                if row not in self._waiting_for_seeds:
                    self._restart(row)
        return ended

    def _step_all(self) -> Sequence[int]:
        """Step the environments that are not resting, write the results, and return the rows whose episodes ended."""
        arrays = self.arrays
        if self._has_set_flags:
            arrays.clear_flags()
            self._has_set_flags = False
        actions = self.action_encoding.decode_each(arrays.actions)
        rewards, scores = arrays.reward_views
        writer = self._next
        writers = writer.row_writers
        has_masks = arrays.has_masks or writer.finds_masks
        steppers = self._steppers
        infos = self._infos
        ended = []
        outer = take_generators() if self._draws_globally else None
        try:
            for row in self.streams:
                stepper = steppers[row]
                if outer and stepper.random:
                    stepper.random.activate()
                observation, reward, terminated, truncated, info = stepper.step(actions[row])
                if not writers[row](observation):
                    writer.write_unusual(row, observation)
                rewards[row] = reward
                scores[row] = reward
                infos[row] = info
                if has_masks or MASK in info:
                    writer.write_mask(row, observation, info.get(MASK))
                if info and (RAW_REWARD in info or LIFE_LOST in info):
                    self._read_info(row, info)
                if terminated or truncated:
                    arrays.terminated[row] = terminated
                    arrays.truncated[row] = truncated
                    self._has_set_flags = True
                    ended.append(row)
        finally:
            if outer:
                give_generators_back(outer)
        return ended

    def _read_info(self, row: int, info: Info) -> None:
        if RAW_REWARD in info:
            self.arrays.scores[row] = info[RAW_REWARD]
            self._has_raw_rewards = True
        if info.get(LIFE_LOST):
            self.arrays.life_lost[row] = True
            self._has_set_flags = True
