"""An EnvPool task as a config describes it: how to make pools of it, how to read them, and its single form."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from argmax.envs.atari.environments import FRAMES_IN_A_STEP
from argmax.envs.base import LIFE_LOST
from argmax.envs.encoding.observations import MASK
from argmax.envs.registry import atari_game
from argmax.envs.settings import ATARI_HISTORY, AtariSettings, EnvSettings
from argmax.envs.vector.infos import info_of
from argmax.envs.vector.pool_limits import PoolLimit
from argmax.errors import ArgmaxError, did_you_mean, short_repr
from argmax.importing import require_extra
from argmax.plugs.slots import pool_task
from argmax.settings.arguments import arguments_for

# EnvPool's arguments that Argmax sets, each with what a user has in its place.
_OURS = {
    "num_envs": "Use env.num_envs",
    "batch_size": "All the environments step together",
    "max_num_players": "Argmax trains one player",
    "seed": "Use seed",
    "env_seed": "Use seed",
}
# The families of tasks whose steps take less time than it takes a second thread to wake up.
_CHEAP_FAMILIES = ("envpool.classic_control", "envpool.toy_text")


class PoolTask:
    """The EnvPool task that `settings.id` names, with the arguments that the settings give it.

    Args:
        kwargs: More arguments for `envpool.make`, which override `env.kwargs`.

    Attributes:
        is_cheap: Whether a step takes about a microsecond.
        atari: The settings of an Atari game, and None for any other task.
        limit: How to read the flags of its pools, and when the caller must end an episode.
    """

    def __init__(self, settings: EnvSettings, **kwargs: Any) -> None:
        self._envpool = require_extra("envpool", "envpool", settings.id)
        self._id = settings.id
        self._name = pool_task(settings.id)
        known = self._envpool.registration.registry.specs
        if self._name not in known:
            hint = did_you_mean(str(self._name), known, most=3)
            raise ArgmaxError(f"env.id: EnvPool has no task '{self._name}'.{hint}")
        self.is_cheap = known[self._name][0] in _CHEAP_FAMILIES
        self.atari = (settings.atari or AtariSettings()) if atari_game(settings.id) else None
        self._kwargs = _checked(arguments_for(self._envpool.make, settings.kwargs, "env.kwargs")) | kwargs
        if self.atari:
            self._kwargs |= _atari_arguments(self.atari, settings.history or ATARI_HISTORY)
        spec = self._call(self._envpool.make_spec)
        if spec.config.max_num_players > 1:
            raise ArgmaxError(f"env.id: {settings.id} is a game for several players, and Argmax trains one.")
        self.limit = PoolLimit.of(spec)
        self._kwargs |= self.limit.arguments
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")  # EnvPool gives float32 a bound of float64
            self.observation_space = spec.gymnasium_observation_space
            self.action_space = spec.gymnasium_action_space

    def make(self, seeds: Sequence[int], threads: int = 1) -> Any:
        """A new pool with an environment for each seed. A pool takes seeds only when it is made."""
        threads = 1 if self.is_cheap else min(threads, len(seeds))
        listed = [seed % 2**31 for seed in seeds]
        pool = self._call(self._envpool.make_gymnasium, num_envs=len(seeds), num_threads=threads, env_seed=listed)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")
            _ = pool.observation_space  # which it makes at its first use
        return pool

    def lost_lives(self, before: np.ndarray, info: Mapping[str, Any], ended: np.ndarray) -> np.ndarray | None:
        """Where a step ends the Bellman backup with a lost life. `before` has the lives that it started with."""
        return (info["lives"] < before) & ~ended if self.atari and self.atari.life_loss_ends_backup else None

    def _call(self, function: Any, **defaults: Any) -> Any:
        try:
            return function(self._name, **(defaults | self._kwargs))
        except Exception as error:
            given = f" with {short_repr(self._kwargs)}" if self._kwargs else ""
            cause = f"{type(error).__name__}: {str(error).splitlines()[0] if str(error) else ''}"
            raise ArgmaxError(f"env.id: {self._id} could not be made{given}: {cause}") from error


def masks_in(info: Mapping[str, Any]) -> Any:
    """The action masks in a pool's `info`, or None."""
    return info.get("legal_action_mask")


