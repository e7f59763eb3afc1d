"""Finds what an environment's wrappers mean for a policy. Public functions take the layers, outermost first."""

import copy
import itertools
import random
import re
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from argmax.engine.frontend.links import global_random
from argmax.engine.guards.snapshots import restoring
from argmax.envs.wrappers.adapter import copied
from argmax.envs.wrappers.keys_and_history import History
from argmax.envs.wrappers.layers import (
    OBSERVATION_STATISTICS,
    STATISTICS_KINDS,
    Shim,
    class_names,
    is_from_gymnasium,
    scales_rewards,
)
from argmax.envs.wrappers.legacy_gym import LegacyEnv

# Wrappers that hand each number of an observation on as it is.
_PASS_OBSERVATIONS_ON = {
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "StickyAction",
    "NormalizeReward",
    "RewardWrapper",
    "ActionWrapper",
    "VectorRewardWrapper",
    "DictInfoToList",
}
# Attribute names that suggest running statistics, strongly and weakly.
_STATISTICS = re.compile(
    r"(?<![a-z])(mean|var|variance|std|rms|running|mu|sigma|ema|avg|average|stats|moments)s?(?![a-z])"
)
_MAYBE_STATISTICS = re.compile("mean|norm|scale|cent[er]|min|max|sum|total")
SAMPLES = 4  # how many observations, and actions, a scripted episode cycles through
TRIAL_STEPS = 128  # the length of a scripted episode


def normalization_epsilon(layers: Sequence[Any]) -> float | None:
    """The epsilon of an environment's NormalizeObservation wrapper, if its output is what the agent sees.

    None if there is no such wrapper, or if a later one changes the observations other than by stacking them.
    """
    for layer in layers:
        if OBSERVATION_STATISTICS in vars(layer):
            return float(layer.epsilon) if type(layer).__name__ == "NormalizeObservation" else None
        stacks = type(layer) is History or (
            type(layer).__name__ == "FrameStackObservation" and layer.padding_type == "reset"
        )
        if not (stacks or isinstance(layer, Shim | LegacyEnv) or class_names(layer) & _PASS_OBSERVATIONS_ON):
            break
    return None


def has_reward_scaling(layers: Sequence[Any]) -> bool:
    """Whether any of an environment's layers scales or clips the rewards: a NormalizeReward or a ClipReward."""
    return any(scales_rewards(layer) for layer in layers)


def stateful_wrapper_names(layers: Sequence[Any]) -> list[str]:
    """The names of the wrappers that keep state from one episode to the next, which a policy cannot save."""
    holders = [[layer for layer in layers if kind in vars(layer)] for kind in STATISTICS_KINDS]
    carried = [found[0] for found in holders if found]
    custom = [layer for layer in layers if isinstance(layer, gymnasium.Wrapper) and not is_from_gymnasium(layer)]
    doubtful = [layer for layer in custom if not any(layer is one for found in holders for one in found)]
    further = [layer for found in holders for layer in found if not any(layer is one for one in carried)]
    return [type(layer).__name__ for layer in (*further, *filter(_keeps_state, doubtful))]


def _keeps_state(wrapper: Any) -> bool:
    """Whether a wrapper seems to keep state from one episode to the next.

    A copy of the wrapper plays the same scripted episode twice, and the results are compared. The real environment is
    never touched.
    """
    names = " ".join(vars(wrapper)).lower()
    is_transform = isinstance(wrapper, gymnasium.ObservationWrapper | gymnasium.RewardWrapper)
    if not (is_transform or _STATISTICS.search(names) or _MAYBE_STATISTICS.search(names)):
        return False  # it may count or record steps, and so is better left alone
    try:
        twin = copy.deepcopy(wrapper, {id(wrapper.env): _ScriptedEnv(wrapper.env)})
        with restoring([twin]):
            return not data_equivalence(_episode(twin, wrapper), _episode(twin, wrapper), exact=True)
    except Exception:  # it needs the real environment, or cannot be copied. So there are only the names to go by
        return bool(_STATISTICS.search(names))


def _episode(twin: Any, wrapper: Any) -> list[Any]:
    """Play one scripted episode in `twin`, a copy of `wrapper`, and return the observations and rewards.

    Any noise is the same each time, since noise is no state.
    """
    for name, value in vars(wrapper).items():
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            setattr(twin, name, copy.deepcopy(value))
    actions = itertools.islice(itertools.cycle(_samples(wrapper.action_space)), TRIAL_STEPS)
    python_random_state = random.getstate()
    try:
        with global_random(np.random.PCG64(0)):
            return [copied(twin.reset(seed=0)[0]), *(copied(twin.step(action)[:2]) for action in actions)]
    finally:
        random.setstate(python_random_state)


def _samples(space: Any) -> list[Any]:
    space = copy.deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(SAMPLES)]


class _ScriptedEnv(gymnasium.Env[Any, Any]):
    """An environment that has the spaces of `env`, and always plays the same made-up episode."""

    def __init__(self, env: Any) -> None:
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self._observations = _samples(env.observation_space)
        self._time = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        return copied(self._observations[-1]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._time += 1
        return copied(self._observations[self._time % SAMPLES]), float(self._time), self._time == TRIAL_STEPS, False, {}
