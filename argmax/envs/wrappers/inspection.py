"""What the wrappers around an environment mean for a policy. Each function takes the layers, outermost first."""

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
from argmax.envs.wrappers.layers import KINDS, LEARNING_AIDS, OBSERVATIONS, Shim, is_gymnasiums, kinds_of
from argmax.envs.wrappers.legacy_gym import LegacyEnv

# These hand each number of an observation on as it is.
_TRANSPARENT = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo", "StickyAction"),
    *("NormalizeReward", "RewardWrapper", "ActionWrapper", "VectorRewardWrapper", "DictInfoToList"),
}
_STATISTICS = re.compile(
    r"(?<![a-z])(mean|var|variance|std|rms|running|mu|sigma|ema|avg|average|stats|moments)s?(?![a-z])"
)
_MAYBE_STATISTICS = re.compile("mean|norm|scale|cent[er]|min|max|sum|total")
SAMPLES, TRIAL_STEPS = 4, 128


def normalization_epsilon(layers: Sequence[Any]) -> float | None:
    """NormalizeObservation's epsilon, if no wrapper after it changes the observations, other than by stacking them."""
    for layer in layers:
        if OBSERVATIONS in vars(layer):
            return float(layer.epsilon) if type(layer).__name__ == "NormalizeObservation" else None
        stacks = type(layer).__name__ == "FrameStackObservation" and layer.padding_type == "reset"
        if not (stacks or isinstance(layer, Shim | LegacyEnv) or kinds_of(layer) & _TRANSPARENT):
            break
    return None


def has_learning_aid(layers: Sequence[Any]) -> bool:
    return any(kinds_of(layer).intersection(LEARNING_AIDS) for layer in layers)


def with_uncarried_state(layers: Sequence[Any]) -> list[str]:
    """The names of the wrappers that keep something from one episode to the next, which a policy cannot hold."""
    holders = [[layer for layer in layers if kind in vars(layer)] for kind in KINDS]
    carried = [found[0] for found in holders if found]
    own = [layer for layer in layers if isinstance(layer, gymnasium.Wrapper) and not is_gymnasiums(layer)]
    doubtful = [layer for layer in own if not any(layer is one for found in holders for one in found)]
    further = [layer for found in holders for layer in found if not any(layer is one for one in carried)]
    return [type(layer).__name__ for layer in (*further, *filter(_remembers, doubtful))]


def _remembers(wrapper: Any) -> bool:
    """Show a copy of it the same made-up episode twice. The real environment is never touched."""
    names = " ".join(vars(wrapper)).lower()
    is_transform = isinstance(wrapper, gymnasium.ObservationWrapper | gymnasium.RewardWrapper)
    if not (is_transform or _STATISTICS.search(names) or _MAYBE_STATISTICS.search(names)):
        return False  # it may count or record steps, and so is better left alone
    try:
        twin = copy.deepcopy(wrapper, {id(wrapper.env): _Script(wrapper.env)})
        with restoring([twin]):
            return not data_equivalence(_episode(twin, wrapper), _episode(twin, wrapper), exact=True)
    except Exception:  # it needs the real environment, or cannot be copied. So there are only the names to go by
        return bool(_STATISTICS.search(names))


def _episode(twin: Any, wrapper: Any) -> list[Any]:
    """Its observations and rewards. Any noise is the same each time, since noise is no state."""
    for name, value in vars(wrapper).items():
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            setattr(twin, name, copy.deepcopy(value))
    actions, pythons = itertools.islice(itertools.cycle(_samples(wrapper.action_space)), TRIAL_STEPS), random.getstate()
    try:
        with global_random(np.random.PCG64(0)):
            return [copied(twin.reset(seed=0)[0]), *(copied(twin.step(action)[:2]) for action in actions)]
    finally:
        random.setstate(pythons)


def _samples(space: Any) -> list[Any]:
    (space := copy.deepcopy(space)).seed(0)
    return [space.sample() for _ in range(SAMPLES)]


class _Script(gymnasium.Env[Any, Any]):
    """Has the spaces of `env`, and always plays the same episode."""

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
