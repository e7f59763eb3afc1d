"""Finds out what wrappers do to an environment's goals, so that its `compute_reward` can get them in its own units."""

import contextlib
import copy
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from argmax.envs.wrappers.layers import Shim, class_names, is_from_gymnasium, layers_of
from argmax.envs.wrappers.legacy_gym import modern_space, reset_any, step_any
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError

PROBES = 24  # how many observations a wrapper is tried on
ROUNDING = 4 * float(np.finfo(np.float32).eps)  # the relative error of a wrapper's arithmetic, and of undoing it
GRID = 256  # a restored number that is a multiple of 1 / GRID but for rounding, such as a cell's, is made exactly that


class GoalUnits(NamedTuple):
    """Wrappers show a goal of `space` as `scale * goal + shift`, number by number."""

    scale: np.ndarray
    shift: np.ndarray
    space: Any

    def restored(self, goals: np.ndarray) -> np.ndarray:
        """A batch of goals, or a single one, as it was below the wrappers."""
        shown = goals.reshape(-1, self.scale.size)
        own = (shown - self.shift) / self.scale
        if self.space.dtype.kind == "f":
            on_grid = np.rint(own * GRID) / GRID
            own = np.where(abs(on_grid - own) <= self.rounding(shown) / abs(self.scale), on_grid, own)
        else:
            own = np.rint(own)
        shape = self.space.shape or (1,)
        return np.asarray(own.astype(self.space.dtype).reshape((-1, *shape) if goals.ndim > len(shape) else shape))

    def rounding(self, goals: np.ndarray) -> np.ndarray:
        """How far the wrappers' arithmetic may have moved each number of these goals, in the units that they show."""
        return np.asarray(ROUNDING * (abs(goals.reshape(-1, self.scale.size)) + abs(self.shift))).reshape(goals.shape)


def goal_units(layers: Sequence[Any], keys: Sequence[str]) -> GoalUnits | None:
    """What `layers`, given from the outermost in, do to the goals of the last one. None if they change nothing.

    `keys` names the achieved goal and the desired one. Raises an `ArgmaxError` for a change that cannot be undone.
    """
    units = None
    for wrapper, inner in reversed(list(itertools.pairwise(layers))):
        if _may_change_observations(wrapper) and (step := _units_of(wrapper, inner, keys)):
            units = step if units is None else _chained(units, step)
    return units


def _chained(inner: GoalUnits, outer: GoalUnits) -> GoalUnits:
    return GoalUnits(outer.scale * inner.scale, outer.scale * inner.shift + outer.shift, inner.space)


def _may_change_observations(layer: Any) -> bool:
    if isinstance(layer, Shim) or "env" not in vars(layer) or "FrameStackObservation" in class_names(layer):
        return False
    return not is_from_gymnasium(layer) or any("Observation" in name for name in class_names(layer))


def _units_of(wrapper: Any, inner: Any, keys: Sequence[str]) -> GoalUnits | None:
    try:
        with _isolated():
            given, shown = _tried(wrapper, inner, keys)
        if np.array_equal(given, shown):
            return None
        with _isolated():
            sets_own_goals = np.array_equal(shown, _tried(wrapper, inner, keys, swaps_goals=True)[1])
    except Exception:  # it needs the real environment, or makes the goals itself: the real steps alone can check it
        return None
    if sets_own_goals:  # then only the achieved ones show the units
        given = given[::2]
        shown = shown[::2]
    if given.shape == shown.shape:
        if np.allclose(shown, given, rtol=ROUNDING, atol=0):
            return None
        moves = given - given[0]
        spread = (moves**2).sum(axis=0)
        scale = np.divide((moves * (shown - shown[0])).sum(axis=0), spread, out=np.ones_like(spread), where=spread > 0)
        shift = shown[0] - scale * given[0]
        if scale.all() and (abs(scale * given + shift - shown) <= 4 * ROUNDING * abs(shown).max(axis=0)).all():
            space = getattr(inner, "single_observation_space", inner.observation_space)
            return GoalUnits(scale, shift, modern_space(space)[keys[0]])
    raise ArgmaxError(
        f"replay.hindsight: the wrapper {type(wrapper).__name__} changes the goals, and not by one fixed scale and "
        "shift for both, so the goals that the environment's compute_reward takes cannot be "
        "recovered. Have it leave the goals alone (network.normalize scales them for the network), or have it change "
        "both alike and give it a compute_reward of its own. To learn without hindsight, set replay.hindsight to null."
    )


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """A block that always draws the same from the global generators, leaves them as they were, and does not warn."""
    with streams_for_making(seed=0), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _tried(wrapper: Any, inner: Any, keys: Sequence[str], swaps_goals: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The goals that a copy of a wrapper was given, and what it made of them.

    The rows are achieved and desired goals in turn, and the first is the nearest to 0. `swaps_goals` gives the same
    observations with other desired goals.
    """
    space = copy.deepcopy(modern_space(inner.observation_space))
    space.seed(0)
    actions = copy.deepcopy(wrapper.action_space)
    actions.seed(0)
    stand_in = _StandIn(inner)
    below = [wrapper.env, *layers_of(inner)]
    twin = copy.deepcopy(wrapper, {id(layer): stand_in for layer in below})
    observations = [space.sample() for _ in range(PROBES)]
    if isinstance(first := space[keys[0]], spaces.Box):
        observations[0][keys[0]] = np.clip(np.zeros_like(first.low), first.low, first.high)
    if swaps_goals:
        observations = [observation | {keys[1]: space[keys[1]].sample()} for observation in observations]
    count = getattr(inner, "num_envs", 1) if hasattr(inner, "single_observation_space") else 1
    given = []
    shown = []
    for observation in observations:
        stand_in.shown = observation
        reset_any(twin, None, None)
        result = step_any(twin, actions.sample())[0]
        given += [np.reshape(observation[key], (count, -1))[0] for key in keys]
        shown += [np.reshape(result[key], (count, -1))[0] for key in keys]
    return np.array(given, np.float64), np.array(shown, np.float64)


class _StandIn:
    """Takes an environment's place below a copy of a wrapper. It has copies of its data, and none of its methods."""

    def __init__(self, env: Any) -> None:
        self._layers = list(layers_of(env))
        self.shown: Any = None
        self.unwrapped = self

    def __getattr__(self, name: str) -> Any:
        for layer in () if name.startswith("__") else self._layers:
            if name in vars(layer) or hasattr(type(layer), name):
                if name == "np_random":  # reading it would seed an environment that has no generator yet
                    return vars(self).setdefault(name, np.random.default_rng(0))
                if not callable(value := getattr(layer, name)):
                    return vars(self).setdefault(name, copy.deepcopy(value))
        raise AttributeError(name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self, name)

    def reset(self, **_: Any) -> Any:
        return copy.deepcopy(self.shown), {}

    def step(self, _: Any) -> Any:
        if hasattr(self._layers[0], "single_observation_space"):
            flags = np.zeros(self.num_envs, bool)
            return copy.deepcopy(self.shown), np.zeros(self.num_envs), flags, flags, {}
        return copy.deepcopy(self.shown), 0.0, False, False, {}