def _checked(kwargs: dict[str, Any]) -> dict[str, Any]:
    """A user's arguments for EnvPool, if there is none that Argmax sets, or that an untrusted file could abuse."""
    for name, value in kwargs.items():
        if name in _OURS:
            raise ArgmaxError(f"env.kwargs: Argmax sets EnvPool's '{name}' itself. {_OURS[name]}.")
        if name.endswith(("_path", "_dir", "_args")) and not isinstance(value, int):
            raise ArgmaxError(
                f"env.kwargs: with '{name}', EnvPool could run a program or write files, so envpool:ID does not take "
                "it. Make the pool in a function of your own, and name that as my_module:make_env."
            )
    return kwargs


def _atari_arguments(atari: AtariSettings, history: int) -> dict[str, Any]:
    """EnvPool's arguments for an Atari game with these settings."""
    if atari.life_loss_clears_stack and atari.life_loss_ends_backup:
        raise ArgmaxError("env.atari.life_loss_clears_stack needs one of ALE's own games, such as ALE/Pong-v5.")
    for key in ("fire_each_life", "max_in_colour"):
        if getattr(atari, key):
            raise ArgmaxError(f"env.atari.{key} needs one of ALE's own games, such as ALE/Pong-v5.")
    return {
        "stack_num": history,
        "frame_skip": FRAMES_IN_A_STEP,
        "noop_max": max(atari.no_op_starts, 1),  # it draws from 1 to this
        "repeat_action_probability": atari.sticky_actions,
        "use_fire_reset": atari.fire_on_reset,
        "full_action_space": atari.full_action_space,
        "max_episode_steps": -(-atari.max_frames // FRAMES_IN_A_STEP),
        "reward_clip": False,  # scores are real; the agent clips what it learns from
        "episodic_life": False,  # it would end the episode, and so the score, at each lost life
    }


class SinglePool(gymnasium.Env[Any, Any]):
    """A pool of one environment as a Gymnasium environment, for wrappers, recording and video."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}

    def __init__(self, settings: EnvSettings, render_mode: str | None = None, **kwargs: Any) -> None:
        self._task = PoolTask(settings, **kwargs, **({"render_mode": render_mode} if render_mode else {}))
        self.observation_space = self._task.observation_space
        self.action_space = self._task.action_space
        self.render_mode = render_mode
        self._pool: Any = None
        self._lives: Any = None
        if render_mode:  # some tasks cannot, and say so only when they are asked to
            self.reset(seed=0)
            try:
                self.render()
            except RuntimeError as error:
                raise ArgmaxError(f"EnvPool cannot draw {settings.id}: {error}.") from error

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._pool is None:
            self._pool = self._task.make([int(self.np_random.integers(2**31)) if seed is None else seed])
        return self._only_row(*self._pool.reset())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, rewards, terminated, truncated, infos = self._pool.step(np.array([action]))
        terminated = self._task.limit.terminated(terminated, infos)
        truncated = self._task.limit.truncated(truncated, infos)
        lost = self._task.lost_lives(self._lives, infos, terminated | truncated)
        observation, info = self._only_row(batch, infos)
        if lost is not None:
            info[LIFE_LOST] = bool(lost[0])
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self._pool.render()[0] if self.render_mode else None

    def close(self) -> None:
        self._pool = None  # which ends its threads

    def _only_row(self, batch: Any, infos: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        self._lives = infos.get("lives")
        info = info_of(infos, 0)
        if (masks := masks_in(infos)) is not None:
            info[MASK] = masks[0]
        return _first_of(batch), info


def _first_of(batch: Any) -> Any:
    return {key: _first_of(part) for key, part in batch.items()} if isinstance(batch, dict) else batch[0]
