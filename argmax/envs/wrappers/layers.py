"""Walks the layers of a wrapped environment, and inserts shims between them."""

import copy
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

# The kinds of running statistics, by the attributes in which Gymnasium's wrappers keep them.
OBSERVATION_STATISTICS = "obs_rms"
STATISTICS_KINDS = (OBSERVATION_STATISTICS, "return_rms")
# Wrappers that change the rewards that an agent learns from, but not the task's score.
REWARD_SCALING_WRAPPERS = ("NormalizeReward", "ClipReward")


def layers_of(env: Any) -> Iterator[Any]:
    """Yield an environment's layers, from the outermost wrapper to the environment itself.

    Works for Gymnasium, its vector environments, and Gym. A `CallCounter` is left out, since it changes nothing.
    """
    while hasattr(env, "step") and hasattr(env, "__dict__"):
        if not isinstance(env, CallCounter):
            yield env
        env = vars(env).get("env")


def holder_of(name: str, env: Any) -> Any:
    """The outermost layer of `env` that has the attribute `name` itself, rather than by forwarding, or None."""
    return next((layer for layer in layers_of(env) if name in vars(layer) or hasattr(type(layer), name)), None)


def is_from_gymnasium(layer: Any) -> bool:
    """Whether a layer's class is defined by Gymnasium or Gym, rather than by a user or by Argmax."""
    return type(layer).__module__.partition(".")[0] in ("gymnasium", "gym")


def class_names(layer: Any) -> set[str]:
    """The names of a layer's class and of its base classes.

    Names match where `isinstance` would not: Gym's wrappers and the vector wrappers are named like Gymnasium's.
    """
    return {base.__name__ for base in type(layer).__mro__}


def scales_rewards(layer: Any) -> bool:
    """Whether a layer is one of the `REWARD_SCALING_WRAPPERS`, or of a subclass of one."""
    return not class_names(layer).isdisjoint(REWARD_SCALING_WRAPPERS)


class Shim:
    """A thin proxy for an environment, which can be inserted even between a wrapper and what it wraps.

    Reading or setting an attribute that the shim's class lacks is passed on to `env`, so a subclass must declare each
    of its own attributes on the class.
    """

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
    """A shim that adds up the raw rewards, below a wrapper that scales or clips them."""

    _total: Any = 0.0

    def step(self, action: Any) -> Any:
        """Step the environment, and add its reward to the total."""
        result = self.env.step(action)
        rewards = np.asarray(result[1], np.float64).ravel()
        self._total = self._total + rewards
        # NormalizeReward cannot take one reward inside an array.
        is_boxed = np.ndim(result[1]) and rewards.size == 1 and not isinstance([*layers_of(self)][-1], VectorEnv)
        return (result[0], float(rewards[0]), *result[2:]) if is_boxed else result

    def take(self) -> Any:
        """Return the sum of the raw rewards since the last call, and start again from zero."""
        total = self._total
        self._total = 0.0
        return total


def tap_rewards(env: Any) -> RewardTap | None:
    """The `RewardTap` below the innermost wrapper that scales or clips rewards, or None if `env` has no such wrapper.

    The first call inserts the tap.
    """
    scalers = [layer for layer in layers_of(env) if scales_rewards(layer) and "env" in vars(layer)]
    if not scalers:
        return None
    wrapper = scalers[-1]
    below = next(layers_of(wrapper.env), None)
    if isinstance(below, RewardTap):
        return below
    tap = RewardTap(wrapper.env)
    wrapper.env = tap
    return tap


class CallCounter(Shim):
    """A shim that counts an environment's steps and resets, whoever asks for them.

    Copying or pickling leaves the shim out, so a user's pickle of the environment does not come to need Argmax.
    """

    steps_and_resets = 0

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """Count a reset, and pass it on unchanged."""
        self.steps_and_resets += 1
        return self.env.reset(*args, **kwargs)

    def step(self, action: Any) -> Any:
        """Count a step, and pass it on unchanged."""
        vars(self)["steps_and_resets"] = self.steps_and_resets + 1  # quicker than going through `Shim.__setattr__`
        return self.env.step(action)

    def __copy__(self) -> Any:
        return copy.copy(self.env)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.env], 0)  # which rebuilds the bare `env`


def count_calls(env: Any) -> CallCounter | None:
    """The `CallCounter` below the innermost of Gymnasium's or Gym's wrappers, or None if `env` has no such wrapper.

    The first call inserts the counter. A subclass of TimeLimit or of FrameStackObservation counts as such a wrapper,
    but a user's other wrappers do not, since they may depend on the class of what they wrap.
    """
    for layer in reversed(list(layers_of(env))):
        names = class_names(layer)
        if "Wrapper" in names and (
            is_from_gymnasium(layer) or not names.isdisjoint(("TimeLimit", "FrameStackObservation"))
        ):
            if not isinstance(layer.env, CallCounter):
                layer.env = CallCounter(layer.env)
            counter: CallCounter = layer.env
            return counter
    return None
