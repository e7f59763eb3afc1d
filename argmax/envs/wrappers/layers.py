"""The layers of a wrapped environment, and a way to put something between two of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

# The kinds of running statistics, by the names that Gymnasium's wrappers give them.
OBSERVATIONS = "obs_rms"
KINDS = (OBSERVATIONS, "return_rms")
LEARNING_AIDS = ("NormalizeReward", "ClipReward")  # they change what is learned from, and not the task's score


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself, for Gymnasium, its vector environments, and Gym."""
    while hasattr(env, "step") and hasattr(env, "__dict__"):
        yield env
        env = vars(env).get("env")


def holder_of(name: str, env: Any) -> Any:
    """The outermost layer that has an attribute of that name in its own right, or None."""
    return next((layer for layer in layers_of(env) if name in vars(layer) or hasattr(type(layer), name)), None)


def is_gymnasiums(layer: Any) -> bool:
    return type(layer).__module__.partition(".")[0] in ("gymnasium", "gym")


def kinds_of(layer: Any) -> set[str]:
    """The names of its class and of that class's bases. Gym's and the vector wrappers have the same names."""
    return {kind.__name__ for kind in type(layer).__mro__}


class Shim:
    """Stands in for `env`, even below a wrapper, and passes on each attribute that its own class does not have."""

    env: Any = None

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as when it is being copied
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def __str__(self) -> str:
        return str(self.env)


class RewardTap(Shim):
    """Adds up the rewards as they are before a wrapper scales or clips them."""

    _total: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        rewards = np.asarray(result[1], np.float64).ravel()
        self._total = self._total + rewards
        # NormalizeReward cannot take one reward inside an array.
        is_boxed = np.ndim(result[1]) and rewards.size == 1 and not isinstance(self.env, VectorEnv)
        return (result[0], float(rewards[0]), *result[2:]) if is_boxed else result

    def take(self) -> Any:
        """The sum since the last call."""
        total, self._total = self._total, 0.0
        return total


def tap_rewards(env: Any) -> RewardTap | None:
    """Put a tap below the innermost of the `LEARNING_AIDS`, if there is one."""
    aids = [layer for layer in layers_of(env) if not kinds_of(layer).isdisjoint(LEARNING_AIDS) and "env" in vars(layer)]
    if not aids:
        return None
    if not isinstance(aids[-1].env, RewardTap):
        aids[-1].env = RewardTap(aids[-1].env)
    tap: RewardTap = aids[-1].env
    return tap
