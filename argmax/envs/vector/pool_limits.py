"""Tells a terminal state from a time limit in EnvPool, which reports one on the limit's last step as truncated only."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.envs.wrappers.layers import Shim

# The families of tasks in which the limit changes nothing else, so that it can be moved.
_PLAIN_FAMILIES = ("envpool.classic_control", "envpool.toy_text", "envpool.box2d", "envpool.mujoco.gym")
_NO_LIMIT = 2**31 - 1


class PoolLimit(NamedTuple):
    """How to make a pool of some task, and to read its flags, so that a terminal state is always reported.

    Attributes:
        steps: The time limit, if the pool's own is set one step later and the caller ends the episode. Otherwise None.
        is_atari: Whether the task is an Atari game, whose `info` says when it is over.
    """

    steps: int | None
    is_atari: bool

    @classmethod
    def of(cls, spec: Any) -> "PoolLimit":
        """The limit of the task that one of EnvPool's specs describes."""
        tasks = sys.modules["envpool"].registration.registry.specs.values()
        families = {path for path, name, _ in tasks if name == type(spec).__name__}
        steps = spec.config.max_episode_steps
        can_move = not families.isdisjoint(_PLAIN_FAMILIES) and steps < _NO_LIMIT
        return cls(steps if can_move else None, "envpool.atari" in families)

    @property
    def arguments(self) -> dict[str, int]:
        """What to change in the arguments that a pool is made with."""
        return {} if self.steps is None else {"max_episode_steps": self.steps + 1}

    def terminated(self, flags: np.ndarray, info: Mapping[str, Any]) -> np.ndarray:
        """Which episodes are over, from EnvPool's flags."""
        return np.asarray(np.logical_or(flags, info["terminated"])) if self.is_atari else flags

    def truncated(self, flags: np.ndarray, info: Mapping[str, Any]) -> np.ndarray:
        """Which episodes have reached their time limit, from EnvPool's flags."""
        return flags if self.steps is None else np.asarray(info["elapsed_step"] >= self.steps)


class LimitedPool(Shim):
    """A pool that was made with `limit.arguments`, as a next-step vector environment with the task's own limit."""

    limit = PoolLimit(None, False)

    def __init__(self, pool: Any, limit: PoolLimit) -> None:
        super().__init__(pool)
        self.limit = limit

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """Take a step, as the pool's `step` does."""
        return self._within_limit(*self.env.step(*args, **kwargs))

    def recv(self, reset: bool = False, return_info: bool = True) -> Any:
        """Finish a step or a reset, as the pool's `recv` does."""
        result = self.env.recv(reset, return_info)
        return result if reset else self._within_limit(*result)

    def _within_limit(self, batch: Any, rewards: Any, terminated: Any, truncated: Any, info: Any) -> Any:
        """A step's results, in which a step beyond the limit has given way to the next episode's start."""
        if self.limit.steps is not None and np.count_nonzero(truncated):
            beyond = np.flatnonzero(truncated)
            _put((batch, info), beyond, self.env.reset(info["env_id"][beyond]))
            rewards[beyond] = 0
        return batch, rewards, self.limit.terminated(terminated, info), self.limit.truncated(truncated, info), info


def _put(whole: Any, rows: np.ndarray, part: Any) -> None:
    """Write the arrays in `part` into some rows of those in `whole`, through any dictionaries and tuples."""
    if isinstance(whole, np.ndarray):
        whole[rows] = part
        return
    for key in whole if isinstance(whole, Mapping) else range(len(whole)):
        _put(whole[key], rows, part[key])
