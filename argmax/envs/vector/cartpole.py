"""CartPole in Gymnasium's vector form, playing exactly the episodes that separate environments would."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from argmax.envs.serial import SerialEnvironments

FEWEST_TO_GAIN = 8  # a step of the vector form takes as long as about seven steps of the single one


class VectorCartPoles(SerialEnvironments):
    """Separate CartPole environments that only start episodes, while Gymnasium's vector form takes the steps.

    Left to itself, the vector form would draw all starts from one generator, spend a step on each reset, and take only
    one seed for all its rows. Its arithmetic is that of the single form. So each start is copied into it from the
    row's own environment, and then seeds, episodes and a resume are the same to the bit as without it.

    Args:
        envs: Environments from `gymnasium.make`, for which `has_vector_form` holds.
    """

    def __init__(self, envs: Sequence[Any], history: int | None, masked: bool) -> None:
        from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

        super().__init__(envs, history, masked)
        spec = envs[0].spec
        limit = spec.max_episode_steps or np.iinfo(np.int32).max
        self._singles = [env.unwrapped for env in envs]
        self._vector: Any = CartPoleVectorEnv(len(envs), **(spec.kwargs | {"max_episode_steps": limit}))
        self._vector.reset(seed=0)

    def _reset(self, seeds: Mapping[int, int | None]) -> None:
        super()._reset(seeds)
        for row in seeds:
            self._copy_start(row)

    def _restart(self, row: int) -> None:
        super()._restart(row)
        self._copy_start(row)

    def _step_all(self) -> Sequence[int]:
        arrays = self.arrays
        batch, rewards, terminated, truncated, _ = self._vector.step(self.action_encoding.decode_batch(arrays.actions))
        self._next.write_batch(batch)
        np.add(rewards, 0.0, out=arrays.rewards)  # which turns the vector form's -0.0 into the single one's 0.0
        arrays.scores[...] = arrays.rewards
        arrays.terminated[...] = terminated
        arrays.truncated[...] = truncated
        if len(self.streams) < self.count:
            arrays.terminated &= arrays.is_step
            arrays.truncated &= arrays.is_step
        return arrays.ended()

    def _copy_start(self, row: int) -> None:
        self._vector.state[:, row] = self._singles[row].state
        self._vector.steps[row] = 0
        self._vector.prev_done[row] = False
