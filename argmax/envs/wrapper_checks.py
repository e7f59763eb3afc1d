"""What the wrappers around an environment mean for a policy. Each function takes the layers, outermost first."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import data_equivalence

from argmax.engine.snapshots import undone
from argmax.envs.adapter import MASK_METHOD, copied
from argmax.envs.layers import KINDS, OBSERVATIONS, Shim, is_gymnasiums, kinds_of
from argmax.envs.legacy import LegacyEnv

# These hand each number of an observation on as it is.
_TRANSPARENT = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo", "StickyAction"),
    *("NormalizeReward", "RewardWrapper", "ActionWrapper", "VectorRewardWrapper", "DictInfoToList"),
}
_LIKE_STATISTICS = re.compile("mean|var|std|rms|norm|running|scale|avg|average|stat|min|max|sum|total")
TRIAL_STEPS = 4


def normalization_epsilon(layers: Sequence[Any]) -> float | None:
    """NormalizeObservation's epsilon, if no wrapper after it changes the observations, other than by stacking them."""
    for layer in layers:
        if OBSERVATIONS in vars(layer):
            return float(layer.epsilon) if type(layer).__name__ == "NormalizeObservation" else None
        stacks = type(layer).__name__ == "FrameStackObservation" and layer.padding_type == "reset"
        if not (stacks or isinstance(layer, Shim | LegacyEnv) or kinds_of(layer) & _TRANSPARENT):
            break
    return None


def has_mask_method(layers: Sequence[Any]) -> bool:
    return any(callable(getattr(layer, MASK_METHOD, None)) for layer in layers)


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
    if not isinstance(wrapper, gymnasium.ObservationWrapper | gymnasium.RewardWrapper) and not any(
        _LIKE_STATISTICS.search(name.lower()) for name in vars(wrapper)
    ):
        return False  # it may count or record steps, and so is better left alone
    try:
        twin = copy.deepcopy(wrapper, {id(wrapper.env): _Script(wrapper.env)})
        actions = _samples(wrapper.action_space)
        with undone([twin]):
            first, second = _episode(twin, actions), _episode(twin, actions)
        return not data_equivalence(first, second, exact=True)
    except Exception:  # it needs the real environment, or cannot be copied
        return False


def _episode(env: Any, actions: list[Any]) -> list[Any]:
    """Its observations and rewards."""
    return [copied(env.reset(seed=0)[0]), *(copied(env.step(action)[:2]) for action in actions)]


def _samples(space: Any) -> list[Any]:
    (space := copy.deepcopy(space)).seed(0)
    return [space.sample() for _ in range(TRIAL_STEPS)]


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
        return copied(self._observations[self._time - 1]), float(self._time), self._time == TRIAL_STEPS, False, {}
